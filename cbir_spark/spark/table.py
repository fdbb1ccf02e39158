"""The index's Delta table: finding, creating and describing it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import fs

from cbir_spark.errors import CbirError
from cbir_spark.spark.frames import binary_files, literal
from cbir_spark.spark.session import storage_of
from cbir_spark.storage import paths, schema
from cbir_spark.storage.filesystems import Storage
from cbir_spark.storage.location import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

RETENTION_PROPERTY = "delta.deletedFileRetentionDuration"
_PROPERTIES = {
    schema.FORMAT_PROPERTY: str(schema.FORMAT),
    RETENTION_PROPERTY: "interval 168 hours",
    # With deletion vectors a removed image's thumbnail would outlive the retention, and the
    # deltalake package could not read the table.
    "delta.enableDeletionVectors": "false",
    "delta.dataSkippingNumIndexedCols": "8",
}
_SQL_TYPES = {
    pa.string(): "string",
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.bool_(): "boolean",
    pa.float32(): "float",
    pa.binary(): "binary",
    pa.list_(pa.float32()): "array<float>",
    pa.timestamp("us", "UTC"): "timestamp_ltz",
}
COLUMNS_SQL = ", ".join(f"{field.name} {_SQL_TYPES[field.type]}" for field in schema.SCHEMA)

_ABSENT = re.compile("NOT_FOUND|DOES_NOT_EXIST|MISSING_DELTA_TABLE|NOT_A_DELTA_TABLE")
_OURS = re.compile(r"_delta_log|\.DS_Store")
_DATA_FILE = re.compile(r"\.?part-\d+-[\w.-]+\.parquet(\.crc)?")


class Table:
    def __init__(self, spark: SparkSession, location: Location) -> None:
        self.spark, self.location = spark, location

    @cached_property
    def storage(self) -> Storage:
        return storage_of(self.spark)

    def detail(self) -> dict[str, Any] | None:
        """Delta's description of the table here, whoever made it. None if there is none."""
        from pyspark.errors import AnalysisException

        try:
            if self.location.in_catalog and not self.spark.catalog.tableExists(self.location.sql):
                return None
            detail = self.spark.sql(f"DESCRIBE DETAIL {self.location.sql}").collect()[0].asDict()
        except AnalysisException as error:
            if _ABSENT.search(error.getCondition() or ""):
                return None
            raise
        return detail if self.location.in_catalog or detail["id"] else None

    def index_detail(self) -> dict[str, Any]:
        detail = self.detail()
        if detail is None:
            raise schema.no_index(self.location)
        schema.check_format(detail["properties"] or {}, self.location)
        return detail

    def folder(self, detail: Mapping[str, Any] | None) -> str | None:
        """The canonical path of the table's files. Unity Catalog allows no access by path."""
        if not self.location.in_catalog:
            return self.location.text
        return paths.canonical(detail["location"]) if detail and not paths.on_databricks() else None

    def foreign_files(self, folder: str | None) -> list[str]:
        """What lies in the table's folder and is not Delta's. VACUUM would delete it."""
        if folder is None:
            return []
        if not paths.is_uri(folder) or (folder.startswith("s3://") and not paths.on_databricks()):
            names = self._names_by_arrow(folder)
            is_table = "_delta_log" in names
        else:
            names, is_table = self._names_by_spark(folder), self.detail() is not None
        return sorted(
            name
            for name in names
            if not _OURS.fullmatch(name) and not (is_table and _DATA_FILE.fullmatch(name))
        )

    def _names_by_arrow(self, folder: str) -> list[str]:
        filesystem, root = self.storage.open(folder)
        try:
            if filesystem.get_file_info(root).is_file:
                return [folder]
            entries = filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True))
        except OSError as error:
            raise CbirError(
                f"Cannot look into {folder} ({error}): check the location and credentials."
            ) from error
        return [entry.base_name for entry in entries]

    def _names_by_spark(self, folder: str) -> list[str]:
        """Where only Spark may have credentials. It misses the names that VACUUM spares."""
        files = binary_files(self.spark, folder)
        return (
            []
            if files is None
            else [row.path.rpartition("/")[2] for row in files.select("path").collect()]
        )

    def check_vacant(self) -> None:
        """Before a table is made where there is none."""
        if self.location.in_catalog and not self.spark.catalog.databaseExists(
            self.location.schema_sql
        ):
            raise CbirError(
                f"The schema of {self.location} does not exist: create it, or write "
                f"./{self.location} for a folder."
            )
        if foreign := self.foreign_files(self.folder(None)):
            raise CbirError(
                f"{self.location} already holds other files, such as {foreign[0]}: name a new or "
                "empty folder."
            )

    def create(self, properties: Mapping[str, str]) -> None:
        self.spark.sql(
            f"CREATE TABLE {self.location.sql} ({COLUMNS_SQL}) USING delta TBLPROPERTIES "
            f"({_assignments({**_PROPERTIES, **properties})})"
        )

    def set_properties(self, properties: Mapping[str, str]) -> None:
        self.spark.sql(
            f"ALTER TABLE {self.location.sql} SET TBLPROPERTIES ({_assignments(properties)})"
        )

    def history(self, limit: int) -> list[dict[str, Any]]:
        """The newest commit first."""
        history = self.spark.sql(f"DESCRIBE HISTORY {self.location.sql} LIMIT {limit}")
        columns = (
            "version",
            "unix_millis(timestamp) AS time",
            "operation",
            "operationParameters",
            "operationMetrics",
        )
        return sorted(
            (row.asDict() for row in history.selectExpr(*columns).collect()),
            key=lambda commit: -commit["version"],
        )

    def read(self, version: int | None = None) -> DataFrame:
        travel = "" if version is None else f" VERSION AS OF {int(version)}"
        return self.spark.sql(f"SELECT * FROM {self.location.sql}{travel}")


def _assignments(properties: Mapping[str, str]) -> str:
    return ", ".join(f"{literal(name)} = {literal(value)}" for name, value in properties.items())
