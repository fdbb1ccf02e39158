"""Screening one block of a collection against all of it, for pairs worth confirming."""

from collections.abc import Iterable, Iterator

import numpy as np

from cbir_spark.arrays import Rows, concatenate, count, gather, take
from cbir_spark.matching.copies import proposal, windows
from cbir_spark.matching.copies.confirmation import PROMISING

# Many copies of one picture stay connected through a few each, and the keeper is then checked
# against every one of them.
_PAIRS_PER_IMAGE = 5


def sweep(block: Rows, collection: Iterable[Rows]) -> Iterator[tuple[str, str]]:
    """Pairs of content hashes, the lower first.

    All rows hold a `content_hash` and the signatures; the block's hold a `sketch` too. Only the
    block's pictures act as the outer one, since every picture is in some block.
    """
    nearest: dict[str, Rows] = {}
    for targets in gather(collection, proposal.TARGETS_AT_ONCE):
        for name, wanted in proposal.CANDIDATES.items():
            query, target, distance = proposal.nearest(block[name], targets[name], wanted + 1)
            found: Rows = {"query": query, "distance": distance}
            found |= {column: targets[column][target] for column in ("content_hash", "spectrum")}
            if name in nearest:
                found = concatenate([nearest[name], found])
            nearest[name] = take(
                found, proposal.leading(found["query"], found["distance"], wanted + 1)
            )

    edges = {
        name: np.searchsorted(found["query"], np.arange(count(block) + 1))
        for name, found in nearest.items()
    }
    for position, own in enumerate(block["content_hash"]):
        candidates = concatenate(
            [
                take(found, slice(*edges[name][position : position + 2]))
                for name, found in nearest.items()
            ]
        )
        scores, _ = windows.best_fits(block["sketch"][position], candidates["spectrum"])
        others = {
            other: score
            for other, score in zip(candidates["content_hash"], scores, strict=True)
            if score >= PROMISING and other != own
        }
        for other in sorted(others, key=lambda other: (-round(others[other], 4), other))[
            :_PAIRS_PER_IMAGE
        ]:
            yield min(own, other), max(own, other)
