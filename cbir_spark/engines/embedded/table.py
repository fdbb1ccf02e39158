"""A Delta table in a folder or on S3, with no JVM."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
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
from cbir_spark.progress import Progress
from cbir_spark.table.history import Command, Commit
from cbir_spark.table.location import Location


class ArrowTable(Table):
    def __init__(self, location: Location, storage: Storage) -> None:
        self.location, self.storage, self._log = location, storage, DeltaLog(location, storage)

    def detail(self) -> Detail | None:
        table = self._log.open()
        return None if table is None else detail_of(table, self.location.text)

    def history(self, limit: int) -> list[Commit]:
        return self._log.history(limit)

    def snapshot(self, version: int | None = None) -> ArrowSnapshot:
        return ArrowSnapshot(self._log, version)

    def paths_where(self, condition: Any, version: int, scope: Scope) -> list[str]:
        from cbir_spark.engines.embedded.conditions import Condition

        parsed = Condition(condition)
        parts = map(pa.table, self.snapshot(version).batches(parsed.columns, scope))
        chosen = (rows["path"].filter(parsed.holds_for(rows)) for rows in parts)
        return [path for some in chosen for path in some.to_pylist()]

    def frame(self) -> Frame | None:
        from deltalake.exceptions import DeltaProtocolError

        if (latest := self._log.open()) is None:
            return None
        folder = fs.SubTreeFileSystem(self._log.root, self._log.filesystem)
        try:
            rows = self._log.table(latest.number).to_pyarrow_dataset(filesystem=folder)
        except DeltaProtocolError as error:
            raise self._log.needs_spark() from error
        return _ArrowFrame(rows, self._log)

    def data_files(self) -> list[str]:
        return list(self.snapshot().sizes)

    def repair(self, progress: Progress) -> bool:
        from cbir_spark.engines.embedded.repair import Repairer

        if not self._names(None):  # A mistaken location must not be made a folder by the lock.
            raise self.absent()
        self._log = log = DeltaLog(self.location, self.storage)  # It has not seen the sound log.
        with self._holding(
            None, Command.REPAIR, lambda run: nullcontext(Repairer(log, run))
        ) as one:
            return one.repair(progress)

    def check_takes_results(self, overwrite: bool) -> None:
        super().check_takes_results(overwrite)
        self._log.check_writable()

    def _save(self, rows: pa.Table, overwrite: bool) -> None:
        from deltalake import Schema, write_deltalake

        # Delta stores an instant in UTC, and no time zone.
        in_utc = pa.timestamp("us", "UTC")
        fields = (
            one.with_type(in_utc) if getattr(one.type, "tz", None) else one for one in rows.schema
        )
        rows = rows.cast(pa.schema(fields))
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

        self._log.check_writable()
        writer = ArrowWriter(self._log, run)
        yield writer
        writer.checkpoint()


class _ArrowFrame(Frame):
    def __init__(self, rows: ds.Dataset, log: DeltaLog) -> None:
        self._rows, self.columns, self._log = rows, rows.schema.names, log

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
        try:
            yield from self._rows.to_batches(columns, batch_readahead=1, fragment_readahead=1)
        except (OSError, pa.ArrowInvalid) as error:
            raise self._log.unusable(error) from error
