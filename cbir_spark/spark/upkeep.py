"""Keeping the table compact, and deleting files that are past their retention."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from cbir_spark.progress import Progress
from cbir_spark.spark.table import RETENTION_PROPERTY
from cbir_spark.spark.writer import Writer

SPARE_FILES = 24  # Beyond what the table's bytes need. Each run that adds images leaves a few.
_BYTES_PER_FILE = 64 * 2**20
_HISTORY = 2000  # Commits.
_HOURS = {"hour": 1, "day": 24, "week": 168}


def retention_properties(days: float) -> dict[str, str]:
    """A version needs its log as well as its files. Delta keeps the log for 30 days by default."""
    hours = round(min(days, 36_500) * 24)
    return {
        RETENTION_PROPERTY: f"interval {hours} hours",
        "delta.logRetentionDuration": f"interval {hours + 30 * 24} hours",
    }


def retention_hours(properties: Mapping[str, str]) -> float:
    parts = re.findall(
        r"(\d+)\s*(hour|day|week)", properties.get(RETENTION_PROPERTY, "1 week").lower()
    )
    return sum(int(amount) * _HOURS[unit] for amount, unit in parts)


def tidy(writer: Writer, wrote: bool, progress: Progress) -> list[str]:
    """Returns the problems that it met."""
    table = writer.table
    detail = table.index_detail()
    if wrote and detail["numFiles"] > SPARE_FILES + detail["sizeInBytes"] / _BYTES_PER_FILE:
        progress("Compacting the table")
        writer.execute(f"OPTIMIZE {table.location.sql}")
    if not vacuum_is_due(
        table.history(_HISTORY), retention_hours(detail["properties"]), time.time()
    ):
        return []
    if foreign := table.foreign_files(table.folder(detail)):
        return [
            f"Old versions were not deleted, because that would delete {foreign[0]} too: move it "
            "out of the index's folder."
        ]
    progress("Deleting files that are past their retention")
    writer.execute(f"VACUUM {table.location.sql}")
    return []


def vacuum_is_due(history: Sequence[Mapping[str, Any]], hours: float, now: float) -> bool:
    """Whether a commit has left the retention since the last VACUUM, which itself adds versions."""
    retention = hours * 3_600_000
    last = max(
        (commit["time"] for commit in history if commit["operation"] == "VACUUM END"), default=0
    )
    writes = [commit["time"] for commit in history if _removed_files(commit)]
    return any(last - retention <= written < now * 1000 - retention for written in writes)


def _removed_files(commit: Mapping[str, Any]) -> bool:
    metrics = commit["operationMetrics"] or {}
    return any(int(metrics.get(name, 0)) for name in ("numTargetFilesRemoved", "numRemovedFiles"))
