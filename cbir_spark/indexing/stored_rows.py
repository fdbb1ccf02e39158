"""The table's narrow columns, from which a run is planned and accounted for."""

import pandas as pd

from cbir_spark.engines.spark import frames, transfer
from cbir_spark.engines.spark.types import DataFrame
from cbir_spark.features import registry
from cbir_spark.indexing.status import kind_columns
from cbir_spark.table import schema
from cbir_spark.table.migrations import TO_READ_AGAIN


def read(rows: DataFrame | None) -> pd.DataFrame:
    """By path: the file's columns, with `modified` in milliseconds, and the feature sets' stamps.

    None stands for no rows.
    """
    names = [*schema.FILE_SCHEMA.names, *registry.stamp_columns()]
    if rows is None:
        return pd.DataFrame(columns=names).astype({"retry": bool}).set_index("path")
    timed = ("unix_millis(modified) AS modified" if name == "modified" else name for name in names)
    return transfer.to_pandas(frames.in_few_tasks(rows.selectExpr(*timed))).set_index("path")


def count_kinds(rows: DataFrame) -> pd.DataFrame:
    return transfer.count_by(rows, kind_columns())


def failures(rows: DataFrame) -> pd.DataFrame:
    failed = f"status = '{schema.FAILED}' OR (retry AND reason <> '{TO_READ_AGAIN}')"
    found = rows.where(failed).select("path", "reason").collect()
    return pd.DataFrame(sorted(found), columns=["path", "reason"])
