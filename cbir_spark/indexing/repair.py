"""Repairing a damaged index, so that an ordinary run can then read what it has lost."""

import os
from dataclasses import replace

import pandas as pd

from cbir_spark.advice import command
from cbir_spark.engines.choice import as_frame
from cbir_spark.engines.interface import Engine
from cbir_spark.engines.snapshot import Scope, Snapshot
from cbir_spark.engines.table import Table
from cbir_spark.features import registry
from cbir_spark.files.paths import is_uri
from cbir_spark.indexing.commits import committing
from cbir_spark.indexing.options import IndexOptions
from cbir_spark.indexing.run import IndexRun
from cbir_spark.indexing.summary import Summary
from cbir_spark.progress import Progress
from cbir_spark.table import properties, schema
from cbir_spark.table.history import Command


def repaired(engine: Engine, table: Table, options: IndexOptions, progress: Progress) -> Summary:
    """Leave only sound rows, and then run over the given sources, or else the index's own."""
    progress("Checking every file of the table")
    has_lost = table.repair(progress)
    snapshot = table.snapshot()
    with committing(table, snapshot.detail, Command.REPAIR) as commits:
        if hollow := _hollow_rows(table, snapshot):
            progress(f"Removing {len(hollow):,} rows that lack some of their statistics")
            commits.delete(pd.Index(hollow))
    problems = []
    if not (as_frame(options.sources) or options.sources):
        gone = [one for one in commits.sources if not (is_uri(one) or os.path.exists(one))]
        problems = [f"The source {one} does not exist, so it was not read." for one in gone]
        options = replace(options, sources=[one for one in commits.sources if one not in gone])
    summary = IndexRun(engine, table, options, progress).carry_out()
    if has_lost or hollow:
        now = int(table.snapshot().count_by(["status"])["count"].sum())
        short = commits.rows - summary.removed - now
        short -= summary.skipped * bool(options.exclude)  # Those may now be kept out.
        if short > 0 or not commits.rows:  # With no backup, the number is not known.
            problems.append(
                f"{f'{short:,} rows were' if commits.rows else 'Rows may have been'} lost that "
                f"this run could not read again: give {command('update')} any other source or "
                "DataFrame."
            )
    return replace(summary, problems=(*summary.problems, *problems))


def _hollow_rows(table: Table, snapshot: Snapshot) -> list[str]:
    """Return those that another program has emptied, but none that awaits an upgrade."""
    lacking = " OR ".join(
        f"({one.version_column} = {one.stamp[one.version_column]} AND {name} IS NULL)"
        for one in properties.feature_sets(snapshot.detail.properties)
        for name in one.fields
        if name in registry.layouts()
    )
    condition = f"status = '{schema.INDEXED}' AND ({lacking})"
    return table.paths_where(condition, snapshot.version, Scope.ALL)
