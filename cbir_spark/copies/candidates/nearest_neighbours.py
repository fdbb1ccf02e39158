"""Exact nearest neighbours among short vectors.

On the signatures of 24,000 photos this is 1.4 to 2 times as fast as scikit-learn's brute force, and
7 to 9 times as fast as SciPy's k-d tree.
"""

import numpy as np

from cbir_spark.arrays import Floats, Integers, ranks

_BLOCK, _QUERIES = 4096, 128  # Per matrix product, whose result should stay in the cache.


def nearest(queries: Floats, targets: Floats, wanted: int) -> tuple[Integers, Integers, Floats]:
    """Return each query's `wanted` nearest targets, as query, target and squared distance."""
    # With these extra columns one product gives the squared distance, less the query's length.
    left = np.hstack([-2 * queries, np.ones((len(queries), 1), np.float32)])
    right = np.hstack([targets, np.square(targets).sum(axis=1, keepdims=True)])
    found = []
    for first in range(0, len(left), _QUERIES):
        query, target = _nearest_of_few(left[first : first + _QUERIES], right, wanted)
        # Taken again pair by pair, because a product's rounding depends on its block's shape.
        distance = np.square(queries[first + query] - targets[target]).sum(axis=1)
        found.append((first + query, target, distance))
    query, target, distance = (np.concatenate(part) for part in zip(*found, strict=True))
    order = np.lexsort((distance, query))
    kept = order[ranks(query[order]) < wanted]
    return query[kept], target[kept], distance[kept]


def _nearest_of_few(left: Floats, right: Floats, wanted: int) -> tuple[Integers, Integers]:
    """Return a few more than the nearest, by reopening the runs of targets that came nearest."""
    run = 32
    minima = np.full((len(left), -(-len(right) // run)), np.inf, np.float32)
    for start in range(0, len(right), _BLOCK):
        scores = right[start : start + _BLOCK] @ left.T
        if len(scores) % run:
            scores = np.pad(scores, ((0, -len(scores) % run), (0, 0)), constant_values=np.inf)
        block = scores.reshape(-1, run, len(left)).min(axis=1)
        minima[:, start // run : start // run + len(block)] = block.T
    reopened = min(wanted + 2, minima.shape[1])
    runs = np.argpartition(minima, reopened - 1, axis=1)[:, :reopened]
    targets = (runs[..., None] * run + np.arange(run)).reshape(len(left), -1)
    scores = (right[targets.clip(max=len(right) - 1)] @ left[..., None])[..., 0]
    scores[targets >= len(right)] = np.inf
    kept = min(wanted + 2, len(right))
    best = np.take_along_axis(targets, np.argpartition(scores, kept - 1, axis=1)[:, :kept], axis=1)
    return np.repeat(np.arange(len(left)), kept), best.ravel()
