"""What an index holds, and how it came to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cbir_spark.imaging.statistics import RECIPE
from cbir_spark.spark.table import Table
from cbir_spark.spark.upkeep import retention_hours
from cbir_spark.spark.writer import RUN_NAME
from cbir_spark.storage import schema

_RECENT_RUNS, _RECENT_COMMITS = 10, 500
_CHANGES = {
    "inserted": "numTargetRowsInserted",
    "updated": "numTargetRowsUpdated",
    "deleted": "numTargetRowsDeleted",
}


@dataclass(frozen=True)
class Status:
    location: str
    version: int
    format: int
    indexed: int
    failed: int
    skipped: int
    outdated: int  # Rows of an older recipe, which stop queries until `update` has run.
    features: list[str]
    table_files: int
    table_bytes: int
    retention_days: float
    reasons: list[dict[str, Any]]  # status, reason, files
    runs: list[dict[str, Any]]  # run, ended, version, inserted, updated, deleted


def status(table: Table) -> Status:
    detail, history = table.index_detail(), table.history(_RECENT_COMMITS)
    version = history[0]["version"]
    rows = table.read(version).selectExpr("status", "reason", f"recipe < {RECIPE} AS old")
    counts = (
        rows.groupBy("status", "reason", "old")
        .count()
        .toArrow()
        .to_pandas()
        .rename(columns={"count": "files"})
    )
    by_status = counts.groupby("status")["files"].sum()
    reasons = (
        counts.groupby(["status", "reason"], as_index=False)["files"]
        .sum()
        .sort_values(["status", "files"], ascending=[True, False])
    )
    properties = detail["properties"]
    return Status(
        location=str(table.location),
        version=version,
        format=int(properties[schema.FORMAT_PROPERTY]),
        indexed=int(by_status.get(schema.INDEXED, 0)),
        failed=int(by_status.get(schema.FAILED, 0)),
        skipped=int(by_status.get(schema.SKIPPED, 0)),
        outdated=int(counts["files"][counts["old"] & (counts["status"] == schema.INDEXED)].sum()),
        features=properties.get(schema.FEATURES_PROPERTY, "").split(),
        table_files=detail["numFiles"],
        table_bytes=detail["sizeInBytes"],
        retention_days=retention_hours(properties) / 24,
        reasons=reasons.to_dict("records"),
        runs=_runs(history),
    )


def failures(table: Table) -> pd.DataFrame:
    table.index_detail()
    rows = table.read().where(f"status = '{schema.FAILED}' OR retry").select("path", "reason")
    found: pd.DataFrame = rows.toArrow().to_pandas()
    return found.sort_values("path")


def _runs(history: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    runs: dict[str, dict[str, Any]] = {}
    for commit in history:
        if name := RUN_NAME.search(str(commit["operationParameters"])):
            ended = pd.Timestamp(commit["time"], unit="ms").strftime("%Y-%m-%dT%H:%M:%SZ")
            first = {"run": name[0], "ended": ended, "version": commit["version"]}
            run = runs.setdefault(name[0], first | dict.fromkeys(_CHANGES, 0))
            for change, metric in _CHANGES.items():
                run[change] += int(commit["operationMetrics"].get(metric, 0))
    return list(runs.values())[:_RECENT_RUNS]
