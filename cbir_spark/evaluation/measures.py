"""Measure one query's ranking. N is the number of images that are relevant to the query."""

import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers

RECALL_LEVELS = np.linspace(0, 1, 11)


def measures(relevant: Flags, k: int) -> dict[str, float]:
    """Return each measure, from every target's relevance in rank order.

    At least one target must be relevant.
    """
    ranks = np.flatnonzero(relevant) + 1
    wanted = len(ranks)
    precision = np.cumsum(relevant[:wanted]) / np.arange(1, wanted + 1)
    return {
        "mAP": average_precision(relevant),
        f"precision@{k}": float(relevant[:k].sum() / k),
        "weighted_precision": float(precision.mean()),
        "recall@N": float(precision[-1]),
        "mean_rank": float(ranks.mean()),
    }


def average_precision(relevant: Flags, returned: Flags | slice = slice(None)) -> float:
    """Return the average precision. Relevant images that are not `returned` count as missed."""
    ranks = np.flatnonzero(relevant[returned]) + 1
    return float((np.arange(1, len(ranks) + 1) / ranks).sum() / relevant.sum())


def interpolated_precision(relevant: Flags) -> Floats:
    """Return the best precision at or beyond each of RECALL_LEVELS."""
    ranks = np.flatnonzero(relevant) + 1
    found = np.arange(1, len(ranks) + 1)
    best_from_here = np.maximum.accumulate((found / ranks)[::-1])[::-1]
    return np.asarray(best_from_here[np.searchsorted(found / len(ranks), RECALL_LEVELS - 1e-9)])


def average_precisions(distances: Floats, relevant: Flags) -> Floats:
    """Return each query's average precision, from arrays (query, target).

    A query's distance from itself must be infinite.
    """
    ranked = np.take_along_axis(relevant, np.argsort(distances, axis=1), axis=1)
    precision = np.cumsum(ranked, axis=1, dtype=np.float32) / np.arange(1, ranked.shape[1] + 1)
    return np.asarray((precision * ranked).sum(axis=1) / ranked.sum(axis=1))


def mean_average_precision(distances: Floats, labels: Integers) -> float:
    """Return the leave-one-out mAP of a square matrix of distances."""
    itself = np.eye(len(labels), dtype=bool)
    relevant = (labels[:, None] == labels) & ~itself
    return float(average_precisions(np.where(itself, np.inf, distances), relevant).mean())
