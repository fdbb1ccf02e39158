"""Work on a labelled index: evaluating and tuning."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from cbir_spark.advice import option
from cbir_spark.arrays import Integers, Rows, take
from cbir_spark.engines.dataframes import DataFrame
from cbir_spark.errors import CbirError
from cbir_spark.evaluation import aggregates, tuning
from cbir_spark.evaluation import labels as labelling
from cbir_spark.evaluation.aggregates import Evaluation
from cbir_spark.evaluation.labels import Labels
from cbir_spark.evaluation.scoring import QueryScorer, answerable
from cbir_spark.files import csv_files, writing
from cbir_spark.methods import profile, registry
from cbir_spark.methods.method import Method
from cbir_spark.options import Place
from cbir_spark.progress import metered
from cbir_spark.search import user_tables
from cbir_spark.search.index_view import IndexView

LabelSource: TypeAlias = Place | DataFrame | pd.DataFrame | Mapping[str, str | int]

MOST_LABELLED = 50_000  # Every task holds all of their statistics: 60 MB.
_FEWEST_TO_TUNE = 20


@dataclass(frozen=True, repr=False)
class Tuning:
    weights: Mapping[str, float]  # `search` and `evaluate` take these as `profile`.
    held_out: pd.DataFrame  # Tuned (a) against default (b), on queries that tuning never saw.

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the weights as a profile."""
        writing.write(file, profile.dumps(self.weights))

    def __repr__(self) -> str:
        return self.held_out.to_string(index=False)


def read_labels(view: IndexView, source: Any, kind: str = "label", needed: bool = True) -> Labels:
    """Read each image's label or split. If one is `needed`, say how many images have none."""
    progress, indexed = view.progress, view.collection.rows(["path"])["path"].tolist()
    if isinstance(source, str) and source == "folder":
        return labelling.from_folders(indexed)
    if user_tables.is_csv(source):
        named = labelling.read_csv(Path(source), kind)
        labels = labelling.match(named, indexed, Path(source).parent, kind)
    else:
        pairs = source.items() if isinstance(source, Mapping) else _table_pairs(view, source, kind)
        labels = labelling.match(labelling.as_text(pairs), indexed, kind=kind)
    if labels.by_path.empty:
        example = f"such as {indexed[0]}" if indexed else "which is empty"
        raise CbirError(
            f"No {kind} matches an image in the index, {example}: give whole paths, or their ends."
        )
    if labels.unmatched:
        some = ", ".join(labels.unmatched[:5])
        progress(f"{len(labels.unmatched):,} {kind}s match no indexed image: {some}")
    for alike in labels.lookalikes[:5] if kind == "label" else ():
        progress(f"The labels {' and '.join(map(repr, alike))} count as different")
    if needed and (left_out := len(indexed) - len(labels.by_path)):
        progress(f"{left_out:,} indexed images have no {kind}, and are left out")
    return labels


def read_splits(view: IndexView, source: Any) -> pd.Series | None:
    """Return each image's split, or None if the folders are to say. Case makes no other split."""
    if source is None or (isinstance(source, str) and source == "folder"):
        return None
    splits = read_labels(view, source, "split", needed=False).by_path
    return splits.groupby(splits.str.casefold()).transform("max")


def _table_pairs(view: IndexView, source: Any, kind: str) -> Iterable[tuple[Any, Any]]:
    frame = user_tables.opened(source, view.engine, "the word `folder` or a CSV file")
    columns = csv_files.find_columns(frame.columns, labelling.columns(kind))
    if columns is None:
        raise CbirError(f"The table of {kind}s needs the columns `path` and `{kind}`.")
    pairs = frame.rows(columns)
    return [(path, label) for path, label in pairs if not (_is_null(path) or _is_null(label))]


def _is_null(value: Any) -> bool:
    return pd.isna(value) is True  # For a list it is an array.


class LabelledImages:
    """The labelled images of one version, in the order of their paths."""

    def __init__(self, view: IndexView, source: LabelSource, sample: int | None) -> None:
        self._view, self._progress = view, view.progress
        labels = read_labels(view, source)
        self._unmatched = labels.unmatched
        self._labels = labels.by_path.sort_index()
        if sample is not None and sample < len(self._labels):
            self._labels = self._labels.sample(sample, random_state=0).sort_index()
        if len(self._labels) > MOST_LABELLED:
            raise CbirError(
                f"{len(self._labels):,} images are labelled, and the limit is {MOST_LABELLED:,}: "
                f"add {option('sample', 5000)}."
            )
        self.codes: Integers = pd.factorize(self._labels)[0]
        if len(answerable(self.codes)) < 2:
            raise CbirError(
                "No two images share a label, so no query has a right answer: check the labels."
            )

    def evaluate(
        self, method: Method, expand: bool, k: int, queries: Integers | None = None
    ) -> Evaluation:
        queries = answerable(self.codes) if queries is None else queries
        scorer = QueryScorer(
            self._view.scorer(method), self._prepared(method), self.codes, k, expand
        )
        self._progress(f"Running {len(queries):,} queries by {method.name}")
        with metered(self._progress, "Ran", len(queries), "queries") as meter:
            parts = self._view.engine.map(
                lambda some: [scorer(np.array(some))], list(queries), meter
            )
        scores = pd.concat(parts)
        labels = self._labels.iloc[queries]
        return Evaluation(scores.set_axis(labels.index), labels, self._unmatched)

    def tune(self, k: int, generations: int, seed: int) -> Tuning:
        held = tuning.held_out(self.codes, seed)
        unseen = np.intersect1d(np.flatnonzero(held), answerable(self.codes))
        if (
            min(len(unseen), len(answerable(self.codes[~held]))) < _FEWEST_TO_TUNE // 2
            or self.codes.max() == 0
        ):
            raise CbirError(
                f"Tuning needs at least {_FEWEST_TO_TUNE} images that share labels, and two "
                "labels: label more."
            )
        rows = take(self._prepared(registry.DEFAULT), ~held)
        weights = tuning.tune_weights(rows, self.codes[~held], generations, seed, self._progress)
        tuned, default = (
            self.evaluate(registry.find(None, choice), False, k, unseen).per_query
            for choice in (weights, None)
        )
        return Tuning(weights, aggregates.compare(tuned, default))

    def _prepared(self, method: Method) -> Rows:
        scorer = self._view.scorer(method)
        return scorer.prepare(self._view.collection.in_order(self._labels.index, scorer.columns))
