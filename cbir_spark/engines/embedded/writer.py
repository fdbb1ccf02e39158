"""Committing to an index with no JVM. A change rewrites the files that it touches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import RemoveAction

from cbir_spark.arrays import Integers
from cbir_spark.engines.embedded import data_files, sql
from cbir_spark.engines.embedded.delta_log import DeltaLog
from cbir_spark.engines.embedded.snapshot import ArrowSnapshot
from cbir_spark.engines.writer import CONFLICT_TRIES, FILE_BYTES, Pending, Rule, Writer, lost_race
from cbir_spark.errors import IndexBusyError
from cbir_spark.table import folder, history, migrations
from cbir_spark.table.migrations import Assignment
from cbir_spark.table.properties import Properties

# The writer makes its own checkpoints, and lets old commits expire only while it holds the lease.
_NO_HOOKS = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)
_COMMITS_BETWEEN_CHECKPOINTS = 20
_SHORTEST_RUN = 16  # Copying so many rows takes as long as one slice does.

# From a file's name to all of its new rows, or to None if none changes.
Change = Callable[["Draft", str], pa.Table | None]


@dataclass
class Draft:
    """A commit that is being prepared."""

    base: ArrowSnapshot
    run: str | None
    changes_rows: bool = True
    replaced: list[str] = field(default_factory=list)  # The names of files.
    counts: list[dict[str, int]] = field(default_factory=list)  # Of rows, by what happens to them.

    def rewritten(self, names: Sequence[str], change: Change) -> list[Iterator[pa.Table]]:
        """Return a stream of new rows for each run of the files that would fill one."""
        runs: list[list[str]] = [[]]
        for name in names:
            if sum(map(self.base.sizes.__getitem__, runs[-1])) >= FILE_BYTES:
                runs.append([])
            runs[-1].append(name)
        return [self._changed(run, change) for run in runs]

    def _changed(self, names: Sequence[str], change: Change) -> Iterator[pa.Table]:
        for name in names:
            if (rows := change(self, name)) is not None:
                self.replaced.append(name)
                yield rows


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
        alter = self._log.table(None).alter
        self._commit(
            lambda: alter.set_table_properties(
                dict(properties), raise_if_not_exists=False, post_commithook_properties=_NO_HOOKS
            )
        )

    def add_columns(self, schema: pa.Schema) -> None:
        latest = self._latest()
        if added := [one for one in schema if one.name not in latest.stored_schema.names]:
            fields = Schema.from_arrow(pa.schema(added)).fields
            alter = self._log.table(latest.version).alter
            self._commit(lambda: alter.add_columns(fields, post_commithook_properties=_NO_HOOKS))

    def insert(self, rows: Pending, paths: pd.Index) -> None:
        draft = Draft(self._latest(), self.run)

        def widened() -> Iterator[pa.Table]:
            for batch in rows:
                draft.counts.append({"inserted": len(batch)})
                yield with_schema(pa.table(batch), draft.base.stored_schema)

        self._swap(draft, [widened()], replaces=False)

    def merge(
        self, rows: Pending | pa.Table, rules: Sequence[Rule], paths: pd.Index, removals: pd.Index
    ) -> None:
        source = rows if isinstance(rows, pa.Table) else pa.Table.from_batches(list(rows))
        given, gone = source["path"].combine_chunks(), pa.array(removals, pa.string())

        def change(draft: Draft, name: str) -> pa.Table | None:
            held = draft.base.read_file(name, ["path"])["path"]
            partner = pc.index_in(held, given).fill_null(-1).to_numpy()
            is_removed = np.array(pc.is_in(held, gone), bool)
            matched = np.flatnonzero((partner >= 0) & ~is_removed)
            if not (len(matched) or is_removed.any()):
                return None
            stored = draft.base.read_file(name)
            updated, new = _applied(
                rules, _taken(stored, matched), _taken(source, partner[matched])
            )
            draft.counts.append({"updated": len(updated), "deleted": int(is_removed.sum())})
            is_removed[matched[updated]] = True
            if not is_removed.any():
                return None
            both = pa.concat_tables([stored, *new])
            order = pc.sort_indices(both["path"]).to_numpy().astype(int)
            return _taken(both, order[~np.isin(order, np.flatnonzero(is_removed))])

        touched = [*given.to_pylist(), *removals]
        self._rewrite(lambda latest: latest.files_with(touched), change, self.run)

    def update(self, assignment: Assignment) -> None:
        read = migrations.needed_for(assignment, [assignment])[0]

        def change(draft: Draft, name: str) -> pa.Table | None:
            before, names = draft.base.read_file(name, read), list(assignment)
            after = sql.assigned(before, assignment).select(names)
            if after.equals(before.select(names)):
                return None
            return sql.replaced(draft.base.read_file(name), sql.columns_of(after))

        self._rewrite(lambda latest: list(latest.sizes), change)

    def compact(self) -> None:
        def small_files(latest: ArrowSnapshot) -> list[str]:
            small = [name for name, size in latest.sizes.items() if size < FILE_BYTES]
            # In the order of their paths, so that a change to one folder touches few files.
            firsts = {one: pc.min(latest.read_file(one, ["path"])[0]).as_py() for one in small}
            return sorted(small, key=lambda name: firsts[name] or "") if len(small) > 1 else []

        self._rewrite(
            small_files, lambda draft, name: draft.base.read_file(name), changes_rows=False
        )

    def vacuum(self, hours: float) -> None:
        latest, log = self._latest(), self._log
        table = log.table(latest.version)
        with log.translating_errors():
            # `full` also finds the files that a killed run never committed.
            expired = table.vacuum(int(hours), True, enforce_retention_duration=False, full=True)
            self.check_lease()
            for name in expired:
                if name.endswith(".parquet") and folder.is_deltas(name, latest.detail.properties):
                    folder.delete(log.location.text, log.storage, name)
            table.cleanup_metadata()

    def checkpoint(self, even_if_unchanged: bool = False) -> None:
        """Record the latest version, which also shows if its commit is ever lost."""
        if self._commits or even_if_unchanged:
            self._commits, latest = 0, self._latest()
            self.check_lease()
            with self._log.translating_errors():
                if self._log.location.is_local:  # Spark's checksum of the pointer would be stale.
                    data_files.discard(self._log, ["_delta_log/._last_checkpoint.crc"])
                self._log.table(latest.version).create_checkpoint()

    def _latest(self) -> ArrowSnapshot:
        return ArrowSnapshot(self._log, None)

    def _rewrite(
        self,
        choose: Callable[[ArrowSnapshot], list[str]],
        change: Change,
        run: str | None = None,
        changes_rows: bool = True,
    ) -> None:
        for tries_left in reversed(range(CONFLICT_TRIES)):
            draft = Draft(self._latest(), run, changes_rows)
            try:
                self._swap(draft, draft.rewritten(choose(draft.base), change))
                return
            except IndexBusyError:
                if not tries_left or not self._log.history(1)[0].is_upkeep:
                    raise

    def _swap(
        self, draft: Draft, streams: Sequence[Iterable[pa.Table]], replaces: bool = True
    ) -> None:
        """Write the rows, and commit their files in the place of those that they replace."""
        latest, changes_rows = draft.base, draft.changes_rows
        added, now = data_files.write(self._log, streams, replaces, changes_rows), data_files.now()
        removed = [
            RemoveAction(one, changes_rows, now, latest.sizes[one], {}) for one in draft.replaced
        ]
        if not (added or removed):
            return
        metrics = {
            metric: sum(some.get(change, 0) for some in draft.counts)
            for change, metric in history.ROW_METRICS.items()
            if any(change in some for some in draft.counts)
        }
        metrics |= {history.FILES_ADDED: len(added), history.FILES_REMOVED: len(removed)}
        facts: dict[str, Any] = {"operationMetrics": {k: str(v) for k, v in metrics.items()}}
        # deltalake calls each of these commits a WRITE, so the metadata says what it was.
        if label := draft.run if changes_rows else history.OPTIMIZE:
            facts["userMetadata"] = label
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


def _taken(rows: pa.Table, positions: Integers) -> pa.Table:
    """Return what `take` does, with no copy where the positions come in long runs.

    `take` would first join each column's chunks, however few rows are wanted.
    """
    starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
    if len(starts) * _SHORTEST_RUN > len(rows):
        return rows.take(positions)
    lengths = np.diff(starts, append=len(positions))
    return pa.concat_tables([rows[:0], *map(rows.slice, positions[starts], lengths)])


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
            values = sql.columns_of(with_schema(s, t.select(copied).schema))
            if rule.values:
                values |= sql.columns_of(sql.evaluate(rule.values, t=t, s=s))
            new.append(sql.replaced(t, values))
    return np.flatnonzero(chosen >= 0).tolist(), new


def with_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the schema's columns, of which those that the rows lack are null."""
    present = sql.columns_of(rows)
    columns = [present.get(one.name, pa.nulls(len(rows), one.type)) for one in schema]
    return pa.table(columns, schema=schema)
