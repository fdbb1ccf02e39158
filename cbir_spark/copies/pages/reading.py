"""Whether two pages say the same. Where each has writing that the other lacks, they are two.

There is one measure: the ink that a page has beyond the other's, past what the two differ by along
their common strokes. So a clean pair shows one changed digit, and two rough scans still agree.
"""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers
from cbir_spark.copies.pages.registration import Registered
from cbir_spark.copies.pages.writing import INKED, glyphs

_LEGIBLE = 1 / 3  # The rest is ruled lines, pictures, dust and margins.
_BLUR = 0.7  # Pixels.
# A difference is measured against the other page's slope there, plus this, since a slip makes one.
_FLAT_SLOPE = 0.2
# The tolerance is some times a high quantile of those. The higher quantile may count changed words
# too, so it has the lower limit.
_QUANTILES, _TIMES, _LIMITS, _LEAST_TOLERANCE = (0.9, 0.99), (1.5, 2), (0.6, 0.3), 0.06
_LACKING = 0.4  # Of a stroke's ink. An opaque stamp lightens the strokes under it by less.
_LOPSIDED = 0.1  # So much of one page's extra ink may show as the other's, as beside a stamp.
# Extra ink, as shares of a square as high as a glyph. All are multiplied by the tolerance.
_PART_OF_A_STROKE, _STROKES, _WORD = 0.03, 0.09, 1
_WORD_LENGTH, _CELLS_IN_A_GLYPH = 4, 3
_PRIOR = 0.001  # The weight of a usual stroke, which decides where two pages share none.
_PLACES_CHECKED = 12
_SLIPS = list(product(range(-2, 3), repeat=2))  # Pixels down and across.
_ALL = slice(None)


@dataclass(frozen=True)
class Reading:
    is_overwritten: bool  # Whether they have different writing in one place.
    adds: tuple[bool, bool]  # Whether each has a word where the other has none.

    @property
    def differs(self) -> bool:
        return self.is_overwritten or all(self.adds)

    def reversed(self) -> "Reading":
        return Reading(self.is_overwritten, self.adds[::-1])


def read(pages: Registered) -> Reading | None:
    """Return None unless much of one page's ink is writing that can be compared."""
    if (sides := _sides(pages)) is None:
        return None
    return Reading(_is_overwritten(*sides), (sides[0].adds(), sides[1].adds()))


def is_plainly_overwritten(pages: Registered) -> bool:
    """Say whether two pages differ by so much that a coarse registration can be trusted."""
    sides = _sides(pages)
    return sides is not None and _is_overwritten(*sides, _STROKES)


def _sides(pages: Registered) -> "tuple[_Side, _Side] | None":
    glyph, inks = pages.glyph, (pages.first, pages.second)
    written = [glyphs(ink, glyph, pages.margins) for ink in inks]
    shares = [
        np.count_nonzero(one) / max(int(np.count_nonzero(ink > INKED)), 1)
        for one, ink in zip(written, inks, strict=True)
    ]
    if min(shares) == 0 or max(shares) < _LEGIBLE:
        return None
    one, other = (cv2.GaussianBlur(ink, (0, 0), _BLUR) for ink in inks)
    ours, theirs = _strengths(one, other, glyph)
    first = _Side(written[0], (one, other), (ours, theirs), glyph)
    return first, _Side(written[1], (other, one), (theirs, ours), glyph)


def _strengths(one: Floats, other: Floats, glyph: float) -> list[Floats]:
    """Return, for each cell of a glyph's size, how dark each page has the strokes of both."""
    size = [max(round(side / glyph), 1) for side in one.shape[::-1]]
    shared = np.square(np.minimum(one, other))
    weight, *sums = (
        cv2.blur(cv2.resize(values, size, interpolation=cv2.INTER_AREA), (3, 3)) + _PRIOR
        for values in (shared, one * shared, other * shared)
    )
    return [(total / weight).clip(INKED) for total in sums]


