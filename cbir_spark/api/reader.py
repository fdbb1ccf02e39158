"""Every way to read an index. ImageIndex and Searcher both offer them, on any engine."""

from collections.abc import Callable, Iterator
from functools import wraps
from io import IOBase
from typing import Any, TypeVar, cast

import pandas as pd
import pyarrow as pa

from cbir_spark.advice import option
from cbir_spark.api import searches
from cbir_spark.api.clean_sets import Exported, Leaks
from cbir_spark.api.curation_options import ExportOptions, LeaksOptions
from cbir_spark.api.explanation import COMPARED, Explanation, explain_rows
from cbir_spark.api.findings import Findings, Styles
from cbir_spark.api.groups import Duplicates
from cbir_spark.api.hits import Hits, Outliers
from cbir_spark.api.options import (
    AuditOptions,
    CompareOptions,
    DuplicatesOptions,
    EvaluateOptions,
    Filter,
    OutliersOptions,
    SearchOptions,
    TuneOptions,
    configured,
)
from cbir_spark.arrays import count, ranks
from cbir_spark.copies.candidates import calibration_sample
from cbir_spark.curation.audit import findings, shared_traits
from cbir_spark.curation.duplicate_groups import duplicate_groups
from cbir_spark.curation.leaks.leak_rows import find_leaks
from cbir_spark.engines.dataframes import Column, DataFrame
from cbir_spark.engines.interface import Engine
from cbir_spark.errors import CbirError, DamagedIndexError, VersionGoneError
from cbir_spark.evaluation import aggregates
from cbir_spark.evaluation.aggregates import Evaluation
from cbir_spark.evaluation.labelled import LabelledImages, Tuning, read_labels, read_splits
from cbir_spark.features.embedding.vectors import EMBEDDING_SET, Vectors
from cbir_spark.indexing import stored_rows, text_queries
from cbir_spark.indexing.queries import Query, load_for
from cbir_spark.indexing.status import Status, describe
from cbir_spark.methods import mahalanobis, registry
from cbir_spark.methods.profile import Profile
from cbir_spark.options import NATURAL, Place, as_list, takes
from cbir_spark.progress import Progress
from cbir_spark.search.index_view import IndexView
from cbir_spark.search.outliers import outliers
from cbir_spark.table.location import Location

_TRIES = 3

Public = TypeVar("Public", bound=Callable[..., Any])


def _repeatable(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) and not isinstance(value, IOBase) else value


def public(method: Public) -> Public:
    """Turn the engine's errors in a method into CbirError, where a user can put them right.

    If the version that it reads is erased meanwhile, it starts again on the latest one.
    """

    @wraps(method)
    def call(self: "Reader", /, *given: Any, **named: Any) -> Any:
        arguments = list(map(_repeatable, given))
        keywords = {name: _repeatable(value) for name, value in named.items()}
        for tries_left in reversed(range(_TRIES)):
            try:
                with self._table.translating_errors():
                    return method(self, *arguments, **keywords)
            except (VersionGoneError, DamagedIndexError):
                opened = self._opened
                if (
                    not tries_left
                    or self._pinned is not None
                    or (opened and opened.snapshot.is_latest())
                ):
                    raise
                self._opened = None
        return None

    return cast(Public, call)


