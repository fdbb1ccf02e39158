"""Laying a copy on its original, and finding where the two differ most, for a person to look at."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.verification.warping import between, from_file, refined, warped

_REFINED_AT, _ECC_STEPS = 256, 20  # The first is in pixels a side.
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
        """Lay two pictures on each other, which are whole and upright at any size."""
        small = _within(first, _REFINED_AT**2), _within(second, _REFINED_AT**2)
        guesses = [match.frame_to_frame, match.alignment, _refined(*small, match)]
        matches = (replace(match, alignment=one) for one in guesses if one is not None)
        best = min((cls._laid(*small, one) for one in matches), key=cls._misfit)
        return cls._laid(first, second, replace(match, alignment=best.alignment))

    @classmethod
    def _laid(cls, first: Integers, second: Integers, match: CopyMatch) -> "Overlay":
        zoom = abs(np.linalg.det(between(first, second, match)))
        first = _within(first, first[..., 0].size * zoom)
        second = _within(second, second[..., 0].size / zoom)
        warp, area = between(first, second, match), np.ones(second.shape[:2], np.uint8)
        laid = warped(second, warp, first)
        covered = warped(area, warp, first, border=cv2.BORDER_CONSTANT)
        return cls(first, laid, cv2.erode(covered, _RIM) > 0, match.alignment)

    def worst_place(self) -> tuple[float, float]:
        """Return where they differ most, tone aside, as shares of the first's width and height."""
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
        """Return the second, with each channel's mean and spread made those of the first."""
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
    """Return how far each value lies outside the other picture's range around it."""
    outside = np.maximum(one - cv2.dilate(other, _SLACK), cv2.erode(other, _SLACK) - one)
    return np.asarray(outside.clip(0))


def _within(picture: Integers, area: float) -> Integers:
    scale = min((area / picture[..., 0].size) ** 0.5, 1)
    size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA))


def _refined(first: Integers, second: Integers, match: CopyMatch) -> Floats:
    start, end = map(from_file, (first, second), match.shapes)
    warp = refined(first, second, between(first, second, match), _ECC_STEPS)
    return np.asarray(np.linalg.inv(end) @ warp @ start)
