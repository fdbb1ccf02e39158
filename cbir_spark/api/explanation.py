"""Explaining one pair of images."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from cbir_spark.arrays import Rows, count, take
from cbir_spark.copies.comparison import Comparison
from cbir_spark.copies.confirmation import confirm
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.inspection import Originals
from cbir_spark.copies.pages import ink_layout
from cbir_spark.copies.pages.proofreading import writing_of
from cbir_spark.copies.verification.rough_match import match_thumbnails
from cbir_spark.copies.verification.thumbnails import Record, verify
from cbir_spark.errors import CbirError
from cbir_spark.features.keypoints.records import KEYPOINT_SET
from cbir_spark.files.filesystems import Storage
from cbir_spark.indexing import queries
from cbir_spark.indexing.queries import Query
from cbir_spark.methods import region_tests
from cbir_spark.methods.method import Scorer
from cbir_spark.methods.regions import Regions
from cbir_spark.parts import part_search
from cbir_spark.parts.query import view_set
from cbir_spark.parts.shared_area import SharedArea
from cbir_spark.report.explanation_page import page
from cbir_spark.report.gallery import in_words

COMPARED = (KEYPOINT_SET, view_set(has_box=False))  # Beyond the default method's sets.

_SHARING = {
    "same": "B shows the same area as A",
    "contains": "B contains A",
    "inside": "B lies inside A",
    "overlaps": "A and B share a part",
}
_REDUNDANT: dict[tuple[str, ...], str] = {
    (): "Neither is proved to be redundant.",
    ("A",): "A adds nothing to B.",
    ("B",): "B adds nothing to A.",
    ("A", "B"): "Either one can be deleted, but not both.",
}


@dataclass(frozen=True, repr=False)
class Explanation:
    distance: float
    p_value: float
    sentence: str
    tests: pd.DataFrame  # A row for each channel of each region that both have.
    _outcome: Comparison | str = field(compare=False)  # Or the check that failed.
    _images: tuple[Rows, Rows] = field(compare=False)

    @property
    def copy(self) -> CopyMatch | None:
        """With the alignment, if one image is a copy of the other."""
        return None if isinstance(self._outcome, str) else self._outcome.match

    @property
    def failed_check(self) -> str | None:
        """Why neither is a copy of the other."""
        return self._outcome if isinstance(self._outcome, str) else None

    @property
    def relation(self) -> str | None:
        return None if isinstance(self._outcome, str) else self._outcome.proof.relation.value

    @property
    def differences(self) -> str | None:
        return None if isinstance(self._outcome, str) else self._outcome.differences("A")

    @property
    def redundant(self) -> tuple[str, ...]:
        """Which of "A" and "B" is proved to add nothing to the other."""
        if isinstance(self._outcome, str):
            return ()
        proofs = {"A": self._outcome.proof.reversed(), "B": self._outcome.proof}
        return tuple(name for name, proof in proofs.items() if proof.first_replaces_second)

    @property
    def verdict(self) -> str:
        if self.copy is None:
            return f"Neither is a copy of the other. The check that failed is {self.failed_check}."
        return (
            f"B is a copy of A: {self.differences} (correlation {self.copy.correlation:.2f}). "
            f"{_REDUNDANT[self.redundant]}"
        )

    @cached_property
    def _part(self) -> SharedArea | str:
        return part_search.between(*self._images)

    @property
    def shared(self) -> SharedArea | None:
        """The part that both show, with A as the query."""
        return None if isinstance(self._part, str) else self._part

    @property
    def sharing(self) -> str:
        if self.shared is None:
            return f"They share no part. The check that failed is {self._part}."
        if not self.shared.points:
            return f"{_SHARING[self.shared.relation]}."
        return (
            f"{_SHARING[self.shared.relation]}: {len(self.shared.points)} keypoints match, and "
            f"{self.shared.agreement:.0%} of the detail there agrees "
            f"(p = {self.shared.p_value:.2g})."
        )

    def to_pandas(self) -> pd.DataFrame:
        return self.tests.copy()

    def to_html(self) -> str:
        return self._page(whole_page=True)

    def _repr_html_(self) -> str:
        return self._page(whole_page=False)

    def __repr__(self) -> str:
        return f"{self._closeness} {self.sentence} {self.verdict} {self.sharing}"

    @property
    def _closeness(self) -> str:
        return f"Distance {self.distance:.3f}, p = {self.p_value:.2g}."

    def _page(self, whole_page: bool) -> str:
        alignment = self.copy.alignment if self.copy else None
        chance = f"{in_words(self.p_value)} (distance {self.distance:.3f}, p = {self.p_value:.2g})."
        return page(
            [take(rows, 0) for rows in self._images],
            self.tests,
            alignment,
            self.shared,
            whole_page,
            subtitle=chance,
            answer=[self.verdict, self.sharing, self.sentence],
        )


def explain(a: Query, b: Query) -> Explanation:
    """Compare two images region by region, and find any copy or shared part. It needs no index.

    Args:
        a: One image, given as a query is.
        b: Another.

    Returns:
        The `distance`, its `p_value` among ordinary photos, a `sentence`, a `verdict`, the
        `shared` part and the `tests`. It shows as a page in a notebook.

    Example:
        >>> print(explain("query.jpg", "other.jpg").verdict)
    """
    regions = Regions.weighted()
    scorer = replace(regions, null=regions.usual_null())
    storage = Storage.configured()
    return explain_rows(
        queries.load(a, storage, COMPARED), queries.load(b, storage, COMPARED), scorer, storage
    )


def _outcome(first: Record, second: Record, originals: Originals) -> Comparison | str:
    openers = [originals.opener(record) for record in (first, second)]
    match = match_thumbnails(first, second) or (
        ink_layout.align(first, second) if all(map(writing_of, openers)) else None
    )
    found = confirm(match, first["thumbnail"], *openers) if isinstance(match, CopyMatch) else None
    return str(verify(first, second)) if found is None else found


def explain_rows(first: Rows, second: Rows, scorer: Scorer, storage: Storage) -> Explanation:
    if count(first) != 1 or count(second) != 1:
        raise CbirError("An explanation compares one image with one other: name two files.")
    distance, p_value = scorer.score(scorer.prepare(first), scorer.prepare(second))[0].tolist()
    tests = region_tests.region_tests(first, second)
    records, originals = (take(first, 0), take(second, 0)), Originals(storage)
    outcome = _outcome(*records, originals)
    sentence = region_tests.sentence(first, second, tests)
    return Explanation(distance, p_value, sentence, tests, outcome, (first, second))
