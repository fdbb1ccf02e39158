"""Define what a retrieval method provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from cbir_spark.arrays import Flags, Floats, Rows, count, take
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.stats.null_distribution import SMALLEST_SAMPLE, UNCALIBRATED, NullDistribution


class Sample(NamedTuple):
    """A sample holds the images that calibration takes to be unrelated."""

    rows: Rows
    complete: bool  # Whether they were drawn from the whole index.


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """A scorer is a fitted method, which gives distances and p-values.

    It travels to the workers.
    """

    columns: ClassVar[tuple[str, ...]]  # What it reads from the index.
    # The distances within which 0.1%, 1%, 10%, 50% and 90% of unrelated photos lie, for an index
    # too small to calibrate. benchmarks/ranking.py prints them.
    usual_distances: ClassVar[tuple[float, ...]]
    is_quick: ClassVar[bool] = True  # Whether a distance takes well under a microsecond.
    is_large: ClassVar[bool] = False  # Whether its columns are too large to hold twice.
    null: NullDistribution = field(default=UNCALIBRATED, kw_only=True)

    @property
    def preparation(self) -> object:
        """Return a key shared by scorers that prepare rows alike, or None if the fit decides."""
        return type(self)

    def prepare(self, rows: Rows) -> Rows:
        """Convert stored columns to the form that `distances` takes. Each row is treated alone."""
        return {name: rows[name] for name in self.columns}

    @abstractmethod
    def distances(self, query: Rows, targets: Rows) -> Floats:
        """Return the distance (target,) of each target from the one row of `query`."""

    def vectors(self, prepared: Rows) -> Floats | None:
        """Return the images as points, if a linear probe of labels should be fitted to them."""
        return None

    def distance_matrix(self, queries: Rows, targets: Rows) -> Floats:
        """Return the distances as (query, target)."""
        each = (take(queries, slice(row, row + 1)) for row in range(count(queries)))
        return np.array([self.distances(query, targets) for query in each])

    def distances_within(self, queries: Rows, targets: Rows, cutoffs: Floats) -> Floats:
        """Return the same, but a distance beyond its query's cutoff may be given as any such."""
        return self.distance_matrix(queries, targets)

    def calibrated(self, sample: Sample) -> Self:
        """Return a copy whose null distribution comes from the sample's pairs."""
        if count(sample.rows) < SMALLEST_SAMPLE:
            return replace(self, null=self.usual_null())
        pairs = self.all_pairs(self.prepare(sample.rows))
        return replace(self, null=NullDistribution.from_pairs(pairs, sample.complete))

    def usual_null(self) -> NullDistribution:
        """Return the null distribution among ordinary photos."""
        return NullDistribution.from_quantiles(self.usual_distances)

    def all_pairs(self, rows: Rows) -> Floats:
        return self.distance_matrix(rows, rows)

    def max_distance(self, alpha: float) -> float:
        """Return a distance beyond which nothing passes at `alpha`."""
        return self.null.max_distance(alpha)

    def p_values(self, query: Rows, targets: Rows, distances: Floats) -> Floats:
        return self.null.p_values(distances)

    def passes(self, p_values: Floats, alpha: float) -> Flags:
        return p_values <= alpha

    def score(self, query: Rows, targets: Rows) -> Floats:
        """Return each target's distance and p-value, as (target, 2)."""
        distances = self.distances(query, targets)
        return np.column_stack([distances, self.p_values(query, targets, distances)])


@dataclass(frozen=True)
class Method:
    name: str
    feature_sets: tuple[FeatureSet, ...]  # Those that it reads.
    fit: Callable[[Sample], Scorer] = field(compare=False)
    # If it can measure from a set of examples: the scorer, and the set's centre as one stored row.
    fit_examples: Callable[[Rows, Sample], tuple[Scorer, Rows]] | None = None
    settings: object = None  # What tells two methods of one name apart.
