"""What a local index holds, told with no JVM."""

import pandas as pd

from cbir_spark.engines.embedded.snapshot import LocalSnapshot, count_rows_by
from cbir_spark.indexing.status import RECENT_COMMITS, Status, describe, kind_columns
from cbir_spark.table import delta_log, schema
from cbir_spark.table.migrations import TO_READ_AGAIN


def status(snapshot: LocalSnapshot) -> Status:
    location, files = snapshot.location, snapshot.log.files
    detail = {
        "properties": snapshot.log.properties,
        "numFiles": len(files),
        "sizeInBytes": sum(files.values()),
    }
    history = delta_log.history(location, snapshot.version, RECENT_COMMITS)
    return describe(location, detail, history, count_rows_by(snapshot.every_file(kind_columns())))


def failures(snapshot: LocalSnapshot) -> pd.DataFrame:
    rows = snapshot.every_file(["path", "reason", "status", "retry"]).to_pandas()
    awaits_retry = rows["retry"] & rows["reason"].notna() & (rows["reason"] != TO_READ_AGAIN)
    failed: pd.DataFrame = rows[(rows["status"] == schema.FAILED) | awaits_retry]
    return failed[["path", "reason"]].sort_values("path", ignore_index=True)
