"""Where the ink lies on a page's thumbnail, whatever the scanner's margins, tone and tilt."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers
from cbir_spark.copies.copy_match import CopyMatch, Shape
from cbir_spark.copies.pages.writing import has_dark_ground
from cbir_spark.copies.verification import refinement
from cbir_spark.copies.verification.thumbnails import Record
from cbir_spark.imaging import thumbnail
from cbir_spark.imaging.decode import SIDE

COLUMNS = ("content_hash", "thumbnail", "width", "height", "content_box")

_BLOCK = 13  # Pixels. No line of writing is so thick.
# With its writing taken out, a page is level over most of its area, as one photo in four is.
_LEVEL_STEP, _LEVEL_SHARE = 2, 0.55
_PAPER = 0.47  # The luminance of the dimmest.
_DARK, _DARK_SHARE = 0.7, 0.05  # Of the paper's level, and of the area that may be so dark.
_GRAIN = 0.15  # Of a usual stroke.
_POSITIONS = (np.arange(SIDE) + 0.5) / SIDE - 0.5
_TAPER = ((0.5 - abs(_POSITIONS)) / 0.06).clip(0, 1).astype(np.float32)
_WINDOW = np.outer(_TAPER, _TAPER)  # It hides the paper's edges.
_TILTS = np.radians(np.arange(-5, 5.1, 0.5))
_ENDS = np.array([0.04, 0.08])  # The ink's extent goes by these quantiles, which dust cannot move.
_EXTENT = 1.25
_FREQUENCIES = 12
_WHITENING = np.hypot(*np.mgrid[:_FREQUENCIES, :_FREQUENCIES]) ** 0.8
_TURNS = [np.linalg.matrix_power([[0, -1, 0], [1, 0, 0], [0, 0, 1]], turn) for turn in range(4)]
SIGNATURES = len(_TURNS), _FREQUENCIES**2  # Their shape, for one page.
_REFINEMENTS = ((24, 4), (64, 6))  # Cells and steps.
_LEAST_CORRELATION = 0.35  # Two scans of dense print may fit as badly as this.


def may_be_a_page(stored_thumbnail: bytes) -> bool:
    """Say whether a picture is plain enough, apart from thin marks, for its file to be asked."""
    return _is_plain(thumbnail.grey(stored_thumbnail))


def _is_plain(grey: Integers) -> bool:
    ground = _ground(255 - grey if has_dark_ground(grey) else grey)
    steps = cv2.morphologyEx(ground, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return bool((steps <= _LEVEL_STEP).mean() >= _LEVEL_SHARE)


def may_be_paper(layouts: Floats) -> Flags:
    """Say, from the stored layouts alone, which pictures are light and even enough."""
    low, middle, high = np.quantile(layouts[:, 1:-1, 1:-1], (0.2, 0.5, 0.8), axis=(1, 2))
    return np.asarray((middle >= _PAPER) & (low >= _DARK * high))


@dataclass(frozen=True)
class InkLayout:
    ink: Floats  # (row, column), from 0 to 100.
    shape: Shape

    @classmethod
    def of(cls, record: Record) -> "InkLayout | None":
        """Return None unless the picture is thin dark marks on light paper."""
        grey = thumbnail.grey(record["thumbnail"])
        if not _is_plain(grey):
            return None
        ground = _ground(grey).astype(np.float32)
        paper = float(np.median(ground))
        # What is dark and reaches the frame is the scanner's bed.
        is_dark = np.pad(grey < _DARK * paper, 1, constant_values=True).view(np.uint8)
        parts = cv2.connectedComponents(is_dark)[1]
        bed = cv2.dilate((parts == parts[0, 0])[1:-1, 1:-1].view(np.uint8), np.ones((7, 7))) > 0
        ink = (1 - grey / (ground + 1)).clip(0) * ~bed
        if not ink.any() or ((ground < _DARK * paper) & ~bed).mean() > _DARK_SHARE:
            return None
        usual = (ink**3).sum() / (ink**2).sum()
        ink = 100 * (ink / usual - _GRAIN).clip(0, 1) * _WINDOW
        return cls(ink, Shape.of(record))

    @cached_property
    def frame(self) -> Floats:
        """The map from a level box around the ink to the thumbnail. Both run from -0.5 to 0.5."""
        rows, columns = np.nonzero(self.ink)
        weights, size = self.ink[rows, columns], np.array(self.shape.content_size)
        places = _POSITIONS[[columns, rows]] * size[:, None]

        def levelled(tilt: float) -> Floats:
            return np.asarray(np.array([[1, tilt], [-tilt, 1]]) @ places)

        def sharpness(tilt: float) -> float:
            lines = (levelled(tilt) / size[:, None] + 1).clip(0, 2) * 4 * SIDE
            profiles = np.array(
                [np.bincount(one, weights, 8 * SIDE + 1) for one in lines.astype(int)]
            )
            return float(np.square(np.diff(cv2.GaussianBlur(profiles, (19, 1), 3))).sum())

        tilt = max(_TILTS, key=sharpness)
        box = np.eye(3)
        for axis, along in enumerate(levelled(tilt)):
            order = along.argsort()
            shares = weights[order].cumsum() / weights.sum()
            low, high = (
                np.interp(ends, shares, along[order]).mean() for ends in (_ENDS, 1 - _ENDS)
            )
            box[axis, axis], box[axis, 2] = _EXTENT * (high - low) + 1, (low + high) / 2
        turn = np.array([[1, -tilt, 0], [tilt, 1, 0], [0, 0, 1]])
        return np.asarray(np.diag([*1 / size, 1]) @ turn @ box)

    @cached_property
    def signatures(self) -> Floats:
        """(turn, value): whitened cosine coefficients of the ink in its box, of unit length."""
        views = (refinement.aligned_view(self.ink, self.frame @ turn, 32) for turn in _TURNS)
        found = np.array(
            [cv2.dct(view)[:_FREQUENCIES, :_FREQUENCIES] * _WHITENING for view in views]
        )
        found = found.reshape(SIGNATURES)
        return np.asarray(found / (np.linalg.norm(found, axis=1, keepdims=True) + 1e-6), np.float32)


def align(first: Record, second: Record) -> CopyMatch | None:
    """Lay two pages' ink on each other. Only their files can say whether they are one page."""
    found = aligned(InkLayout.of(first), InkLayout.of(second))
    return found[1] if found else None


