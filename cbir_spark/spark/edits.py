"""Dropping a source from the index, and moving one to a new prefix."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import pyarrow as pa

from cbir_spark.errors import CbirError
from cbir_spark.spark.frames import literal
from cbir_spark.spark.table import Table
from cbir_spark.spark.writer import writing
from cbir_spark.storage import listing, paths, schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def known_spelling(table: Table, source: str | os.PathLike[str]) -> str:
    """Canonical, unless the table holds rows under the path with its links unresolved."""
    canonical = paths.canonical(source)
    unresolved = os.path.abspath(paths.respell(os.fspath(source)))
    if paths.is_uri(canonical) or unresolved == canonical:
        return canonical
    is_index = schema.FORMAT_PROPERTY in ((table.detail() or {}).get("properties") or {})
    return unresolved if is_index and not _under(table, unresolved).isEmpty() else canonical


def drop(table: Table, source: str) -> int:
    with writing(table, table.index_detail(), "drop") as writer:
        known = _known_under(table, source)
        writer.merge(
            table.spark.createDataFrame(known.select(["path"])), "WHEN MATCHED THEN DELETE"
        )
    return len(known)


def move(table: Table, old: str, new: str) -> int:
    """Rename rows. A copy has a new time, so a file of the same size there gives its row that."""
    detail = table.index_detail()
    with writing(table, detail, "move") as writer:
        known = _known_under(table, old)
        found = listing.list_files([new], table.storage, table.folder(detail))
        if found.missing:
            raise CbirError(f"{new} does not exist: move the files there first.")
        times = {(path, size): modified for path, size, modified in found.files}
        moved = [
            new.rstrip("/") + path.removeprefix(old.rstrip("/"))
            for path in known["path"].to_pylist()
        ]
        if taken := set(moved) & set(
            _under(table, new).select("path").toArrow()["path"].to_pylist()
        ):
            raise CbirError(
                f"The index already holds {min(taken)}: `cbir drop` one of the two sources."
            )
        modified = [times.get(file) for file in zip(moved, known["size"].to_pylist(), strict=True)]
        if 2 * modified.count(None) > len(modified):
            raise CbirError(
                f"Most of the files, such as {moved[modified.index(None)]}, are not at {new}: "
                "check the path."
            )
        renames = pa.table(
            {"path": known["path"], "moved": moved, "modified": pa.array(modified, pa.int64())}
        )
        writer.merge(
            table.spark.createDataFrame(renames),
            "WHEN MATCHED THEN UPDATE SET path = s.moved, modified = "
            "coalesce(timestamp_millis(s.modified), t.modified)",
        )
    return len(known)


def _under(table: Table, source: str) -> DataFrame:
    return table.read().where(
        f"path = {literal(source)} OR startswith(path, {literal(paths.as_prefix(source))})"
    )


def _known_under(table: Table, source: str) -> pa.Table:
    known = _under(table, source).select("path", "size").toArrow()
    if not len(known):
        raise CbirError(f"The index holds nothing under {source}: check the path.")
    return known
