"""Results as Spark DataFrames and Delta tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from cbir_spark.errors import CbirError
from cbir_spark.spark.table import Table
from cbir_spark.storage import paths, schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def to_spark(spark: SparkSession, rows: pd.DataFrame) -> DataFrame:
    # Stated, because an empty column of text would otherwise have no type.
    types = {
        name: pa.string() if kind.kind == "O" else pa.from_numpy_dtype(kind)
        for name, kind in rows.dtypes.items()
    }
    return spark.createDataFrame(pa.Table.from_pandas(rows, pa.schema(types), preserve_index=False))


def check_writable(table: Table, overwrite: bool) -> None:
    if not table.location.in_catalog and table.location.text.endswith((".csv", ".json")):
        raise CbirError(
            "Results are saved as a Delta table. For a file, use --format and redirect it."
        )
    detail = table.detail()
    if detail is None:
        table.check_vacant()
    elif schema.FORMAT_PROPERTY in (detail["properties"] or {}):
        raise CbirError(f"{table.location} is an index: write the results somewhere else.")
    elif not overwrite:
        raise CbirError(
            f"{table.location} already exists: name another location, or add --overwrite."
        )


def save(table: Table, rows: pd.DataFrame, overwrite: bool) -> None:
    check_writable(table, overwrite)
    writer = to_spark(table.spark, rows).write.format("delta")
    if overwrite:
        writer = writer.mode("overwrite").option("overwriteSchema", True)
    if table.location.in_catalog:
        writer.saveAsTable(table.location.sql)
    else:
        writer.save(paths.for_spark(table.location.text))
