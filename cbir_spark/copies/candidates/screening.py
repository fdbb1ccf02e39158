"""Screening a collection, block by block, for pairs worth confirming.

Images go by their `order`, the start of their content hash, until the pairs are known.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows, concatenate, count, take
from cbir_spark.copies import pairs
from cbir_spark.copies.candidates import coarse_correlation, signatures
from cbir_spark.copies.candidates.nearest_neighbours import nearest
from cbir_spark.copies.thresholds import MIN_COARSE_CORRELATION

COLUMNS = (*signatures.COLUMNS, "thumbnail", "little_content")

_PROMISING = {
    "query": "int64",
    "content_hash": "int64",
    "perceptual_hash": "int64",
    "score": "float32",
}
_MANY_PARTNERS = min(signatures.CANDIDATES.values())  # Partners, which fill the shorter list.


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
    spectra = rows["spectrum"].astype(np.float16)  # They go to every block within reach.
    return rows | {"sketch": sketches.reshape(-1, side, side), "spectrum": spectra}


def screen(block: Block) -> pd.DataFrame:
    """Return the block's promising pairs, with its own pictures as the outer ones."""
    _, name, own, targets = block
    if not count(own):
        return _none()
    wanted = {name: signatures.CANDIDATES[name] + 1}  # One is itself.
    found = signatures.propose(own, [targets], wanted, ["spectrum"])[name]
    found = take(found, own["order"][found["query"]] != found["order"])
    edges = np.searchsorted(found["query"], np.arange(1, count(own)))
    spectra = np.split(found["spectrum"].astype(np.float32), edges)
    scores = [
        coarse_correlation.best_fits(sketch, some)[0] if len(some) else np.empty(0)
        for sketch, some in zip(own["sketch"], spectra, strict=True)
    ]
    columns = (
        own["order"][found["query"]],
        found["order"],
        found["perceptual_hash"],
        np.concatenate(scores),
    )
    scored = pd.DataFrame(dict(zip(_PROMISING, columns, strict=True))).astype(_PROMISING)
    promising = scored[scored["score"] >= MIN_COARSE_CORRELATION]
    return signatures.strongest(pd.concat([_nearest_of_many(block, promising), promising]))


def _nearest_of_many(block: Block, promising: pd.DataFrame) -> pd.DataFrame:
    """Pair each picture that has too many promising partners with the nearest by its sketch.

    The coarse correlation is alike for all near-duplicates, so it cannot single out an original.
    """
    partners = promising["query"].value_counts()
    has_many = np.isin(block.own["order"], partners.index[partners >= _MANY_PARTNERS])
    if has_many.sum() < 2:
        return _none()
    order = block.own["order"][has_many]
    sketches = block.own["sketch"][has_many].reshape(len(order), -1).astype(np.float32)
    sketches -= sketches.mean(axis=0).round()  # Small whole numbers keep float32 exact.
    query, target, _ = nearest(sketches, sketches, 2)  # One is itself.
    hash_of = dict(zip(block.targets["order"], block.targets["perceptual_hash"], strict=True))
    columns = order[query], order[target], [hash_of[one] for one in order[target]], np.inf
    found = pd.DataFrame(dict(zip(_PROMISING, columns, strict=True))).astype(_PROMISING)
    return found.iloc[np.flatnonzero(query != target)]


def joined(screened: Sequence[pd.DataFrame], hashes: Sequence[str]) -> pd.DataFrame:
    """Return the pairs of all blocks, by the collection's content hashes."""
    strongest = signatures.strongest(pd.concat([_none(), *screened]))
    named = dict(zip(signatures.order_of(hashes).tolist(), hashes, strict=True))
    ends = strongest[["query", "content_hash"]].to_numpy().tolist()
    return pairs.in_order((named[one], named[other]) for one, other in ends)


def _none() -> pd.DataFrame:
    return pd.DataFrame(columns=list(_PROMISING)).astype(_PROMISING)
