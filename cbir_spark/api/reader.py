"""Work on a whole index, which ImageIndex and Searcher share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias

import pandas as pd

from cbir_spark.advice import option
from cbir_spark.api.duplicate_groups import duplicate_groups
from cbir_spark.api.findings import findings, shared_traits
from cbir_spark.api.hits import Outliers
from cbir_spark.api.index_view import Filter, IndexView
from cbir_spark.api.labelled import (
    Configuration,
    LabelledImages,
    LabelSource,
    Tuning,
    configured,
    read_labels,
)
from cbir_spark.api.options import Count, Globs, MethodName, Natural, Place, as_list, public
from cbir_spark.api.reviews import Duplicates, Findings, Styles
from cbir_spark.api.searchable import Searchable
from cbir_spark.engines.embedded.snapshot import LocalSnapshot
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.errors import CbirError, NeedsSparkError
from cbir_spark.evaluation import aggregates
from cbir_spark.evaluation.aggregates import Evaluation
from cbir_spark.methods import mahalanobis, registry
from cbir_spark.methods.method import Method
from cbir_spark.methods.profile import Profile
from cbir_spark.search.outliers import outliers
from cbir_spark.table.location import Location

OtherIndex: TypeAlias = "Surveyable | Place"


class Surveyable(Searchable):
    _location: Location
    _pinned: int | None

    @public
    def duplicates(
        self,
        *,
        against: OtherIndex | None = None,
        since: Natural | None = None,
        prefer: Globs = (),
        labels: LabelSource | None = None,
        method: MethodName | None = None,
        profile: Profile | None = None,
        where: Filter | None = None,
    ) -> Duplicates:
        """Group copies, name the best of each group, and prove which can go. Nothing is deleted.

        Args:
            against: Only the groups that are shared with this other index.
            since: Only the groups with an image added or changed after this table version.
            prefer: Of equal files, keep one that matches. The first glob counts most.
            labels: Lose none of these: the word folder, or a CSV file or table with the columns
                path and label. In Python, also a DataFrame or a dict.
            method: What finds the neighbours that vote where copies differ in their label: one of
                $methods. The first is the default.
            profile: A file of tuned weights for regions.
            where: Only among this index's rows that meet a SQL condition on the table's columns.
                In Python, any filter that `search` takes.

        Returns:
            Rows of `group`, `path`, `keep`, `differences`, `best`, `relation`, `copy_of`,
            `correlation`, `companions` and `kept_for`. `keep` is false only for a file that is
            proved to add nothing.

        Example:
            >>> spare = [row.path for row in index.duplicates(prefer="masters") if not row.keep]
        """
        own, other, voting = self._view, None, _voting(labels, method, profile)
        chosen = own.narrowed(where)
        if against is not None:
            other = self._open(*_place_of(against))
            if other.snapshot.location == own.snapshot.location:
                raise CbirError(
                    f"An index cannot be checked against itself: leave out {option('against')}."
                )
        earlier = None if since is None else self._earlier(since)
        by_path = None if labels is None else read_labels(own, labels).by_path
        rows, freed = duplicate_groups(
            own, chosen, other, earlier, as_list(prefer), by_path, voting
        )
        return Duplicates(rows, freed, [own, other] if other else [own])

    @public
    def audit(
        self,
        *,
        labels: LabelSource | None = None,
        method: MethodName | None = None,
        profile: Profile | None = None,
        where: Filter | None = None,
        styles: bool = False,
    ) -> Findings:
        """List the faulty images and the doubtful labels, with reasons. Nothing is deleted.

        Args:
            labels: Check these too: the word folder, or a CSV file or table with the columns path
                and label. In Python, also a DataFrame or a dict.
            method: What finds the neighbours that vote on a label: one of $methods. The first is
                the default.
            profile: A file of tuned weights for regions.
            where: Only among the rows that meet a SQL condition on the table's columns. In Python,
                any filter that `search` takes.
            styles: In place of the findings, list the images whose trait, such as being dark, is
                taken as a style because others of their kind share it.

        Returns:
            Rows of `path`, `finding`, `score` and `detail`. The findings are unreadable, blank,
            dark, overexposed, blurred and tiny, and with labels label_doubtful and label_conflict.
            A score runs up to 1, and of each finding the highest comes first.

        Example:
            >>> for row in index.audit(labels="folder"):
            ...     print(row.path, row.finding, row.detail)
        """
        if styles and labels is not None:
            raise CbirError(f"Labels play no part in {option('styles')}: drop {option('labels')}.")
        view, voting = self._view, _voting(labels, method, profile)
        where = list(where) if isinstance(where, Iterator) else where  # It is read twice.
        chosen, failed = view.narrowed(where), view.failed_files(where)
        if styles:
            return Styles(shared_traits(view, chosen), failed, view)
        by_path = None if labels is None else read_labels(view, labels).by_path
        found, lines = findings(view, chosen, failed, by_path, voting)
        return Findings(found, failed, view, lines)

    @public
    def outliers(
        self, *, labels: LabelSource | None = None, top: Count = 20, where: Filter | None = None
    ) -> Outliers:
        """List the images least like the rest of the index, or of their label.

        Args:
            labels: Compare within labels: the word folder, or a CSV file or table with the columns
                path and label. In Python, also a DataFrame or a dict.
            top: Images to list, for each label if there are labels.
            where: Only among the rows that meet a SQL condition on the table's columns. In Python,
                any filter that `search` takes.

        Example:
            >>> odd = index.outliers(labels="folder", top=5).to_pandas()
        """
        view = self._view
        chosen = view if where is None else view.within(where)
        sample = chosen.sample(mahalanobis.MVV)
        by_path = None if labels is None else read_labels(view, labels).by_path
        rows = outliers(chosen.collection, sample, by_path, top)
        if not len(rows):
            view.progress(f"Outliers need {mahalanobis.FEWEST_EXAMPLES} images to compare")
        return Outliers("Outliers", rows, [view])

    @public
    def evaluate(
        self,
        labels: LabelSource = "folder",
        *,
        k: Count = 10,
        sample: Count | None = None,
        method: MethodName | None = None,
        profile: Profile | None = None,
        expand: bool = False,
    ) -> Evaluation:
        """Measure the ranking, with every labelled image as a query.

        Args:
            labels: The word folder, or a CSV file or table with the columns path and label. In
                Python, also a DataFrame or a dict.
            k: The depth of precision@k.
            sample: Use this many of the labelled images, drawn at random.
            method: One of $methods. The first is the default.
            profile: A file of tuned weights for regions.
            expand: Reorder the results by the query's nearest neighbours too.

        Example:
            >>> print(index.evaluate("folder", method="mvv").overall)
        """
        chosen = registry.find(method, profile)
        return LabelledImages(self._view, labels, sample).evaluate(chosen, expand, k)

    @public
    def compare(
        self,
        a: Configuration,
        b: Configuration,
        labels: LabelSource = "folder",
        *,
        k: Count = 10,
        sample: Count | None = None,
    ) -> pd.DataFrame:
        """Test whether configuration A ranks better than B, by each measure.

        Args:
            a: A dict of `method`, `profile` and `expand`, each as for `evaluate` or left out.
            b: Another.
            labels: The word folder, or a CSV file or table with the columns path and label.
            k: The depth of precision@k.
            sample: Use this many of the labelled images, drawn at random.

        Example:
            >>> print(index.compare({"expand": True}, {})[["measure", "better"]])
        """
        both = [configured(a), configured(b)]
        images = LabelledImages(self._view, labels, sample)
        return aggregates.compare(*(images.evaluate(*one, k).per_query for one in both))

    @public
    def tune(
        self,
        labels: LabelSource = "folder",
        *,
        k: Count = 10,
        sample: Count | None = None,
        generations: Count = 40,
        seed: Natural = 0,
    ) -> Tuning:
        """Fit the weights of regions to half of the labelled images, and test them on the rest.

        Args:
            labels: The word folder, or a CSV file or table with the columns path and label.
            k: The depth of precision@k.
            sample: Use this many of the labelled images, drawn at random.
            generations: The length of the search.
            seed: Decides the split and the search.

        Example:
            >>> index.tune("folder", generations=5).save("profile.json")
        """
        return LabelledImages(self._view, labels, sample).tune(k, generations, seed)

    @abstractmethod
    def _open(self, location: Location, version: int | None) -> IndexView:
        """On this one's engine."""

    def _earlier(self, version: int) -> Snapshot:
        try:
            return self._open(self._location, version).snapshot
        except CbirError:
            # Spark goes by a version's age. Its files may well be there still.
            with suppress(NeedsSparkError):
                return LocalSnapshot(self._location, version)
            raise


def _voting(labels: LabelSource | None, method: str | None, profile: Profile | None) -> Method:
    if labels is None and (method or profile):
        raise CbirError(f"A method or profile only serves to check labels: add {option('labels')}.")
    return registry.find(method, profile)


def _place_of(index: OtherIndex) -> tuple[Location, int | None]:
    if isinstance(index, Surveyable):
        return index._location, index._pinned
    return Location.parse(index), None
