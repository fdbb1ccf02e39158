"""The searches: for similar images, for copies, by part, by words and by examples."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pandas as pd

from cbir_spark.api.hits import ExampleHits, Hits, PartHits, TestedHits, TextHits
from cbir_spark.api.options import SearchOptions
from cbir_spark.arrays import Rows, count, take
from cbir_spark.copies.copy_rows import copy_rows
from cbir_spark.engines.scan import QUERIES_AT_ONCE, Collection, joined
from cbir_spark.errors import CbirError
from cbir_spark.features.keypoints.records import KEYPOINT_SET
from cbir_spark.indexing import text_queries
from cbir_spark.methods import classic, embedding
from cbir_spark.methods.mahalanobis import FEWEST_EXAMPLES
from cbir_spark.methods.method import Method
from cbir_spark.methods.text import ByText
from cbir_spark.parts import part_search
from cbir_spark.parts.part_rows import corners_of, part_rows
from cbir_spark.parts.query import Corners, view_set
from cbir_spark.progress import metered
from cbir_spark.search.index_view import IndexView, Sets
from cbir_spark.search.ranking import rank

DEFAULT_TOP = 10


class Search(NamedTuple):
    title: str
    feature_sets: Sets  # Those that the index must hold.
    # From the targets and the queries to rows whose `query` is a position, each one's best first.
    run: Callable[[IndexView, Collection, Rows], pd.DataFrame]
    result: type[Hits] = Hits
    query_sets: Sets = ()  # What else it needs of a query's file.


def choose(options: SearchOptions) -> Search:
    """Return the search that the options ask for."""
    top, alpha = options.top, options.alpha
    if options.parts:
        return by_part(top, alpha, None if options.box is None else corners_of(options.box))
    if options.copies:
        return for_copies(options.ranking, top)
    top = top or (DEFAULT_TOP if alpha is None else None)
    if options.text is not None:
        return by_text(top, alpha)
    if options.examples:
        return by_examples(options.ranking, top, alpha)
    return for_similar(options.ranking, top, alpha, options.expand)


def for_similar(method: Method, top: int | None, alpha: float | None, expand: bool) -> Search:
    def run(view: IndexView, targets: Collection, queries: Rows) -> pd.DataFrame:
        return rank(targets, view.scorer(method), queries, top, alpha, expand)

    return Search(
        f"Similar images, by {method.name}",
        method.feature_sets,
        partial(_in_batches, run, QUERIES_AT_ONCE),
        TestedHits if method == classic.METHOD else Hits,
    )


def by_text(top: int | None, alpha: float | None) -> Search:
    def run(view: IndexView, targets: Collection, queries: Rows) -> pd.DataFrame:
        scorer = view.scorer(method := text_queries.method_for(view, queries))
        assert isinstance(scorer, ByText)
        return rank(targets, scorer, scorer.aimed(queries, view.sample(method)), top, alpha)

    batched = partial(_in_batches, run, QUERIES_AT_ONCE)
    return Search("Images by words", embedding.METHOD.feature_sets, batched, TextHits)


def for_copies(method: Method, top: int | None) -> Search:
    def run(view: IndexView, targets: Collection, queries: Rows) -> pd.DataFrame:
        return copy_rows(view, targets, view.scorer(method), queries, top)

    return Search(
        "Confirmed copies", method.feature_sets, partial(_in_batches, run, QUERIES_AT_ONCE)
    )


def by_part(top: int | None, alpha: float | None, box: Corners | None) -> Search:
    run = partial(
        _in_batches, partial(part_rows, top=top, alpha=alpha, box=box), part_search.QUERIES_AT_ONCE
    )
    return Search("Shared parts", (KEYPOINT_SET,), run, PartHits, (view_set(has_box=bool(box)),))


def by_examples(method: Method, top: int | None, alpha: float | None) -> Search:
    def run(view: IndexView, targets: Collection, examples: Rows) -> pd.DataFrame:
        if count(examples) < FEWEST_EXAMPLES:
            raise CbirError(
                f"A search by examples needs at least {FEWEST_EXAMPLES} images: add more."
            )
        assert method.fit_examples
        return rank(targets, *method.fit_examples(examples, view.sample(method)), top, alpha)

    return Search(f"Similar images, by {method.name}", method.feature_sets, run, ExampleHits)


def _in_batches(
    run: Callable[..., pd.DataFrame], size: int, view: IndexView, targets: Collection, queries: Rows
) -> pd.DataFrame:
    parts = []
    with metered(view.progress, "Searched for", count(queries), "queries") as meter:
        for start in range(0, count(queries), size):
            found = run(view, targets, some := take(queries, slice(start, start + size)))
            parts.append(found.assign(query=found["query"] + start) if start else found)
            meter.add(count(some))
    return joined(parts)
