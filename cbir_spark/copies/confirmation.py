"""Letting the files of a matched pair confirm or refute what their thumbnails suggest.

The proof comes first, since a re-save needs no reading. Then pages are read. A rough match stands
only if one of those two confirms it, and any other stands unless the reading refutes it.
"""

from collections.abc import Callable

from cbir_spark.copies import comparison
from cbir_spark.copies.comparison import Comparison, Opener
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.pages.ink_layout import may_be_a_page
from cbir_spark.copies.pages.proofreading import Proofread, proofread
from cbir_spark.errors import Rejection

_TWO_PAGES = Rejection("writing: each has some that the other lacks, so they are two pages")


def settled(proved: Comparison, are_pages: Callable[[], bool], *openers: Opener) -> Proofread:
    """Return what the files make of a match. `are_pages` spares a photo the reading."""
    if proved.proof.is_same_picture or not are_pages():
        return Proofread(proved.match)
    return proofread(proved.match, *openers)


def confirm(match: CopyMatch, thumbnail: bytes, *openers: Opener) -> Comparison | Rejection | None:
    """Compare one pair's files. `thumbnail` is that of either picture.

    Return None for a rough match of which the files show nothing.
    """
    proved = comparison.proved(match, *openers)
    found = settled(proved, lambda: may_be_a_page(thumbnail), *openers)
    if not found.is_copy:
        return _TWO_PAGES if found.reading else None
    return comparison.with_overlays(Comparison(found.match, proved.proof), *openers)
