"""Dropping a source from the index, and moving one to a new prefix."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import pandas as pd

from cbir_spark.advice import command
from cbir_spark.copies import inspection
from cbir_spark.engines.spark import frames, transfer, workers
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.engines.spark.writer import writing
from cbir_spark.errors import CbirError
from cbir_spark.files import listing, paths
from cbir_spark.files.archives import members
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.indexing import stored_rows
from cbir_spark.indexing.moves import plan_move
from cbir_spark.progress import Progress
from cbir_spark.table.migrations import FORMAT_PROPERTY


def stored_spelling(table: Table, spellings: Sequence[str]) -> str:
    """The first under which the table holds rows, or else the last."""
    others = [other for other in dict.fromkeys(spellings) if other.rstrip("/") != spellings[-1]]
    if not others or FORMAT_PROPERTY not in ((table.detail() or {}).get("properties") or {}):
        return spellings[-1]
    return next((other for other in others if not table.under(other).isEmpty()), spellings[-1])


def drop(table: Table, source: str, progress: Progress) -> int:
    detail = table.index_detail()
    with writing(table, detail, "drop") as writer:
        rows = _stored_under(table, source)
        writer.merge(frames.of_strings(table.spark, "path", rows.index), "WHEN MATCHED THEN DELETE")
    listed = rows.index[rows["modified"].notna()].tolist()  # The others came from a DataFrame.
    is_excluded = Exclusions.stored(detail["properties"]).names(listed).all()
    if not is_excluded and _has_files(table, source):
        progress(
            f"{source} still exists, so the next run over it will bring it back. To keep it out: "
            f"{command('update', table.location, exclude=source)}"
        )
    return len(rows)


def move(table: Table, old: str, new: str) -> int:
    detail = table.index_detail()
    with writing(table, detail, "move") as writer:
        rows, taken = _stored_under(table, old), stored_rows.read(table.under(new)).index
        found = listing.list_files([new], table.storage, table.folder(detail))
        inspect = partial(workers.map_files, table.spark, table.storage, inspection.inspect)
        moves = plan_move(rows, old, new, found, taken, inspect)
        before = Exclusions.stored(detail["properties"])
        if (exclusions := before.moved(old.rstrip("/"), new)) != before:
            writer.set_properties(exclusions.properties())
        changes = "path = s.moved, modified = coalesce(timestamp_millis(s.now), t.modified)"
        writer.merge(
            transfer.to_spark(table.spark, moves), f"WHEN MATCHED THEN UPDATE SET {changes}"
        )
    return len(rows)


def _has_files(table: Table, source: str) -> bool:
    """True where that cannot be seen."""
    with suppress(CbirError):
        if members.find_archive(paths.archives_above(source), table.storage):
            return True
        return bool(listing.list_files([source], table.storage).files)
    return True


def _stored_under(table: Table, source: str) -> pd.DataFrame:
    rows = stored_rows.read(table.under(source))
    if not len(rows):
        raise CbirError(f"The index holds nothing under {source}: check the path.")
    return rows