def aligned(one: InkLayout | None, other: InkLayout | None) -> tuple[float, CopyMatch] | None:
    """Return the same, after the most ink that each has in some place and the other lacks."""
    if one is None or other is None:
        return None
    turn = _TURNS[int((other.signatures @ one.signatures[0]).argmax())]
    alignment = other.frame @ turn @ np.linalg.inv(one.frame)
    for cells, steps in _REFINEMENTS:
        alignment, correlation = refinement.refine(one.ink, other.ink, alignment, cells, steps)
        if correlation < _LEAST_CORRELATION:
            return None
    views = refinement.own_view(one.ink, SIDE), refinement.aligned_view(other.ink, alignment, SIDE)
    in_pixels = other.shape.from_content @ alignment @ np.linalg.inv(one.shape.from_content)
    return _conflict(*views), CopyMatch(
        correlation, in_pixels, (one.shape, other.shape), is_rough=True
    )


def _conflict(one: Floats, other: Floats) -> float:
    shared = np.minimum(one, other)
    ours, theirs = (cv2.blur(ink * shared, (2 * _BLOCK,) * 2) + 10 for ink in (one, other))
    inks = one, other * ours / theirs
    extras = (ink - cv2.dilate(rest, np.ones((3, 3))) for ink, rest in (inks, inks[::-1]))
    return min(float(cv2.blur(extra.clip(0) * _WINDOW, (3, 3)).max()) for extra in extras)


def _ground(grey: Integers) -> Integers:
    """Take the thin dark marks out. A dark bar along the frame is none."""
    padded = np.pad(cv2.blur(grey, (3, 3)), _BLOCK, mode="edge")
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((_BLOCK, _BLOCK), np.uint8))
    return np.ascontiguousarray(closed[_BLOCK:-_BLOCK, _BLOCK:-_BLOCK])
