"""A Delta table, as Spark finds, describes and reads it."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from cbir_spark.engines.dataframes import DataFrame, SparkSession
from cbir_spark.engines.frame import Frame
from cbir_spark.engines.interface import Engine
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.snapshot import Detail, Scope, Snapshot
from cbir_spark.engines.spark import faults, frames, transfer
from cbir_spark.engines.spark.snapshot import SparkSnapshot
from cbir_spark.engines.spark.user_frames import SparkFrame
from cbir_spark.engines.spark.writer import SparkWriter
from cbir_spark.engines.table import Table
from cbir_spark.errors import CbirError, DamagedIndexError, NeedsSparkError
from cbir_spark.files import paths
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Progress
from cbir_spark.table import damage
from cbir_spark.table.history import Command, Commit
from cbir_spark.table.location import Location

_ABSENT = re.compile("NOT_FOUND|DOES_NOT_EXIST|MISSING_DELTA_TABLE|NOT_A_DELTA_TABLE")


class SparkTable(Table):
    def __init__(
        self, spark: SparkSession, location: Location, storage: Storage, driver: Engine
    ) -> None:
        """`driver` is an engine that reads in this process."""
        self.spark, self.location, self.storage, self._driver = spark, location, storage, driver
        self._files_at = None if location.in_catalog else location.text

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not faults.is_from_spark(error):
                raise
            if message := faults.own_message(error):
                raise CbirError(message) from error
            spellings, is_missing = faults.bad_file(error) or ([], False)
            for path in map(paths.respell, spellings):
                if self._files_at and paths.is_within(path, self._files_at):
                    name = path.removeprefix(paths.as_prefix(self._files_at))
                    raise damage.damaged(self.location, name, is_missing) from error
            raise

    def detail(self) -> Detail | None:
        from pyspark.errors import AnalysisException

        self._check_log()
        try:
            if self.location.in_catalog and not self.spark.catalog.tableExists(self.location.sql):
                return None
            found = self.spark.sql(f"DESCRIBE DETAIL {self.location.sql}").collect()[0]
        except AnalysisException as error:
            if _ABSENT.search(faults.error_class(error)):
                return None
            raise
        if self._files_at is None and found.location:
            self._files_at = paths.respell(found.location)
            self._check_log()
        if not (self.location.in_catalog or found.id):
            return None
        # Unity Catalog allows no access by path.
        has_path = found.location and not paths.on_databricks()
        folder = paths.canonical(found.location) if has_path else None
        written = round(found.lastModified.timestamp() * 1000) if found.lastModified else 0
        facts = found.numFiles, found.sizeInBytes, folder, found.id, written
        return Detail(found.properties or {}, *facts)

    def history(self, limit: int) -> list[Commit]:
        history = self.spark.sql(f"DESCRIBE HISTORY {self.location.sql} LIMIT {limit}")
        columns = [
            "version",
            "operation",
            "operationParameters",
            "operationMetrics",
            "userMetadata",
        ]
        rows = history.selectExpr(*columns, "unix_millis(timestamp) AS time").collect()
        commits = (Commit.of(row.asDict(), row.time) for row in rows)
        return sorted(commits, key=lambda commit: -commit.version)

    def snapshot(self, version: int | None = None) -> Snapshot:
        images = self.on_driver(version)
        return images.snapshot if images else self.through_delta(version)

    def on_driver(self, version: int | None) -> Collection | None:
        """Open a local index in this process too, where that can be done.

        Delta takes some ten seconds of jobs to open its first table, and one more for each scan.
        """
        if self._is_near:
            with suppress(NeedsSparkError):
                return self._driver.images(self.location, version)
        return None

    def through_delta(self, version: int | None) -> SparkSnapshot:
        return SparkSnapshot(self, self.read, version)

    def paths_where(self, condition: Any, version: int, scope: Scope) -> list[str]:
        chosen = frames.filtered(self.through_delta(version).rows(scope), condition)
        return list(transfer.to_arrow(chosen.select("path"))["path"].to_pylist())

    def frame(self) -> Frame | None:
        place = self.location
        exists = self.spark.catalog.tableExists(place.sql) if place.in_catalog else self.detail()
        return SparkFrame(self.read()) if exists else None

    def data_files(self) -> list[str]:
        images = self.on_driver(None)
        files = images.snapshot.parquet_files() if images else self.read().inputFiles()
        return sorted(map(self._relative, files or ()))

    def repair(self, progress: Progress) -> bool:
        """Leave it to the driver where that can reach the files, since it saves more of them."""
        if self._is_near:
            with suppress(NeedsSparkError):
                return self._driver.table(self.location).repair(progress)
        try:
            with self.translating_errors():
                detail = self.index_detail()
        except DamagedIndexError as error:
            if self.location.in_catalog or not self.listable_folder(None):
                raise damage.beyond_repair(self.location, error.file) from error
            return self._driver.table(self.location).repair(progress)  # Spark cannot mend a log.
        with self._holding(detail, Command.REPAIR, self._writer) as writer:
            return writer.drop_damaged(progress)

    def read(self, version: int | None = None) -> DataFrame:
        travel = "" if version is None else f" VERSION AS OF {int(version)}"
        return self.spark.sql(f"SELECT * FROM {self.location.sql}{travel}")

    def listable_folder(self, detail: Detail | None) -> str | None:
        """Spark may see another disk than this process does, or have other credentials."""
        if not ((folder := super().listable_folder(detail)) and detail):
            return folder
        with suppress(OSError):
            filesystem, root = self.storage.open(folder)
            if filesystem.get_file_info(f"{root}/_delta_log").type == fs.FileType.Directory:
                return folder
        return None

    def check_vacant(self) -> None:
        place = self.location
        if place.in_catalog and not self.spark.catalog.databaseExists(place.schema_sql):
            raise CbirError(
                f"The schema of {place} does not exist: create it, or write ./{place} for a folder."
            )
        super().check_vacant()

    def _save(self, rows: pa.Table, overwrite: bool) -> None:
        writer = transfer.to_spark(self.spark, rows).write.format("delta")
        if overwrite:
            writer = writer.mode("overwrite").option("overwriteSchema", True)
        if self.location.in_catalog:
            writer.saveAsTable(self.location.sql)
        else:
            writer.save(paths.for_spark(self.location.text))

    @contextmanager
    def _writer(self, run: str) -> Iterator[SparkWriter]:
        yield SparkWriter(self.spark, self, run, self._dry_run)

    def _folder_to_guard(self, detail: Detail | None) -> str | None:
        if paths.on_databricks():
            return None
        folder, names = self.folder(detail), ("s3a.impl", "class")
        stores = (self.spark.conf.get(f"spark.delta.logStore.{name}", None) for name in names)
        is_shared = (
            folder and paths.is_uri(folder) and any("DynamoDB" in f"{one}" for one in stores)
        )
        return None if is_shared else folder

    def _cancellable(self, run: str) -> AbstractContextManager[Callable[[], object]]:
        return frames.cancellable(self.spark, run)

    @property
    def _is_near(self) -> bool:
        """A Connect server has its own disk, and Databricks reads a table's files only as one."""
        return self.location.is_local and not (
            frames.is_connect(self.spark) or paths.on_databricks()
        )

    def _check_log(self) -> None:
        if self._files_at and self._can_list(self._files_at):
            with suppress(OSError):  # Spark then meets the same trouble, and reports it.
                damage.check_log(self.location, self._files_at, self.storage)

    def _can_list(self, folder: str) -> bool:
        """Elsewhere only Spark may have credentials, and Unity Catalog allows no access by path."""
        if paths.on_databricks() and (self.location.in_catalog or paths.is_uri(folder)):
            return False
        return not paths.is_uri(folder) or folder.startswith("s3://")

    def _names(self, detail: Detail | None) -> list[str]:
        if self.listable_folder(detail):
            return super()._names(detail)
        if detail:  # Databricks refuses to read a table's folder as anything else.
            return self._dry_run()
        # Spark's listing misses only names that VACUUM spares.
        files = frames.binary_files(self.spark, folder) if (folder := self.folder(None)) else None
        found = [] if files is None else files.select("path").collect()
        return [row[0].rpartition("/")[2] for row in found]

    def _dry_run(self) -> list[str]:
        found = self.spark.sql(f"VACUUM {self.location.sql} DRY RUN").collect()
        return [self._relative(row[0]) for row in found]

    def _relative(self, uri: str) -> str:
        """Return a path within the table's folder. Spark encodes only some of its URIs."""
        prefix = paths.as_prefix(self._files_at or "")
        spellings = [paths.respell(one).rstrip("/") for one in (uri, unquote(uri))]
        inside = (
            one.removeprefix(start)
            for one in spellings
            for start in (prefix, unquote(prefix))
            if one.startswith(start)
        )
        return next(inside, uri)
