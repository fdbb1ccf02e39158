"""A connected component of pictures, whose pairs are compared on demand and only once."""

import pickle
from collections.abc import Callable, Mapping
from functools import partial

import pandas as pd

from cbir_spark.arrays import Rows, take
from cbir_spark.copies import comparison, unsettled
from cbir_spark.copies.comparison import Comparison
from cbir_spark.copies.copy_match import CopyMatch, Shape
from cbir_spark.copies.inspection import Originals, State
from cbir_spark.copies.pages.ink_layout import may_be_a_page
from cbir_spark.copies.pages.proofreading import proofread, writing_of
from cbir_spark.copies.pages.reading import Reading
from cbir_spark.copies.verification.thumbnails import Record, verify
from cbir_spark.errors import UnreadableError
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging.image_file import ImageFile


def with_partners(pictures: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the rows for `Component.of`, from pictures that are indexed by their content hash."""
    partners: dict[str, dict[str, bytes | None]] = {digest: {} for digest in pictures.index}
    for first, second, match in pairs[pairs["first"].isin(pictures.index)].to_numpy():
        partners[first][second] = match
    return pictures.assign(partners=list(map(pickle.dumps, partners.values()))).reset_index()


class Component:
    """Pictures go by their content hashes. `open_file` raises UnreadableError.

    Besides verification.COLUMNS, a record holds path, size, format, frames, is_lost and
    preference, of which the lower wins a tie. `pairs` are those known to be copies, each with its
    packed match if that is known too.
    """

    def __init__(
        self,
        records: Mapping[str, Record],
        pairs: Mapping[tuple[str, str], bytes | None],
        open_file: Callable[[str], ImageFile],
    ) -> None:
        self.records, self.pairs, self.open_file = records, pairs, open_file
        self._matches: dict[tuple[str, str], CopyMatch | None] = {}
        self._proofs: dict[tuple[str, str], Comparison] = {}
        self._comparisons: dict[tuple[str, str], Comparison] = {}
        self._pages: dict[str, bool] = {}
        self._readings: dict[tuple[str, str], Reading | None] = {}

    @classmethod
    def of(cls, pictures: Rows, storage: Storage) -> "Component":
        """Each picture has its file's `state`, and its `partners` as a pickled dict of matches."""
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

    def area(self, digest: str) -> int:
        return Shape.of(self.records[digest]).area

    def match(self, first: str, second: str) -> CopyMatch | None:
        """Return None unless one is a copy of the other. The thumbnails mostly settle that."""
        pair = min(first, second), max(first, second)
        if pair not in self._matches:
            one, other = (self.records[digest] for digest in pair)
            packed, shapes = self.pairs.get(pair), (Shape.of(one), Shape.of(other))
            found = CopyMatch.unpacked(packed, shapes) if packed else verify(one, other)
            self._matches[pair] = (
                found
                if isinstance(found, CopyMatch)
                else unsettled.settle(one, other, *self._openers(*pair))
            )
        match = self._matches[pair]
        return match if match is None or first < second else match.reversed()

    def proved(self, first: str, second: str) -> Comparison | None:
        """Compare two files only as far as the proof does."""
        pair = min(first, second), max(first, second)
        if (match := self.match(*pair)) is None:
            return None
        if pair not in self._proofs:
            self._proofs[pair] = comparison.proved(match, *self._openers(*pair))
        return self._proofs[pair] if first < second else self._proofs[pair].reversed()

    def compare(self, first: str, second: str) -> Comparison | None:
        pair = min(first, second), max(first, second)
        if (proved := self.proved(*pair)) is None:
            return None
        if pair not in self._comparisons:
            self._comparisons[pair] = comparison.with_overlays(proved, *self._openers(*pair))
        return self._comparisons[pair] if first < second else self._comparisons[pair].reversed()

    def is_page(self, digest: str) -> bool:
        """Say whether a picture's content is its writing."""
        if digest not in self._pages:
            is_plain = may_be_a_page(self.records[digest]["thumbnail"])
            self._pages[digest] = is_plain and bool(writing_of(*self._openers(digest)))
        return self._pages[digest]

    def reading(self, first: str, second: str) -> Reading | None:
        """Compare two pages' writing. None stands for other pictures, and for a proved copy."""
        pair = min(first, second), max(first, second)
        if pair not in self._readings:
            compared = self.proved(*pair) if all(map(self.is_page, pair)) else None
            self._readings[pair] = proofread(compared, *self._openers(*pair)) if compared else None
        reading = self._readings[pair]
        return reading if reading is None or first < second else reading.reversed()

    def is_copy(self, first: str, second: str) -> bool:
        """Say whether the thumbnails match, and no writing tells the two apart."""
        reading = self.reading(first, second)
        return bool(self.match(first, second)) and not (reading and reading.differs)

    def likely_order(self, first: str, second: str) -> int:
        compared = self.compare(first, second)
        return comparison.likely_order(compared, *self._openers(first, second)) if compared else 0

    def _openers(self, *digests: str) -> list[comparison.Opener]:
        return [partial(self.open_file, digest) for digest in digests]
