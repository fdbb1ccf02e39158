"""Where two aligned pictures differ beyond any global edit, and in which of them the cause lies.

Pictures come as (row, column, RGB), in levels from 0 to 255.
"""

from functools import cached_property

import cv2
import numpy as np

from cbir_spark.arrays import Flags, Floats
from cbir_spark.copies.proof.edit_fit import EVERYWHERE, Area, EditFit

FLOOR = 2.0  # Levels by which flat areas differ after an ordinary save.
_BLUR = 1.0  # Pixels. It averages out noise, and leaves the strokes of small letters.
_KERNEL = 7, 7
_SLIP = 0.3  # Of the detail: what an alignment that is out by part of a pixel leaves.
_TIMES_USUAL = 3  # Of the pair's own median misfit.
_STRIDE = 3  # Pixels between those that the median is taken of.
_ONE_SIDED = 2  # Times the other picture's figure. Two different captions come out about equal.


class Difference:
    """`content` is the area in which the two are expected to agree."""

    def __init__(self, first: Floats, second: Floats, content: Area = EVERYWHERE) -> None:
        self.first, self.second, self.content = first, second, content
        self._shared_detail = np.minimum(detail(first), detail(second))

    @cached_property
    def edited(self) -> Floats:
        """The first picture, made like the second."""
        return EditFit(self.first, self.second, self.content).edited()

    @cached_property
    def change(self) -> Floats:
        return self.second - self.edited

    @cached_property
    def unedited(self) -> Flags:
        """Where the two differ as they are, which takes no fit to find."""
        return np.asarray(magnitude(blurred(self.second - self.first)) > self._allowance)

    @cached_property
    def forward(self) -> Flags:
        """Where the second differs from the edited first."""
        return self._stands_out(self.change)

    @cached_property
    def unexplained(self) -> Flags:
        """Where the two differ in both directions. Blur and clipping are explained in one."""
        undone = EditFit(self.second, self.first, self.content).edited()
        return self.forward & self._stands_out(self.first - undone)

    @property
    def _allowance(self) -> Floats:
        return FLOOR + _SLIP * self._shared_detail

    def _stands_out(self, change: Floats) -> Flags:
        misfit, scale = magnitude(blurred(change)), self._shared_detail + FLOOR
        usual = np.median((misfit / scale)[self.content][::_STRIDE, ::_STRIDE])
        return np.asarray(misfit > self._allowance + _TIMES_USUAL * usual * scale)

    def outlined_in(self, overlay: Flags) -> int:
        """Return 1 if the overlay is the second picture's, -1 if the first's, and 0 in doubt.

        One picture has a step along its outline, where the photo in the other runs on. This holds
        over busy detail too, where an overlay hides more edges than it brings.
        """
        change = blurred(self.change)
        direction = change / (magnitude(change)[..., None] + FLOOR)
        inward = np.array(np.gradient(blurred(overlay.astype(np.float32))))[..., None] * direction
        first, second = (
            float(np.vdot(inward, np.gradient(picture, axis=(0, 1))))
            for picture in (-self.edited, self.second)
        )
        return clearly_greater(second, first)

    def dulled_in(self, overlay: Flags) -> int:
        """Return the same, by which picture varies less. Ink takes contrast from what it covers."""
        first, second = (
            float(picture[overlay].var(axis=0).mean()) + FLOOR**2
            for picture in (self.edited, self.second)
        )
        return clearly_greater(first, second)


def clearly_greater(one: float, other: float) -> int:
    """Return 1 if `one` is, -1 if `other` is, and else 0."""
    return int(one > _ONE_SIDED * other) - int(other > _ONE_SIDED * one)


def blurred(values: Floats) -> Floats:
    return np.asarray(cv2.GaussianBlur(values, _KERNEL, _BLUR))


def magnitude(change: Floats) -> Floats:
    """Return the root mean square over the channels."""
    return np.asarray(np.sqrt(cv2.transform(np.square(change), np.full((1, 3), 1 / 3))))


def detail(picture: Floats) -> Floats:
    """Return the local amplitude of the finest detail."""
    return blurred(magnitude(picture - blurred(picture)))
