"""A connected component of pictures, whose pairs are compared on demand and only once."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows, take
from cbir_spark.copies import comparison, confirmation
from cbir_spark.copies.comparison import Comparison
from cbir_spark.copies.copy_match import CopyMatch, Shape
from cbir_spark.copies.inspection import Originals, State
from cbir_spark.copies.pages.ink_layout import may_be_a_page
from cbir_spark.copies.pages.proofreading import Proofread, proofread, writing_of
from cbir_spark.copies.pages.reading import Reading
from cbir_spark.copies.verification.rough_match import match_thumbnails
from cbir_spark.copies.verification.thumbnails import Record
from cbir_spark.errors import UnreadableError
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging.image_file import ImageFile


class _Reversible(Protocol):
    def reversed(self) -> Self: ...


_Finding = TypeVar("_Finding", bound=_Reversible)


def _once_for_a_pair(
    method: Callable[["Component", str, str], _Finding | None],
) -> Callable[["Component", str, str], _Finding | None]:
    """Cache a method that is called with the lower content hash first, and reverse it as needed."""

    def cached(component: "Component", first: str, second: str) -> _Finding | None:
        key = method.__name__, min(first, second), max(first, second)
        if key not in component.findings:
            component.findings[key] = method(component, *key[1:])
        found: _Finding | None = component.findings[key]
        return found if found is None or first < second else found.reversed()

    return cached


def with_partners(pictures: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the rows for `Component.of`, from pictures that are indexed by their content hash."""
    partners: dict[str, dict[str, bytes | None]] = {digest: {} for digest in pictures.index}
    for first, second, match in pairs[pairs["first"].isin(pictures.index)].to_numpy():
        partners[first][second] = match
    return pictures.assign(partners=list(map(pickle.dumps, partners.values()))).reset_index()


class Component:
    """Pictures go by their content hashes. `open_file` raises UnreadableError.

    Besides rough_match.COLUMNS, a record holds path, size, format, frames, is_lost and
    preference, of which the lower wins a tie. `pairs` are those known to be copies, each with its
    packed match if that is known too.
    """

    def __init__(
        self,
        records: Mapping[str, Record],
        pairs: Mapping[tuple[str, str], bytes | None],
        open_file: Callable[[str], ImageFile],
    ) -> None:
        self.records, self.pairs, self._open_file = records, pairs, open_file
        self.unread: set[str] = set()  # The pictures whose files could not be opened.
        self.findings: dict[tuple[str, str, str], Any] = {}  # By method and pair.
        self._pages: dict[str, bool] = {}

    @classmethod
    def of(cls, pictures: Rows, storage: Storage) -> "Component":
        """Build one from rows with a file's `state`, and pickled matches as its `partners`."""
        digests = pictures["content_hash"]
        records = {digest: take(pictures, row) for row, digest in enumerate(digests)}
        originals = Originals(storage)

        def open_file(digest: str) -> ImageFile:
            if records[digest]["state"] != State.INTACT:
                raise UnreadableError(records[digest]["state"])
            return originals.open(str(records[digest]["path"]), digest)

        pairs = {
            (digest, other): match
            for digest, record in records.items()
            for other, match in pickle.loads(bytes(record["partners"])).items()
        }
        return cls(records, pairs, open_file)

    def open_file(self, digest: str) -> ImageFile:
        try:
            return self._open_file(digest)
        except UnreadableError:
            self.unread.add(digest)
            raise

    def area(self, digest: str) -> int:
        return Shape.of(self.records[digest]).area

    @_once_for_a_pair
    def match(self, first: str, second: str) -> CopyMatch | None:
        """Return what the thumbnails show, which may be a rough match."""
        one, other = self.records[first], self.records[second]
        if packed := self.pairs.get((first, second)):
            return CopyMatch.unpacked(packed, (Shape.of(one), Shape.of(other)))
        found = match_thumbnails(one, other)
        return found if isinstance(found, CopyMatch) else None

    @_once_for_a_pair
    def proved(self, first: str, second: str) -> Comparison | None:
        """Compare two files only as far as the proof does."""
        match = self.match(first, second)
        return comparison.proved(match, *self._openers(first, second)) if match else None

    @_once_for_a_pair
    def settled(self, first: str, second: str) -> Proofread | None:
        """Compare two files as far as it takes to say whether they are copies."""
        proved, openers = self.proved(first, second), self._openers(first, second)
        are_pages = partial(self.are_pages, first, second)
        return confirmation.settled(proved, are_pages, *openers) if proved else None

    @_once_for_a_pair
    def compare(self, first: str, second: str) -> Comparison | None:
        """Compare two files in full, which describes an edit."""
        if (proved := self.proved(first, second)) is None:
            return None
        if proved.match.is_rough:
            if not ((settled := self.settled(first, second)) and settled.is_copy):
                return None
            proved = Comparison(settled.match, proved.proof)
        return comparison.with_overlays(proved, *self._openers(first, second))

    def are_pages(self, *digests: str) -> bool:
        return all(map(self._is_page, digests))

    def _is_page(self, digest: str) -> bool:
        """Say whether a picture's content is its writing."""
        if digest not in self._pages:
            is_plain = may_be_a_page(self.records[digest]["thumbnail"])
            self._pages[digest] = is_plain and bool(writing_of(*self._openers(digest)))
        return self._pages[digest]

    def reading(self, first: str, second: str) -> Reading | None:
        """Compare two pages' writing. None stands for other pictures, and for a proved copy."""
        settled = self.settled(first, second) if self.are_pages(first, second) else None
        return settled.reading if settled else None

    def is_copy(self, first: str, second: str) -> bool:
        """Say whether two pictures match, and their files uphold that."""
        if (match := self.match(first, second)) is None:
            return False
        if not (match.is_rough or self.are_pages(first, second)):
            return True
        settled = self.settled(first, second)
        return settled is not None and settled.is_copy

    def are_known_to_differ(self, first: str, second: str) -> bool:
        """Say whether a reading that was made anyway has shown two pictures to be two pages."""
        settled = self.findings.get(("settled", min(first, second), max(first, second)))
        return bool(settled and settled.reading and settled.reading.differs)

    def ends_differ(self, chain: Sequence[str]) -> bool:
        """Say whether the ends of a chain of matches are two pages. They need not match."""
        if not self.are_pages(first := chain[0], last := chain[-1]):
            return False
        if self.match(first, last):
            reading = self.reading(first, last)
        else:
            steps = [self.match(*step) for step in pairwise(chain)]
            alignment = reduce(np.matmul, (step.alignment for step in steps[::-1] if step))
            shapes = Shape.of(self.records[first]), Shape.of(self.records[last])
            rough = CopyMatch(0, alignment, shapes, is_rough=True)
            reading = proofread(rough, *self._openers(first, last)).reading
        return reading is not None and reading.differs

    def likely_order(self, first: str, second: str) -> int:
        compared = self.compare(first, second)
        return comparison.likely_order(compared, *self._openers(first, second)) if compared else 0

    def _openers(self, *digests: str) -> list[comparison.Opener]:
        return [partial(self.open_file, digest) for digest in digests]
