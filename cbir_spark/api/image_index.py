"""ImageIndex: the API that the command line and the jobs are fronts for."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import pandas as pd
import pyarrow as pa

from cbir_spark.api import spark_views
from cbir_spark.api.explanation import COMPARED, Explanation, explain_rows
from cbir_spark.api.index_view import IndexView
from cbir_spark.api.options import (
    Count,
    Days,
    Globs,
    MethodName,
    ModelName,
    Names,
    Natural,
    Place,
    Switch,
    as_list,
    checked_version,
    public,
)
from cbir_spark.api.queries import Query, is_spark_frame
from cbir_spark.api.reader import Surveyable
from cbir_spark.api.searcher import Searcher
from cbir_spark.arrays import count
from cbir_spark.engines.spark import transfer, views
from cbir_spark.engines.spark.collection import SparkSnapshot
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.engines.spark.types import Column, DataFrame, SparkSession
from cbir_spark.errors import CbirError
from cbir_spark.files import paths
from cbir_spark.indexing import drop_move, stored_rows
from cbir_spark.indexing.changes import Changes
from cbir_spark.indexing.run import IndexRun
from cbir_spark.indexing.status import RECENT_COMMITS, Status, describe
from cbir_spark.indexing.summary import Summary
from cbir_spark.methods import registry
from cbir_spark.methods.profile import Profile
from cbir_spark.progress import Progress, to_standard_error
from cbir_spark.table.location import Location

_SOURCE_TYPES = {"path": pa.string(), "content": pa.binary()}


class ImageIndex(Surveyable):
    """An index in a Delta table. It never stops the session or changes its settings.

    Args:
        spark: A session that has Delta.
        location: A folder, a URI, or a catalog name such as "main.photos.index".
        version: Read this table version, and change nothing.
        progress: Called with each line that reports on long work.

    Example:
        >>> index = ImageIndex(spark, "photo-index")
        >>> index.update("photos").check()
        >>> hits = index.search("query.jpg")
    """

    def __init__(
        self,
        spark: SparkSession,
        location: Place,
        *,
        version: int | None = None,
        progress: Progress = to_standard_error,
    ) -> None:
        self._location = Location.parse(location)
        self._table = Table(spark, self._location)
        self._pinned, self._progress = checked_version(version), progress
        self._cached: IndexView | None = None

    def __repr__(self) -> str:
        return f"ImageIndex({self._table.location.text!r})"

    @property
    @public
    def version(self) -> int:
        """The table version that a search would read now."""
        return self._view.snapshot.version

    @public
    def update(
        self,
        sources: Place | Iterable[Place] | DataFrame | pd.DataFrame = (),
        *,
        exclude: Globs = (),
        unexclude: Globs = (),
        features: Names = (),
        drop_features: Names = (),
        model: ModelName | None = None,
        archives: Switch | None = None,
        retain_days: Days | None = None,
        dry_run: bool = False,
        allow_mass_removal: bool = False,
        read_with_spark: bool = False,
        retry_failed: bool = False,
        max_failures: Natural | None = None,
        chunk_size: Count | None = None,
    ) -> Summary:
        """Bring the index in line with its sources, reading only what has changed.

        Args:
            sources: Folders, files or URIs. Or a Spark or pandas DataFrame, which adds and updates
                but never removes: of `path` and `content`, or with no `content` of files to read.
                With none, the other options are applied, and the table and its rows are upgraded.
            exclude: From now on, keep out the files or folders that match.
            unexclude: Lift an exclusion, as the index's status lists it.
            features: From now on, also store this feature set: $features.
            drop_features: Stop storing this feature set, and clear it from every row.
            model: From now on, store the embeddings of this model: a folder, or a name on Hugging
                Face with @revision if wanted. At first it is $model.
            archives: From now on, index the images inside tar, zip and Parquet files, or stop.
            retain_days: From now on, keep old versions this long. At first it is 7.
            dry_run: Show the plan, and change nothing.
            allow_mass_removal: Remove rows even if a source is missing or mostly gone.
            read_with_spark: Read through Spark's binaryFile, with its credentials.
            retry_failed: Read the files that failed before, even if they are unchanged.
            max_failures: It is a problem if more files newly fail. The default is 5, or 10% of
                those read.
            chunk_size: Files per commit. The default is about a minute's work.

        Returns:
            The counts, each file's `changes`, and `problems`, for which `check()` raises.

        Example:
            >>> summary = index.update("photos", exclude=["thumbs", "*.gif"]).check()
            >>> print(summary.added, summary.removed)
        """
        table = self._writable
        globs = as_list(exclude), as_list(unexclude)
        sets = as_list(features), as_list(drop_features)
        named = None if model is None else os.fspath(model)
        changes = Changes(*globs, *sets, named, archives, retain_days)
        given: Any = sources
        if isinstance(given, pd.DataFrame):
            given = given.filter(["path", "content"])
            given = (
                given.assign(path=given["path"].map(str, "ignore")) if "path" in given else given
            )
            given = transfer.to_spark(table.spark, given, _SOURCE_TYPES)
        elif not is_spark_frame(given):
            given = [
                drop_move.stored_spelling(table, paths.spellings(one)[1:]) for one in as_list(given)
            ]
        reading = read_with_spark, retry_failed, max_failures, chunk_size
        run = IndexRun(table, given, changes, allow_mass_removal, *reading, self._progress)
        summary = run.preview() if dry_run else run.carry_out()
        for problem in summary.problems:
            self._progress(problem)
        return summary

    @public
    def drop(self, source: Place) -> int:
        """Remove a source's rows, and say how many. No image is touched.

        Args:
            source: A folder, file or URI, or the `path` of a DataFrame's row.

        Example:
            >>> removed = index.drop("photos/2019")
        """
        spelt = drop_move.stored_spelling(self._writable, paths.spellings(source))
        return drop_move.drop(self._table, spelt, self._progress)

    @public
    def move(self, old: Place, new: Place) -> int:
        """Follow files to a new prefix without decoding them again, and say how many.

        Args:
            old: The prefix that the index knows.
            new: Where the same files are now.

        Example:
            >>> moved = index.move("photos", "archive/photos")
        """
        spelt = drop_move.stored_spelling(self._writable, paths.spellings(old))
        return drop_move.move(self._table, spelt, paths.canonical(new))

    @public
    def status(self) -> Status:
        """Counts, settings, feature sets, failures by reason, and recent runs.

        Example:
            >>> print(index.status().indexed)
        """
        detail, history = self._table.index_detail(), self._table.history(RECENT_COMMITS)
        kinds = stored_rows.count_kinds(self._table.rows(history[0]["version"]))
        return describe(self._table.location, detail, history, kinds)

    @public
    def failures(self) -> pd.DataFrame:
        """The `path` and `reason` of each file that has failed.

        Example:
            >>> by_reason = index.failures().groupby("reason").size()
        """
        self._table.index_detail()
        return stored_rows.failures(self._table.read())

    @public
    def searcher(self) -> Searcher:
        """A searcher that keeps the statistics in memory, for many quick searches.

        Example:
            >>> hits = index.searcher().search("query.jpg")
        """
        location, spark = self._location.text, self._table.spark
        return Searcher(location, spark, version=self._pinned, progress=self._progress)

    @public
    def explain(self, a: Query, b: Query, *, profile: Profile | None = None) -> Explanation:
        """Compare two images region by region, with this index's p-value.

        Args:
            a: One image, given as a query is.
            b: Another.
            profile: Tuned weights, or their file.

        Example:
            >>> print(index.explain("query.jpg", "other.jpg").sentence)
        """
        view, method = self._view, registry.find(None, profile)
        first, second = view.load(a, (), COMPARED), view.load(b, (), COMPARED)
        return explain_rows(first, second, view.scorer(method), view.storage)

    @public
    def images(self) -> DataFrame:
        """The table's rows for the images that can be searched.

        Example:
            >>> wide = index.images().where("width > 2 * height").select("path")
        """
        snapshot = self._snapshot
        snapshot.check_holds()
        return snapshot.stored

    @public
    def regions(self) -> DataFrame:
        """One row per image and region: its `share`, and each channel's mean and variance.

        Example:
            >>> blue = index.regions().where("region = 'blue' AND share > 0.5")
        """
        snapshot = self._snapshot
        snapshot.check_holds()
        return views.regions(self._table, snapshot.readable_version)

    @public
    def create_regions_view(self, name: str, *, temporary: bool = False) -> None:
        """Make `regions()` a SQL view that follows the table.

        Args:
            name: Of the view. One that exists is replaced.
            temporary: Whether it ends with the session.

        Example:
            >>> index.create_regions_view("regions", temporary=True)
        """
        self._table.index_detail()
        views.create_regions_view(self._table, name, temporary)

    @public
    def score(
        self, query: Query, *, method: MethodName | None = None, profile: Profile | None = None
    ) -> Column:
        """A struct column of `distance` and `p_value`, for any frame with the table's columns.

        Args:
            query: One image, given as for `search`.
            method: One of $methods. The first is the default.
            profile: Tuned weights for regions, or their file.

        Example:
            >>> scored = index.images().withColumn("score", index.score("query.jpg"))
            >>> near = scored.where("score.p_value < 0.001")
        """
        view, chosen = self._view, registry.find(method, profile)
        rows = view.load(query, chosen.feature_sets)
        if count(rows) != 1:
            raise CbirError("A score column measures from one image: name a single query.")
        by_model = [view.snapshot.as_stored(one) for one in chosen.feature_sets if one.by_model]
        return views.score_column(view.scorer(chosen), rows, by_model)

    def _translating_errors(self) -> AbstractContextManager[None]:
        return self._table.translating_errors()

    @property
    def _writable(self) -> Table:
        if self._pinned is not None:
            raise CbirError("An earlier version cannot be changed: open it without `version`.")
        return self._table

    @property
    def _snapshot(self) -> SparkSnapshot:
        """Through Delta."""
        snapshot = self._view.snapshot
        if isinstance(snapshot, SparkSnapshot):
            return snapshot
        return SparkSnapshot(self._table, self._pinned)

    @property
    def _view(self) -> IndexView:
        if self._cached is None or (self._pinned is None and not self._cached.snapshot.is_latest()):
            self._cached = self._open(self._location, self._pinned)
        return self._cached

    def _open(self, location: Location, version: int | None) -> IndexView:
        table = self._table if location == self._location else Table(self._table.spark, location)
        return spark_views.open_view(table, version, self._progress)
