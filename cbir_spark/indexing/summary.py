"""Accounting for every listed file, from the table's rows before and after a run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cbir_spark.errors import CbirError, NotAnImageError
from cbir_spark.files.reading import Fetched
from cbir_spark.indexing.plan import Plan
from cbir_spark.indexing.row_builder import VANISHED
from cbir_spark.table import schema

COUNTS = ("listed", "added", "updated", "unchanged", "skipped", "failed", "removed")


@dataclass(frozen=True)
class Summary:
    """`added`, `updated`, `unchanged`, `skipped` and `failed` add up to `listed`."""

    listed: int
    added: int
    updated: int
    unchanged: int
    skipped: int
    failed: int
    removed: int
    changes: pd.DataFrame = field(repr=False, compare=False)  # path, outcome and reason
    problems: tuple[str, ...] = ()  # What a person must see to. The command then exits with 1.

    def check(self) -> "Summary":
        """Raise CbirError if there are problems, so that a scheduled notebook fails."""
        if self.problems:
            raise CbirError(" ".join(self.problems))
        return self

    def counts(self) -> dict[str, int]:
        """The seven counts, by name."""
        return {name: getattr(self, name) for name in COUNTS}


def summarise(plan: Plan, after: pd.DataFrame | None, removed: pd.Index) -> Summary:
    """With no `after`, as for a dry run, every file that is to be read counts as a success."""
    listed, excluded = plan.files.index, len(plan.source.files) - len(plan.files)
    was = plan.stored["status"].reindex(listed)
    read = listed.isin(plan.new.index.append(plan.changed.index))
    if after is None:
        status, reason = (
            was.astype(object).where(~read, schema.INDEXED),
            pd.Series(None, listed, object),
        )
        for job in plan.files.get("job", ()):
            if isinstance(job, Fetched):  # Its outcome is known with no reading.
                is_skipped = isinstance(job.content, NotAnImageError)
                status[job.path] = schema.SKIPPED if is_skipped else schema.FAILED
    else:
        rows = after.reindex(listed)
        reason = rows["reason"].where(rows["status"].notna(), VANISHED)
        status = rows["status"].mask(rows["retry"].eq(True), schema.FAILED)
        status = status.mask(reason == VANISHED, schema.SKIPPED)
    cases: list[Any] = [status != schema.INDEXED, ~read, was == schema.INDEXED]
    outcome = pd.Series(np.select(cases, [status, "unchanged", "updated"], "added"), listed)
    counts = outcome.value_counts()
    upgraded = pd.DataFrame({"outcome": "upgraded", "reason": None}, plan.upgrades.index)
    if after is not None:
        upgraded = upgraded[~plan.is_outdated(after.reindex(upgraded.index))]
    removals = pd.DataFrame({"outcome": "removed", "reason": None}, removed)
    parts = [pd.DataFrame({"outcome": outcome, "reason": reason})[read], upgraded, removals]
    changes = pd.concat([part.astype(object) for part in parts]).rename_axis("path").reset_index()
    added, updated, unchanged, skipped, failed = (int(counts.get(name, 0)) for name in COUNTS[1:-1])
    files, skipped = len(plan.source.files), skipped + excluded
    return Summary(files, added, updated, unchanged, skipped, failed, len(removed), changes)
