"""Results as Delta tables."""

import re

from cbir_spark.advice import either, option
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.engines.spark.types import DataFrame
from cbir_spark.errors import CbirError
from cbir_spark.files import paths
from cbir_spark.table.migrations import FORMAT_PROPERTY


def check_writable(table: Table, overwrite: bool) -> None:
    if not table.location.in_catalog and table.location.text.endswith((".csv", ".json")):
        for_a_file = either("`to_pandas()`", "--format and redirect it")
        raise CbirError(f"Results are saved as a Delta table. For a file, use {for_a_file}.")
    detail = table.detail()
    if detail is None:
        table.check_vacant()
    elif FORMAT_PROPERTY in (detail["properties"] or {}):
        raise CbirError(f"{table.location} is an index: write the results somewhere else.")
    elif not overwrite:
        adding = option("overwrite", True)
        raise CbirError(f"{table.location} already exists: name another location, or add {adding}.")


def save(table: Table, rows: DataFrame, overwrite: bool) -> None:
    check_writable(table, overwrite)
    # Delta takes these in a column's name only by a feature that few readers have.
    rows = rows.toDF(*(re.sub(r"[\s,;{}()=]", "_", name) for name in rows.columns))
    writer = rows.write.format("delta")
    if overwrite:
        writer = writer.mode("overwrite").option("overwriteSchema", True)
    if table.location.in_catalog:
        writer.saveAsTable(table.location.sql)
    else:
        writer.save(paths.for_spark(table.location.text))
