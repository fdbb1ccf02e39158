"""A Delta table in a folder or on S3, with no JVM."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from cbir_spark.engines.embedded.delta_log import DeltaLog
from cbir_spark.engines.embedded.snapshot import ArrowSnapshot, detail_of
from cbir_spark.engines.frame import Frame
from cbir_spark.engines.snapshot import Detail, Scope
from cbir_spark.engines.table import Table
from cbir_spark.engines.writer import Writer
from cbir_spark.errors import CbirError
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.names import file_name
from cbir_spark.table.history import Commit
from cbir_spark.table.location import Location


class ArrowTable(Table):
    def __init__(self, location: Location, storage: Storage) -> None:
        self.location, self.storage, self._log = location, storage, DeltaLog(location, storage)

    def detail(self) -> Detail | None:
        table = self._log.open()
        return None if table is None else detail_of(table, self.location.text)

    def history(self, limit: int) -> list[Commit]:
        if (table := self._log.open()) is None:
            raise self.absent()
        with self._log.translating_errors():
            facts = list(table.history(limit))
            times = {entry.base_name: entry.mtime_ns // 10**6 for entry in self._log.entries()}
        commits, time = [], 0
        for info in reversed(facts):
            # Spark dates a commit by its file, and never before the commit that it follows.
            written = times.get(f"{info['version']:020}.json", 0)
            time = info.get("inCommitTimestamp") or max(written, time + 1)
            commits.append(Commit.of(info, time))
        return commits[::-1]

    def snapshot(self, version: int | None = None) -> ArrowSnapshot:
        return ArrowSnapshot(self._log, version)

    def paths_where(self, condition: Any, version: int, scope: Scope) -> list[str]:
        from cbir_spark.engines.embedded.conditions import Condition

        parsed = Condition(condition)
        parts = map(pa.table, self.snapshot(version).batches(parsed.columns, scope))
        chosen = (rows["path"].filter(parsed.holds_for(rows)) for rows in parts)
        return [path for some in chosen for path in some.to_pylist()]

    def frame(self) -> Frame | None:
        if (table := self._log.open()) is None:
            return None
        from deltalake.exceptions import DeltaProtocolError

        folder = fs.SubTreeFileSystem(self._log.root, self._log.filesystem)
        try:
            return _ArrowFrame(table.to_pyarrow_dataset(filesystem=folder))
        except DeltaProtocolError as error:
            raise self._log.needs_spark() from error

    def _save(self, rows: pa.Table, overwrite: bool) -> None:
        from deltalake import Schema, write_deltalake

        for field in rows.schema:
            try:
                Schema.from_arrow(pa.schema([field]))
            except Exception as error:  # deltalake has no class of its own for this.
                raise CbirError(
                    f"Delta cannot store the column {field.name} as {field.type}: convert it."
                ) from error
        with self._log.creating() as uri:
            write_deltalake(
                uri,
                rows,
                mode="overwrite" if overwrite else "error",
                schema_mode="overwrite" if overwrite else None,
                storage_options=self._log.options,
            )

    @contextmanager
    def _writer(self, run: str) -> Iterator[Writer]:
        from cbir_spark.engines.embedded.writer import ArrowWriter

        if table := self._log.open():
            self._log.check_plain(table, to_write=True)
        writer = ArrowWriter(self._log, run)
        yield writer
        writer.checkpoint()


class _ArrowFrame(Frame):
    def __init__(self, rows: ds.Dataset) -> None:
        self._rows, self.columns = rows, rows.schema.names

    def rows(self, positions: Sequence[int], limit: int | None = None) -> list[tuple[Any, ...]]:
        batches = self._batches([self.columns[position] for position in positions])
        rows = (row for one in batches for row in zip(*one.to_pydict().values(), strict=True))
        return list(islice(rows, limit))

    def ending_in(self, position: int, file_names: Collection[str]) -> pa.Table:
        parts = [self._rows.schema.empty_table()]
        for batch in filter(len, self._batches(self.columns)):
            keys = batch[position].cast(pa.string()).to_pylist()
            is_wanted = [key is not None and file_name(key) in file_names for key in keys]
            parts.append(pa.table(batch.filter(pa.array(is_wanted))))
        rows = pa.concat_tables(parts)
        return rows.set_column(position, self.columns[position], rows[position].cast(pa.string()))

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        # As expressions, because a name with a dot would be taken for a nested column.
        columns = {name: ds.field(name) for name in names}
        yield from self._rows.to_batches(columns=columns, batch_readahead=1, fragment_readahead=1)
