"""What one of two files has laid over the picture that they share: a mark, or a surround."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from cbir_spark.arrays import Flags
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.proof.edit_fit import Area
from cbir_spark.copies.verification.difference import Difference, blurred, magnitude
from cbir_spark.copies.verification.overlap import Overlap, overlap
from cbir_spark.copies.verification.surrounds import SEAM, find_surround
from cbir_spark.errors import BadImageError
from cbir_spark.imaging.filters import one_thread
from cbir_spark.imaging.image_file import ImageFile

_SMALLEST_MARK = 0.002  # Of the picture. Less, such as one digit, is a difference in detail.
_STROKE = np.ones((5, 5), np.uint8)  # As far as a stroke's blur reaches.
_SPECK = np.ones((3, 3), np.uint8)
_LETTER = 4.0  # Pixels of blur over which lost detail cancels out, and ink does not.
_ONE_WAY = 2 / 3  # Of the change. Lost detail mostly leaves under half, and one ink nearly all.

# Gives 1 if the files show that the first came first, -1 if the second did, and else 0. Its
# argument asks for firm signs only, as in relation.likely_order.
Order = Callable[[bool], int]


@one_thread()
def settle(match: CopyMatch, first: ImageFile, second: ImageFile, order: Order) -> CopyMatch:
    """Return the match with its marks, and any surround that takes the place of some picture."""
    try:
        both = overlap(match, first, second)
    except BadImageError:
        return match
    if both is None:
        return match
    difference = Difference(*both.pictures, both.content)
    # Each takes a fit more than the one before, and most edits end at the first or the second.
    if not (_is_an_overlay(difference.unedited) and _is_an_overlay(difference.forward)):
        return replace(match, marks=(False, False))
    if surround := find_surround(difference, match.is_whole):
        if surround.is_seconds:
            match = _set_in(match, both, surround.inside)
        else:
            match = _set_in(match.reversed(), both.reversed(), surround.inside).reversed()
        # The seam would pass for a mark, and the surround has swayed the fit.
        one, other = (part[surround.inside][SEAM:-SEAM, SEAM:-SEAM] for part in both.pictures)
        difference = Difference(one, other)
    owner = _owner_of_mark(difference, order)
    return replace(match, marks=(owner < 0, owner > 0))


def _set_in(match: CopyMatch, both: Overlap, inside: Area) -> CopyMatch:
    """Return the match of a second picture that shows the first only in this area."""
    is_plain = match.shapes[1].has_border
    return replace(match, windows=(None, both.in_second(inside)), framed=(False, not is_plain))


def _owner_of_mark(difference: Difference, order: Order) -> int:
    """Return 1 if only the second picture is marked, -1 if only the first is, and else 0."""
    if not (_is_an_overlay(difference.forward) and _is_an_overlay(difference.unexplained)):
        return 0
    if not (mark := _strokes(difference)).any():
        return 0
    owner = difference.outlined_in(mark) or difference.dulled_in(mark)
    # A blurred face, or white ink on snow, leaves detail in only the original. Ink misleads the
    # weaker signs of which file came first, so they count only where there is none.
    return 0 if owner and order(_is_one_ink(difference)) == -owner else owner


def _is_an_overlay(differs: Flags) -> bool:
    """Say whether enough differs, apart from the rim and the specks at which filters err."""
    inner = differs[SEAM:-SEAM, SEAM:-SEAM].astype(np.uint8)
    if not inner.size:
        return False
    return bool(cv2.morphologyEx(inner, cv2.MORPH_OPEN, _SPECK).mean() >= _SMALLEST_MARK)


def _strokes(difference: Difference) -> Flags:
    """Return the mark within its half maximum, where its outline was before any blur."""
    size = magnitude(blurred(difference.change))
    core = difference.unexplained & (2 * size > cv2.dilate(size, _STROKE))
    # A hole is where the photo happens to have the mark's colour, and outlines the photo's detail.
    return np.asarray(cv2.morphologyEx(core.astype(np.uint8), cv2.MORPH_CLOSE, _SPECK), bool)


def _is_one_ink(difference: Difference) -> bool:
    """Say whether the change goes mostly one way, as it does under a mark of one colour."""
    change, mark = difference.change, difference.unexplained
    net, gross = (cv2.GaussianBlur(part, (0, 0), _LETTER) for part in (change, magnitude(change)))
    return bool(magnitude(net)[mark].sum() > _ONE_WAY * gross[mark].sum())
