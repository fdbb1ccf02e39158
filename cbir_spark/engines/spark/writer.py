"""Committing to an index through Delta's SQL."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import pandas as pd
import pyarrow as pa

from cbir_spark.engines.dataframes import DataFrame, SparkSession
from cbir_spark.engines.spark import faults, frames, snapshot, transfer
from cbir_spark.engines.spark.frames import literal
from cbir_spark.engines.table import Table
from cbir_spark.engines.writer import CONFLICT_TRIES, Pending, Rule, Writer, lost_race
from cbir_spark.errors import CbirError, DamagedIndexError, WorkerDiedError
from cbir_spark.progress import Progress
from cbir_spark.table import folder
from cbir_spark.table.migrations import Assignment
from cbir_spark.table.properties import Properties

_REMOVED = "removed"  # The status of a source row that deletes its target.
DRY_RUN_FILES = 1000  # VACUUM's dry run lists no more.
_MARGIN = 1.01
_IGNORING_DAMAGE = "spark.sql.files.ignoreCorruptFiles", "spark.sql.files.ignoreMissingFiles"
_BROADCAST_ROWS = 10_000  # Up to this many new rows go to the table's files, not the reverse.


class SparkWriter(Writer):
    def __init__(
        self, spark: SparkSession, table: Table, run: str, dry_run: Callable[[], list[str]]
    ) -> None:
        """`dry_run` returns what VACUUM would delete, by paths within the table's folder."""
        super().__init__(run)
        self._dry_run = dry_run
        self._spark, self._table, self._name = spark, table, table.location.sql

    def create(self, schema: pa.Schema, properties: Properties) -> None:
        self._execute(
            f"CREATE TABLE IF NOT EXISTS {self._name} ({_columns(schema)}) "
            f"USING delta TBLPROPERTIES ({_assignments(properties)})"
        )

    def set_properties(self, properties: Properties) -> None:
        self._execute(f"ALTER TABLE {self._name} SET TBLPROPERTIES ({_assignments(properties)})")

    def add_columns(self, schema: pa.Schema) -> None:
        present = self._stored.columns
        if added := [field for field in schema if field.name not in present]:
            self._execute(f"ALTER TABLE {self._name} ADD COLUMNS ({_columns(pa.schema(added))})")

    def insert(self, rows: Pending, paths: pd.Index) -> None:
        # Unlike an append, a MERGE conflicts with another writer's, so no row is added twice.
        self._merge(rows, ["WHEN NOT MATCHED THEN INSERT *"], paths)

    def merge(
        self, rows: Pending | pa.Table, rules: Sequence[Rule], paths: pd.Index, removals: pd.Index
    ) -> None:
        source = transfer.to_spark(self._spark, rows) if isinstance(rows, pa.Table) else rows
        clauses = [f"WHEN MATCHED AND ({one.condition}) THEN {_update(one)}" for one in rules]
        if len(removals):
            gone = frames.of_strings(self._spark, "path", removals)
            deletions = gone.selectExpr("path", f"'{_REMOVED}' AS status")
            source = source.unionByName(deletions, allowMissingColumns=True)
            clauses.insert(0, f"WHEN MATCHED AND s.status = '{_REMOVED}' THEN DELETE")
        touched = paths.append(removals)
        is_small = len(touched) <= _BROADCAST_ROWS
        self._merge(source, clauses, touched, is_small)

    def update(self, assignment: Assignment) -> None:
        changes, conditions = [], []
        with ExitStack() as functions:
            for name, value in assignment.items():
                if isinstance(value, str):
                    changes.append(f"{name} = {value}")
                    conditions.append(f"NOT {name} <=> ({value})")
                else:
                    udf = frames.temporary_function(self._spark, snapshot.as_udf(name, value))
                    inputs = f"struct({', '.join(value.inputs)})"
                    changes.append(f"{name} = {functions.enter_context(udf)}({inputs})")
                    conditions.append(snapshot.lacking(name, value))
            self._execute(
                f"UPDATE {self._name} SET {', '.join(changes)} WHERE {' OR '.join(conditions)}"
            )

    def compact(self) -> None:
        self._execute(f"OPTIMIZE {self._name}")

    def vacuum(self, hours: float) -> None:
        if self._table.listable_folder(self._table.detail()):
            self._execute(f"VACUUM {self._name}")
            return
        # Here only the dry run shows the folder, and it may stop before it reaches another's file.
        # LITE deletes just what the log names, but needs Delta 3.3 and enough of the log.
        refusal = None
        try:
            self._execute(f"VACUUM {self._name} LITE")
        except Exception as error:
            if not faults.is_from_spark(error):
                raise
            refusal = error
        detail, left = self._table.index_detail(), self._dry_run()
        is_seen_whole = len(left) < DRY_RUN_FILES
        if left and is_seen_whole and all(folder.is_deltas(one, detail.properties) for one in left):
            # A little longer, for a file that has grown old enough since the dry run.
            self._execute(f"VACUUM {self._name} RETAIN {hours * _MARGIN} HOURS")
        elif left and refusal:
            raise CbirError(
                f"{self._table.location} has more old files than VACUUM's dry run shows, and LITE "
                "was refused: see that its folder holds nothing else, and run VACUUM yourself."
            ) from refusal

    def purge(self) -> None:
        self._execute(f"REORG TABLE {self._name} APPLY (PURGE)")

    def drop_damaged(self, progress: Progress) -> bool:
        """Write the table again without what cannot be read, and say whether there was any."""
        try:
            with self._table.translating_errors():
                self._spark.sql(f"SELECT max(xxhash64(*)) FROM {self._name}").collect()
            return False
        except DamagedIndexError as error:
            progress(f"Writing the table again, without what is damaged of {error.file} or others")
        # Delta takes these only from the session, and opens a file even if a filter rules it out.
        conf = self._spark.conf
        before = {name: str(conf.get(name)) for name in _IGNORING_DAMAGE}
        try:
            for name in before:
                conf.set(name, "true")
            self._execute(f"INSERT OVERWRITE {self._name} SELECT * FROM {self._name}")
        finally:
            for name, value in before.items():
                conf.set(name, value)
        return True

    @property
    def _stored(self) -> DataFrame:
        return self._spark.sql(f"SELECT * FROM {self._name}")

    def _merge(
        self, source: DataFrame, clauses: list[str], paths: pd.Index, broadcast: bool = False
    ) -> None:
        source = frames.with_null_columns(source, self._stored.schema)
        # The run's name in the condition puts it in Delta's history. The way meant for that is a
        # session setting, which serverless compute refuses. The range lets Delta skip files.
        condition = (
            f"t.path = s.path AND s.path <> {literal(self.run)} "
            f"AND t.path BETWEEN {literal(paths.min())} AND {literal(paths.max())}"
        )
        with frames.temporary_view(source.hint("broadcast") if broadcast else source) as view:
            self._execute(
                f"MERGE INTO {self._name} t USING {view} s ON {condition} {' '.join(clauses)}"
            )

    def _execute(self, statement: str) -> None:
        for tries_left in reversed(range(CONFLICT_TRIES)):
            self.check_lease()
            try:
                self._spark.sql(statement).collect()
                return
            except Exception as error:
                if faults.worker_died(error):
                    raise WorkerDiedError(
                        "One of Spark's workers died: give the executors more memory."
                    ) from error
                if not faults.is_conflict(error):
                    raise
                if not tries_left or not self._table.history(1)[0].is_upkeep:
                    raise lost_race(self._table.location) from error


def _update(rule: Rule) -> str:
    if rule.copied is None:
        return "UPDATE SET *"
    values = {name: f"s.{name}" for name in rule.copied} | dict(rule.values)
    return "UPDATE SET " + ", ".join(f"{name} = {value}" for name, value in values.items())


def _columns(fields: pa.Schema) -> str:
    """A session may have made the plain word `timestamp` mean one with no time zone."""
    kinds = {one.name: one.dataType.simpleString() for one in transfer.spark_schema(fields)}
    return ", ".join(
        f"{name} {kind.replace('timestamp', 'timestamp_ltz')}" for name, kind in kinds.items()
    )


def _assignments(properties: Properties) -> str:
    return ", ".join(f"{literal(name)} = {literal(value)}" for name, value in properties.items())
