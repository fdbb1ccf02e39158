"""Reading a local index with no JVM."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow import fs

from cbir_spark.advice import use_spark
from cbir_spark.engines.snapshot import Only, Snapshot
from cbir_spark.errors import NeedsSparkError
from cbir_spark.features.region_statistics import PACKING
from cbir_spark.table import damage, delta_log, migrations, schema
from cbir_spark.table.location import Location

_BYTES_PER_IMAGE = 4000  # Statistics in memory, with the copies made while they load.
_READ_ERRORS = (OSError, ValueError)


class LocalSnapshot(Snapshot):
    def __init__(self, location: Location, version: int | None) -> None:
        if not location.is_local:
            raise NeedsSparkError(f"{location} is not a local folder: {use_spark()}.")
        damage.check_present(location)
        self.log = found = delta_log.replay(location, version)
        super().__init__(location, found.number, found.properties)
        self._dataset = ds.FileSystemDataset.from_paths(
            list(found.files), schema.whole(), ds.ParquetFileFormat(), fs.LocalFileSystem()
        )
        with self._naming_damage(lambda rows: _count_rows(rows, found.columns)):
            self.files = _count_rows(self._dataset, found.columns)  # Images or not.
        self._check_room(self.files * _BYTES_PER_IMAGE)
        self.is_migrated = not migrations.steps(found.properties)

    def read(self, columns: Sequence[str], only: Only | None = None) -> pa.Table:
        options = _options(self._stored(columns), only)
        with self._naming_damage(lambda rows: rows.to_table(**options)):
            rows = self._dataset
            if only and only[0] == "path":
                rows = _part_of(rows, self._groups_with(sorted(only[1])))
            if list(options["columns"]) == list(columns):
                return rows.to_table(**options, batch_size=8192)
            batches = [_packed(one, columns) for one in rows.to_batches(**options, batch_size=8192)]
            return pa.Table.from_batches(batches, _fields(columns))

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        options = _options(self._stored(columns), None)
        with self._naming_damage(lambda rows: rows.to_table(**options)):
            self.check_fits_whole()
            # One row group at a time, since Arrow would read ahead without bound.
            for group, _ in self._row_groups:
                rows = group.to_table(schema=self._dataset.schema, **options, batch_size=1024)
                yield from (_packed(batch, columns) for batch in rows.to_batches())

    def every_file(self, columns: Sequence[str]) -> pa.Table:
        """As `read`, but of the failed and skipped files too."""
        options = _options(columns, None) | {"filter": None}
        with self._naming_damage(lambda rows: rows.to_table(**options)):
            return self._dataset.to_table(**options)

    def read_failed(self, columns: Sequence[str]) -> pa.Table:
        files = self.every_file(["status", *columns])
        return files.filter(pc.field("status") == schema.FAILED).select(columns)

    def check_fits_whole(self) -> None:
        self._check_room(sum(self.log.files.values()))

    def _stored(self, columns: Sequence[str]) -> list[str]:
        """With the arrays in the place of `packed`, for a format that lacks it."""
        if self.is_migrated or "packed" not in columns:
            return list(columns)
        return [name for name in dict.fromkeys([*columns, *PACKING.parts]) if name != "packed"]

    @cached_property
    def _row_groups(self) -> list[tuple[ds.Fragment, tuple[bytes, bytes] | None]]:
        """Each with its least and its greatest path, if its file says."""
        groups = []
        for file in self._dataset.get_fragments():
            facts = file.metadata
            column = [leaf.path for leaf in facts.schema].index("path")
            for number in range(facts.num_row_groups):
                seen = facts.row_group(number).column(column).statistics
                ends = (seen.min_raw, seen.max_raw) if seen and seen.has_min_max else None
                groups.append((file.subset(row_group_ids=[number]), ends))
        return groups

    def _groups_with(self, paths: list[str]) -> list[ds.Fragment]:
        """Arrow itself passes over row groups only for a few values, and only in later releases."""
        wanted = [path.encode() for path in paths]

        def holds_some(least: bytes, greatest: bytes) -> bool:
            first = bisect_left(wanted, least)
            return first < len(wanted) and wanted[first] <= greatest

        return [group for group, ends in self._row_groups if ends is None or holds_some(*ends)]

    def _check_room(self, needed: int) -> None:
        if needed > _memory() / 2:
            raise NeedsSparkError(
                f"{self.location} is too large for this machine's memory: {use_spark()}."
            )

    @contextmanager
    def _naming_damage(self, read: Callable[[ds.Dataset], Any]) -> Iterator[None]:
        """If reading fails, `read` is tried on each file."""
        try:
            yield
        except _READ_ERRORS:
            whole = self._dataset
            for file in whole.get_fragments():
                try:
                    read(_part_of(whole, [file]))
                except _READ_ERRORS as error:
                    is_missing = isinstance(error, FileNotFoundError)
                    if isinstance(error, PermissionError):
                        raise
                    if is_missing and not self.is_latest():
                        raise damage.no_version(self.location, self.version) from error
                    name = os.path.basename(file.path)
                    raise damage.damaged(self.location, name, is_missing) from error
            raise

    def _count_by(self, columns: list[str]) -> pd.DataFrame:
        return count_rows_by(self.read(columns))


def count_rows_by(rows: pa.Table) -> pd.DataFrame:
    """Each combination of values, and its `count`."""
    counts = rows.group_by(rows.column_names).aggregate([([], "count_all")])
    return pd.DataFrame(counts.to_pydict()).rename(columns={"count_all": "count"})


def _part_of(whole: ds.Dataset, fragments: list[ds.Fragment]) -> ds.Dataset:
    return ds.FileSystemDataset(fragments, whole.schema, whole.format, whole.filesystem)


def _fields(columns: Sequence[str]) -> pa.Schema:
    return pa.schema(map(schema.whole().field, columns))


def _packed(batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
    """With `packed` made from the arrays, if it is wanted and was not read."""
    if batch.schema.names == list(columns):
        return batch
    packed = PACKING.pack(schema.from_arrow(batch.select(list(PACKING.parts))))
    made = schema.to_batch({"packed": packed}, _fields(["packed"]))
    arrays = [(made if name == "packed" else batch)[name] for name in columns]
    return pa.RecordBatch.from_arrays(arrays, schema=_fields(columns))


def _options(columns: Sequence[str], only: Only | None) -> dict[str, Any]:
    wanted = pc.field("status") == schema.INDEXED
    if only:
        wanted &= pc.field(only[0]).isin(pa.array(only[1], pa.string()))
    # Spark writes a checksum for each page. Unchecked, a spoilt number would pass.
    verified = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
    projection = {name: migrations.arrow_column(name) for name in columns}
    return {"columns": projection, "filter": wanted, "fragment_scan_options": verified}


def _count_rows(rows: ds.Dataset, columns: list[str]) -> int:
    """A footer has no checksum, and a column whose name is spoilt there would be read as nulls."""
    for file in rows.get_fragments():
        if not set(file.physical_schema.names) <= set(columns):
            raise pa.ArrowInvalid("a column is not the table's")
    return int(rows.count_rows())


def _memory() -> int:
    """The machine's, or the container's share of it."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        with open("/sys/fs/cgroup/memory.max") as limit:
            return min(physical, int(limit.read()))
    except (OSError, ValueError):
        return physical
