"""A connected component of pictures, whose pairs are compared on demand and only once."""

import pickle
from collections.abc import Callable, Mapping
from functools import partial

from cbir_spark.arrays import Rows, take
from cbir_spark.copies import comparison
from cbir_spark.copies.comparison import Comparison
from cbir_spark.copies.copy_match import CopyMatch, Shape
from cbir_spark.copies.inspection import Originals, State
from cbir_spark.copies.verification import Record, verify
from cbir_spark.errors import UnreadableError
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging.image_file import ImageFile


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
        self._comparisons: dict[tuple[str, str], Comparison] = {}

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
        """From the thumbnails alone. None unless one is a copy of the other."""
        pair = min(first, second), max(first, second)
        if pair not in self._matches:
            one, other = (self.records[digest] for digest in pair)
            packed, shapes = self.pairs.get(pair), (Shape.of(one), Shape.of(other))
            found = CopyMatch.unpacked(packed, shapes) if packed else verify(one, other)
            self._matches[pair] = found if isinstance(found, CopyMatch) else None
        match = self._matches[pair]
        return match if match is None or first < second else match.reversed()

    def compare(self, first: str, second: str) -> Comparison | None:
        pair = min(first, second), max(first, second)
        if (match := self.match(*pair)) is None:
            return None
        if pair not in self._comparisons:
            self._comparisons[pair] = comparison.compare(match, *self._openers(*pair))
        return self._comparisons[pair] if first < second else self._comparisons[pair].reversed()

    def likely_order(self, first: str, second: str) -> int:
        compared = self.compare(first, second)
        return comparison.likely_order(compared, *self._openers(first, second)) if compared else 0

    def _openers(self, *digests: str) -> list[comparison.Opener]:
        return [partial(self.open_file, digest) for digest in digests]
