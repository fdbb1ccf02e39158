"""One version of an index, as any reader sees it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import pandas as pd
import pyarrow as pa

from cbir_spark.advice import command
from cbir_spark.errors import CbirError
from cbir_spark.features import registry
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.table import properties
from cbir_spark.table.location import Location

Only = tuple[str, Sequence[str]]  # A column, and the values of it that are wanted.


class Snapshot(ABC):
    def __init__(self, location: Location, version: int, stored: properties.Properties) -> None:
        """`stored` are the properties of this version, or of a later one."""
        self.location, self.version, self._models = location, version, properties.models(stored)
        self._commit_time = self._local_commit_time(version)
        self._behind: dict[FeatureSet, int] = {}

    @abstractmethod
    def read(self, columns: Sequence[str], only: Only | None = None) -> pa.Table:
        """Of the indexed images."""

    @abstractmethod
    def read_failed(self, columns: Sequence[str]) -> pa.Table:
        """Of the files that could not be indexed."""

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """As `read`, for columns that may take much of the memory."""
        waiting = self.read(columns).to_batches()
        while waiting:
            yield waiting.pop()

    def check_fits_whole(self) -> None:  # noqa: B027 - Only a reader with no Spark can tell.
        """Before work that may hold all of the table in this process."""

    @abstractmethod
    def _count_by(self, columns: list[str]) -> pd.DataFrame:
        """Each combination of values among the indexed images, and its `count`."""

    @cached_property
    def _row_counts(self) -> pd.DataFrame:
        return self._count_by(registry.stamp_columns())

    @property
    def size(self) -> int:
        """In images."""
        return int(self._row_counts["count"].sum())

    def as_stored(self, feature_set: FeatureSet) -> FeatureSet:
        """With the model, if it needs one, that this version's rows have. Of two, the later."""
        if not (feature_set.by_model and feature_set.model_column):
            return feature_set
        held = set(self._row_counts[feature_set.model_column].dropna())
        model = next((one for one in self._models if one.digest in held or not held), None)
        return feature_set.by_model(model) if model else feature_set

    def check_holds(self, feature_sets: Iterable[FeatureSet] = ()) -> None:
        """Refuses to search part of an index. Sets that are not read may be unfinished."""
        for one in (*registry.ALWAYS_READ, *feature_sets):
            behind = self._lacking(one)
            if not behind and (self._models or not one.by_model):
                continue
            some = f"{behind:,} of {self.size:,} images"
            if not self.is_latest():
                raise CbirError(
                    f"In version {self.version}, {some} lack the current {one.name} features: "
                    "use a later one."
                )
            if one.is_default:
                raise CbirError(
                    f"{some} have statistics from an older release: run "
                    f"{command('update', self.location)} to finish the upgrade."
                )
            adding = command("update", self.location, features=one.name)
            extra = f", which needs cbir-spark[{one.name}]" if one.by_model else ""
            raise CbirError(f"{some} lack the {one.name} features: add them with {adding}{extra}.")

    def _lacking(self, feature_set: FeatureSet) -> int:
        if feature_set not in self._behind:
            lacks = ~holds(self._row_counts, self.as_stored(feature_set), self.location)
            self._behind[feature_set] = int(self._row_counts["count"][lacks].sum())
        return self._behind[feature_set]

    def is_latest(self) -> bool:
        """By two look-ups in a local table's log. False where that cannot tell."""
        now, following = map(self._local_commit_time, (self.version, self.version + 1))
        return now is not None and now == self._commit_time and following is None

    def _local_commit_time(self, version: int) -> int | None:
        if self.location.is_local:
            with suppress(OSError):
                return os.stat(f"{self.location}/_delta_log/{version:020}.json").st_mtime_ns
        return None


def holds(rows: pd.DataFrame, feature_set: FeatureSet, location: object) -> pd.Series:
    """Which rows have the set's stamp. Refuses a version that this release does not know."""
    if (rows[feature_set.version_column].astype(float) > feature_set.version).any():
        raise CbirError(f"{location} holds statistics from a newer release: upgrade cbir-spark.")
    return feature_set.marks(rows)
