"""Accounting for every listed file, from the table's rows before and after a run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cbir_spark.arrays import Flags
from cbir_spark.errors import Cause, CbirError, NotAnImageError
from cbir_spark.files.reading import Fetched
from cbir_spark.indexing.inventory import among
from cbir_spark.indexing.plan import Plan
from cbir_spark.table import schema

COUNTS = ("listed", "added", "updated", "unchanged", "skipped", "failed", "removed")
_WHY = ["reason", "cause"]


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
    changes: pd.DataFrame = field(repr=False, compare=False)  # path, outcome, reason and cause
    problems: tuple[str, ...] = ()  # What a person must see to. The command then exits with 1.

    def check(self) -> "Summary":
        """Raise CbirError if there are problems, so that a scheduled notebook fails."""
        if self.problems:
            raise CbirError(" ".join(self.problems))
        return self

    def counts(self) -> dict[str, int]:
        """Return the seven counts, by name."""
        return {name: getattr(self, name) for name in COUNTS}


def summarise(plan: Plan, after: pd.DataFrame | None, removed: pd.Index) -> Summary:
    """Count the outcomes. With no `after`, as in a dry run, every read counts as a success."""
    is_read = among(plan.files.index, plan.new.index.append(plan.changed.index))
    # Most files are indexed, were not read, and are only counted.
    is_sound = np.append(_is_sound(now := plan.stored if after is None else after), False)
    is_notable = is_read | ~is_sound[plan.rows_in(now)]
    is_notable |= plan.files["job"].notna().to_numpy() if "job" in plan.files else False
    listed, read = plan.files.index[is_notable], is_read[is_notable]
    was, excluded = plan.stored["status"].reindex(listed), len(plan.source.files) - len(plan.files)
    if after is None:
        status, why = was.astype(object).where(~read, schema.INDEXED), _no_causes(listed)
        for job in plan.files.get("job", ()):
            if isinstance(job, Fetched):  # Its outcome is known with no reading.
                is_skipped = isinstance(job.content, NotAnImageError)
                status[job.path] = schema.SKIPPED if is_skipped else schema.FAILED
    else:
        rows = after.reindex(listed)
        why, has_row = rows[_WHY].astype(object), rows["status"].notna()
        why.loc[~has_row] = [Cause.GONE.reason, Cause.GONE.value]
        status = rows["status"].mask(rows["retry"].eq(True), schema.FAILED)
        status = status.mask(why["cause"] == Cause.GONE, schema.SKIPPED)
    cases: list[Any] = [status != schema.INDEXED, ~read, was == schema.INDEXED]
    outcome = pd.Series(np.select(cases, [status, "unchanged", "updated"], "added"), listed)
    counts = outcome.value_counts()
    upgraded = _no_causes(plan.upgrades.index).assign(outcome="upgraded")
    if after is not None:
        upgraded = upgraded[~plan.is_outdated(after.reindex(upgraded.index))]
    removals = _no_causes(removed).assign(outcome="removed")
    parts = [why.assign(outcome=outcome)[read], upgraded, removals]
    changes = pd.concat([part[["outcome", *_WHY]].astype(object).sort_index() for part in parts])
    changes = changes.rename_axis("path").reset_index()
    added, updated, unchanged, skipped, failed = (int(counts.get(name, 0)) for name in COUNTS[1:-1])
    files, skipped = len(plan.source.files), skipped + excluded
    unchanged += len(plan.files) - len(listed)
    return Summary(files, added, updated, unchanged, skipped, failed, len(removed), changes)


def _is_sound(rows: pd.DataFrame) -> Flags:
    return np.asarray((rows["status"].to_numpy() == schema.INDEXED) & ~rows["retry"].to_numpy(bool))


def _no_causes(paths: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(dict.fromkeys(_WHY), paths, dtype=object)
