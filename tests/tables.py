"""Indexes as the deltalake package writes and reads them, for tests that need no Spark."""

import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from cbir_spark.features import registry
from cbir_spark.files import listing, reading
from cbir_spark.files.filesystems import Storage
from cbir_spark.indexing import row_builder
from cbir_spark.table import migrations, schema


def rows_of(source, features=()):
    """The rows that indexing makes of a folder."""
    files = sorted(listing.list_files([str(source)], Storage()).files)
    return rows_of_files(reading.fetch_all(files, Storage()), features)


def rows_of_files(fetched, features=()):
    sets, whole = registry.with_defaults(features), schema.whole()
    rows = pa.Table.from_batches(row_builder.to_batches(fetched, sets), schema.of(sets))
    return pa.concat_tables([whole.empty_table(), rows], promote_options="default")


def write_index(location, rows, format=migrations.FORMAT):
    if not (location / "_delta_log").exists():
        properties = {migrations.FORMAT_PROPERTY: str(format)}
        DeltaTable.create(
            location, rows.schema, configuration=properties, raise_if_key_not_exists=False
        )
    write_deltalake(location, rows, mode="append")
    return location


def set_in_every_row(location, **values):
    """As another program might. The values are SQL."""
    DeltaTable(location).update(updates=values)


def stored(location):
    """Every row, by path."""
    options = {"AWS_ALLOW_HTTP": "true"} if str(location).startswith("s3://") else None
    rows = DeltaTable(location, None, options).to_pyarrow_dataset().to_table().to_pylist()
    assert len({row["path"] for row in rows}) == len(rows), "a path has two rows"
    return {row["path"]: row for row in rows}


def paths_in_files(location):
    """The paths in every Parquet file of the folder, whether or not a version needs that."""
    files = (file for file in location.rglob("*.parquet") if "_delta_log" not in file.parts)
    return {path for file in files for path in pq.ParquetFile(file).read(["path"])[0].to_pylist()}


def expected(source, features=()):
    return {row["path"]: row for row in rows_of(source, features).to_pylist()}


def _largest_file(location):
    return max(map(Path, DeltaTable(location).file_uris()), key=lambda file: file.name).name


def _remove(location, name):
    (shutil.rmtree if name == "_delta_log" else os.unlink)(location / name)
    return name


def _cut(location, name):
    os.truncate(location / name, (location / name).stat().st_size // 2)
    return name


def _overwrite_statistics(location):
    """Within a page's values, where only a checksum can notice."""
    name = _largest_file(location)
    columns = pq.read_metadata(location / name).row_group(0).to_dict()["columns"]
    (packed,) = [column for column in columns if column["path_in_schema"] == "packed"]
    with open(location / name, "r+b") as file:
        file.seek(packed["data_page_offset"] + packed["total_compressed_size"] // 2)
        file.write(b"\x40" * 16)
    return name


def _cut_at_a_line(location, name):
    (location / name).write_bytes(b"".join((location / name).read_bytes().splitlines(True)[:-1]))
    return name


def _commit(version):
    return f"_delta_log/{version:020}.json"


# Each spoils an index of three versions, and gives the file's name.
DAMAGE = {
    "a table file is missing": lambda location: _remove(location, _largest_file(location)),
    "a table file is cut short": lambda location: _cut(location, _largest_file(location)),
    "a table file is overwritten in part": _overwrite_statistics,
    "the first commit is missing": lambda location: _remove(location, _commit(0)),
    "a commit is missing": lambda location: _remove(location, _commit(1)),
    "the last commit is missing": lambda location: _remove(location, _commit(2)),
    "a commit is cut short": lambda location: _cut(location, _commit(2)),
    "a commit lacks its last line": lambda location: _cut_at_a_line(location, _commit(1)),
    "the log is missing": lambda location: _remove(location, "_delta_log"),
}


def files_in(folder):
    """Every file's bytes, by its path from the folder."""
    found = (one for one in Path(folder).rglob("*") if one.is_file())
    return {str(one.relative_to(folder)): one.read_bytes() for one in found}