class Reader:
    def __init__(
        self, engine: Engine, location: Place, version: int | None, progress: Progress
    ) -> None:
        self._engine, self._table = engine, engine.table(Location.parse(location))
        self._pinned = None if version is None else NATURAL.checked("version", version)
        self._progress = progress
        self._opened: IndexView | None = None
        self._remembered: dict[str, pa.Table] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._table.location.text!r})"

    @property
    @public
    def version(self) -> int:
        """The table version that a search would read now."""
        return self._view.snapshot.version

    @public
    @takes(SearchOptions)
    def search(self, options: SearchOptions) -> Hits:
        """Find the images that look like each query, copy it, share a part of it, or fit words.

        Returns:
            Rows of `query`, `rank`, `path`, `distance` and `p_value`, each query's best first.
            Copies also have `correlation`, `turn`, `mirrored`, `cropped` and `differences`. Parts
            have no `distance`, but a `relation` (the result is the same, contains the query, is
            inside it or overlaps it), an `agreement`, and the shared area's corners in each image's
            own pixels, as `query_outline` and `outline`.

            The result iterates over named rows, shows as a gallery in a notebook, and has
            `join(table)`, `to_pandas()`, `to_spark()`, `to_html()` and `save(location)`.

        Raises:
            CbirError: With one line that says what to put right.

        Example:
            >>> index = ImageIndex(spark, "photo-index")
            >>> for hit in index.search("query.jpg", top=3, where="width >= 100"):
            ...     print(hit.rank, hit.path, hit.p_value)
            >>> copies = index.search("query.jpg", copies=True).to_pandas()
        """
        search, view = searches.choose(options), self._view
        targets = view.narrowed(options.where)
        if options.text is not None:
            queries = text_queries.load(view, list(options.text), options.query)
        else:
            assert options.query is not None
            with view.reading_ahead(search.feature_sets):
                queries = load_for(view, options.query, search.feature_sets, search.query_sets)
        hits = search.run(view, targets, queries).reset_index(drop=True)
        hits.insert(1, "rank", ranks(hits["query"].to_numpy(int)) + 1)
        return search.result(search.title, hits, view, queries)

    @public
    @takes(DuplicatesOptions)
    def duplicates(self, options: DuplicatesOptions) -> Duplicates:
        """Group copies, name the best of each group, and prove which can be deleted.

        Returns:
            Rows of `group`, `path`, `keep`, `differences`, `best`, `relation`, `copy_of`,
            `correlation`, `companions` and `kept_for`. `keep` is false only for a file that is
            proved to add nothing. No file is deleted.

        Example:
            >>> spare = [row.path for row in index.duplicates(prefer="masters") if not row.keep]
        """
        own = self._view
        chosen = own.narrowed(options.where)
        other = None if options.against is None else self._open_other(options.against)
        earlier = None if options.since is None else self._table.snapshot(options.since)
        given = options.labels
        labels = None if given is None else read_labels(own, given, needed=False).by_path
        rows, freed = duplicate_groups(
            own, chosen, other, earlier, as_list(options.prefer), labels, options.voting
        )
        return Duplicates(rows, freed, [own, other] if other else [own])

    @public
    @takes(AuditOptions)
    def audit(self, options: AuditOptions) -> Findings:
        """List the faulty images and the doubtful labels, with reasons. No file is deleted.

        Returns:
            Rows of `path`, `finding`, `score` and `detail`. The findings are unreadable, blank,
            dark, overexposed, blurred and tiny, and with labels label_doubtful and label_conflict.
            A score runs up to 1, and of each finding the highest comes first. A finding about a
            label also has `label`, `other_label` and `copy_of`.

        Example:
            >>> for row in index.audit(labels="folder"):
            ...     print(row.path, row.finding, row.detail)
        """
        view = self._view
        chosen, failed = view.narrowed(options.where), view.failed_files(options.where)
        if options.styles:
            return Styles(shared_traits(view, chosen), failed, view)
        labels = None if options.labels is None else read_labels(view, options.labels).by_path
        found, lines = findings(view, chosen, failed, labels, options.voting)
        return Findings(found, failed, view, lines)

    @public
    @takes(LeaksOptions)
    def leaks(self, options: LeaksOptions) -> Leaks:
        """Find the images of a test or validation split that are also in an earlier one.

        Returns:
            Rows of `path`, `split`, `other_path`, `other_split`, `evidence` and `p_value`. `path`
            is in the later split, of train, val and test. The evidence is identical, copy or near,
            and only the last has a p-value. `summary` counts the images that leak.

        Example:
            >>> splits = {"cat/original.jpg": "train", "cat/grey.jpg": "test"}
            >>> print(index.leaks(splits=splits).summary)
        """
        own = self._view
        other = None if options.against is None else self._open_other(options.against)
        chosen, splits = own.narrowed(options.where), read_splits(own, options.splits)
        found = find_leaks(own, chosen, other, splits, options.alpha)
        return Leaks(found, [own, other] if other else [own])

    @public
    @takes(ExportOptions)
    def export(self, options: ExportOptions) -> Exported:
        """Write a clean data set. By default it lacks only the unreadable and the proved redundant.

        Returns:
            A row for every indexed image and failed file: `path`, its new path as `exported`,
            `split` and `label`. One that is left out has a `reason`, a `detail` in words, and
            perhaps `copy_of`.

        Example:
            >>> done = index.export("clean", labels="folder", split="train=80,val=10,test=10")
            >>> print(done.summary)
        """
        view = self._view
        chosen, failed = view.narrowed(options.where), view.failed_files(options.where)
        rows = options.resolved(view).carry_out(view, chosen, failed)
        done = "Would export" if options.dry_run else "Exported"
        return Exported(rows, failed, view, f"{done} {{}} to {options.to}")

    @public
    @takes(OutliersOptions)
    def outliers(self, options: OutliersOptions) -> Outliers:
        """List the images least like the rest of the index, or of their label.

        Example:
            >>> odd = index.outliers(labels="folder", top=5).to_pandas()
        """
        view = self._view
        chosen = view if options.where is None else view.within(options.where)
        labels = None if options.labels is None else read_labels(view, options.labels).by_path
        rows = outliers(chosen, options.measuring, labels, options.top)
        if not len(rows):
            view.progress(f"Outliers need {mahalanobis.FEWEST_EXAMPLES} images to compare")
        return Outliers("Outliers", rows, [view])

    @public
    @takes(EvaluateOptions)
    def evaluate(self, options: EvaluateOptions) -> Evaluation:
        """Measure the ranking, with every labelled image as a query.

        Example:
            >>> print(index.evaluate("folder", method="mvv").overall)
        """
        images = LabelledImages(self._view, options.labels, options.sample)
        method = registry.find(options.method, options.profile)
        return images.evaluate(method, options.expand, options.k)

    @public
    @takes(CompareOptions)
    def compare(self, options: CompareOptions) -> pd.DataFrame:
        """Test whether configuration A ranks better than B, by each measure.

        Example:
            >>> print(index.compare({"expand": True}, {})[["measure", "better"]])
        """
        images = LabelledImages(self._view, options.labels, options.sample)
        both = (images.evaluate(*configured(one), options.k) for one in (options.a, options.b))
        return aggregates.compare(*(one.per_query for one in both))

    @public
    @takes(TuneOptions)
    def tune(self, options: TuneOptions) -> Tuning:
        """Fit the weights of regions to half of the labelled images, and test them on the rest.

        Example:
            >>> index.tune("folder", generations=5).save("profile.json")
        """
        images = LabelledImages(self._view, options.labels, options.sample)
        return images.tune(options.k, options.generations, options.seed)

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
        first, second = load_for(view, a, (), COMPARED), load_for(view, b, (), COMPARED)
        return explain_rows(first, second, view.scorer(method), view.storage)

    @public
    def status(self) -> Status:
        """Return the counts, settings, feature sets, failures by reason, and recent runs.

        Example:
            >>> print(index.status().indexed)
        """
        return describe(self._table, self._table.snapshot(self._pinned))

    @public
    def failures(self) -> pd.DataFrame:
        """Return the `path`, `reason` and `cause` of each file that has failed.

        Example:
            >>> by_cause = index.failures().groupby("cause").size()
        """
        return stored_rows.failures(self._table.snapshot(self._pinned))

    @public
    def vectors(self, where: "Filter | None" = None) -> Vectors:
        """Return the stored embeddings, as `paths` in order and an array of unit `vectors`.

        Args:
            where: Only these rows, as for `search`.

        Example:
            >>> if "embedding" in index.status().features:
            ...     paths, vectors = index.vectors()
        """
        view = self._view
        view.snapshot.check_holds([EMBEDDING_SET])
        return Vectors.of(view.narrowed(where).rows(["path", "embedding"]))

    @public
    def images(self) -> DataFrame:
        """Return the table's rows for the images that can be searched, as a Spark DataFrame.

        Example:
            >>> wide = index.images().where("width > 2 * height").select("path")
        """
        dataframes, snapshot = self._engine.dataframes("`images`"), self._view.snapshot
        snapshot.check_holds()
        return dataframes.images(snapshot.location, snapshot.version)

    @public
    def regions(self) -> DataFrame:
        """Return a Spark DataFrame with each region's `share`, means and variances, by image.

        Example:
            >>> blue = index.regions().where("region = 'blue' AND share > 0.5")
        """
        dataframes, snapshot = self._engine.dataframes("`regions`"), self._view.snapshot
        snapshot.check_holds()
        return dataframes.regions(snapshot.location, snapshot.version)

    @public
    def score(
        self, query: Query, *, method: str | None = None, profile: Profile | None = None
    ) -> Column:
        """Return a Spark column of `distance` and `p_value`, for frames with the table's columns.

        Args:
            query: One image, given as for `search`.
            method: As for `search`.
            profile: Tuned weights for regions, or their file.

        Example:
            >>> scored = index.images().withColumn("score", index.score("query.jpg"))
            >>> near = scored.where("score.p_value < 0.001")
        """
        dataframes, view = self._engine.dataframes("`score`"), self._view
        chosen = registry.find(method, profile)
        rows = load_for(view, query, chosen.feature_sets)
        if count(rows) != 1:
            raise CbirError("A score column measures from one image: name a single query.")
        by_model = [view.snapshot.as_stored(one) for one in chosen.feature_sets if one.by_model]
        return dataframes.score(view.scorer(chosen), rows, by_model)

    @property
    def _view(self) -> IndexView:
        """The version that a search would read now."""
        return self._refreshed()

    def _refreshed(self) -> IndexView:
        if self._opened is None or not (
            self._pinned is not None or self._opened.snapshot.is_latest()
        ):
            self._opened = self._open(self._table.location, self._pinned)
        return self._opened

    def _open(self, location: Location, version: int | None) -> IndexView:
        images = self._engine.images(location, version)
        draw, may_store = calibration_sample.draw, version is None
        return IndexView(self._engine, images, self._progress, draw, may_store, self._remembered)

    def _open_other(self, index: "Reader | Place") -> IndexView:
        """Open another index on this one's engine."""
        location, version = (
            (index._table.location, index._pinned)
            if isinstance(index, Reader)
            else (Location.parse(index), None)
        )
        if location == self._table.location:
            raise CbirError(
                f"An index cannot be checked against itself: leave out {option('against')}."
            )
        return self._open(location, version)
