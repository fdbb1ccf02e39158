"""Finding a border, banner or blurred pad that lies where the other picture goes on."""

from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.copies.proof.edit_fit import Area
from cbir_spark.copies.verification.difference import (
    FLOOR,
    Difference,
    clearly_greater,
    detail,
    magnitude,
)
from cbir_spark.copies.verification.overlap import likeness

SEAM = 3  # Pixels into which resampling spreads a surround.
_HIDDEN = 1 / 3  # Of a line. A surround can match the photo in part, and letters cover less.


class Surround(NamedTuple):
    inside: Area
    is_seconds: bool  # Whether the second picture has it, and not the first.


def find_surround(difference: Difference, is_whole: bool) -> Surround | None:
    """Find a surround in either picture. `is_whole` says that their frames coincide."""
    differs = difference.forward
    if max(differs.mean(axis=axis).max() for axis in (0, 1)) < _HIDDEN:
        return None
    first, second = detail(difference.edited), detail(difference.second)
    # A blurred pad has much the same colours as the photo, so unlike detail counts too.
    unlike = detail(difference.change) / (first + second + FLOOR / 2)
    inside = _peeled(np.maximum(difference.unexplained, unlike), difference)
    outside = np.ones(first.shape, bool)
    outside[inside] = False

    # One bar across a whole photo is a mark, and so is a band that the photo shows through.
    sides = sum(line.all() for line in (outside[0], outside[-1], outside[:, 0], outside[:, -1]))
    if sides <= is_whole or difference.unexplained[outside].mean() < _HIDDEN:
        return None
    alike = likeness(difference.first, difference.second)
    if clearly_greater(alike[inside].mean(), alike[outside].mean()) < 1:
        return None

    owner = clearly_greater(_seam(difference.second, inside), _seam(difference.first, inside))
    return Surround(inside, owner > 0) if owner else None


def _seam(picture: Floats, inside: Area) -> float:
    """Return the step out of the area over the steps beyond it. A photo that runs on has 1."""
    rows, columns = inside
    steps = []
    for lines, part in ((picture[:, columns], rows), (picture[rows].swapaxes(0, 1), columns)):
        for outward in (lines[part.start :: -1], lines[part.stop - 1 :]):
            if len(outward) > 1:
                sizes = magnitude(np.diff(outward[: 2 * SEAM], axis=0)).mean(axis=1)
                steps.append((sizes[0], sizes.min()))
    seam, beyond = np.mean(steps, axis=0) + FLOOR / 2
    return float(seam / beyond)


def _peeled(hidden: Floats, difference: Difference) -> Area:
    """Return what is left when the lines that are mostly hidden are peeled off each side."""
    # The middle half of each line is clear of the surround on the other two sides.
    rows, columns = (
        slice((3 * part.start + part.stop) // 4, (part.start + 3 * part.stop) // 4)
        for part in difference.content
    )
    down = _span(hidden[:, columns], difference.change[:, columns])
    return down, _span(hidden[rows].T, difference.change[rows].swapaxes(0, 1))


def _span(hidden: Floats, change: Floats) -> slice:
    """Return the rows that lie between the seams at the top and at the bottom."""
    shares, count = hidden.mean(axis=1), len(hidden)
    usual = np.median(shares[count // 4 : -count // 4])
    excess = shares - usual - (1 - usual) * _HIDDEN
    steps = magnitude(np.diff(change, axis=0)).mean(axis=1)

    def depth(way: int) -> int:
        rough = int(np.cumsum(np.r_[0, excess[::way][: count // 2 - 2 * SEAM]]).argmax())
        # Blurring has spread the difference inward, so the seam is the greatest step before it.
        start = max(rough - 2 * SEAM, 0)
        return start + 1 + int(steps[::way][start:rough].argmax()) if rough else 0

    return slice(depth(1), count - depth(-1))