class _Side:
    """One page's written pixels, beside the other page. Each pair holds its own value first."""

    def __init__(
        self,
        is_written: Flags,
        inks: tuple[Floats, Floats],
        strengths: tuple[Floats, Floats],
        glyph: float,
    ) -> None:
        (ink, self._other), self.glyph = inks, glyph
        self._places = np.array(np.divmod(np.flatnonzero(is_written), ink.shape[1]))
        self._slopes = cv2.morphologyEx(self._other, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        cells = tuple((self._places.T * strengths[0].shape // ink.shape).T)
        self._ink = ink[tuple(self._places)] / strengths[0][cells]
        # Where the other page is the darker, that may be a stamp, which must not dim its strokes.
        self._gain = 1 / np.minimum(*strengths)[cells]
        difference, slope = self._differences(_ALL, (0, 0))
        usual = np.minimum(np.quantile(difference / slope, _QUANTILES) * _TIMES, _LIMITS)
        self.tolerance = float(usual.max(initial=_LEAST_TOLERANCE))

    def _differences(self, some: slice | Integers, slip: tuple[int, ...]) -> tuple[Floats, Floats]:
        places, gain = tuple((self._places[:, some].T + slip).T), self._gain[some]
        slope = _FLAT_SLOPE + gain * self._slopes[places]
        return self._ink[some] - gain * self._other[places], slope

    def extra(self, some: slice | Integers = _ALL, slip: tuple[int, ...] = (0, 0)) -> Floats:
        """Return the ink that some pixels have beyond the other page's, taken a `slip` further."""
        difference, slope = self._differences(some, slip)
        beyond = (difference - self.tolerance * slope).clip(0) / self.glyph**2
        return np.asarray(beyond * (difference > _LACKING * self._ink[some]))

    def sums(self, values: Floats, length: int) -> Floats:
        """Add up the pixels' values in every window of `length` glyphs a side."""
        cell = self.glyph / _CELLS_IN_A_GLYPH
        shape = [int(side / cell) + 1 for side in self._other.shape]
        cells = np.ravel_multi_index(tuple((self._places / cell).astype(int)), shape)
        grid = np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)
        size = (length * _CELLS_IN_A_GLYPH,) * 2
        return np.asarray(cv2.boxFilter(grid, -1, size, None, None, False, cv2.BORDER_CONSTANT))

    def adds(self) -> bool:
        is_bare = self._other[tuple(self._places)] < INKED
        return bool(self.sums(self.extra() * is_bare, _WORD_LENGTH).max() >= _WORD * self.tolerance)

    def within(self, length: int, middle: Floats) -> Integers:
        """Return the pixels that lie in a window of `length` glyphs a side."""
        return np.flatnonzero(abs(self._places.T - middle).max(axis=1) <= length * self.glyph / 2)

    def best_slip(self, some: Integers) -> tuple[int, ...]:
        return min(_SLIPS, key=lambda slip: np.square(self._differences(some, slip)[0]).sum())


def _is_overwritten(first: _Side, second: _Side, least: float = _PART_OF_A_STROKE) -> bool:
    """Say whether both have extra ink in one place, after aligning it again in case of a fold."""
    needed = least * max(first.tolerance, second.tolerance)
    both = _mutual(first.sums(first.extra(), 1), second.sums(second.extra(), 1))
    for _ in range(_PLACES_CHECKED):
        _, most, _, (x, y) = cv2.minMaxLoc(both)
        if most < needed:
            return False
        middle = (np.array([y, x]) + 0.5) * first.glyph / _CELLS_IN_A_GLYPH
        down, across = first.best_slip(first.within(3, middle))
        ours = first.extra(first.within(1, middle), (down, across))
        theirs = second.extra(second.within(1, middle), (-down, -across))
        if _mutual(ours.sum(), theirs.sum()) >= needed:
            break
        cv2.circle(both, (x, y), _CELLS_IN_A_GLYPH, (0,), cv2.FILLED)
    return True


def _mutual(one: Floats, other: Floats) -> Floats:
    return np.asarray(np.minimum(one, other) - _LOPSIDED * np.maximum(one, other))
