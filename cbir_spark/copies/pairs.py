"""Pairs of copies as rows: content hashes `first` and `second`, the lower first, and a `match`.

That is CopyMatch.packed, or None where the two were verified the other way round.
A match may be rough, and then only the files can tell.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows, count, take
from cbir_spark.copies import copy_search
from cbir_spark.copies.candidates.signatures import PAIRS_PER_IMAGE
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.verification import rough_match
from cbir_spark.engines.scan import QUERIES_AT_ONCE, Collection
from cbir_spark.progress import Progress, metered

ENDS = ["first", "second"]
COLUMNS = rough_match.COLUMNS  # What `matches` needs of each side.


def looked_up(
    images: Collection, hashes: list[str], targets: Collection, progress: Progress
) -> pd.DataFrame:
    """Return the pairs worth verifying, of one of `hashes` in `images` and one of `targets`."""
    found = []
    with metered(progress, "Checked", len(hashes), "images") as meter:
        for queries in _in_batches(images, hashes):
            found += copy_search.find_pairs(targets, queries).to_numpy().tolist()
            meter.add(count(queries))
    return in_order(found)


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
    pairs: pd.DataFrame,
    images: Collection,
    hashes: list[str],
    targets: Collection,
    progress: Progress,
) -> pd.DataFrame:
    """Add what a full search from each large component finds beyond screening's few pairs."""
    if hubs := _hubs(settled(pairs), hashes):
        progress(f"Searching around {len(hubs):,} clusters of near-duplicates")
    found = [
        (queries["content_hash"][copy.query], copy.content_hash)
        for queries in _in_batches(images, hubs)
        for copy in copy_search.find_copies(targets, queries)
        if not copy.match.is_rough
    ]
    both = pd.concat([settled(pairs), in_order(found).assign(match=None), pairs])
    return both.drop_duplicates(ENDS).sort_values(ENDS, ignore_index=True)


def components(pairs: pd.DataFrame) -> pd.Series:
    """Return the number of each picture's connected component."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends, images = pd.factorize(pd.concat([pairs["first"], pairs["second"]]))
    first, second = ends.reshape(2, -1)
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(len(images),) * 2)
    return pd.Series(connected_components(graph, directed=False)[1].astype("int64"), images)


def _hubs(pairs: pd.DataFrame, among: list[str]) -> list[str]:
    """Return the best connected picture of each component that may have untried pairs."""
    component = components(pairs)
    large = component[component.map(component.value_counts()) > PAIRS_PER_IMAGE]
    degree = pd.concat([pairs["first"], pairs["second"]]).value_counts().sort_index()
    eligible = degree[degree.index.isin(large.index.intersection(among))]
    by_degree = eligible.sort_values(ascending=False, kind="stable")
    return sorted(large[by_degree.index].drop_duplicates().index)


def _in_batches(images: Collection, hashes: list[str]) -> Iterator[Rows]:
    for start in range(0, len(hashes), QUERIES_AT_ONCE):
        some = images.only("content_hash", hashes[start : start + QUERIES_AT_ONCE])
        yield some.rows(copy_search.QUERY_COLUMNS)


def in_order(ends: Iterable[Sequence[str]]) -> pd.DataFrame:
    pairs = sorted({(min(pair), max(pair)) for pair in ends if pair[0] != pair[1]})
    return pd.DataFrame(pairs, columns=ENDS, dtype=object)
