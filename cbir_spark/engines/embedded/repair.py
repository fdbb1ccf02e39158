"""Mending a table's log, and saving what is sound of its damaged files."""

import re
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import Schema
from deltalake.transaction import AddAction, create_table_with_add_actions
from pyarrow import fs

from cbir_spark.engines.embedded import data_files
from cbir_spark.engines.embedded.writer import ArrowWriter, Draft, with_schema
from cbir_spark.errors import CbirError, DamagedIndexError, NeedsSparkError
from cbir_spark.progress import Progress
from cbir_spark.table import backup, damage, folder, migrations, properties, schema
from cbir_spark.table.backup import Backup
from cbir_spark.table.migrations import FORMAT_PROPERTY

_OF_THE_DISK = re.compile(r"os error (?!2\b)|Errno (?!2\b)")  # Any error but a missing file.


class Repairer(ArrowWriter):
    def repair(self, progress: Progress) -> bool:
        """Say whether rows may have been lost."""
        log = self._log
        saved = backup.read(log.location.text, log.storage)
        if fault := self._fault_of_the_log(is_an_index=saved is not None):
            if saved is None:
                raise damage.beyond_repair(log.location, fault)
            progress("Making the table's log anew, so its versions count from 0 again")
            self._start_again(saved)
        log.check_writable()
        draft = Draft(self._latest(), self.run)  # It refuses another's table.
        for name in damage.broken_commits(log.location.text, log.storage):  # Only history is lost.
            folder.delete(log.location.text, log.storage, name)
        self._swap(draft, draft.rewritten(list(draft.base.sizes), self._sound_rows))
        for name in draft.replaced:
            progress(f"Gave up what was damaged of {name}")
        # A checkpoint has no checksums, and the backup is always written first.
        stored = draft.base.detail.properties
        if saved and (spoilt := properties.own(saved.properties).items() - stored.items()):
            self.set_properties(dict(spoilt))
        self.checkpoint(even_if_unchanged=True)
        return bool(fault or draft.replaced)

    def _fault_of_the_log(self, is_an_index: bool) -> str | None:
        """Return the file that keeps the log from being read. Whole commits need no checkpoint."""
        log = self._log
        with suppress(DamagedIndexError):
            if damage.check_log(log.location, log.location.text, log.storage, from_start=True):
                if not is_an_index:
                    self._check_is_an_index()
                self._delete_from_log("checkpoint")
        try:
            latest = log.open()
            is_whole = latest and not (is_an_index and FORMAT_PROPERTY not in latest.properties)
            return None if is_whole else "_delta_log"
        except DamagedIndexError as error:
            return error.file
        except CbirError as error:
            # deltalake's errors have no types. From a store or a disk, they say nothing of the log.
            is_about_the_log = log.location.is_local and not _OF_THE_DISK.search(str(error))
            if isinstance(error, NeedsSparkError) or not is_about_the_log:
                raise
            return "_delta_log"

    def _check_is_an_index(self) -> None:
        """Another's table is not touched, and its first commit shows whose it is."""
        with self._log.filesystem.open_input_stream(
            f"{self._log.root}/_delta_log/{0:020}.json"
        ) as first:
            if FORMAT_PROPERTY.encode() not in first.read():
                migrations.format_of({}, self._log.location)

    def _start_again(self, saved: Backup) -> None:
        """Make a log of the backup's files. It is an index only once it has the properties too."""
        log = self._log
        with log.translating_errors():
            entries = log.filesystem.get_file_info([f"{log.root}/{name}" for name in saved.files])
        added = [
            AddAction(name, entry.size, {}, data_files.now(), True, "{}")
            for name, entry in zip(saved.files, entries, strict=True)
            if entry.is_file
        ]
        self._delete_from_log("")
        with log.creating() as uri:
            fields = Schema.from_arrow(schema.whole())
            create_table_with_add_actions(uri, fields, added, storage_options=log.options)
        self.set_properties(properties.INITIAL | properties.own(saved.properties))

    def _delete_from_log(self, named: str) -> None:
        """Delete the oldest first, so that a kill never leaves what looks like an older table."""
        self.check_lease()
        log = self._log
        selector = fs.FileSelector(f"{log.root}/_delta_log", allow_not_found=True)
        with log.translating_errors():
            for entry in sorted(log.filesystem.get_file_info(selector), key=lambda one: one.path):
                if entry.is_file and named in entry.base_name:
                    log.filesystem.delete_file(entry.path)

    def _sound_rows(self, draft: Draft, name: str) -> pa.Table | None:
        """Return a file's sound row groups, or None if all are."""
        stored = draft.base.stored_schema
        groups = list(self._row_groups(name, stored))
        if all(rows is not None for rows in groups):
            return None
        sound = (with_schema(rows, stored) for rows in groups if rows is not None)
        return pa.concat_tables([stored.empty_table(), *sound])

    def _row_groups(self, name: str, stored: pa.Schema) -> Iterator[pa.Table | None]:
        """Yield None for each group that is damaged, or for the whole file."""
        log = self._log
        try:
            with log.filesystem.open_input_file(f"{log.root}/{name}") as stream:
                file = pq.ParquetFile(
                    stream, page_checksum_verification=True, coerce_int96_timestamp_unit="us"
                )
                if folder.strange_columns(file.schema_arrow.names, stored.names):
                    raise pa.ArrowInvalid("a column is not the table's")
                for group in range(file.num_row_groups):
                    try:
                        (rows := file.read_row_group(group)).validate(full=True)
                    except (OSError, ValueError) as error:
                        damage.check_reachable(log.location.text, error)
                        rows = None
                    yield rows
        except (OSError, ValueError) as error:
            damage.check_reachable(log.location.text, error)
            yield None
