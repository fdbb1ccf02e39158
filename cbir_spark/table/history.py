"""What the table's history says of runs, of VACUUM, and of versions that hold the same rows."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from cbir_spark.table import properties

OPTIMIZE = "OPTIMIZE"
# Delta's names for what a MERGE did. The embedded engine's commits use them too.
ROW_METRICS = {
    "inserted": "numTargetRowsInserted",
    "updated": "numTargetRowsUpdated",
    "deleted": "numTargetRowsDeleted",
}
FILES_ADDED, FILES_REMOVED = "numTargetFilesAdded", "numTargetFilesRemoved"

_KEEPS_ROWS = re.compile(r"SET TBLPROPERTIES|ADD COLUMNS?|OPTIMIZE|VACUUM (START|END)")


class Command(StrEnum):
    """What a run that writes to an index was asked to do."""

    INDEX = "index"
    DROP = "drop"
    MOVE = "move"
    REPAIR = "repair"


_RUN_NAME = re.compile(rf"({'|'.join(Command)})-\d{{8}}T\d{{6}}Z-[0-9a-f]{{4}}")


class Note(StrEnum):
    """Why a commit was made that changes no row."""

    VACUUMED = "vacuumed"  # It stands in for a VACUUM that left no commit.
    RENEWED = "renewed"


class Commit(NamedTuple):
    """One entry of a table's history."""

    version: int
    time: int  # In milliseconds, from the commit's file, which is what Spark goes by.
    operation: str
    metrics: Mapping[str, Any]
    run: str | None
    command: Command | None
    note: str | None

    @classmethod
    def of(cls, info: Mapping[str, Any], time: int) -> "Commit":
        """Build it from Delta's commitInfo, whichever engine wrote that."""
        parameters, metadata = info.get("operationParameters") or {}, info.get("userMetadata")
        # Spark can set userMetadata only by a session setting, which serverless compute refuses.
        # So its writer leaves the run's name in the MERGE's predicate.
        run = _RUN_NAME.search(f"{metadata} {parameters.get('predicate')}")
        operation = OPTIMIZE if metadata == OPTIMIZE else info.get("operation", "")
        changed = parameters.get("properties") if operation == "SET TBLPROPERTIES" else None
        note = json.loads(changed or "{}").get(properties.NOTE, "").partition(" ")[0]
        name, command = (run[0], Command(run[1])) if run else (None, None)
        metrics = info.get("operationMetrics") or {}
        return cls(info["version"], time, operation, metrics, name, command, note or None)

    @property
    def is_upkeep(self) -> bool:
        """Whether a platform may have made it in the background, between two commits of a run."""
        return self.operation == OPTIMIZE or self.operation.startswith("VACUUM")

    @property
    def is_vacuum(self) -> bool:
        return self.operation == "VACUUM END" or self.note == Note.VACUUMED

    @property
    def removed_files(self) -> bool:
        return any(int(self.metrics.get(name, 0)) for name in (FILES_REMOVED, "numRemovedFiles"))


@dataclass
class Run:
    """The commits by which one command changed rows, the newest first."""

    name: str
    command: Command | None
    commits: list[Commit] = field(default_factory=list)

    def total(self, metric: str) -> int:
        return sum(int(commit.metrics.get(metric, 0)) for commit in self.commits)


def runs(history: Sequence[Commit]) -> list[Run]:
    """Return the runs that changed rows. As in the history, the newest comes first."""
    found: dict[str, Run] = {}
    for commit in history:
        if commit.run:
            found.setdefault(commit.run, Run(commit.run, commit.command)).commits.append(commit)
    return list(found.values())


def newest_alike(history: Sequence[Commit], version: int) -> int:
    """Return the last version before the rows of this one next changed."""
    for commit in reversed(history):
        if commit.version == version + 1 and _KEEPS_ROWS.fullmatch(commit.operation):
            version += 1
    return version


def vacuum_is_due(history: Sequence[Commit], hours: float, now: float) -> bool:
    """Say whether a commit has left the retention since the last VACUUM, which adds versions."""
    retention = hours * 3_600_000
    last = max((commit.time for commit in history if commit.is_vacuum), default=0)
    writes = [commit.time for commit in history if commit.removed_files]
    return any(last - retention <= written < now * 1000 - retention for written in writes)
