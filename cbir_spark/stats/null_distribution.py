"""Model the null hypothesis that two images are unrelated, by how close random pairs come."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cbir_spark.arrays import Floats

SAMPLE_SIZE = 1000  # Images, so half a million pairs.
SMALLEST_SAMPLE = 40
USUAL_SHARES = (0.001, 0.01, 0.1, 0.5, 0.9)

_TAIL_PAIRS = 20  # Fewer pairs than this say little, so a fitted tail takes over.
_KNOTS = 400
_STEEPEST_TAIL = 12  # A steeper fit would claim more certainty than a sample can give.
_MARGIN = 2  # Standard errors by which a share estimated from part of a collection is raised.


@dataclass(frozen=True)
class NullDistribution:
    """This gives the share of random pairs within each distance.

    It is log-linear between the knots, and follows a power law below them.
    """

    distances: Floats
    shares: Floats
    tail_power: float

    @classmethod
    def from_distances(cls, distances: Floats) -> "NullDistribution":
        ordered = np.sort(distances).astype(np.float64).clip(1e-9)
        ranks = np.geomspace(_TAIL_PAIRS, len(ordered), _KNOTS).round().astype(int)
        knots = np.unique(ordered[ranks - 1])
        shares = np.searchsorted(ordered, knots, side="right") / len(ordered)
        # Hill's estimate. The median keeps a few near-copies from flattening the tail.
        spread = np.median(np.log(knots[0] / ordered[: _TAIL_PAIRS - 1])) / np.log(2)
        return cls(knots, shares, float(np.clip(1 / max(spread, 1e-9), 1, _STEEPEST_TAIL)))

    @classmethod
    def from_pairs(cls, matrix: Floats, complete: bool) -> "NullDistribution":
        """Fit the distribution to a square matrix of distances, or to its first rows."""
        rows, size = matrix.shape
        null = cls.from_distances(matrix[np.triu_indices(rows, 1, size)])
        if complete:
            return null
        # Pairs that share an image are correlated, so the error comes from the images.
        within = [np.searchsorted(np.sort(row), null.distances, side="right") for row in matrix]
        error = np.std(within, axis=0) / (size - 1) * np.sqrt(1 / rows + 3 / size)
        raised = np.maximum.accumulate(null.shares + _MARGIN * error).clip(max=1)
        return cls(null.distances, raised, null.tail_power)

    @classmethod
    def from_few(cls, distances: Floats, at_most: float) -> "NullDistribution":
        """Fit the distribution to distances that are too few for a tail.

        As in a permutation test, the pair in question counts too.

        With none at all, every pair is taken to lie within `at_most`.
        """
        ordered = np.sort(distances if len(distances) else [at_most]).astype(np.float64).clip(1e-9)
        knots = np.unique(ordered)
        shares = (np.searchsorted(ordered, knots, side="right") + 1) / (len(ordered) + 1)
        return cls(knots, shares, 1)

    @classmethod
    def from_quantiles(cls, distances: Sequence[float]) -> "NullDistribution":
        power = np.log(USUAL_SHARES[1] / USUAL_SHARES[0]) / np.log(distances[1] / distances[0])
        return cls(np.array([*distances, 1.5 * distances[-1]]), np.array([*USUAL_SHARES, 1]), power)

    def p_values(self, distances: Floats) -> Floats:
        distances = np.asarray(distances, np.float64)
        body = np.exp(np.interp(distances, self.distances, np.log(self.shares)))
        return np.asarray(body * np.minimum(distances / self.distances[0], 1) ** self.tail_power)

    def max_distance(self, alpha: float) -> float:
        """Return a distance beyond which every p-value exceeds `alpha`."""
        beyond = self.distances[self.shares > alpha]
        return float(beyond[0]) if len(beyond) else np.inf


UNCALIBRATED = NullDistribution(np.ones(1), np.ones(1), 0)  # Every p-value is 1.
