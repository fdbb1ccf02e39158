"""Keeping a failed night failed when the scheduler tries again.

The second try finds the bad files known already, so by itself it would have nothing to report.
"""

import time

import pandas as pd

from cbir_spark.advice import option
from cbir_spark.engines.snapshot import Scope
from cbir_spark.engines.table import Table
from cbir_spark.errors import CbirError
from cbir_spark.indexing import health_checks, stored_rows
from cbir_spark.indexing.inventory import among
from cbir_spark.indexing.plan import Plan
from cbir_spark.table import history, schema
from cbir_spark.table.history import Command

HOURS = 6  # Longer than schedulers go on trying, and shorter than the time to the next night.
_RUNS, _COMMITS = 5, 500


def recent_failures(
    plan: Plan, after: pd.DataFrame, allowed: int | None, table: Table
) -> list[str]:
    """Repeat a recent run's problem, if too many of the files that it failed on still fail."""
    failed = after[among(after.index, plan.failed_before)]
    failed = failed[failed["status"] == schema.FAILED]
    least = health_checks.FAILURES_ALWAYS_ALLOWED if allowed is None else allowed
    if len(failed) <= least:
        return []
    since = (time.time() - HOURS * 3600) * 1000
    runs = [run for run in history.runs(table.history(_COMMITS)) if run.command == Command.INDEX]
    for run in [run for run in runs if run.commits[0].time > since][:_RUNS]:
        try:
            before = table.snapshot(run.commits[-1].version - 1)
            standing = _new(failed, stored_rows.read(before, Scope.FAULTY))
            if len(standing) <= least:
                continue
            ended = table.snapshot(run.commits[0].version)
            written = _new(stored_rows.read(ended), stored_rows.read(before))
        except CbirError:  # A retention shorter than HOURS.
            continue
        # Those that have been mended since count as read.
        outcome = written["status"].replace(schema.FAILED, "added")
        outcome[written.index.isin(standing.index)] = schema.FAILED
        changes = written.assign(outcome=outcome).reset_index()
        for problem in health_checks.failed_reads(changes, pd.Index([]), allowed)[:1]:
            return [
                f"In the run {run.name}, {problem} This stands for {HOURS} hours, unless they are "
                f"mended or excluded, or {option('max_failures')} allows them."
            ]
    return []


def _new(rows: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    def keys(some: pd.DataFrame) -> pd.Index:
        return pd.MultiIndex.from_arrays(
            [some.index, some["content_hash"].fillna(""), some["status"]]
        )

    return rows[~keys(rows).isin(keys(earlier))]
