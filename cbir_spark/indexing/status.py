"""What an index holds, and how it came to."""

import time
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.engines.table import Table
from cbir_spark.features import registry
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.table import migrations, properties, schema
from cbir_spark.table.history import ROW_METRICS, Run, runs

_RECENT_RUNS, _RECENT_COMMITS = 10, 500


@dataclass(frozen=True)
class Status:
    location: str
    version: int
    format: int
    indexed: int
    failed: int
    skipped: int
    outdated: int  # Images that lack a stored feature set, or hold an older version of it.
    features: list[str]  # The optional sets.
    model: str | None  # Of the embeddings, with its revision, or "your own vectors".
    archives: bool  # Whether they are opened.
    excluded: list[str]  # Globs.
    table_files: int
    table_bytes: int
    retention_days: float
    feature_sets: list[dict[str, Any]]  # name, version, images
    reasons: list[dict[Any, Any]]  # status, reason, files
    runs: list[dict[str, Any]]  # run, ended, version, inserted, updated, deleted


def describe(table: Table, snapshot: Snapshot) -> Status:
    """Describe a version of the index, with the runs that led up to it."""
    kinds, detail = (
        snapshot.count_by(["status", "reason", *registry.stamp_columns()]),
        snapshot.detail,
    )
    history = [one for one in table.history(_RECENT_COMMITS) if one.version <= snapshot.version]
    stored, by_status = detail.properties, kinds.groupby("status")["count"].sum()
    images, features = kinds[kinds["status"] == schema.INDEXED], properties.features(stored)
    sets, models = properties.feature_sets(stored), properties.models(stored)
    current = pd.concat([one.marks(images) for one in sets], axis=1)
    held = [(one, int(images["count"][one.marks(images)].sum())) for one in sets]
    reasons = kinds.groupby(["status", "reason"], as_index=False).agg(files=("count", "sum"))
    reasons = reasons.sort_values(["status", "files", "reason"], ascending=[True, False, True])
    return Status(
        location=str(table.location),
        version=snapshot.version,
        format=migrations.format_of(stored, table.location),
        indexed=int(by_status.get(schema.INDEXED, 0)),
        failed=int(by_status.get(schema.FAILED, 0)),
        skipped=int(by_status.get(schema.SKIPPED, 0)),
        outdated=int(images["count"][~current.all(axis=1)].sum()),
        features=features,
        model=str(models[0]) if any(one.model for one in sets) else None,
        archives=properties.opens_archives(stored),
        excluded=sorted(Exclusions.stored(stored).anchors),
        table_files=detail.files,
        table_bytes=detail.size,
        retention_days=properties.retention_hours(stored) / 24,
        feature_sets=[
            {"name": one.name, "version": one.stamp[one.version_column], "images": count}
            for one, count in held
        ],
        reasons=reasons.to_dict("records"),
        runs=[_facts(run) for run in runs(history)[:_RECENT_RUNS]],
    )


def _facts(run: Run) -> dict[str, Any]:
    last = run.commits[0]
    ended = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(last.time / 1000))
    changes = {change: run.total(metric) for change, metric in ROW_METRICS.items()}
    return {"run": run.name, "ended": ended, "version": last.version, **changes}
