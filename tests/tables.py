"""Indexes as the deltalake package writes and reads them, for tests that need no Spark."""

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from cbir_spark.storage import listing, reading, records, schema
from cbir_spark.storage.filesystems import Storage


def rows_of(source, features=()):
    """The rows that indexing makes of a folder."""
    files = sorted(listing.list_files([str(source)], Storage()).files)
    return pa.Table.from_batches(
        records.to_batches(reading.fetch_all(files, Storage()), features), schema.SCHEMA
    )


def write_index(location, rows, format=schema.FORMAT):
    if not (location / "_delta_log").exists():
        properties = {schema.FORMAT_PROPERTY: str(format)}
        DeltaTable.create(
            location, schema.SCHEMA, configuration=properties, raise_if_key_not_exists=False
        )
    write_deltalake(location, rows, mode="append")
    return location


def stored(location):
    """Every row, by path."""
    rows = DeltaTable(location).to_pyarrow_dataset().to_table().to_pylist()
    assert len({row["path"] for row in rows}) == len(rows), "a path has two rows"
    return {row["path"]: row for row in rows}


def expected(source):
    return {row["path"]: row for row in rows_of(source).to_pylist()}
