"""Rank by the classical or robust Mahalanobis distance over colour moments and wavelet features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Floats, Rows, count
from cbir_spark.features.colour_moments import MOMENT_SET, MOMENTS
from cbir_spark.methods.method import Method, Sample, Scorer
from cbir_spark.stats import mvv
from cbir_spark.stats.mvv import Ellipsoid
from cbir_spark.stats.null_distribution import SMALLEST_SAMPLE, NullDistribution

FEWEST_EXAMPLES = 3

# Each feature's deviation among photos: the scatter of an index too small to have its own.
_USUAL_DEVIATION = np.array([
    0.16, 0.15, 0.14, 0.13, 0.08, 0.07, 0.064, 0.057, 0.14, 0.12, 0.13, 0.16, 0.48, 0.48,
    0.33, 0.37, 0.35, 0.31, 0.38, 0.37, 0.31,
])  # fmt: skip
# A set of examples is trusted as much as the collection once it has about this many members.
_PRIOR_SIZE = 10
# Images of one kind scatter about this much, in variance, compared with a whole collection.
_PRIOR_SCALE = 0.5
_PRIOR_SHRINKAGE = 0.3  # One kind of image need not have the whole collection's correlations.


@dataclass(frozen=True, eq=False)
class Mahalanobis(Scorer):
    columns = ("moments",)
    usual_distances = (2.2, 3.0, 4.3, 6.2, 8.4)
    ellipsoid: Ellipsoid

    @property
    def preparation(self) -> object:
        return None

    def prepare(self, rows: Rows) -> Rows:
        return {"whitened": self.ellipsoid.whiten(rows["moments"]).astype(np.float32)}

    def distances(self, query: Rows, targets: Rows) -> Floats:
        apart = targets["whitened"] - query["whitened"]
        return np.asarray(np.sqrt(np.einsum("tf,tf->t", apart, apart)))


class Estimator(NamedTuple):
    """This estimates location and scatter from many points, or from a few with a prior."""

    of_many: Callable[[Floats], Ellipsoid]
    of_few: Callable[[Floats, Floats, float], Ellipsoid]

    def of_collection(self, sample: Sample) -> Ellipsoid:
        if count(sample.rows) < SMALLEST_SAMPLE:
            return Ellipsoid(np.zeros(MOMENTS), np.diag(_USUAL_DEVIATION**2))
        return self.of_many(sample.rows["moments"].astype(np.float64))

    def of_group(self, moments: Floats, collection: Ellipsoid) -> Ellipsoid:
        diagonal = np.diag(np.diag(collection.scatter))
        prior = (1 - _PRIOR_SHRINKAGE) * collection.scatter + _PRIOR_SHRINKAGE * diagonal
        return self.of_few(moments.astype(np.float64), _PRIOR_SCALE * prior, _PRIOR_SIZE)

    def fit(self, sample: Sample) -> Scorer:
        return Mahalanobis(self.of_collection(sample)).calibrated(sample)

    def fit_examples(self, examples: Rows, sample: Sample) -> tuple[Scorer, Rows]:
        group = self.of_group(examples["moments"], self.of_collection(sample))
        scorer = Mahalanobis(group)
        if count(sample.rows) < SMALLEST_SAMPLE:
            null = scorer.usual_null()
        else:
            null = NullDistribution.from_distances(group.distances(sample.rows["moments"]))
        return replace(scorer, null=null), {"moments": group.centre[None]}


PLAIN, ROBUST = Estimator(mvv.classical, mvv.classical), Estimator(mvv.mvv, mvv.shrunk_mvv)
CLASSICAL = Method("mahalanobis", (MOMENT_SET,), PLAIN.fit, PLAIN.fit_examples)
MVV = Method("mvv", (MOMENT_SET,), ROBUST.fit, ROBUST.fit_examples)
