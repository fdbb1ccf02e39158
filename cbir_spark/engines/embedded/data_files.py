"""Writing a table's Parquet files with Arrow, because deltalake's own have no page checksums."""

import json
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from cbir_spark.engines.embedded.delta_log import DeltaLog
from cbir_spark.engines.pool import in_threads
from cbir_spark.engines.writer import FILE_BYTES
from cbir_spark.table.schema import FILE_SCHEMA

_ROW_GROUP_BYTES = 16 * 2**20  # A gallery reads each row group that holds one of its images.
_STREAMS_AT_ONCE = 4  # Each holds the file that it replaces in memory.


def write(
    log: DeltaLog, streams: Sequence[Iterable[pa.Table]], replaces: bool, changes_rows: bool
) -> list[AddAction]:
    """Write each stream's rows as they come, to files of its own. Return what commits those."""
    names: list[str] = []
    # A full file that is written again must not spill a few rows into another.
    full = FILE_BYTES * (2 if replaces else 1)

    def write_one(rows: Iterable[pa.Table]) -> list[AddAction]:
        groups, added = _row_groups(rows), []
        for first in groups:
            names.append(name := f"part-{len(names):05}-{uuid.uuid4()}-c000.snappy.parquet")
            with log.translating_errors():
                size, statistics = _write_file(
                    log, name, chain([first], groups), first.schema, full
                )
            added.append(AddAction(name, size, {}, now(), changes_rows, statistics))
        return added

    try:
        return list(chain.from_iterable(in_threads(write_one, streams, _STREAMS_AT_ONCE)))
    except BaseException:
        discard(log, names)
        raise


def discard(log: DeltaLog, names: Iterable[str]) -> None:
    """Delete files that no commit names. Any that stay are left to VACUUM."""
    for name in names:
        with suppress(OSError):
            log.filesystem.delete_file(f"{log.root}/{name}")


def now() -> int:
    return time.time_ns() // 10**6


def _write_file(
    log: DeltaLog, name: str, groups: Iterator[pa.Table], schema: pa.Schema, full: int
) -> tuple[int, str]:
    """Take row groups until the file is full. Return its size, and Delta's statistics of it."""
    count, ends = 0, []
    with log.filesystem.open_output_stream(f"{log.root}/{name}") as stream:
        with pq.ParquetWriter(
            stream,
            schema,
            write_page_checksum=True,
            use_dictionary=False,  # Statistics and thumbnails never repeat.
            write_statistics=FILE_SCHEMA.names,
            store_schema=False,
        ) as file:
            for group in groups:
                file.write_table(group, row_group_size=len(group))
                count += len(group)
                ends += pc.min_max(group["path"]).as_py().values()
                if stream.tell() >= full:
                    break
        size = stream.tell()
    bounds = {"minValues": {"path": min(ends)}, "maxValues": {"path": max(ends)}}
    return size, json.dumps({"numRecords": count, **bounds, "nullCount": {"path": 0}})


def _row_groups(rows: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for batch in (batch for part in rows for batch in part.to_batches(256) if len(batch)):
        waiting.append(batch)
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
