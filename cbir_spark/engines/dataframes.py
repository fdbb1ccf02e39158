"""What only Spark offers: its DataFrames as sources, and the index and results as DataFrames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from cbir_spark.arrays import Rows
from cbir_spark.engines.writer import Pending
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.files.reading import Fetched
from cbir_spark.methods.method import Scorer
from cbir_spark.table.location import Location

__all__ = ["Column", "DataFrame", "SparkSession", "StructType"]

# Importing pyspark is slow, and it need not be installed, so these serve only as annotations.
if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession
    from pyspark.sql.types import StructType
else:
    Column, DataFrame, SparkSession, StructType = (type(name, (), {}) for name in __all__)

RowBuilder = Callable[[Iterable[Fetched]], Iterable[pa.RecordBatch]]


class Contents(ABC):
    """Files whose bytes Spark itself brings to its workers."""

    # By path, each file's size, and either its time as `modified` or its `content_hash`.
    files: pd.DataFrame
    missing: Sequence[str] = ()  # The roots that do not exist.
    largest_chunk: int | None = None

    @abstractmethod
    def map_to_rows(self, work: RowBuilder, files: pd.DataFrame, schema: pa.Schema) -> Pending:
        """Return the rows that `work` makes of some of the files."""


class DataFrames(ABC):
    """The methods of ImageIndex describe what these return."""

    @abstractmethod
    def contents(self, frame: DataFrame) -> Contents:
        """Take a user's DataFrame of `path` and `content` as a source."""

    @abstractmethod
    def binary_files(self, roots: Sequence[str]) -> Contents:
        """List the roots through Spark's binaryFile source."""

    @abstractmethod
    def from_arrow(self, rows: pa.Table) -> DataFrame: ...

    @abstractmethod
    def images(self, location: Location, version: int | None) -> DataFrame: ...

    @abstractmethod
    def regions(self, location: Location, version: int | None) -> DataFrame: ...

    @abstractmethod
    def create_regions_view(self, location: Location, name: str, temporary: bool) -> None: ...

    @abstractmethod
    def score(self, scorer: Scorer, query: Rows, by_model: Sequence[FeatureSet]) -> Column: ...
