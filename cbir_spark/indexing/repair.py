"""Repairing a damaged index, so that an ordinary run can then read what it has lost."""

from dataclasses import replace

import pandas as pd

from cbir_spark.advice import command
from cbir_spark.engines.choice import as_frame
from cbir_spark.engines.snapshot import Scope
from cbir_spark.engines.table import Table
from cbir_spark.features import registry
from cbir_spark.indexing.commits import committing
from cbir_spark.indexing.options import IndexOptions
from cbir_spark.progress import Progress
from cbir_spark.table import properties, schema
from cbir_spark.table.history import Command


def repair(table: Table, options: IndexOptions, progress: Progress) -> IndexOptions:
    """Leave only sound rows. Return the options of the run, which has the index's own sources."""
    progress("Checking every file of the table")
    table.repair(progress)
    snapshot = table.snapshot()
    with committing(table, snapshot.detail, Command.REPAIR) as commits:
        # Another program may have emptied a column. A row that an upgrade has yet to fill is sound.
        hollow = " OR ".join(
            f"({one.version_column} = {one.version} AND {name} IS NULL)"
            for one in properties.feature_sets(snapshot.detail.properties)
            for name in one.fields
            if name in registry.layouts()
        )
        condition = f"status = '{schema.INDEXED}' AND ({hollow})"
        if paths := table.paths_where(condition, snapshot.version, Scope.ALL):
            progress(f"Removing {len(paths):,} rows that lack some of their statistics")
            commits.delete(pd.Index(paths))
    if as_frame(options.sources) or options.sources:
        return options
    if not commits.sources:
        progress(
            f"The index knows no source of its own: read what it lost with {command('update')}"
        )
    return replace(options, sources=commits.sources)
