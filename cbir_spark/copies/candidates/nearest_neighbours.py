"""Exact nearest neighbours among short vectors."""

import numpy as np

from cbir_spark.arrays import Floats, Integers

_SPARE = 2  # Targets beyond those wanted, since a product rounds more coarsely than a distance.


def nearest(queries: Floats, targets: Floats, wanted: int) -> tuple[Integers, Integers, Floats]:
    """Return each query's nearest targets in order, as query, target and squared distance."""
    from cbir_spark.copies.candidates.neighbour_kernel import keep_nearest, measure

    queries, targets = (np.ascontiguousarray(some, np.float32) for some in (queries, targets))
    found = np.zeros((len(queries), min(wanted + _SPARE, len(targets))), np.int64)
    distances = np.full(found.shape, -np.inf, np.float32)
    keep_nearest(queries, targets, np.einsum("ij,ij->i", targets, targets) / 2, distances, found)
    measure(queries, targets, found, distances)
    best = np.lexsort((found, distances))[:, :wanted]
    query = np.repeat(np.arange(len(queries)), best.shape[1])
    return query, found[query, best.ravel()], distances[query, best.ravel()]
