"""Reading one version of an index from its Parquet files, with Arrow."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from cbir_spark.engines.embedded import sql
from cbir_spark.engines.embedded.delta_log import DeltaLog
from cbir_spark.engines.embedded.log_reader import Version
from cbir_spark.engines.snapshot import Detail, Only, Scope, Snapshot
from cbir_spark.table import damage, folder, migrations, schema

_READ_ERRORS = (OSError, ValueError)
# Each page has a checksum. Unchecked, a spoilt number would pass.
_VERIFIED = {
    "fragment_scan_options": ds.ParquetFragmentScanOptions(page_checksum_verification=True)
}
# Spark's times would otherwise be read as nanoseconds, which end in 2262.
_format = partial(ds.ParquetFileFormat, coerce_int96_timestamp_unit="us")
_SCOPES = {
    Scope.IMAGES: pc.field("status") == schema.INDEXED,
    Scope.FAULTY: (pc.field("status") == schema.FAILED) | pc.field("retry"),
    Scope.ALL: pc.scalar(True),
}


def detail_of(version: Version, place: str) -> Detail:
    facts = len(version.sizes), sum(version.sizes.values()), place, version.table_id
    return Detail(version.properties, *facts, version.written)


class ArrowSnapshot(Snapshot):
    def __init__(self, log: DeltaLog, version: int | None) -> None:
        if (found := log.open(version)) is None:
            raise damage.absent(log.location, log.storage)
        super().__init__(log.location, found.number, detail_of(found, log.location.text))
        if not found.is_plain_to_read:
            raise log.needs_spark()
        self._log, self.sizes = log, found.sizes
        # It takes our own types, from which Delta's differ only in the name of a list's items.
        ours, stored = schema.whole(), found.schema
        self.stored_schema = pa.schema(
            ours.field(field.name) if field.name in ours.names else field for field in stored
        )
        self._schema = pa.unify_schemas([ours, self.stored_schema])

    def read(
        self, columns: Sequence[str], only: Only | None = None, scope: Scope = Scope.IMAGES
    ) -> pa.Table:
        options, current = self._plan(columns, only, scope)
        whole = self._dataset
        with self._naming_damage(whole, lambda rows: rows.to_table(**options)):
            if only and only[0] == "path":
                groups = [group for _, group in self._groups_with(only[1])]
                whole = _part_of(whole, groups)
            if options["columns"] == list(columns) and self.format == migrations.FORMAT:
                return whole.to_table(**options, batch_size=8192)
            # Batch by batch, since a derived column's inputs may be much larger than itself.
            batches = filter(len, whole.to_batches(**options, batch_size=8192))
            parts = [current(pa.table(batch)) for batch in batches]
        return pa.concat_tables([self._schema.empty_table().select(columns), *parts])

    def batches(
        self, columns: Sequence[str], scope: Scope = Scope.IMAGES
    ) -> Iterator[pa.RecordBatch]:
        options, current = self._plan(columns, None, scope)
        with self._naming_damage(self._dataset, lambda rows: rows.to_table(**options)):
            # One row group at a time, since Arrow would read ahead without bound.
            for _, group, _ in self._row_groups:
                if len(rows := group.to_table(schema=self._schema, **options, batch_size=1024)):
                    yield from current(rows).to_batches()

    def count_by(self, columns: list[str]) -> pd.DataFrame:
        stored, steps = migrations.needed_for(
            columns, migrations.steps(self.format, with_marks=False).values()
        )
        with self._naming_damage(self._dataset, lambda rows: rows.to_table(stored, **_VERIFIED)):
            rows = reduce(sql.assigned, steps, self._dataset.to_table(stored, **_VERIFIED))
        counts = rows.group_by(columns).aggregate([([], "count_all")])
        found = pd.DataFrame(counts.to_pydict()).rename(columns={"count_all": "count"})
        return found.astype({"count": "int64"})

    def parquet_files(self) -> Sequence[str]:
        return [f"{self.location.text}/{name}" for name in self._files]

    def files_with(self, paths: Sequence[str]) -> list[str]:
        """Return the names of the files that may hold rows of these paths."""
        return list(dict.fromkeys(name for name, _ in self._groups_with(paths)))

    def read_file(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Return a file's rows as they are stored, with columns that we do not know too."""
        file = _part_of(self._dataset, [self._files[name]])
        options = {"columns": list(columns or self.stored_schema.names), **_VERIFIED}
        with self._naming_damage(file, lambda rows: rows.to_table(**options)):
            return file.to_table(**options)

    def is_latest(self) -> bool:
        if self.location.is_local:
            return super().is_latest()
        latest = self._log.open()
        return latest is not None and (latest.table_id, latest.number) == (
            self.detail.table_id,
            self.version,
        )

    def _plan(
        self, columns: Sequence[str], only: Only | None, scope: Scope
    ) -> tuple[dict[str, Any], Callable[[pa.Table], pa.Table]]:
        """Return the options of Arrow's scan, and what brings its rows to the current format."""
        steps = migrations.steps(self.format, with_marks=scope == Scope.ALL).values()
        stored, needed = migrations.needed_for(columns, steps)
        wanted = _SCOPES[scope]
        if only:
            wanted = wanted & pc.field(only[0]).isin(pa.array(only[1], pa.string()))
        elif scope == Scope.ALL or (scope == Scope.IMAGES and self.has_only_images):
            wanted = None  # A filter copies every row, even if it keeps them all.
        options = {"columns": stored, "filter": wanted, **_VERIFIED}
        if only:  # Reading ahead would hold many rows for each that is wanted.
            options["batch_readahead"] = 2
        return options, lambda rows: reduce(sql.assigned, needed, rows).select(columns)

    @cached_property
    def _dataset(self) -> ds.Dataset:
        files = [f"{self._log.root}/{name}" for name in self.sizes]
        dataset = ds.FileSystemDataset.from_paths(
            files, self._schema, _format(), self._log.filesystem
        )
        with self._naming_damage(dataset, self._check_footers):
            self._check_footers(dataset)
        # deltalake writes text as views, which PyArrow 25 and earlier cannot filter by. Read as
        # dictionaries, they are cast to the schema's strings.
        fields = (field for file in dataset.get_fragments() for field in file.physical_schema)
        if views := {field.name for field in fields if str(field.type) == "string_view"}:
            plain = _format(dictionary_columns=views)
            return ds.FileSystemDataset.from_paths(files, self._schema, plain, self._log.filesystem)
        return dataset

    def _check_footers(self, rows: ds.Dataset) -> None:
        """A footer has no checksum, and a column whose name is spoilt there would read as nulls."""
        rows.count_rows()  # This reads all of the footers at once.
        for file in rows.get_fragments():
            if folder.strange_columns(file.physical_schema.names, self.stored_schema.names):
                raise pa.ArrowInvalid("a column is not the table's")

    @cached_property
    def _files(self) -> dict[str, ds.Fragment]:
        return dict(zip(self.sizes, self._dataset.get_fragments(), strict=True))

    @cached_property
    def _row_groups(self) -> list[tuple[str, ds.Fragment, tuple[bytes, bytes] | None]]:
        """Each row group, with its file's name, and its least and greatest path if it says."""
        groups = []
        for name, file in self._files.items():
            facts = file.metadata
            column = [leaf.path for leaf in facts.schema].index("path")
            for number in range(facts.num_row_groups):
                seen = facts.row_group(number).column(column).statistics
                ends = (seen.min_raw, seen.max_raw) if seen and seen.has_min_max else None
                groups.append((name, file.subset(row_group_ids=[number]), ends))
        return groups

    def _groups_with(self, paths: Sequence[str]) -> list[tuple[str, ds.Fragment]]:
        """Arrow itself passes over row groups only for a few values, and only in later releases."""
        wanted = sorted(path.encode() for path in paths)

        def holds_some(least: bytes, greatest: bytes) -> bool:
            first = bisect_left(wanted, least)
            return first < len(wanted) and wanted[first] <= greatest

        groups = self._row_groups
        return [(name, group) for name, group, ends in groups if not ends or holds_some(*ends)]

    @contextmanager
    def _naming_damage(
        self, whole: ds.Dataset, read: Callable[[ds.Dataset], Any]
    ) -> Iterator[None]:
        """If reading fails, try `read` on each file, to find which of them is at fault."""
        try:
            yield
        except _READ_ERRORS as first:
            damage.check_reachable(self.location.text, first)
            for file in whole.get_fragments():
                try:
                    read(_part_of(whole, [file]))
                except _READ_ERRORS as error:
                    is_missing = isinstance(error, FileNotFoundError)
                    damage.check_reachable(self.location.text, error)
                    if is_missing and not self.is_latest():
                        raise damage.no_version(self.location, self.version) from error
                    name = os.path.basename(file.path)
                    raise damage.damaged(self.location, name, is_missing) from error
            raise


def _part_of(whole: ds.Dataset, fragments: list[ds.Fragment]) -> ds.Dataset:
    return ds.FileSystemDataset(fragments, whole.schema, whole.format, whole.filesystem)
