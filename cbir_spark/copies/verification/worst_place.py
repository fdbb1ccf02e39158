"""Laying a copy on its original, and finding where the two differ most, for a person to look at."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers
from cbir_spark.copies.copy_match import CopyMatch, Shape

_REFINED_AT = 256  # Pixels a side.
_REFINEMENT = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-5
_SLACK = np.ones((3, 3), np.uint8)  # An edge may lie a pixel off.
_SHARE_WITHOUT_SLACK = 0.25  # Within fine print, nearly any level has its like a pixel away.
_BLUR = 1.5  # Pixels. It sets a stroke above a speck.
_RIM = np.ones((7, 7), np.uint8)  # Of the overlap, where resampling mixes in the outside.
_TONE_STEP = 4  # The tones are matched on every fourth row and column.


@dataclass(frozen=True)
class Overlay:
    """Both pictures in the first one's frame, no finer than the coarser of them."""

    first: Integers  # (row, column, RGB)
    second: Integers
    overlap: Flags
    alignment: Floats  # From the first original's pixels to the second's.

    @classmethod
    def of(cls, first: Integers, second: Integers, match: CopyMatch) -> "Overlay":
        """The pictures are whole and upright, at any size."""
        small = _within(first, _REFINED_AT**2), _within(second, _REFINED_AT**2)
        guesses = [_frame_to_frame(match), match.alignment, _refined(*small, match)]
        tried = (cls._laid(*small, match.shapes, one) for one in guesses if one is not None)
        best = min(tried, key=cls._misfit)
        return cls._laid(first, second, match.shapes, best.alignment)

    @classmethod
    def _laid(
        cls, first: Integers, second: Integers, shapes: tuple[Shape, Shape], alignment: Floats
    ) -> "Overlay":
        zoom = abs(np.linalg.det(_between(first, second, shapes, alignment)))
        first = _within(first, first[..., 0].size * zoom)
        second = _within(second, second[..., 0].size / zoom)
        warp, size = _between(first, second, shapes, alignment)[:2], first.shape[1::-1]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        laid = cv2.warpAffine(second, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        covered = cv2.warpAffine(np.ones(second.shape[:2], np.uint8), warp, size, flags=flags)
        return cls(first, laid, cv2.erode(covered, _RIM) > 0, alignment)

    def worst_place(self) -> tuple[float, float]:
        """Across and down, as shares of the first's sides. A change of tone is set aside."""
        first, second = self.first.astype(np.float32), self._retoned()
        beyond = np.maximum(_beyond(first, second), _beyond(second, first))
        difference: Any = beyond + _SHARE_WITHOUT_SLACK * abs(first - second)
        score = cv2.GaussianBlur(difference, (0, 0), _BLUR) @ np.ones(3, np.float32) * self.overlap
        row, column = np.unravel_index(score.argmax(), score.shape)
        return (int(column) + 0.5) / score.shape[1], (int(row) + 0.5) / score.shape[0]

    def _misfit(self) -> float:
        differences = abs(self.first - self._retoned())[self.overlap]
        return float(differences.mean()) if differences.size else np.inf

    def _retoned(self) -> Floats:
        """The second, with each channel's mean and spread made those of the first."""
        some = np.s_[::_TONE_STEP, ::_TONE_STEP]
        mask = self.overlap[some].astype(np.uint8)
        (mean, spread), (own_mean, own_spread) = (
            np.reshape(cv2.meanStdDev(np.ascontiguousarray(one[some]), mask=mask), (2, 3))
            for one in (self.first, self.second)
        )
        gain = (spread + 1) / (own_spread + 1)
        offset = mean - gain * own_mean
        return np.asarray(self.second * gain.astype(np.float32) + offset.astype(np.float32))


def _beyond(one: Floats, other: Floats) -> Floats:
    """How far each value lies outside the range that the other picture has around it."""
    outside = np.maximum(one - cv2.dilate(other, _SLACK), cv2.erode(other, _SLACK) - one)
    return np.asarray(outside.clip(0))


def _within(picture: Integers, area: float) -> Integers:
    scale = min((area / picture[..., 0].size) ** 0.5, 1)
    size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA))


def _from_original(picture: Integers, shape: Shape) -> Floats:
    """To OpenCV's coordinates, in which a pixel's centre is a whole number."""
    across, down = picture.shape[1] / shape.width, picture.shape[0] / shape.height
    return np.array([[across, 0, -0.5], [0, down, -0.5], [0, 0, 1]])


def _between(
    first: Integers, second: Integers, shapes: tuple[Shape, Shape], alignment: Floats
) -> Floats:
    start, end = map(_from_original, (first, second), shapes)
    return np.asarray(end @ alignment @ np.linalg.inv(start))


def _frame_to_frame(match: CopyMatch) -> Floats | None:
    """Thumbnails align only to within several of a large file's pixels."""
    start, end = (np.diag([shape.width, shape.height, 1]) for shape in match.shapes)
    exact = (np.linalg.inv(end) @ match.alignment @ start).round()
    is_whole = match.is_whole and np.linalg.det(exact) != 0
    return np.asarray(end @ exact @ np.linalg.inv(start)) if is_whole else None


def _refined(first: Integers, second: Integers, match: CopyMatch) -> Floats | None:
    """By enhanced correlation."""
    warp = _between(first, second, match.shapes, match.alignment).astype(np.float32)
    greys = (cv2.cvtColor(one, cv2.COLOR_RGB2GRAY) for one in (first, second))
    with suppress(cv2.error):  # It has not converged.
        warp[:2] = cv2.findTransformECC(*greys, warp[:2].copy(), cv2.MOTION_AFFINE, _REFINEMENT)[1]
        start, end = map(_from_original, (first, second), match.shapes)
        return np.asarray(np.linalg.inv(end) @ warp @ start)
    return None
