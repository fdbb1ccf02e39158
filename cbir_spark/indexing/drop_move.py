"""Dropping a source from the index, and moving one to a new prefix."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import pandas as pd

from cbir_spark.advice import command
from cbir_spark.copies import inspection
from cbir_spark.engines.interface import Engine
from cbir_spark.engines.snapshot import Scope
from cbir_spark.engines.table import Table
from cbir_spark.errors import CbirError
from cbir_spark.files import listing, paths
from cbir_spark.files.archives import members
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.indexing import stored_rows
from cbir_spark.indexing.commits import committing
from cbir_spark.indexing.inventory import under
from cbir_spark.indexing.moves import plan_move
from cbir_spark.progress import Progress
from cbir_spark.table import properties
from cbir_spark.table.history import Command
from cbir_spark.table.migrations import FORMAT_PROPERTY


def stored_spelling(table: Table, spellings: Sequence[str]) -> str:
    """Return the first spelling under which the table holds rows, or else the last."""
    others = [other for other in dict.fromkeys(spellings) if other.rstrip("/") != spellings[-1]]
    if not (others and (detail := table.detail()) and FORMAT_PROPERTY in detail.properties):
        return spellings[-1]
    held = table.snapshot().read(["path"], scope=Scope.ALL).to_pandas().set_index("path")
    return next((other for other in others if under(held, [other]).any()), spellings[-1])


def drop(table: Table, source: str, progress: Progress) -> int:
    detail = table.index_detail()
    with committing(table, detail, Command.DROP) as commits:
        rows = _stored_under(stored_rows.read(table.snapshot()), source)
        commits.delete(rows.index)
        commits.rows -= len(rows)
        commits.sources = [one for one in commits.sources if not paths.is_within(one, source)]
    listed = rows.index[rows["modified"].notna()].tolist()  # The others came from a DataFrame.
    is_excluded = Exclusions.stored(detail.properties).names(listed).all()
    if not is_excluded and _may_have_files(table, source):
        progress(
            f"{source} still exists, so the next run over it will bring it back. To keep it out: "
            f"{command('update', table.location, exclude=source)}"
        )
    return len(rows)


def move(engine: Engine, table: Table, old: str, new: str) -> int:
    with committing(table, table.index_detail(), Command.MOVE) as commits:
        snapshot = table.snapshot()
        stored = stored_rows.read(snapshot)
        rows, taken = _stored_under(stored, old), stored.index[under(stored, [new])]
        found = listing.list_files([new], table.storage, table.folder(snapshot.detail))
        inspect = partial(engine.map, partial(inspection.inspect, storage=table.storage))
        moves = plan_move(rows, old, new, found, taken, inspect)
        before = Exclusions.stored(snapshot.detail.properties)
        if (exclusions := before.moved(old.rstrip("/"), new)) != before:
            commits.set_properties(exclusions.properties())
        linking = properties.linking_sources(commits.properties)
        moved = [new + one.removeprefix(old) for one in linking if paths.is_within(one, old)]
        moved += [new for one in linking if paths.is_within(old, one)]
        commits.set_properties(properties.for_linking_sources(commits.properties, moved))
        commits.move(moves)
        commits.sources = [
            new + one.removeprefix(old) if paths.is_within(one, old) else one
            for one in commits.sources
        ]
    return len(rows)


def _may_have_files(table: Table, source: str) -> bool:
    with suppress(CbirError):
        if members.find_archive(paths.archives_above(source), table.storage):
            return True
        return bool(listing.list_files([source], table.storage).files)
    return True


def _stored_under(stored: pd.DataFrame, source: str) -> pd.DataFrame:
    rows = stored[under(stored, [source])]
    if not len(rows):
        raise CbirError(f"The index holds nothing under {source}: check the path.")
    return rows
