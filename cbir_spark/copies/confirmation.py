"""Letting the files of a matched pair confirm or refute what their thumbnails suggest.

The proof comes first, since a re-save needs no reading. Then pages are read. A rough match stands
only if one of those confirms it, and any other stands unless the reading refutes it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cbir_spark.copies import comparison
from cbir_spark.copies.comparison import Comparison, Opener
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.pages.ink_layout import may_be_a_page
from cbir_spark.copies.pages.proofreading import Proofread, proofread
from cbir_spark.copies.pages.reading import Reading
from cbir_spark.copies.proof import relation
from cbir_spark.copies.proof.sameness import Change
from cbir_spark.errors import Rejection, UnreadableError

_TWO_PAGES = Rejection("writing: each has some that the other lacks, so they are two pages")


def settled(proved: Comparison, are_pages: Callable[[], bool], *openers: Opener) -> Proofread:
    """Return what the files make of a match. `are_pages` spares a photo the reading."""
    if proved.proof.is_same_picture or not are_pages():
        return Proofread(proved.match)
    found = proofread(proved.match, *openers)
    if found.match.is_rough and not found.reading and proved.proof.change == Change.CONTENT:
        return _marked(found.match, *openers) or found
    return found


def _marked(match: CopyMatch, first: Opener, second: Opener) -> Proofread | None:
    """Confirm print that is too small to read, if the pages differ only where one is bare."""
    with suppress(UnreadableError):
        if sum(marks := relation.marks(first(), second())) == 1:
            match = replace(match, is_rough=False, is_proofread=True, marks=marks)
            return Proofread(match, Reading(False, marks))
    return None


def confirm(match: CopyMatch, thumbnail: bytes, *openers: Opener) -> Comparison | Rejection | None:
    """Compare one pair's files. `thumbnail` is that of either picture.

    Return None for a rough match of which the files show nothing.
    """
    proved = comparison.proved(match, *openers)
    found = settled(proved, lambda: may_be_a_page(thumbnail), *openers)
    if not found.is_copy:
        return _TWO_PAGES if found.reading else None
    return comparison.with_overlays(Comparison(found.match, proved.proof), *openers)
