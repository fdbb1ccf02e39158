"""A Delta table as any engine sees it, with the checks that keep other people's files safe."""

import re
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import filterfalse
from typing import Any, TypeVar

import pyarrow as pa

from cbir_spark.advice import either, option
from cbir_spark.engines.frame import Frame
from cbir_spark.engines.snapshot import Detail, Scope, Snapshot
from cbir_spark.engines.writer import Writer
from cbir_spark.errors import CbirError
from cbir_spark.files import paths
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Progress
from cbir_spark.table import damage, migrations
from cbir_spark.table import folder as table_folder
from cbir_spark.table.history import Command, Commit
from cbir_spark.table.lease import S3Lease, lock_folder
from cbir_spark.table.location import Location

AnyWriter = TypeVar("AnyWriter", bound=Writer)


class Table(ABC):
    """A place that holds an index, a table of results, a user's own table, or nothing yet."""

    location: Location
    storage: Storage

    @abstractmethod
    def detail(self) -> Detail | None:
        """Describe the table here, whoever made it. Return None if there is none."""

    @abstractmethod
    def history(self, limit: int) -> list[Commit]:
        """Return the last commits, the newest first."""

    @abstractmethod
    def snapshot(self, version: int | None = None) -> Snapshot:
        """Open a version of the index, or its latest one."""

    @abstractmethod
    def paths_where(self, condition: Any, version: int, scope: Scope) -> list[str]:
        """Return the paths of the index's rows that meet a user's condition in Spark's SQL."""

    @abstractmethod
    def frame(self) -> Frame | None:
        """Open it as a user's own table. Return None if there is none."""

    @abstractmethod
    def data_files(self) -> list[str]:
        """Return the latest version's Parquet files, by their paths within the table's folder."""

    @abstractmethod
    def repair(self, progress: Progress) -> bool:
        """Make an index readable, with its properties and sound rows. Say if any may be lost."""

    @abstractmethod
    def _save(self, rows: pa.Table, overwrite: bool) -> None: ...

    @abstractmethod
    def _writer(self, run: str) -> AbstractContextManager[Writer]: ...

    def translating_errors(self) -> AbstractContextManager[None]:
        """Turn the engine's errors into CbirError, where a user can put them right."""
        return nullcontext()

    def index_detail(self) -> Detail:
        """Describe the table, which must be an index that this release can read."""
        if (detail := self.detail()) is None:
            raise self.absent()
        migrations.format_of(detail.properties, self.location)
        return detail

    def absent(self) -> CbirError:
        can_look = not self.location.in_catalog and self._can_list(self.location.text)
        return damage.absent(self.location, self.storage if can_look else None)

    def folder(self, detail: Detail | None) -> str | None:
        """Return the canonical path of the table's files, if they can be reached by a path."""
        if not self.location.in_catalog:
            return self.location.text
        return detail.folder if detail else None

    def listable_folder(self, detail: Detail | None) -> str | None:
        """Return the folder if this process can reach its files itself."""
        folder = self.folder(detail)
        return folder if folder and self._can_list(folder) else None

    def foreign_files(self, detail: Detail) -> list[str]:
        """Return what lies in the table's folder and is not Delta's. VACUUM would delete it."""
        names = self._names(detail)
        return sorted(name for name in names if not table_folder.is_deltas(name, detail.properties))

    def check_vacant(self) -> None:
        """Refuse to make a table among other files."""
        if others := sorted(filterfalse(table_folder.is_harmless, self._names(None))):
            lost_log = f" If it was an index, its _delta_log is missing. {damage.advice()}"
            raise CbirError(
                f"{self.location} already holds other files, such as {others[0]}: name a new or "
                f"empty folder.{lost_log if table_folder.DATA_FILE.fullmatch(others[0]) else ''}"
            )

    def check_takes_results(self, overwrite: bool) -> None:
        """Refuse to save results where they would replace an index, or anything unasked."""
        if not self.location.in_catalog and self.location.text.endswith((".csv", ".json")):
            for_a_file = either("`to_pandas()`", "--format and redirect it")
            raise CbirError(f"Results are saved as a Delta table. For a file, use {for_a_file}.")
        if (detail := self.detail()) is None:
            self.check_vacant()
        elif migrations.FORMAT_PROPERTY in detail.properties:
            raise CbirError(f"{self.location} is an index: write the results somewhere else.")
        elif not overwrite:
            raise CbirError(
                f"{self.location} already exists: name another location, or add "
                f"{option('overwrite', True)}."
            )

    def save(self, rows: pa.Table, overwrite: bool) -> None:
        """Write a table of results."""
        self.check_takes_results(overwrite)
        # Delta takes these in a column's name only by a feature that few readers have.
        names = [re.sub(r"[\s,;{}()=]", "_", name) for name in rows.column_names]
        if len(set(map(str.lower, names))) < len(names):
            raise CbirError("Two joined columns differ only in spaces or punctuation: rename one.")
        self._save(rows.rename_columns(names), overwrite)

    def writing(self, detail: Detail | None, command: Command) -> AbstractContextManager[Writer]:
        """Hold the index, by the same lock or lease on every engine."""
        return self._holding(detail, command, self._writer)

    @contextmanager
    def _holding(
        self,
        detail: Detail | None,
        command: Command,
        start: Callable[[str], AbstractContextManager[AnyWriter]],
    ) -> Iterator[AnyWriter]:
        run = f"{command}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(2)}"
        folder, lease = self._folder_to_guard(detail), None
        with ExitStack() as held:
            if folder and not paths.is_uri(folder):
                held.enter_context(lock_folder(folder))
            elif folder and folder.startswith("s3://"):
                cancel = held.enter_context(self._cancellable(run))
                lease = held.enter_context(S3Lease(folder, self.storage, on_loss=cancel))
            writer = held.enter_context(start(run))
            if lease:
                writer.check_lease = lease.check
            try:
                yield writer
            except Exception:
                writer.check_lease()  # A lost lease explains a cancelled job better than its error.
                raise

    def _folder_to_guard(self, detail: Detail | None) -> str | None:
        """Return None where Delta itself is safe for two writers."""
        return self.folder(detail)

    def _cancellable(self, run: str) -> AbstractContextManager[Callable[[], object]]:
        """Give what stops work that would commit by itself, once the lease is lost."""
        return nullcontext(lambda: None)

    def _can_list(self, folder: str) -> bool:
        return True

    def _names(self, detail: Detail | None) -> list[str]:
        """Return what is in the table's folder, by relative paths."""
        folder = self.folder(detail)
        assert folder
        filesystem, root = self.storage.open(folder)
        try:
            if filesystem.get_file_info(root).is_file:
                return [folder]
            return list(table_folder.entries(folder, self.storage, detail and detail.properties))
        except OSError as error:
            raise damage.unreachable(folder, error) from error


def invalid_filter(reason: object) -> CbirError:
    first_line = str(reason).strip().splitlines()[0]
    return CbirError(f"The filter is not valid ({first_line}): docs/table.md lists the columns.")
