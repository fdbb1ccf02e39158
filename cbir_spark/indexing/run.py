"""The index run: list, plan, migrate, commit in chunks, account and tidy up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from cbir_spark.engines.spark import faults, frames
from cbir_spark.engines.spark.delta_table import Detail, Table
from cbir_spark.engines.spark.types import DataFrame
from cbir_spark.engines.spark.writer import Writer, writing
from cbir_spark.errors import CbirError
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.files import paths
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.indexing import health_checks, removals, retries, sources, stored_rows, upkeep
from cbir_spark.indexing.changes import Changes
from cbir_spark.indexing.chunks import Chunks
from cbir_spark.indexing.plan import Plan, make_plan
from cbir_spark.indexing.summary import Summary, summarise
from cbir_spark.progress import Meter, Progress, metered
from cbir_spark.table import migrations, properties

Write = Callable[[DataFrame, pd.Index], None]  # Commits rows, given their paths.


@dataclass(frozen=True)
class IndexRun:
    """The fields are as ImageIndex.update describes them."""

    table: Table
    given: Sequence[str] | DataFrame
    changes: Changes
    allow_mass_removal: bool
    read_with_spark: bool
    retry_failed: bool
    max_failures: int | None
    chunk_size: int | None
    progress: Progress

    def preview(self) -> Summary:
        detail = self._check_place()
        stored = detail["properties"] if detail else properties.INITIAL
        plan = self._plan(self._list(detail), stored, has_rows=bool(detail))
        for reached in migrations.steps(stored):
            self.progress(f"Would upgrade the table to format {reached}")
        for name in self.changes.drop_features:
            self.progress(f"Would clear the {name} features from every row")
        removed = removals.guarded(
            plan, self.allow_mass_removal, partial(removals.seem_renamed, plan)
        )
        problems = health_checks.unseen_places(plan) + removed.problems
        return replace(summarise(plan, None, removed.paths), problems=tuple(problems))

    def carry_out(self) -> Summary:
        table, source = self.table, None
        if (detail := self._check_place()) is None:
            # A mistake in the sources or the changes must leave no empty index behind.
            source = self._list(None)
            wanted = self.changes.applied_to(properties.INITIAL, self.progress)
            with writing(table, None, "index") as writer:
                writer.create(wanted)
        with writing(table, detail or table.index_detail(), "index") as writer:
            detail = table.index_detail()  # Another run may have come and gone.
            # With rows at stake, list under the lock: an older listing would remove newer ones.
            if source is None or detail["numFiles"]:
                source = self._list(detail)
            plan = self._plan(source, detail["properties"], has_rows=detail["numFiles"] > 0)
            writer.migrate(detail["properties"], self.progress)
            writer.set_properties(dict(plan.properties.items() - detail["properties"].items()))
            writer.clear(self.changes.drop_features, self.progress)
            total = len(plan.new) + len(plan.changed) + len(plan.upgrades)
            with metered(self.progress, "Read and committed", total, "files") as meter:
                removed = self._write(writer, source, plan, meter)
            return self._account(writer, plan, removed, wrote=bool(total or len(removed.paths)))

    def _check_place(self) -> Detail | None:
        table, roots = self.table, self.given if isinstance(self.given, Sequence) else None
        if detail := table.detail():
            migrations.format_of(detail["properties"] or {}, table.location)
        elif roots is not None and not roots:
            raise table.absent()
        else:
            table.check_vacant()
        folder = table.folder(detail)
        for root in roots or ():
            if folder and paths.is_within(root, folder):
                raise CbirError(
                    f"The source {root} lies in the index's own folder: keep the index elsewhere."
                )
        return detail

    def _list(self, detail: Detail | None) -> sources.Source:
        self.progress("Listing the files")
        table = self.table
        if not isinstance(self.given, Sequence):
            if sources.has_contents(self.given):
                return sources.ContentFrame(self.given)
            return sources.PathFrame(self.given, table.storage)
        if self.read_with_spark:
            self.progress(
                "Spark's reader passes over empty files, and names that start with _ or a dot"
            )
        reader = sources.BinaryFiles if self.read_with_spark else sources.ListedFiles
        source = reader(table.spark, self.given, table.storage, table.folder(detail))
        if source.missing and not self.allow_mass_removal:
            raise removals.missing_source(source.missing[0])
        return source

    def _plan(self, source: sources.Source, stored: properties.Properties, has_rows: bool) -> Plan:
        wanted = self.changes.applied_to(stored, self.progress)
        rows = stored_rows.read(self.table.migrated_rows(stored) if has_rows else None)
        if properties.opens_archives(wanted):
            source.add_members(rows, Exclusions.stored(wanted), self.retry_failed)
        choices = self.changes.exclude, self.retry_failed, self.allow_mass_removal
        return make_plan(source, rows, wanted, *choices, self.progress)

    def _write(
        self, writer: Writer, source: sources.Source, plan: Plan, meter: Meter
    ) -> removals.Removals:
        table, stale = self.table, plan.changed
        count_cores = partial(frames.parallelism, table.spark)
        work = sum(one.work for one in plan.feature_sets)
        chunks = Chunks(self.chunk_size, source.largest_chunk, count_cores, meter, work)

        def commit(chunk: pd.DataFrame, sets: list[FeatureSet], write: Write) -> None:
            """A file that kills its worker would on every try, so then each is decoded apart."""
            try:
                write(source.rows(chunk, sets, chunks.cores, isolated=False), chunk.index)
            except Exception as error:
                if not faults.worker_died(error):
                    raise
                self.progress(
                    f"A worker died, so these {len(chunk):,} files are now decoded apart from it"
                )
                write(source.rows(chunk, sets, chunks.cores, isolated=True), chunk.index)

        def renamed() -> pd.Series:
            arrived = stored_rows.read(table.rows()).reindex(plan.new.index)["content_hash"]
            return plan.gone["content_hash"].isin(arrived.dropna())

        for chunk in chunks.of(plan.new):
            commit(chunk, plan.feature_sets, writer.insert)
        removed = removals.guarded(plan, self.allow_mass_removal, renamed)
        if removed.markers and len(plan.new):
            writer.mark(removed.markers, migrations.HELD_BACK)

        for sets, files in plan.by_lacking_sets():
            for chunk in chunks.of(files):
                commit(chunk, sets, partial(writer.fill_in, sets))
        if len(filled := stale.index.intersection(plan.lacking.index)):
            # A listed file that had changed or could not be read is now read whole.
            still = plan.is_outdated(stored_rows.read(table.rows()).reindex(filled))
            stale = stale.drop(filled[~still])
            meter.total += int(still.sum())

        # Removals ride with the last chunk, so that table files are not rewritten twice.
        if len(removed.paths) and not len(stale):
            writer.replace(removed.paths, table.read().limit(0), stale.index)
        for chunk in chunks.of(stale):
            gone = removed.paths if chunk.index[-1] == stale.index[-1] else removed.paths[:0]
            commit(chunk, plan.feature_sets, partial(writer.replace, gone))
        return removed

    def _account(
        self, writer: Writer, plan: Plan, removed: removals.Removals, wrote: bool
    ) -> Summary:
        table, allowed = self.table, self.max_failures
        after = stored_rows.read(table.rows()) if wrote else plan.stored

        def rows_at(version: int, condition: str) -> pd.DataFrame:
            return stored_rows.read(table.rows(table.readable(version)).where(condition))

        summary = summarise(plan, after, removed.paths)
        problems = health_checks.unseen_places(plan) + removed.problems
        failed = health_checks.failed_reads(summary.changes, plan.failed_before, allowed)
        problems += failed or retries.recent_failures(plan, after, allowed, table.history, rows_at)
        problems += health_checks.failed_archives(plan, after, allowed)
        problems += health_checks.stuck_upgrades(plan, after)
        problems += health_checks.no_images(plan, after, self.progress)
        problems += upkeep.compact_and_vacuum(writer, wrote, self.progress)
        return replace(summary, problems=tuple(problems))
