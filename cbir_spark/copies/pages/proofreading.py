"""Reading two files against each other, where their thumbnails agree and both may be pages."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cbir_spark.copies.comparison import Opener
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.pages.reading import Reading, is_plainly_overwritten, read
from cbir_spark.copies.pages.registration import COARSE, realigned, register
from cbir_spark.copies.pages.writing import SMALLEST_GLYPH, Writing
from cbir_spark.errors import BadImageError, UnreadableError
from cbir_spark.imaging.filters import one_thread

_writings: WeakKeyDictionary[object, Writing | None] = WeakKeyDictionary()


class Proofread(NamedTuple):
    """A match, and what the two pages say. The reading is None unless both are legible pages."""

    match: CopyMatch
    reading: Reading | None = None

    def reversed(self) -> "Proofread":
        return Proofread(self.match.reversed(), self.reading and self.reading.reversed())

    @property
    def is_copy(self) -> bool:
        """Whether the match is verified, and no writing tells the two apart."""
        return not (self.match.is_rough or (self.reading and self.reading.differs))


@one_thread()
def writing_of(opener: Opener) -> Writing | None:
    """Return None for a file that is no page, or cannot be read. It lasts as long as the file."""
    with suppress(BadImageError, UnreadableError):
        if (file := opener()) not in _writings:
            _writings[file] = Writing.of(file)
        return _writings[file]
    return None


@one_thread()
def proofread(match: CopyMatch, first: Opener, second: Opener) -> Proofread:
    """Read two pages. If they say the same, a rough match is aligned and no longer rough."""
    if match.is_proofread and match.marks:
        return Proofread(match, Reading(False, match.marks))
    if not ((one := writing_of(first)) and (other := writing_of(second))):
        return Proofread(match)
    if one.is_inverted != other.is_inverted:
        return Proofread(match)
    aligned = realigned(one, other, match)
    # Most rough matches differ in whole words, which a quarter of the pixels show.
    if match.is_rough and is_plainly_overwritten(register(one, other, aligned, COARSE)):
        return Proofread(match, Reading(True, (False, False)))
    pages = register(one, other, aligned)
    # Print that is too small to read differs everywhere, which would pass for a rough scan's noise.
    reading = None if match.is_rough and pages.glyph <= SMALLEST_GLYPH else read(pages)
    if match.is_rough and reading and not reading.differs:
        match = replace(aligned, is_rough=False, is_proofread=True, marks=reading.adds)
    return Proofread(match, reading)
