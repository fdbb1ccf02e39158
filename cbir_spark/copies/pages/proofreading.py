"""Reading two files against each other, where their thumbnails agree and both may be pages."""

from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

from cbir_spark.copies.comparison import Comparison, Opener, compare
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.pages.ink_layout import may_be_a_page
from cbir_spark.copies.pages.reading import Reading, is_plainly_overwritten, read
from cbir_spark.copies.pages.registration import COARSE, realigned, register
from cbir_spark.copies.pages.writing import Writing
from cbir_spark.copies.proof.relation import Relation
from cbir_spark.errors import BadImageError, Rejection, UnreadableError
from cbir_spark.imaging.filters import one_thread

_TWO_PAGES = Rejection("writing: each has some that the other lacks, so they are two pages")

_writings: WeakKeyDictionary[object, Writing | None] = WeakKeyDictionary()


@one_thread()
def writing_of(opener: Opener) -> Writing | None:
    """Return None for a file that is no page, or cannot be read. It lasts as long as the file."""
    with suppress(BadImageError, UnreadableError):
        if (file := opener()) not in _writings:
            _writings[file] = Writing.of(file)
        return _writings[file]
    return None


@one_thread()
def proofread(compared: Comparison, first: Opener, second: Opener) -> Reading | None:
    """Return None unless both are pages, and the proof has not found them the same already."""
    if compared.proof.relation in (Relation.IDENTICAL, Relation.RESAVED):
        return None
    if (pages := _pages(first, second)) is None:
        return None
    return read(register(*pages, realigned(*pages, compared.match)))


@one_thread()
def confirm_rescan(rough: CopyMatch, first: Opener, second: Opener) -> CopyMatch | None:
    """Return the match, aligned at full size, if the files are pages that say the same."""
    if (pages := _pages(first, second)) is None:
        return None
    match = realigned(*pages, rough)
    # Most candidates differ in whole words, which a quarter of the pixels show.
    if is_plainly_overwritten(register(*pages, match, COARSE)):
        return None
    if (reading := read(register(*pages, match))) is None or reading.differs:
        return None
    return replace(match, is_proofread=True)


def confirm(
    match: CopyMatch, is_rough: bool, thumbnail: bytes, first: Opener, second: Opener
) -> Comparison | Rejection:
    """Compare one pair's files. A match that `is_rough` is of the ink alone.

    The `thumbnail`, of either picture, spares a photo the reading.
    """
    if is_rough:
        exact = confirm_rescan(match, first, second)
        return compare(exact, first, second) if exact else _TWO_PAGES
    compared = compare(match, first, second)
    reading = proofread(compared, first, second) if may_be_a_page(thumbnail) else None
    return _TWO_PAGES if reading and reading.differs else compared


def _pages(first: Opener, second: Opener) -> tuple[Writing, Writing] | None:
    if (one := writing_of(first)) and (other := writing_of(second)):
        return (one, other) if one.is_inverted == other.is_inverted else None
    return None
