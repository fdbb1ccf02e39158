"""A Delta table in a folder or on S3, with no JVM."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import pyarrow as pa
from pyarrow import fs

from cbir_spark.engines.embedded.delta_log import DeltaLog
from cbir_spark.engines.embedded.snapshot import ArrowSnapshot, detail_of
from cbir_spark.engines.frame import ArrowFrame, Frame
from cbir_spark.engines.snapshot import Detail, Scope
from cbir_spark.engines.table import Table
from cbir_spark.engines.writer import Writer
from cbir_spark.errors import CbirError
from cbir_spark.files.filesystems import Storage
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
        return ArrowFrame(rows, self._log.unusable)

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
