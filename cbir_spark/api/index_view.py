"""One table version, whichever engine holds it, and what has been learnt of it so far."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pandas as pd

from cbir_spark.advice import use_spark
from cbir_spark.api import queries
from cbir_spark.api.options import as_list
from cbir_spark.arrays import Rows
from cbir_spark.copies.candidates import calibration_sample
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.engines.spark import transfer
from cbir_spark.engines.spark.collection import SparkCollection, SparkSnapshot
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.engines.spark.types import Column, DataFrame, SparkSession
from cbir_spark.errors import CbirError, NeedsSparkError
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.features.region_statistics import PACKING
from cbir_spark.files import paths
from cbir_spark.files.filesystems import Storage
from cbir_spark.methods.method import Method, Sample, Scorer
from cbir_spark.progress import Progress, to_standard_error

_ABSENT_SHOWN = 5
_OF_A_FAILURE = "path", "size", "modified", "reason"

Sets: TypeAlias = tuple[FeatureSet, ...]
Filter: TypeAlias = "str | Column | DataFrame | pd.DataFrame | Iterable[str]"


@dataclass
class IndexView:
    snapshot: Snapshot
    collection: Collection
    storage: Storage
    spark: SparkSession | None
    progress: Progress = to_standard_error
    _samples: dict[Sets, Sample] = field(default_factory=dict)
    _scorers: dict[Method, Scorer] = field(default_factory=dict)

    def sample(self, method: Method) -> Sample:
        if (sets := method.feature_sets) not in self._samples:
            self.snapshot.check_holds(sets)
            columns = [name for one in sets for name in one.fields if name not in PACKING.parts]
            self._samples[sets] = calibration_sample.draw(self.collection, columns)
        return self._samples[sets]

    def scorer(self, method: Method) -> Scorer:
        if method not in self._scorers:
            self._scorers[method] = method.fit(self.sample(method))
        return self._scorers[method]

    def load(self, query: queries.Query, needed: Sets, for_queries: Sets = ()) -> Rows:
        """The index must hold the `needed` sets. The others are computed where there is a file."""
        self.snapshot.check_holds(needed)
        sets = [*map(self.snapshot.as_stored, needed), *for_queries]
        return queries.load(query, self.storage, sets, self.snapshot)

    def within(self, where: Any) -> "IndexView":
        """As if the index held only these images."""
        return IndexView(
            self.snapshot, self.narrowed(where), self.storage, self.spark, self.progress
        )

    def narrowed(self, where: Any) -> Collection:
        if where is None:
            return self.collection
        if _is_condition(where):
            if isinstance(self.collection, SparkCollection):
                return self.collection.where(where)
            if not isinstance(self.snapshot, SparkSnapshot):
                raise NeedsSparkError(f"A SQL filter needs Spark: {use_spark()}.")
            chosen = SparkCollection(self.snapshot.images, self.snapshot).where(where)
            return self.collection.only("path", chosen.rows(["path"])["path"])
        listed = _listed_paths(where)
        narrowed = self.collection.only("path", [path for each in listed for path in each])
        held = set(narrowed.rows(["path"])["path"])
        if absent := [each[0] for each in listed if held.isdisjoint(each)]:
            self.progress(
                f"{len(absent):,} of the filter's {len(listed):,} paths are not in the index: "
                f"{', '.join(absent[:_ABSENT_SHOWN])}"
            )
        return narrowed

    def failed_files(self, where: Any) -> pd.DataFrame:
        """The path, size, modified and reason of those that pass a filter that `narrowed` took."""
        failed: pd.DataFrame = self.snapshot.read_failed(_OF_A_FAILURE).to_pandas()
        if where is None or failed.empty:
            return failed
        if not _is_condition(where):
            return failed[
                failed["path"].isin({one for each in _listed_paths(where) for one in each})
            ]
        assert self.spark
        stored = SparkSnapshot(Table(self.spark, self.snapshot.location), self.snapshot.version)
        chosen = SparkCollection(stored.failed, stored).where(where).rows(["path"])
        return failed[failed["path"].isin(chosen["path"])]


def _is_condition(where: Any) -> bool:
    return isinstance(where, str) or hasattr(type(where), "isNull")


def _listed_paths(where: Any) -> list[tuple[str, ...]]:
    """For each, the ways in which the index may spell it."""
    if not (isinstance(where, pd.DataFrame) or queries.is_spark_frame(where)):
        return [paths.spellings(path) for path in as_list(where)]
    if "path" not in where.columns:
        raise CbirError("A DataFrame filter needs a column `path`.")
    column = where[["path"]].dropna()
    rows = column if isinstance(column, pd.DataFrame) else transfer.to_pandas(column)
    return [tuple(paths.readings(str(path))) for path in rows["path"]]
