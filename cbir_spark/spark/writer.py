"""Committing to the index, as its only writer."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from cbir_spark.errors import IndexBusyError
from cbir_spark.spark.frames import literal, of_strings, temporary_view
from cbir_spark.spark.table import Table
from cbir_spark.storage import paths
from cbir_spark.storage.lease import S3Lease, lock_folder
from cbir_spark.storage.records import VANISHED

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

REMOVED = "removed"  # The status of a source row that deletes its target.
RUN_NAME = re.compile(r"(index|drop|move)-\d{8}T\d{6}Z-[0-9a-f]{4}")
_CONFLICT = re.compile(
    r"DELTA_CONCURRENT|Concurrent\w+Exception|DELTA_(PROTOCOL|METADATA)_CHANGED|TABLE_OR_VIEW_ALREADY_EXISTS"
)

PathRange = tuple[str, str]


class Writer:
    def __init__(self, table: Table, run: str, check_lease: Callable[[], None]) -> None:
        self.table, self.run, self.check_lease = table, run, check_lease

    def execute(self, statement: str) -> None:
        self.check_lease()
        self.table.spark.sql(statement).collect()

    def merge(self, source: DataFrame, clauses: str, within: PathRange | None = None) -> None:
        # The run's name in the condition puts it in Delta's history. The way meant for that is a
        # session setting, which serverless compute refuses.
        condition = f"t.path = s.path AND s.path <> {literal(self.run)}"
        if within:  # Lets Delta pass over most of the table's files.
            condition += f" AND t.path >= {literal(within[0])} AND t.path <= {literal(within[1])}"
        with temporary_view(source) as view:
            self.execute(
                f"MERGE INTO {self.table.location.sql} t USING {view} s ON {condition} {clauses}"
            )

    def insert(self, rows: DataFrame, within: PathRange) -> None:
        """Unlike an append, a MERGE conflicts with another writer's, so no row is added twice."""
        self.merge(
            rows,
            f"WHEN NOT MATCHED AND s.reason IS DISTINCT FROM {literal(VANISHED)} THEN INSERT *",
            within,
        )

    def replace(self, rows: DataFrame, within: PathRange) -> None:
        """A file that could not be read keeps its old row, marked to be tried again."""
        self.merge(
            rows,
            f"WHEN MATCHED AND s.status = '{REMOVED}' THEN DELETE "
            "WHEN MATCHED AND NOT s.retry THEN UPDATE SET * "
            "WHEN MATCHED AND NOT t.retry THEN UPDATE SET retry = true, reason = s.reason",
            within,
        )

    def mark(self, files: list[str], reason: str) -> None:
        update = f"UPDATE SET retry = true, reason = {literal(reason)}"
        self.merge(of_strings(self.table.spark, "path", files), f"WHEN MATCHED THEN {update}")


@contextmanager
def writing(table: Table, detail: Mapping[str, Any] | None, command: str) -> Iterator[Writer]:
    """Hold the table. Where Delta itself is safe for two writers, the loser of a race stops."""
    run = f"{command}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(2)}"
    folder = None if paths.on_databricks() else table.folder(detail)
    spark = table.spark
    with ExitStack() as held:
        writer = Writer(table, run, lambda: None)
        if folder and not paths.is_uri(folder):
            held.enter_context(lock_folder(folder))
        elif folder and folder.startswith("s3://") and not _has_shared_log_store(table):
            spark.addTag(run)
            held.callback(spark.removeTag, run)
            lease = S3Lease(folder, table.storage, on_loss=lambda: spark.interruptTag(run))
            writer.check_lease = held.enter_context(lease).check
        try:
            yield writer
        except Exception as error:
            writer.check_lease()  # A lost lease explains a cancelled job better than Spark can.
            if _CONFLICT.search(str(error)):
                raise IndexBusyError(
                    f"Another run wrote to {table.location} at the same time: nothing is lost, run "
                    "again when it has ended."
                ) from error
            raise


def _has_shared_log_store(table: Table) -> bool:
    stores = (
        table.spark.conf.get(f"spark.delta.logStore.{name}", None) for name in ("s3a.impl", "class")
    )
    return any("DynamoDB" in (store or "") for store in stores)
