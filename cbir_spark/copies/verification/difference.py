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
_SLIP = 0.3  # Of the detail: what an alignment that is out by part of a pixel leaves.
_TIMES_USUAL = 3  # Of the pair's own median misfit.
_ONE_SIDED = 2  # Times the other picture's figure. Two different captions come out about equal.


class Difference:
    """`content` is the area in which the two are expected to agree."""

    def __init__(self, first: Floats, second: Floats, content: Area = EVERYWHERE) -> None:
        self.first, self.second, self.content = first, second, content
        self.edited = EditFit(first, second, content).edited()  # The first, made like the second.
        self.change = second - self.edited

    @cached_property
    def unexplained(self) -> Flags:
        """Where the two differ in both directions. Blur and clipping are explained in one."""
        shared = np.minimum(detail(self.first), detail(self.second))

        def stands_out(change: Floats) -> Flags:
            misfit = magnitude(blurred(change))
            usual = np.median((misfit / (shared + FLOOR))[self.content]) * (shared + FLOOR)
            return np.asarray(misfit > FLOOR + _SLIP * shared + _TIMES_USUAL * usual)

        differs = stands_out(self.change)
        if differs.any():
            undone = EditFit(self.second, self.first, self.content).edited()
            differs &= stands_out(self.first - undone)
        return differs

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
        """The same, by which picture varies less there. Ink takes contrast from what it covers."""
        first, second = (
            float(picture[overlay].var(axis=0).mean()) + FLOOR**2
            for picture in (self.edited, self.second)
        )
        return clearly_greater(first, second)


def clearly_greater(one: float, other: float) -> int:
    """Return 1 if `one` is, -1 if `other` is, and else 0."""
    return int(one > _ONE_SIDED * other) - int(other > _ONE_SIDED * one)


def blurred(values: Floats) -> Floats:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), _BLUR))


def magnitude(change: Floats) -> Floats:
    """Return the root mean square over the channels."""
    return np.asarray(np.sqrt(np.square(change) @ np.full(3, 1 / 3, np.float32)))


def detail(picture: Floats) -> Floats:
    """Return the local amplitude of the finest detail."""
    return blurred(magnitude(picture - blurred(picture)))
