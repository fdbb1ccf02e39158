"""Estimate location and scatter, classically and by minimum vector variance (MVV)."""

from dataclasses import dataclass

import numpy as np

from cbir_spark.arrays import Floats, Integers

_RIDGE = 1e-3  # Adding this share of each variance keeps a scatter matrix invertible.
_STARTS = 20
# Points within this many times the core's usual distance are taken back, since there are few.
_REWEIGHTING_CUTOFF = 1.3
_STEPS = 12  # A concentration step need not lower Tr(C²), so it may never settle.


@dataclass(frozen=True)
class Ellipsoid:
    centre: Floats  # (feature,)
    scatter: Floats  # (feature, feature)

    def whiten(self, points: Floats) -> Floats:
        """Return coordinates in which the Mahalanobis distance is the Euclidean one."""
        return (points - self.centre) @ np.linalg.inv(np.linalg.cholesky(self.scatter)).T

    def distances(self, points: Floats) -> Floats:
        return np.asarray(np.linalg.norm(self.whiten(points), axis=-1))


def classical(points: Floats, prior: Floats | None = None, prior_size: float = 0) -> Ellipsoid:
    """Return the mean and covariance.

    The covariance is shrunk toward `prior`, as if that came from `prior_size` points.
    """
    points = np.asarray(points, np.float64)
    centre = points.mean(axis=0)
    products = (points - centre).T @ (points - centre)
    if prior is not None:
        return Ellipsoid(centre, (products + prior_size * prior) / (len(points) + prior_size))
    scatter = products / max(len(points) - 1, 1)
    return Ellipsoid(centre, scatter + _RIDGE * np.diag(_spread(points) ** 2))


def mvv_subset(
    points: Floats, size: int, prior: Floats | None = None, prior_size: float = 0
) -> Integers:
    """Return the positions of the `size` points whose covariance C has the least Tr(C²) found."""
    standard: Floats = (points - np.median(points, axis=0)) / _spread(points)
    if prior is not None:
        # Measured against the prior, so that the few points need not supply their own scale.
        standard = Ellipsoid(np.median(points, axis=0), prior).whiten(points)
    identity = np.eye(points.shape[1])
    prior_size = max(prior_size, _RIDGE * size)

    # Starting from the points nearest to the median and to single points needs no luck to find
    # a clean start, as random subsets do when there are many features.
    seeds = np.argsort(np.linalg.norm(standard, axis=1), kind="stable")
    seeds = seeds[np.unique(np.linspace(0, len(points) - 1, _STARTS).astype(int))]
    best, least = seeds, np.inf
    for origin in [np.zeros(points.shape[1]), *standard[seeds]]:
        subset = _nearest(np.linalg.norm(standard - origin, axis=1), size)
        for _ in range(_STEPS):
            fit = classical(standard[subset], identity, prior_size)
            vector_variance = np.square(fit.scatter).sum()
            if vector_variance < least:
                best, least = subset, vector_variance
            previous, subset = subset, _nearest(fit.distances(standard), size)
            if np.array_equal(previous, subset):
                break
    return np.asarray(best)


def mvv(points: Floats) -> Ellipsoid:
    """Return the MVV estimate from h = ⌊(n + p + 1)/2⌋ points, made consistent for normal data."""
    from scipy import special

    count, features = points.shape
    fit = classical(points[mvv_subset(points, min(count, (count + features + 1) // 2))])
    # The tightest half underestimates the spread: match the median distance to chi-square's.
    factor = np.median(fit.distances(points) ** 2) / special.chdtri(features, 0.5)
    return Ellipsoid(fit.centre, fit.scatter * max(factor, 1))


def shrunk_mvv(points: Floats, prior: Floats, prior_size: float) -> Ellipsoid:
    """Return an MVV estimate for a few points.

    It takes h = ⌊n/2⌋ + 1, shrinks toward the prior, and then reweights once.
    """
    # Whitening would amplify the faint directions, in which right and wrong points look alike.
    scales = np.diag(np.diag(prior))
    core = mvv_subset(points, len(points) // 2 + 1, scales, prior_size)
    distances = Ellipsoid(points[core].mean(axis=0), scales).distances(points)
    # A point is nearer to a mean that it is part of. Allowing for that is fair to the others.
    usual = np.median(distances[core]) * np.sqrt((len(core) + 1) / (len(core) - 1))
    inliers = np.union1d(core, np.flatnonzero(distances <= _REWEIGHTING_CUTOFF * usual))
    return classical(points[inliers], prior, prior_size)


def _nearest(distances: Floats, size: int) -> Integers:
    return np.sort(np.argsort(distances, kind="stable")[:size])


def _spread(points: Floats) -> Floats:
    """Return each feature's robust deviation, or a small constant where most values are equal."""
    deviation = 1.4826 * np.median(abs(points - np.median(points, axis=0)), axis=0)
    return np.asarray(np.maximum(deviation, 0.01))
