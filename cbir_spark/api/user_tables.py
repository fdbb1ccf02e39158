"""Users' own tables about their images: labels, and columns to join to a result."""

import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

import pandas as pd
import pyarrow as pa

from cbir_spark.advice import use_spark
from cbir_spark.api.options import Place
from cbir_spark.api.queries import is_spark_frame
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.engines.spark import frames, transfer
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.engines.spark.types import DataFrame, SparkSession
from cbir_spark.errors import CbirError, NeedsSparkError
from cbir_spark.files import csv_files, paths
from cbir_spark.files.names import Names, file_name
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


def opened(source: Any, spark: SparkSession | None, choices: str) -> Any:
    """A DataFrame, from one or from a table's location. `choices` are what else it could be."""
    if isinstance(source, pd.DataFrame) or is_spark_frame(source):
        return source
    if not isinstance(source, str | os.PathLike):
        raise CbirError(f"A {type(source).__name__} is no table: give a DataFrame, or {choices}.")
    if spark is None:
        raise NeedsSparkError(f"{source} is not {choices}. A table needs Spark: {use_spark()}.")
    table = Table(spark, Location.parse(source))
    place = table.location
    if not (spark.catalog.tableExists(place.sql) if place.in_catalog else table.detail()):
        raise CbirError(f"There is no table at {source}: give one, or {choices}.")
    return table.read()


def columns_for(
    wanted: Sequence[str],
    source: UserTable,
    on: str | None,
    snapshots: Sequence[Snapshot],
    spark: SparkSession | None,
    progress: Progress,
) -> pa.Table:
    """The user's columns but the key, with a row for each of the `wanted` paths."""
    file_names = set(map(file_name, wanted))
    keys, columns, base = _read(source, on, file_names, spark)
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
    source: Any, on: str | None, file_names: Collection[str], spark: SparkSession | None
) -> tuple[list[str], pa.Table, Path | None]:
    """Of the rows that end in one of `file_names`. Also the folder that names may start from."""
    key_names, base = csv_files.PATH if on is None else {on: [on]}, None
    if is_csv(source):
        sheet, base = csv_files.read(Path(source), key_names), Path(source).parent
        source = pd.DataFrame(sheet.rows, columns=sheet.header, dtype=object)
        source = source.where(source != "", None).loc[:, source.columns != ""]
    frame = opened(source, spark, "a CSV file")
    header = list(map(str, frame.columns))
    found = csv_files.find_columns(header, key_names)
    if found is None or len(set(header)) < max(len(header), 2):
        raise CbirError(
            f"The table to join needs a column `{min(key_names)}` and others, no two named alike."
        )
    forms = {unicodedata.normalize(form, one) for one in file_names for form in ("NFC", "NFD")}
    forms |= set(map(quote, forms))
    if is_spark_frame(frame):
        # Names may hold dots.
        numbered = frame.toDF(*(f"c{position}" for position in range(len(header))))
        matching = frames.ending_in(numbered, f"c{found[0]}", forms)
        rows = transfer.to_arrow(matching).rename_columns(header)
    else:
        keys = frame.iloc[:, found[0]]
        chosen = frame[keys.notna() & keys.map(str).map(file_name).isin(forms)]
        columns = (
            values.map(str) if at == found[0] else values
            for at, (_, values) in enumerate(chosen.items())
        )
        rows = pa.table(list(map(_to_arrow, columns)), header)
    return rows.column(found[0]).to_pylist(), rows.remove_column(found[0]), base


def _to_arrow(values: pd.Series) -> pa.Array:
    """In a type that Spark has. What it lacks, and a mix of numbers and text, become text."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        column = pa.array(values, from_pandas=True)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        kind = column.type
        if pa.types.is_unsigned_integer(kind):
            return column.cast(pa.int64())
        if pa.types.is_float16(kind):
            return pa.array(values.astype(float), from_pandas=True)
        if pa.types.is_timestamp(kind):
            return column.cast(pa.timestamp("us", kind.tz), safe=False)
        if pa.types.is_duration(kind):
            return column.cast(pa.duration("us"), safe=False)
        if not re.search(r"extension|\btime\d|uint|halffloat|\[ns", str(kind)):
            return column
    text = values.astype(object).map(str)
    return pa.array(text, pa.string(), mask=values.isna().to_numpy())
