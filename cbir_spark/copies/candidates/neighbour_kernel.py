"""Find each query's nearest targets in compiled code, without ever holding all of the distances.

Each query takes a lane. A target's score is its product with the query, less half of its own
squared length, so the nearest scores highest. A heap keeps each query's best.
"""

import numpy as np

from cbir_spark.arrays import Floats, Integers
from cbir_spark.compiling import count_bits, filled, given, inline, kernel
from cbir_spark.lanes import PRODUCTS, WIDTH, exceeding, greater, load, products, spread, store

_BLOCK_VALUES = 2**16  # Of the targets that stay in the processor's cache for all queries.


@inline
def _replace_worst(scores: Floats, found: Integers, query: int, score: float, target: int) -> None:
    """Put a target at the root of a query's heap, and let it sink to its place."""
    at, size = 0, scores.shape[1]
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = right if scores[query, right] < scores[query, left] else left
        if scores[query, child] >= score:
            break
        scores[query, at], found[query, at] = scores[query, child], found[query, child]
        at = child
    scores[query, at], found[query, at] = score, target


@inline
def _admit(
    offered: Floats,
    row: int,
    target: int,
    worst: Floats,
    scores: Floats,
    found: Integers,
    first: int,
) -> None:
    """Give a target to each query from the `first` on, if its score beats their worst."""
    better = exceeding(load(offered, row, 0), load(worst, 0, 0))
    while better:
        lane = count_bits((better & -better) - 1)
        _replace_worst(scores, found, first + lane, offered[row, lane], target)
        worst[0, lane] = scores[first + lane, 0]
        better &= better - 1


@inline
def _take_lanes(queries: Floats, scores: Floats, first: int, lanes: Floats, worst: Floats) -> None:
    """Lay some queries side by side. No target can enter a lane that is left over."""
    for lane in range(WIDTH):
        query = min(first + lane, len(queries) - 1)
        worst[0, lane] = scores[query, 0] if query == first + lane else np.inf
        for value in range(queries.shape[1]):
            lanes[value, lane] = queries[query, value]


@kernel(*[given("float32", 2)] * 2, given("float32", 1), filled("float32", 2), filled("int64", 2))
def keep_nearest(
    queries: Floats, targets: Floats, halves: Floats, scores: Floats, found: Integers
) -> None:
    """Fill `found` (query, place) with the nearest targets, in no order.

    halves: Half of each target's squared length.
    scores: Of the same shape as `found`, and at first minus infinity.
    """
    lanes = np.empty((queries.shape[1], WIDTH), np.float32)
    worst, offered = np.empty((1, WIDTH), np.float32), np.empty((PRODUCTS, WIDTH), np.float32)
    block, last = PRODUCTS * (1 + _BLOCK_VALUES // (PRODUCTS * len(lanes))), len(targets) - 1
    for start in range(0, len(targets), block):
        for first in range(0, len(queries), WIDTH):
            _take_lanes(queries, scores, first, lanes, worst)
            for target in range(start, min(start + block, len(targets)), PRODUCTS):
                sums, best = products(targets, target, lanes, 0, (0, len(lanes))), spread(-np.inf)
                for row in range(PRODUCTS):
                    score = sums[row] - spread(halves[min(target + row, last)])
                    store(offered, row, 0, score)
                    best = greater(score, best)
                if not exceeding(best, load(worst, 0, 0)):
                    continue
                for row in range(min(PRODUCTS, len(targets) - target)):
                    _admit(offered, row, target + row, worst, scores, found, first)


@kernel(*[given("float32", 2)] * 2, given("int64", 2), filled("float32", 2))
def measure(queries: Floats, targets: Floats, found: Integers, distances: Floats) -> None:
    """Fill `distances` with the squared distance of each target that is `found` for a query."""
    for query in range(len(queries)):
        for place in range(found.shape[1]):
            target, squares = found[query, place], np.float32(0)
            for value in range(queries.shape[1]):
                squares += (queries[query, value] - targets[target, value]) ** 2
            distances[query, place] = squares
