"""Users' own tables about their images: labels, and columns to join to a result."""

import os
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from cbir_spark.engines.choice import as_frame
from cbir_spark.engines.dataframes import DataFrame
from cbir_spark.engines.frame import ArrowFrame, Frame
from cbir_spark.engines.interface import Engine
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.errors import CbirError
from cbir_spark.files import csv_files, paths
from cbir_spark.files.names import Names, file_name
from cbir_spark.options import Place
from cbir_spark.progress import Progress
from cbir_spark.table.location import Location

UserTable: TypeAlias = Place | DataFrame | pd.DataFrame


def is_csv(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    named_so = os.fspath(source).lower().endswith((".csv", ".tsv", ".txt"))
    if named_so and paths.is_uri(paths.canonical(source)):
        raise CbirError("A CSV must be a local file: copy it, or load it into a table.")
    if os.fspath(source).lower().endswith(".parquet") and os.path.isfile(source):
        raise CbirError(f"{source} is no CSV file or Delta table: convert it, or pass a DataFrame.")
    return named_so or os.path.isfile(source)


def opened(source: Any, engine: Engine, choices: str) -> Frame:
    """Open a DataFrame, or a table by its location. `choices` are what else it could have been."""
    if frame := as_frame(source):
        return frame
    if not isinstance(source, str | os.PathLike):
        raise CbirError(f"A {type(source).__name__} is no table: give a DataFrame, or {choices}.")
    if (frame := engine.table(Location.parse(source)).frame()) is None:
        raise CbirError(f"There is no table at {source}: give one, or {choices}.")
    return frame


def is_parquet(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".parquet")


def opened_with_arrays(source: Any, engine: Engine) -> tuple[Frame, Path | None]:
    """Open a table, or Parquet as a file or a folder. Also return where its paths may start."""
    if not is_parquet(source):
        if is_csv(source):
            raise CbirError(f"{source} is no table, and its name does not end in .parquet.")
        return opened(source, engine, "a Parquet file"), None

    def unreadable(error: Exception) -> CbirError:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else error
        return CbirError(f"{source} cannot be read as Parquet ({cause}): check the file.")

    filesystem, inner = engine.storage.open(path := paths.canonical(source))
    try:
        if filesystem.get_file_info(f"{inner}/_delta_log").type == fs.FileType.Directory:
            return opened(source, engine, "a Parquet file"), None
        rows = ds.dataset(inner, filesystem=filesystem, format="parquet")
    except (OSError, pa.ArrowException) as error:
        raise unreadable(error) from error
    return ArrowFrame(rows, unreadable), None if paths.is_uri(path) else Path(path).parent


def columns_for(
    wanted: Sequence[str],
    source: UserTable,
    on: str | None,
    engine: Engine,
    progress: Progress,
    snapshots: Sequence[Snapshot],
) -> pa.Table:
    """Return the user's columns but the key, with a row for each of the `wanted` paths."""
    file_names = set(map(file_name, wanted))
    keys, columns, base = _read(source, on, file_names, engine)
    names = Names(wanted, base)
    if not {paths.respell(key) for key in keys} <= set(wanted):
        # The end of a path must be that of no other in the index.
        held = (path for one in snapshots for path in one.read(["path"])["path"].to_pylist())
        names = Names((path for path in held if file_name(path) in file_names), base)
    rows: dict[str, int] = {}
    shown = set(wanted)
    for row, key in enumerate(keys):
        found = names.paths_for(key)
        if shown.isdisjoint(found):
            continue
        if len(found) > 1:
            raise CbirError(f"{key} fits both {found[0]} and {found[1]}: give more of the path.")
        first = rows.setdefault(found[0], row)
        # As text, since NaN equals nothing.
        if first != row and len({repr(columns[at:][:1].to_pylist()) for at in (first, row)}) > 1:
            raise CbirError(f"The table to join has two different rows for {key}: keep one.")
    if absent := shown - rows.keys():
        progress(
            f"{len(absent):,} of {len(shown):,} images have no row to join, such as {min(absent)}"
        )
    return columns.take(pa.array(map(rows.get, wanted), pa.int64()))


def _read(
    source: Any, on: str | None, file_names: Collection[str], engine: Engine
) -> tuple[list[str], pa.Table, Path | None]:
    """Return the keys and values of the rows for `file_names`, and where keys may start from."""
    key_names, base = csv_files.PATH if on is None else {on: [on]}, None
    if is_csv(source):
        sheet, base = csv_files.read(Path(source), key_names), Path(source).parent
        source = pd.DataFrame(sheet.rows, columns=sheet.header, dtype=object)
        source = source.where(source != "", None).loc[:, source.columns != ""]
    frame = opened(source, engine, "a CSV file")
    header = frame.columns
    found = csv_files.find_columns(header, key_names)
    if found is None or len(set(header)) < max(len(header), 2):
        raise CbirError(
            f"The table to join needs a column `{min(key_names)}` and others, no two named alike."
        )
    forms = {unicodedata.normalize(form, one) for one in file_names for form in ("NFC", "NFD")}
    forms |= set(map(quote, forms))
    rows = frame.ending_in(found[0], forms)
    return rows.column(found[0]).to_pylist(), rows.remove_column(found[0]), base
