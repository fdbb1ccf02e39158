"""The index run: list, plan, migrate, commit in chunks, account and tidy up."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from cbir_spark.engines.choice import as_frame
from cbir_spark.engines.interface import Engine
from cbir_spark.engines.snapshot import Detail, Snapshot
from cbir_spark.engines.table import Table
from cbir_spark.engines.writer import Pending
from cbir_spark.errors import Cause, CbirError, WorkerDiedError
from cbir_spark.features.embedding import towers
from cbir_spark.features.embedding.cache import Tower
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.files import paths
from cbir_spark.files.companions import links
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.files.listing import outermost
from cbir_spark.indexing import (
    erasure,
    health_checks,
    identical_files,
    own_vectors,
    removals,
    retries,
    row_builder,
    sources,
    stored_rows,
    upkeep,
    vector_tables,
)
from cbir_spark.indexing.chunks import Chunk, Chunks
from cbir_spark.indexing.commits import NO_PATHS, Commits, committing
from cbir_spark.indexing.drop_move import stored_spelling
from cbir_spark.indexing.options import IndexOptions
from cbir_spark.indexing.plan import Plan, make_plan
from cbir_spark.indexing.summary import Summary, summarise
from cbir_spark.options import as_list
from cbir_spark.progress import Meter, Progress, metered
from cbir_spark.table import migrations, properties, schema
from cbir_spark.table.history import Command

Write = Callable[[Pending, pd.Index], None]  # It commits rows, given their paths.


class IndexRun:
    def __init__(
        self, engine: Engine, table: Table, options: IndexOptions, progress: Progress
    ) -> None:
        self._engine, self._table, self._options, self._progress = engine, table, options, progress
        self._began = time.time()
        given: Any = options.sources
        self._frame = as_frame(given)
        named = [] if self._frame else as_list(given)
        self._links = [link for one in named for link in links.leading_to(one)]
        self._roots = [stored_spelling(table, paths.spellings(one)[1:]) for one in named]

    def preview(self) -> Summary:
        """Return the summary that a run would give, without reading an image."""
        detail, options = self._check_place(), self._options
        snapshot, supplied = self._table.snapshot() if detail else None, self._own_vectors()
        plan = self._plan(self._list(detail), snapshot)
        if supplied is not None:
            self._progress(f"Would take {_fitting(supplied, plan):,} of your own vectors")
        for reached in migrations.steps(snapshot.format) if snapshot else ():
            self._progress(f"Would upgrade the table to format {reached}")
        for name in options.drop_features:
            self._progress(f"Would clear the {name} features from every row")
        renamed = partial(removals.seem_renamed, plan)
        removed = removals.guarded(plan, options.allow_mass_removal, renamed)
        problems = health_checks.unseen_places(plan) + removed.problems
        return replace(summarise(plan, None, removed.paths), problems=tuple(problems))

    def carry_out(self) -> Summary:
        table, source, supplied = self._table, None, self._own_vectors()
        if (detail := self._check_place()) is None:
            # A mistake in the sources or the options must leave no empty index behind.
            source = self._list(None)
            wanted = self._options.applied_to(properties.INITIAL, self._progress)
            with table.writing(None, Command.INDEX) as writer:
                writer.create(schema.whole(), wanted)
        with committing(table, detail or table.index_detail(), Command.INDEX) as commits:
            snapshot = table.snapshot()
            commits.take_properties(snapshot.detail.properties)
            # With rows at stake, list under the lock: an older listing would remove newer ones.
            if source is None or snapshot.detail.files:
                source = self._list(snapshot.detail)
            plan = self._plan(source, snapshot)
            if supplied is not None:
                _fitting(supplied, plan)
            commits.sources = outermost([*commits.sources, *self._roots])
            commits.migrate(snapshot.format, self._progress)
            changed = dict(plan.properties.items() - snapshot.detail.properties.items())
            commits.set_properties(changed)
            commits.clear(self._options.drop_features, self._progress)
            self._ship_model(plan)
            removed = self._write_in_stages(commits, source, plan)
            wrote = bool(_size(plan) or len(removed.paths))
            if len(plan.changed):  # Files may have taken each other's names.
                own_vectors.share(commits, snapshot)
            if supplied is not None:
                wrote |= own_vectors.store(commits, supplied, self._progress)
            return self._account(commits, plan, removed, wrote)

    def _check_place(self) -> Detail | None:
        table = self._table
        if detail := table.detail():
            migrations.format_of(detail.properties, table.location)
        elif not (self._frame or self._roots):
            raise table.absent()
        else:
            table.check_vacant()
        folder = table.folder(detail)
        for root in self._roots:
            if folder and paths.is_within(root, folder):
                raise CbirError(
                    f"The source {root} lies in the index's own folder: keep the index elsewhere."
                )
        return detail

    def _list(self, detail: Detail | None) -> sources.Source:
        self._progress("Listing the files")
        engine, options = self._engine, self._options
        given: Any = options.sources
        if self._frame and "content" not in self._frame.columns:
            return sources.NamedFiles(engine, self._frame.paths())
        if isinstance(given, pd.DataFrame):
            return sources.PandasContents(engine, given)
        if self._frame:
            return sources.SparkContents(engine.dataframes("A Spark DataFrame").contents(given))
        folder = self._table.folder(detail)
        source: sources.Source
        if options.read_with_spark:
            source = sources.ReadBySpark(engine, self._roots, folder)
            self._progress(
                "Spark's reader passes over empty files, and names that start with _ or a dot"
            )
        else:
            written = detail.written if detail else -math.inf
            source = sources.ListedFiles(
                engine, self._roots, folder, math.inf if options.dry_run else written
            )
        source.linking = [*source.linking, *self._links]
        if source.missing and not options.allow_mass_removal:
            raise removals.missing_source(source.missing[0])
        return source

    def _plan(self, source: sources.Source, snapshot: Snapshot | None) -> Plan:
        stored = snapshot.detail.properties if snapshot else properties.INITIAL
        wanted = self._options.applied_to(stored, self._progress)
        rows = stored_rows.read(snapshot)
        if properties.opens_archives(wanted):
            source.add_members(rows, Exclusions.stored(wanted), self._options.retry_failed)
        plan = make_plan(source, rows, wanted, self._options, self._progress)
        are_replaced = self._options.vectors is not None
        return plan.without([one for one in plan.feature_sets if one.model and are_replaced])

    def _own_vectors(self) -> vector_tables.Supplied | None:
        given = self._options.vectors
        return None if given is None else vector_tables.read(given, self._engine)

    def _ship_model(self, plan: Plan) -> None:
        """Convert the model here, so that no worker needs the original."""
        for one in plan.feature_sets if _size(plan) else ():
            if one.model and (file := towers.convert(one.model, Tower.IMAGES, self._progress)):
                try:
                    self._engine.ship(file)
                except CbirError as error:
                    self._progress(
                        f"{error}, so the workers run the original, unless they see this folder "
                        "and have it in CBIR_CACHE"
                    )

    def _write_in_stages(
        self, commits: Commits, source: sources.Source, plan: Plan
    ) -> removals.Removals:
        """Embeddings come last, unless searches by them must go on meanwhile.

        The other searches then work hours sooner, and identical files are known as such.
        """
        later = [one for one in plan.feature_sets if one.model and _is_unfinished(one, plan.stored)]
        first = plan.without(later)
        with metered(self._progress, "Read and committed", _size(first), "files") as meter:
            removed = self._write(commits, source, first, meter)
        if later and _size(rest := plan.remainder(rows := self._rows_now())):
            waiting = identical_files.repeats(rest.lacking.index, rows, later)
            while len(rest.lacking):
                # If an image could not be embedded, the next with its content is tried.
                some = rest.remainder(rows.drop(waiting))
                with metered(self._progress, "Embedded", _size(some), "images") as meter:
                    self._write(commits, source, some, meter)
                left = identical_files.copy(commits, waiting, later)
                rest = rest.remainder(rows := rows.loc[left])
                waiting = identical_files.repeats(rest.lacking.index, rows, later)
        return removed

    def _write(
        self, commits: Commits, source: sources.Source, plan: Plan, meter: Meter
    ) -> removals.Removals:
        stale, largest_merge = plan.changed, commits.writer.largest_merge
        limits = self._options.chunk_size, source.largest_chunk
        work = sum(one.work for one in plan.feature_sets)
        is_timed = any(one.model for one in plan.feature_sets)
        chunks = Chunks(*limits, self._engine.count_cores, meter, work, is_timed)

        def renamed() -> pd.Series:
            arrived = self._rows_now().reindex(plan.new.index)["content_hash"]
            return plan.gone["content_hash"].isin(arrived.dropna())

        for chunk in chunks.of(plan.new):
            self._commit(source, chunk, plan.feature_sets, commits.insert, are_new=True)
        if len(plan.new) or len(plan.gone):
            own_vectors.share(commits)  # Before a renamed file's old row goes.
        removed = removals.guarded(plan, self._options.allow_mass_removal, renamed)
        if removed.markers and len(plan.new):
            commits.mark(removed.markers, Cause.REMOVAL_HELD_BACK)

        for sets, files in plan.by_lacking_sets():
            for chunk in chunks.of(files, largest_merge):
                self._commit(source, chunk, sets, partial(commits.fill_in, sets))
        if len(filled := stale.index.intersection(plan.lacking.index)):
            # A listed file that had changed or could not be read is now read whole.
            still = plan.is_outdated(self._rows_now().reindex(filled))
            stale = stale.drop(filled[~still])
            meter.total += int(still.sum())

        # Removals ride with the last chunk, so that table files are not rewritten twice.
        if len(removed.paths) and not len(stale):
            commits.delete(removed.paths)
        for chunk in chunks.of(stale, largest_merge):
            gone = removed.paths if chunk.files.index[-1] == stale.index[-1] else NO_PATHS
            self._commit(source, chunk, plan.feature_sets, partial(commits.replace, gone))
        return removed

    def _commit(
        self,
        source: sources.Source,
        chunk: Chunk,
        sets: list[FeatureSet],
        write: Write,
        are_new: bool = False,
    ) -> None:
        """Commit a chunk. If a worker dies, try again with the decoding in a child process."""
        build = partial(row_builder.to_batches, feature_sets=sets, are_new=are_new)
        try:
            write(source.rows(chunk, build, schema.of(sets)), chunk.files.index)
        except WorkerDiedError:
            self._progress(
                f"A worker died, so these {len(chunk.files):,} files are now decoded apart from it"
            )
            apart = partial(build, isolated=True)
            write(source.rows(chunk, apart, schema.of(sets)), chunk.files.index)

    def _rows_now(self) -> pd.DataFrame:
        return stored_rows.read(self._table.snapshot())

    def _account(
        self, commits: Commits, plan: Plan, removed: removals.Removals, wrote: bool
    ) -> Summary:
        snapshot, allowed = self._table.snapshot() if wrote else None, self._options.max_failures
        after = stored_rows.read(snapshot) if snapshot else plan.stored
        summary, commits.rows = summarise(plan, after, removed.paths), len(after)
        problems = health_checks.unseen_places(plan) + removed.problems
        failed = health_checks.failed_reads(summary.changes, plan.failed_before, allowed)
        problems += failed or retries.recent_failures(plan, after, allowed, self._table)
        problems += health_checks.failed_archives(plan, after, allowed)
        for remark in health_checks.unfinished_archives(plan, after):
            self._progress(remark)
        problems += health_checks.stuck_upgrades(plan, after)
        own_vectors.warn_of_gaps(commits.properties, after, self._progress)
        problems += health_checks.no_images(plan, after, self._progress)
        if snapshot:
            upkeep.compact(commits, snapshot.detail, self._progress)
        problems += erasure.erase(commits, plan, after, self._began, self._progress)
        problems += upkeep.vacuum(commits, plan.properties, self._progress)
        return replace(summary, problems=tuple(problems))


def _fitting(supplied: vector_tables.Supplied, plan: Plan) -> int:
    staying = plan.stored.index.difference(plan.gone.index)
    return own_vectors.count_fitting(supplied, staying.union(plan.new.index))


def _is_unfinished(feature_set: FeatureSet, rows: pd.DataFrame) -> bool:
    images = rows[rows["status"] == schema.INDEXED]
    return images.empty or not feature_set.marks(images).all()


def _size(plan: Plan) -> int:
    return len(plan.new) + len(plan.changed) + len(plan.upgrades)
