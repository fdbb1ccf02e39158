"""One version of an index, as any engine reads it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from cbir_spark.advice import command
from cbir_spark.arrays import take
from cbir_spark.errors import CbirError
from cbir_spark.features import registry
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.table import migrations, properties, schema
from cbir_spark.table.location import Location

Only = tuple[str, Sequence[str]]  # A column, and the values of it that are wanted.


class Detail(NamedTuple):
    """What Delta says of a table."""

    properties: properties.Properties
    files: int
    size: int  # In bytes.
    folder: str | None  # None where its files cannot be reached by a path.
    table_id: str = ""
    written: int = 0  # When this version was committed, in milliseconds.


class Scope(Enum):
    """Which of an index's rows are read."""

    IMAGES = auto()
    FAULTY = auto()  # The files that failed, or are to be read again.
    ALL = auto()  # Every file, with the marks that an upgrade of the format will leave.


class Snapshot(ABC):
    """One version. Its rows have the current format's columns, whichever release wrote them."""

    def __init__(self, location: Location, version: int, detail: Detail) -> None:
        """`detail` describes this version, or a later one."""
        self.location, self.version, self.detail = location, version, detail
        self.format = migrations.format_of(detail.properties, location)
        self._models = properties.models(detail.properties)
        self._commit_time = self._local_commit_time(version)
        self._behind: dict[FeatureSet, int] = {}

    @abstractmethod
    def read(
        self, columns: Sequence[str], only: Only | None = None, scope: Scope = Scope.IMAGES
    ) -> pa.Table:
        """Return these columns, with the rows in no order."""

    def records(self, paths: Sequence[str], columns: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Return the `path` and these columns of each of the paths that is indexed."""
        found = schema.from_arrow(self.read(["path", *columns], ("path", paths)))
        return {path: take(found, row) for row, path in enumerate(found["path"])}

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the images' columns, which may be too large to hold at once."""
        waiting = self.read(columns).to_batches()
        while waiting:
            yield waiting.pop()

    def parquet_files(self) -> Sequence[str] | None:
        """Return the version's Parquet files, checked, or None if only Delta can read them."""
        return None

    @abstractmethod
    def count_by(self, columns: list[str]) -> pd.DataFrame:
        """Return each combination of values among all files, and its `count`."""

    @cached_property
    def _counts(self) -> pd.DataFrame:
        return self.count_by(["status", *registry.stamp_columns()])

    @cached_property
    def _row_counts(self) -> pd.DataFrame:
        return self._counts[self._counts["status"] == schema.INDEXED]

    @property
    def size(self) -> int:
        """The number of images."""
        return int(self._row_counts["count"].sum())

    @property
    def has_only_images(self) -> bool:
        return len(self._row_counts) == len(self._counts)

    def as_stored(self, feature_set: FeatureSet) -> FeatureSet:
        """Return the set with the model that this version's rows have. Of two, take the later."""
        if not (feature_set.by_model and feature_set.model_column):
            return feature_set
        held = set(self._row_counts[feature_set.model_column].dropna())
        model = next((one for one in self._models if one.digest in held or not held), None)
        return feature_set.by_model(model) if model else feature_set

    def check_holds(self, feature_sets: Iterable[FeatureSet] = ()) -> None:
        """Refuse to search part of an index. Sets that are not read may be unfinished."""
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
            if self.as_stored(one).is_supplied:
                raise CbirError(
                    f"{some} lack your own vectors: give theirs by "
                    f"{command('update', self.location, vectors='FILE')}, or exclude them."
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
        """Look twice into a local table's log. Return False where that cannot tell."""
        now, following = map(self._local_commit_time, (self.version, self.version + 1))
        return now is not None and now == self._commit_time and following is None

    def _local_commit_time(self, version: int) -> int | None:
        if self.location.is_local:
            with suppress(OSError):
                return os.stat(f"{self.location}/_delta_log/{version:020}.json").st_mtime_ns
        return None


def holds(rows: pd.DataFrame, feature_set: FeatureSet, location: object) -> pd.Series:
    """Say which rows have the set's stamp. Refuse a version that this release does not know."""
    if (rows[feature_set.version_column].astype(float) > feature_set.version).any():
        raise CbirError(f"{location} holds statistics from a newer release: upgrade cbir-spark.")
    return feature_set.marks(rows)
