"""Screening a collection, block by block, for pairs worth confirming.

Images go by their `order`, the start of their content hash, until the pairs are known.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.arrays import Flags, Integers, Rows, concatenate, count, ranks, take
from cbir_spark.copies import pairs
from cbir_spark.copies.candidates import coarse_correlation, signatures
from cbir_spark.copies.candidates.nearest_neighbours import nearest
from cbir_spark.copies.thresholds import MIN_COARSE_CORRELATION

COLUMNS = (*signatures.COLUMNS, "thumbnail", "little_content")

# The signatures that are clustered, and those by which each one's blocks are searched. Two
# pictures with one upright layout are near in any orientation too.
SIGNATURES = {"by_colour": ["by_colour"], "by_layout": ["by_layout", "by_upright_layout"]}

_PAIR = {"query": "int64", "content_hash": "int64", "perceptual_hash": "int64", "score": "float32"}
# A `shortlist` is a digest of a query and all its candidates, on which its pairs alone depend.
_SCORED = _PAIR | {"shortlist": "uint64", "has_many": "bool"}
_MANY_PARTNERS = min(signatures.CANDIDATES.values())  # So many fill the shortest list.


class Block(NamedTuple):
    """The images of one cluster, and those near enough to be their copies, by one signature."""

    number: int
    signature: str
    own: Rows
    targets: Rows

    @classmethod
    def of(cls, parts: Sequence["Block"]) -> "Block":
        own, targets = [part.own for part in parts], [part.targets for part in parts]
        return parts[0]._replace(own=concatenate(own), targets=concatenate(targets))


def described(stored: Rows) -> Rows:
    """Return all that screening needs of the images' COLUMNS."""
    stored = take(stored, ~stored["little_content"])
    rows, side = signatures.signatures(stored), coarse_correlation.SKETCH_SIDE
    del rows["content_hash"]
    sketches = np.array(list(map(coarse_correlation.sketch, stored["thumbnail"])), np.uint8)
    spectra = rows.pop("by_upright_layout").astype(np.float16)  # They go to every block in reach.
    return rows | {"sketch": sketches.reshape(-1, side, side), "spectrum": spectra}


def screen(block: Block, known: pd.Series) -> pd.DataFrame:
    """Return the block's best pairs, with its own pictures as the outer ones.

    Each shortlist also has a row with no score. Those that are `known` have only that.
    """
    if not count(own := block.own):
        return _none()
    found = _shortlists(block)
    shortlists = _digests(own["order"], found, signatures.CANDIDATES[block.signature])
    is_new = ~np.isin(shortlists, known.index)
    scored = _scored(own, take(found, is_new[found["query"]]))

    partners = scored["query"][scored["score"] >= MIN_COARSE_CORRELATION].value_counts()
    has_many = np.isin(own["order"], partners.index[partners >= _MANY_PARTNERS])
    has_many |= np.isin(shortlists, known.index[known])
    lists = pd.DataFrame({"query": own["order"], "shortlist": shortlists, "has_many": has_many})
    unscored = lists.assign(content_hash=0, perceptual_hash=0, score=np.nan)
    parts = signatures.worth_aligning(scored).merge(lists), _nearest_of_many(block, has_many)
    return pd.concat([one.astype(_SCORED) for one in (unscored, *parts)])


def _shortlists(block: Block) -> Rows:
    """Return each query's candidates, in order and each once."""

    def with_upright(rows: Rows) -> Rows:
        return rows | {"by_upright_layout": rows["spectrum"].astype(np.float32)}

    # One of the nearest is the query itself.
    wanted = {name: signatures.CANDIDATES[name] + 1 for name in SIGNATURES[block.signature]}
    own, targets = block.own, block.targets
    if "by_upright_layout" in wanted:
        own, targets = map(with_upright, (own, targets))
    found = concatenate(list(signatures.propose(own, [targets], wanted, ["spectrum"]).values()))
    found = take(found, np.lexsort((found["order"], found["query"])))
    is_repeat = (np.diff(found["order"], prepend=-1) == 0) & (ranks(found["query"]) > 0)
    return take(found, ~is_repeat & (own["order"][found["query"]] != found["order"]))


def _digests(queries: Integers, found: Rows, salt: int) -> Integers:
    sums = np.full(len(queries), salt, np.uint64)
    np.add.at(sums, found["query"], pd.util.hash_array(found["order"]))
    return np.asarray(pd.util.hash_array(sums ^ queries.astype(np.uint64)))


def _scored(own: Rows, found: Rows) -> pd.DataFrame:
    """Return each candidate's coarse correlation."""
    scores = coarse_correlation.best_scores(own["sketch"], found["query"], found["spectrum"])
    columns = own["order"][found["query"]], found["order"], found["perceptual_hash"], scores
    return pd.DataFrame(dict(zip(_PAIR, columns, strict=True))).astype(_PAIR)


def _nearest_of_many(block: Block, has_many: Flags) -> pd.DataFrame:
    """Pair each picture that has too many promising partners with the nearest by its sketch.

    The coarse correlation is alike for all near-duplicates, so it cannot single out an original.
    """
    if has_many.sum() < 2:
        return _none()
    order = block.own["order"][has_many]
    sketches = block.own["sketch"][has_many].reshape(len(order), -1).astype(np.float32)
    sketches -= sketches.mean(axis=0).round()  # Small whole numbers keep float32 exact.
    query, target, _ = nearest(sketches, sketches, 2)  # One is itself.
    hash_of = dict(zip(block.targets["order"], block.targets["perceptual_hash"], strict=True))
    hashes = [hash_of[one] for one in order[target]]
    columns = order[query], order[target], hashes, np.inf, 0, True
    found = pd.DataFrame(dict(zip(_SCORED, columns, strict=True)))
    return found.iloc[np.flatnonzero(query != target)]


def known_in(earlier: pd.DataFrame | None) -> pd.Series:
    """Return `has_many` by shortlist, from the rows that `completed` gave in an earlier run."""
    rows = _none() if earlier is None else earlier
    return rows[rows["score"].isna()].set_index("shortlist")["has_many"]


def completed(screened: Sequence[pd.DataFrame], earlier: pd.DataFrame | None) -> pd.DataFrame:
    """Join the rows of all blocks, and add the earlier pairs of the shortlists that were known."""
    rows = pd.concat([_none(), *screened])
    if earlier is None:
        return rows
    still_hold = earlier["shortlist"].isin(rows["shortlist"]) & np.isfinite(earlier["score"])
    return pd.concat([rows, earlier[still_hold]])


def candidates(scored: pd.DataFrame, hashes: Sequence[str]) -> pd.DataFrame:
    """Return what pairs.as_candidates does, by the collection's content hashes."""
    chosen = signatures.worth_aligning(scored)
    named = pd.Series(hashes, signatures.order_of(hashes), object)
    named = named[~named.index.duplicated()]
    ends = {end: chosen[end].map(named) for end in ("query", "content_hash")}
    return pairs.as_candidates(chosen.assign(**ends))


def _none() -> pd.DataFrame:
    return pd.DataFrame(columns=list(_SCORED)).astype(_SCORED)
