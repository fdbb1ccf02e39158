"""Query expansion: reorder the best results by their distance from the query's neighbours too."""

import numpy as np

from cbir_spark.arrays import Floats, Integers, Rows, count, take
from cbir_spark.methods.method import Scorer

POOL = 1000  # Candidates that are reordered. The rest follow as they were.
_NEIGHBOURS = 8
_ITSELF = 1e-4  # Two machines' statistics of one image can differ by rounding.
_FALL_OFF = 4  # How fast a neighbour's weight falls with its distance, relative to the nearest.


def reorder(scorer: Scorer, pool: Rows, distances: Floats) -> Integers:
    """Return the new order of results whose `distances` ascend. `pool` has the first ones' rows."""
    size = count(pool)
    direct = distances[:size].astype(np.float64)
    neighbours = np.flatnonzero(direct > _ITSELF)[:_NEIGHBOURS]  # The query itself adds nothing.
    blended = direct.copy()
    for neighbour in neighbours:
        weight = (direct[neighbours[0]] / direct[neighbour]) ** _FALL_OFF
        blended += weight * scorer.distances(take(pool, [neighbour]), pool)
    blended[direct <= _ITSELF] = 0
    return np.concatenate([np.argsort(blended, kind="stable"), np.arange(size, len(distances))])
