"""Place a picture's grey pixels in the units of its keypoints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np

from cbir_spark.arrays import Floats, Integers
from cbir_spark.features.keypoints.records import frame_of
from cbir_spark.imaging import thumbnail
from cbir_spark.parts.projective import jacobian, scaling

COLUMNS = ("thumbnail", "width", "height", "content_box", "border_colour")

_LARGEST_WITH_BORDER = 384  # Pixels a side.
_ALIAS_BLUR = 0.75  # In the grid's pixels. That also matches a thumbnail's own softness.
_OVERSAMPLING = 1.5  # This keeps interpolation from adding much blur.
# OpenCV counts from a pixel's centre, and we from its corner.
_CENTRES = scaling(1, 1, -0.5 - 0.5j)


class Canvas(NamedTuple):
    pixels: Integers  # No finer than the original's own.
    frame: complex

    @classmethod
    def of(cls, pixels: Integers, width: float, height: float) -> "Canvas":
        real = np.minimum(np.ceil([width, height]), pixels.shape[::-1]).astype(int).tolist()
        return cls(cv2.resize(pixels, real, interpolation=cv2.INTER_AREA), frame_of(width, height))

    @classmethod
    def of_thumbnail(cls, row: Mapping[str, Any]) -> "Canvas":
        """Build a canvas from a stored thumbnail, with its border put back."""
        picture, box = thumbnail.load(row["thumbnail"], "L"), np.reshape(row["content_box"], (2, 2))
        if row["border_colour"]:
            size = np.minimum(picture.size / (box[1] - box[0]), _LARGEST_WITH_BORDER).round()
            picture = thumbnail.with_border(picture, row, size.astype(int).tolist())
        return cls.of(np.asarray(picture), float(row["width"]), float(row["height"]))

    @property
    def to_pixels(self) -> Floats:
        height, width = self.pixels.shape
        return scaling(width / self.frame.real, height / self.frame.imag)

    def rendered(
        self, to_grid: Floats, near: complex, size: tuple[int, int], sharp: bool = False
    ) -> Floats:
        """Return the pixels warped by `to_grid`.

        They are first averaged down to suit the grid's scale at the place `near`.
        """
        shape = np.array(self.pixels.shape[::-1])
        wanted = np.linalg.norm(jacobian(to_grid, near), axis=0) * (
            self.frame.real,
            self.frame.imag,
        )
        coarser = np.rint(_OVERSAMPLING * wanted).clip(1, shape).astype(int).tolist()
        small = Canvas(cv2.resize(self.pixels, coarser, interpolation=cv2.INTER_AREA), self.frame)
        matrix = np.linalg.inv(_CENTRES) @ to_grid @ np.linalg.inv(small.to_pixels) @ _CENTRES
        values = small.pixels.astype(np.float32)
        if not sharp:  # Otherwise thin lines would break into dashes.
            across, down = _ALIAS_BLUR * np.sqrt((np.square(coarser / wanted) - 1).clip(0.01))
            values = cv2.GaussianBlur(values, (5, 5), across, sigmaY=down)
        return np.asarray(
            cv2.warpPerspective(values, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        )
