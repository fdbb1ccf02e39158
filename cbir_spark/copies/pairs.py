"""Pairs of copies as rows: content hashes `first` and `second`, the lower first, and a `match`.

That is CopyMatch.packed, or None where the two were verified the other way round.
A match may be rough, and then only the files can tell.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows, count, take
from cbir_spark.copies import copy_search
from cbir_spark.copies.candidates.signatures import PAIRS_PER_IMAGE
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.memo import Memo, digest_of
from cbir_spark.copies.thresholds import MIN_COARSE_CORRELATION
from cbir_spark.copies.verification import rough_match
from cbir_spark.engines.scan import QUERIES_AT_ONCE, Collection
from cbir_spark.progress import Progress, metered

ENDS = ["first", "second"]
COLUMNS = rough_match.COLUMNS  # What `matches` needs of each side.


class Scope(NamedTuple):
    """What a search covers: those of the `asked` images that have `hashes`, among the `targets`."""

    asked: Collection
    hashes: list[str]
    targets: Collection
    digest: str  # Of the contents on both sides.
    is_whole: bool  # Whether it compares a whole index with itself.

    def named(self, stage: str) -> str:
        return stage if self.is_whole else f"{stage}-of-some"


def looked_up(scope: Scope, progress: Progress) -> pd.DataFrame:
    """Return the candidates that a search for each of the scope's hashes proposes."""
    found = [pd.DataFrame(columns=["query", "content_hash"]).assign(score=0.0)]
    with metered(progress, "Checked", len(scope.hashes), "images") as meter:
        for queries in _in_batches(scope.asked, scope.hashes):
            found.append(copy_search.find_pairs(scope.targets, queries))
            meter.add(count(queries))
    return as_candidates(pd.concat(found))


def as_candidates(scored: pd.DataFrame) -> pd.DataFrame:
    """Turn rows of query, content_hash and score into pairs, with whether each `is_promising`."""
    ends = np.sort(scored[["query", "content_hash"]].to_numpy(object), axis=1)
    found = pd.DataFrame(ends, columns=ENDS, dtype=object)
    found["is_promising"] = (scored["score"] >= MIN_COARSE_CORRELATION).to_numpy()
    found = found[found["first"] != found["second"]].sort_values([*ENDS, "is_promising"])
    return found.drop_duplicates(ENDS, keep="last", ignore_index=True)


def matches(sides: Sequence[Rows]) -> list[bytes | None]:
    """Match the two sides row by row. Return each packed match, or None for no copy."""
    first, second = sides
    pairs = ((take(first, row), take(second, row)) for row in range(count(first)))
    found = (rough_match.match_thumbnails(*pair) for pair in pairs)
    return [match.packed() if isinstance(match, CopyMatch) else None for match in found]


def settled(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the pairs that their thumbnails show to be copies."""
    is_rough = [bool(match) and CopyMatch.is_packed_rough(match) for match in pairs["match"]]
    return pairs.iloc[np.flatnonzero(np.logical_not(is_rough))]


def with_near_duplicates(
    pairs: pd.DataFrame, scope: Scope, memo: Memo, progress: Progress
) -> pd.DataFrame:
    """Add what a full search from each large component finds beyond screening's few pairs."""
    hubs = _hubs(settled(pairs), scope.hashes)

    def search() -> pd.DataFrame:
        if hubs:
            progress(f"Searching around the clusters of near-duplicates: {len(hubs):,}")
        batches = _in_batches(scope.asked, hubs)
        found = (copy_search.copies_around(scope.targets, some, memo) for some in batches)
        return in_order(chain.from_iterable(found))

    around = memo.whole(scope.named("clusters"), digest_of([scope.digest], hubs), search)
    both = pd.concat([settled(pairs), around.assign(match=None), pairs])
    return both.drop_duplicates(ENDS).sort_values(ENDS, ignore_index=True)


def without(pairs: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Return the pairs whose two ends are no pair among the others."""
    own, theirs = (pd.MultiIndex.from_frame(some[ENDS]) for some in (pairs, others))
    return pairs[~own.isin(theirs)] if len(others) and len(pairs) else pairs


def among(pairs: pd.DataFrame, hashes: pd.Index | pd.Series) -> pd.DataFrame:
    """Return the pairs that have both ends among the hashes."""
    return pairs[pairs["first"].isin(hashes) & pairs["second"].isin(hashes)]


def components(pairs: pd.DataFrame) -> pd.Series:
    """Name each picture's connected component by its lowest hash, which no other one can alter."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends, images = pd.factorize(pd.concat([pairs["first"], pairs["second"]]), sort=True)
    first, second = ends.reshape(2, -1)
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(len(images),) * 2)
    numbers = connected_components(graph, directed=False)[1]
    return pd.Series(images[np.unique(numbers, return_index=True)[1][numbers]], images, object)


def _hubs(pairs: pd.DataFrame, hashes: list[str]) -> list[str]:
    """Return the best connected picture of each component that may have untried pairs."""
    component = components(pairs)
    large = component[component.map(component.value_counts()) > PAIRS_PER_IMAGE]
    degree = pd.concat([pairs["first"], pairs["second"]]).value_counts().sort_index()
    eligible = degree[degree.index.isin(large.index.intersection(hashes))]
    by_degree = eligible.sort_values(ascending=False, kind="stable")
    return sorted(large[by_degree.index].drop_duplicates().index)


def _in_batches(images: Collection, hashes: list[str]) -> Iterator[Rows]:
    for start in range(0, len(hashes), QUERIES_AT_ONCE):
        some = images.only("content_hash", hashes[start : start + QUERIES_AT_ONCE])
        yield some.rows(copy_search.QUERY_COLUMNS)


def in_order(ends: Iterable[Sequence[str]]) -> pd.DataFrame:
    pairs = sorted({(min(pair), max(pair)) for pair in ends if pair[0] != pair[1]})
    return pd.DataFrame(pairs, columns=ENDS, dtype=object)
