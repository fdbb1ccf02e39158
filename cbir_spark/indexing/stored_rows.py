"""The table's narrow columns, from which a run is planned and accounted for."""

import pandas as pd

from cbir_spark.engines.snapshot import Scope, Snapshot
from cbir_spark.errors import Cause
from cbir_spark.features import registry
from cbir_spark.table import schema


def read(snapshot: Snapshot | None, scope: Scope = Scope.ALL) -> pd.DataFrame:
    """Return by path the files' columns and the feature sets' stamps. None stands for no rows.

    `modified` is in milliseconds, as listings give it.
    """
    names = [*schema.FILE_SCHEMA.names, *registry.stamp_columns()]
    has_rows = snapshot is not None and snapshot.detail.files
    rows = (
        snapshot.read(names, scope=scope) if snapshot and has_rows else schema.whole().empty_table()
    )
    milliseconds = schema.milliseconds(rows["modified"])
    timed = rows.select(names).set_column(names.index("modified"), "modified", milliseconds)
    # These never repeat, so Arrow is spared looking for equal strings.
    path, digest = (timed[name].to_numpy() for name in ("path", "content_hash"))
    by_path: pd.DataFrame = timed.drop(["path", "content_hash"]).to_pandas()
    by_path.index = pd.Index(path, dtype=object, name="path")
    by_path["content_hash"] = digest
    return by_path


def failures(snapshot: Snapshot) -> pd.DataFrame:
    rows = snapshot.read(["path", "reason", "cause"], scope=Scope.FAULTY).to_pandas()
    failed: pd.DataFrame = rows[rows["cause"] != Cause.READ_AGAIN]
    return failed.sort_values("path", ignore_index=True)
