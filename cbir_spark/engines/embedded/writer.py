"""Committing to an index with no JVM. A change rewrites the files that it touches, one by one."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from cbir_spark.engines.embedded import data_files, sql
from cbir_spark.engines.embedded.delta_log import DeltaLog
from cbir_spark.engines.embedded.snapshot import ArrowSnapshot
from cbir_spark.engines.writer import CONFLICT_TRIES, FILE_BYTES, Pending, Rule, Writer, lost_race
from cbir_spark.errors import IndexBusyError
from cbir_spark.table import damage, history, migrations
from cbir_spark.table.migrations import Assignment
from cbir_spark.table.properties import Properties, retention_hours

# The writer makes its own checkpoints, and lets old commits expire only while it holds the lease.
_NO_HOOKS = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)
_COMMITS_BETWEEN_CHECKPOINTS = 20

# It takes a file's name, and returns all of the file's new rows, or None if none changes.
Change = Callable[[ArrowSnapshot, str, Counter[str]], pa.Table | None]


class ArrowWriter(Writer):
    largest_merge = 20_000  # Its source is held in memory, at 8 to 20 KB a row.

    def __init__(self, log: DeltaLog, run: str) -> None:
        super().__init__(run)
        self._log, self._commits = log, 0

    def create(self, schema: pa.Schema, properties: Properties) -> None:
        self.check_lease()
        with self._log.creating() as uri:
            DeltaTable.create(
                uri,
                schema,
                mode="ignore",
                configuration=properties,
                storage_options=self._log.options,
                raise_if_key_not_exists=False,
            )

    def set_properties(self, properties: Properties) -> None:
        alter = self._log.table(self._latest().version).alter
        self._commit(
            lambda: alter.set_table_properties(
                dict(properties), raise_if_not_exists=False, post_commithook_properties=_NO_HOOKS
            )
        )

    def add_columns(self, schema: pa.Schema) -> None:
        latest = self._latest()
        if added := [field for field in schema if field.name not in latest.stored_schema.names]:
            fields = Schema.from_arrow(pa.schema(added)).fields
            alter = self._log.table(latest.version).alter
            self._commit(lambda: alter.add_columns(fields, post_commithook_properties=_NO_HOOKS))

    def insert(self, rows: Pending, paths: pd.Index) -> None:
        latest, counts = self._latest(), Counter[str]()

        def widened() -> Iterator[pa.Table]:
            for batch in rows:
                counts["inserted"] += len(batch)
                yield _with_schema(pa.table(batch), latest.stored_schema)

        self._swap(latest, data_files.write(self._log, widened()), [], counts, self.run)

    def merge(
        self, rows: Pending | pa.Table, rules: Sequence[Rule], paths: pd.Index, removals: pd.Index
    ) -> None:
        source = rows if isinstance(rows, pa.Table) else pa.Table.from_batches(list(rows))
        given, gone = pd.Index(source["path"].to_pylist()), pd.Index(removals)

        def change(latest: ArrowSnapshot, name: str, counts: Counter[str]) -> pa.Table | None:
            held = pd.Index(latest.read_file(name, ["path"])["path"].to_pylist())
            partner, is_removed = given.get_indexer(held), gone.get_indexer(held) >= 0
            matched = np.flatnonzero((partner >= 0) & ~is_removed)
            if not (len(matched) or is_removed.any()):
                return None
            stored = latest.read_file(name)
            updated, new = _applied(rules, stored.take(matched), source.take(partner[matched]))
            counts.update(updated=len(updated), deleted=int(is_removed.sum()))
            is_removed[matched[updated]] = True
            if not is_removed.any():
                return None
            return pa.concat_tables([stored.filter(~is_removed), *new]).sort_by("path")

        touched = [*given, *gone]
        self._rewrite(lambda latest: latest.files_with(touched), change, self.run)

    def update(self, assignment: Assignment) -> None:
        read = migrations.needed_for(assignment, [assignment])[0]

        def change(latest: ArrowSnapshot, name: str, counts: Counter[str]) -> pa.Table | None:
            before = latest.read_file(name, read)
            if (
                (after := sql.assigned(before, assignment))
                .select(list(assignment))
                .equals(before.select(list(assignment)))
            ):
                return None
            return sql.replaced(latest.read_file(name), {one: after[one] for one in assignment})

        self._rewrite(lambda latest: list(latest.sizes), change, None)

    def compact(self) -> None:
        def small_files(latest: ArrowSnapshot) -> list[str]:
            small = [name for name, size in latest.sizes.items() if size < FILE_BYTES]
            # In the order of their paths, so that a change to one folder touches few files.
            firsts = {one: pc.min(latest.read_file(one, ["path"])[0]).as_py() for one in small}
            return sorted(small, key=lambda name: firsts[name] or "") if len(small) > 1 else []

        self._rewrite(small_files, lambda latest, name, _: latest.read_file(name), history.OPTIMIZE)

    def vacuum(self) -> None:
        latest = self._latest()
        table = self._log.table(latest.version)
        hours = int(retention_hours(latest.detail.properties))
        with self._log.translating_errors():
            # `full` also finds the files that a killed run never committed.
            expired = table.vacuum(hours, dry_run=True, enforce_retention_duration=False, full=True)
            self.check_lease()
            for name in filter(damage.DATA_FILE.fullmatch, expired):
                with suppress(FileNotFoundError):  # An earlier VACUUM, or a killed one, took it.
                    self._log.filesystem.delete_file(f"{self._log.root}/{name}")
                if self._log.location.is_local:  # There Spark keeps a checksum beside each file.
                    data_files.discard(self._log, [f".{name}.crc"])
            table.cleanup_metadata()

    def checkpoint(self) -> None:
        """Record the latest version, which also shows if its commit is ever lost."""
        if self._commits:
            self._commits, latest = 0, self._latest()
            self.check_lease()
            with self._log.translating_errors():
                if self._log.location.is_local:  # Spark's checksum of the pointer would be stale.
                    data_files.discard(self._log, ["_delta_log/._last_checkpoint.crc"])
                self._log.table(latest.version).create_checkpoint()

    def _latest(self) -> ArrowSnapshot:
        return ArrowSnapshot(self._log, None)

    def _rewrite(
        self, choose: Callable[[ArrowSnapshot], list[str]], change: Change, metadata: str | None
    ) -> None:
        for tries_left in reversed(range(CONFLICT_TRIES)):
            latest, counts, replaced = self._latest(), Counter[str](), list[str]()

            def new_rows(latest: ArrowSnapshot, counts: Counter[str], replaced: list[str]) -> Any:
                for name in choose(latest):
                    if (rows := change(latest, name, counts)) is not None:
                        replaced.append(name)
                        yield rows

            rows = new_rows(latest, counts, replaced)
            added = data_files.write(self._log, rows, metadata != history.OPTIMIZE)
            try:
                self._swap(latest, added, replaced, counts, metadata)
                return
            except IndexBusyError:
                if not tries_left or self._log.history(1)[0].operation != history.OPTIMIZE:
                    raise

    def _swap(
        self,
        latest: ArrowSnapshot,
        added: list[AddAction],
        replaced: list[str],
        counts: Mapping[str, int],
        metadata: str | None,
    ) -> None:
        """Commit new files in the place of old ones."""
        if not (added or replaced):
            return
        changes_rows, now = metadata != history.OPTIMIZE, data_files.now()
        removed = [RemoveAction(one, changes_rows, now, latest.sizes[one], {}) for one in replaced]
        metrics = {history.ROW_METRICS[change]: rows for change, rows in counts.items()}
        metrics |= {history.FILES_ADDED: len(added), history.FILES_REMOVED: len(removed)}
        facts: dict[str, Any] = {"operationMetrics": {k: str(v) for k, v in metrics.items()}}
        facts |= {"userMetadata": metadata} if metadata else {}
        table = self._log.table(latest.version)  # So it sees what has been committed since.
        self._commit(
            lambda: table.create_write_transaction(
                [*added, *removed],
                "append",
                table.schema(),
                commit_properties=CommitProperties(custom_metadata=facts),
                post_commithook_properties=_NO_HOOKS,
            )
        )

    def _commit(self, commit: Callable[[], object]) -> None:
        self.check_lease()
        with self._log.translating_errors():
            try:
                commit()
            except CommitFailedError as error:
                raise lost_race(self._log.location) from error
        self._commits += 1
        if self._commits >= _COMMITS_BETWEEN_CHECKPOINTS:
            self.checkpoint()


def _applied(
    rules: Sequence[Rule], stored: pa.Table, source: pa.Table
) -> tuple[list[int], list[pa.Table]]:
    """Return the positions of the stored rows that a rule fits, and those rows as they become."""
    if not len(stored):
        return [], []
    cases = " ".join(f"WHEN {rule.condition} THEN {at}" for at, rule in enumerate(rules))
    chosen = sql.evaluate({"rule": f"CASE {cases} ELSE -1 END"}, t=stored, s=source)[0].to_numpy()
    new = []
    for at, rule in enumerate(rules):
        if (fits := chosen == at).any():
            t, s = stored.filter(fits), source.filter(fits)
            copied = t.column_names if rule.copied is None else rule.copied
            values = sql.columns_of(_with_schema(s, t.select(copied).schema))
            if rule.values:
                values |= sql.columns_of(sql.evaluate(rule.values, t=t, s=s))
            new.append(sql.replaced(t, values))
    return np.flatnonzero(chosen >= 0).tolist(), new


def _with_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the schema's columns, of which those that the rows lack are null."""
    present = sql.columns_of(rows)
    columns = [present.get(field.name, pa.nulls(len(rows), field.type)) for field in schema]
    return pa.table(columns, schema=schema)
