"""The options of each operation that reads an index."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, TypedDict

import pandas as pd

from cbir_spark.advice import option
from cbir_spark.engines.dataframes import Column, DataFrame
from cbir_spark.errors import CbirError
from cbir_spark.evaluation.labelled import LabelSource
from cbir_spark.indexing import text_queries
from cbir_spark.indexing.queries import Query
from cbir_spark.methods import embedding, mahalanobis, registry
from cbir_spark.methods.method import Method
from cbir_spark.methods.profile import Profile
from cbir_spark.options import (
    ARGUMENT,
    COUNT,
    FILE,
    FLAG,
    GLOBS,
    NATURAL,
    PROBABILITY,
    Kind,
    Options,
    Places,
    declare,
    required,
)
from cbir_spark.parts.part_rows import Box, corners_of

Filter: TypeAlias = "str | Column | DataFrame | pd.DataFrame | Iterable[str]"

_METHOD, _LABELS, _SQL = Kind(str, "M"), Kind(str, "FROM"), Kind(str, "SQL")
_METHODS = f"one of {', '.join(registry.METHODS)}. The first is the default."
_LABEL_SOURCES = "the word folder, or a CSV file or table with the columns path and label."


def _method(purpose: str = "How images are ranked", more: str = "") -> Any:
    return declare(_METHOD, f"{purpose}: {_METHODS} {more}".strip())


def _profile() -> Any:
    return declare(
        FILE, "A file of tuned weights for regions.", in_python="In Python, also `tune().weights`."
    )


def labels_option(purpose: str, default: str | None = None) -> Any:
    more = "In Python, also a DataFrame or a dict."
    return declare(_LABELS, f"{purpose}: {_LABEL_SOURCES}", default, more)


def where_option(purpose: str = "Only among the rows") -> Any:
    return declare(
        _SQL,
        f'{purpose} that meet a SQL condition on the table\'s columns, such as "width >= 1000".',
        in_python="In Python, also a Spark column, a list of paths, or a DataFrame with a `path`.",
    )


def prefer_option() -> Any:
    return declare(GLOBS, "Of equal files, keep one that matches. The first glob counts most.", ())


def _expand() -> Any:
    return declare(FLAG, "Reorder the results by the query's nearest neighbours too.", False)


def _depth() -> Any:
    return declare(COUNT, "The depth of precision@k.", 10)


def _sample() -> Any:
    return declare(COUNT, "Use this many of the labelled images, drawn at random.")


@dataclass(frozen=True)
class SearchOptions(Options):
    query: "Query | None" = declare(
        ARGUMENT,
        "A path, folder or URI; bytes; a PIL image; an array of 0..255 or 0..1; `Indexed(path)` "
        "for an image in the index; a list of these; or a pandas or Spark DataFrame of `path`, "
        "and of `content` unless that names a file. Up to 20,000 images share the scans.",
    )
    _: KW_ONLY
    text: str | Iterable[str] | None = declare(
        Kind(list[str], "WORDS", text_queries.checked),
        "Find what these words describe, or refine each query image by them. It needs the "
        "embeddings of a model that reads text.",
        in_python="A list gives a query for each.",
    )
    top: int | None = declare(
        COUNT, "Results per query. The default is 10, or all with `alpha`, `copies` or `parts`."
    )
    alpha: float | None = declare(
        PROBABILITY,
        "Keep the results whose p-value is at most this, which is the share of unrelated images "
        "that pass. For the method classic, it is the level of the papers' tests. With `parts`, "
        "the default lets one through in a thousand queries, at any size of index.",
    )
    where: "Filter | None" = where_option("Search only the rows")
    method: str | None = _method(
        more="One whose features are optional works once the index stores them."
    )
    profile: Profile | None = _profile()
    expand: bool = _expand()
    copies: bool = declare(
        FLAG,
        "Only confirmed copies, with how each differs. It does not go with `alpha`, `method`, "
        "`expand` or `examples`.",
        False,
    )
    examples: bool = declare(
        FLAG,
        "Treat three or more images as one set of examples, by mvv unless `method` is "
        "mahalanobis or embedding.",
        False,
    )
    parts: bool = declare(
        FLAG,
        "Find where the query, or any part of it, appears: crops, collages, screenshots and "
        "their originals. It needs the feature set keypoints.",
        False,
    )
    box: Box | None = declare(
        Kind(str, "LEFT,TOP,RIGHT,BOTTOM", lambda _, box: corners_of(box)),
        "With `parts`, only this area of each query: its left, top, right and bottom, in pixels.",
    )

    @property
    def ranking(self) -> Method:
        by_default = registry.DEFAULT_FOR_EXAMPLES.name if self.examples else None
        return registry.find(self.method or by_default, self.profile)

    def check(self) -> None:
        others = {"expand": self.expand, "examples": self.examples}
        if self.text is not None:
            is_other = self.method not in (None, embedding.METHOD.name)
            chosen = {"copies": self.copies, "parts": self.parts, "profile": self.profile}
            _refuse("text", method=is_other, **chosen, **others)
        elif self.query is None:
            raise CbirError(
                f"There is nothing to look for: name an image, or give {option('text')}."
            )
        if self.parts:
            chosen = {"method": self.method, "profile": self.profile, "expand": self.expand}
            _refuse("parts", **chosen, copies=self.copies, examples=self.examples)
        elif self.box is not None:
            raise CbirError(
                f"{option('box')} is for a search by part: add {option('parts', True)}."
            )
        elif self.copies:
            is_other = self.method not in (None, registry.DEFAULT.name)
            _refuse("copies", alpha=self.alpha is not None, method=is_other, **others)
        is_unfit = self.ranking.fit_examples is None
        if self.examples:
            _refuse("examples", method=is_unfit, expand=self.expand)


@dataclass(frozen=True, kw_only=True)
class VoteOptions(Options):
    """What the operations share that can put labels to a vote."""

    labels: LabelSource | None = labels_option("Take these labels into account")
    method: str | None = _method("What finds the neighbours that vote on a label")
    profile: Profile | None = _profile()
    where: "Filter | None" = where_option()

    @property
    def voting(self) -> Method:
        return registry.find(self.method, self.profile)

    def check(self) -> None:
        if self.voting and self.labels is None and (self.method or self.profile):
            raise CbirError(
                f"A method or profile only serves to check labels: add {option('labels')}."
            )


@dataclass(frozen=True, kw_only=True)
class DuplicatesOptions(VoteOptions):
    labels: LabelSource | None = labels_option("Lose none of these labels")
    where: "Filter | None" = where_option("Only among this index's rows")
    against: Any = declare(
        Kind(str, "LOC"),
        "Only the groups that are shared with the index at this location.",
        in_python="In Python, also an ImageIndex or a Searcher.",
    )
    since: int | None = declare(
        NATURAL, "Only the groups with an image added or changed after this table version."
    )
    prefer: Places = prefer_option()


@dataclass(frozen=True, kw_only=True)
class AuditOptions(VoteOptions):
    labels: LabelSource | None = labels_option("Check these labels too")
    styles: bool = declare(
        FLAG,
        "In place of the findings, list the images whose trait, such as being dark, is taken as "
        "a style because others of their kind share it.",
        False,
    )

    def check(self) -> None:
        if self.styles and self.labels is not None:
            raise CbirError(f"Labels play no part in {option('styles')}: drop {option('labels')}.")
        super().check()


@dataclass(frozen=True, kw_only=True)
class OutliersOptions(Options):
    labels: LabelSource | None = labels_option("Compare within these labels")
    top: int = declare(COUNT, "Images to list, for each label if there are labels.", 20)
    where: "Filter | None" = where_option()
    method: str | None = declare(
        _METHOD,
        "What sets an image apart: mvv, by its colour and texture, or embedding, by what it shows. "
        "The first is the default.",
    )

    @property
    def measuring(self) -> Method:
        return registry.find(self.method or mahalanobis.MVV.name)

    def check(self) -> None:
        if self.method not in (None, mahalanobis.MVV.name, embedding.METHOD.name):
            raise CbirError(
                f"{option('method', self.method)} finds no outliers: choose mvv or embedding."
            )


@dataclass(frozen=True)
class EvaluateOptions(Options):
    labels: LabelSource = labels_option("The right answers", "folder")
    _: KW_ONLY
    k: int = _depth()
    sample: int | None = _sample()
    method: str | None = _method()
    profile: Profile | None = _profile()
    expand: bool = _expand()

    def check(self) -> None:
        registry.find(self.method, self.profile)


class Configuration(TypedDict, total=False):
    method: str | None
    profile: Profile | None
    expand: bool


def configured(given: Configuration) -> tuple[Method, bool]:
    """Return a configuration's method, and whether it expands the query."""
    if not isinstance(given, Mapping) or given.keys() - Configuration.__annotations__.keys():
        raise CbirError(
            f"{given!r} is no configuration: give a dict of `method`, `profile` and `expand`."
        )
    return registry.find(given.get("method"), given.get("profile")), given.get("expand", False)


@dataclass(frozen=True)
class CompareOptions(Options):
    a: Configuration = required(
        "A dict of `method`, `profile` and `expand`, each as for `evaluate` or left out."
    )
    b: Configuration = required("Another.")
    labels: LabelSource = labels_option("The right answers", "folder")
    _: KW_ONLY
    k: int = _depth()
    sample: int | None = _sample()

    def check(self) -> None:
        for given in (self.a, self.b):
            configured(given)


@dataclass(frozen=True)
class TuneOptions(Options):
    labels: LabelSource = labels_option("The right answers", "folder")
    _: KW_ONLY
    k: int = _depth()
    sample: int | None = _sample()
    generations: int = declare(COUNT, "The length of the search.", 40)
    seed: int = declare(NATURAL, "Decides the split and the search.", 0)


def _refuse(search: str, **clashes: object) -> None:
    if given := [option(name) for name, is_given in clashes.items() if is_given]:
        raise CbirError(
            f"{option(search)} does not go with these: leave out {' and '.join(given)}."
        )
