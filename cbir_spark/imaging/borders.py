"""Find the picture inside a plain border."""

from typing import Any

import numpy as np
from PIL import Image, ImageChops

from cbir_spark.arrays import Flags

Box = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the image
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)

_TOLERANCE = 12  # Grey levels: above JPEG noise in a flat area.
_SMALLEST_SIDE = 4  # Pixels: less than this is a speck, not a picture.
SMALL_OBJECT = 0.2  # Of the image's area.
_OBJECT_MARGIN = 0.1  # Of the object's size.
_PAPER, _PRINT = 200, 60  # Grey levels: paper is lighter, and text darkens it by less on average.


def find_content(image: Image.Image) -> tuple[Box, str | None]:
    """Return the box that a plain border encloses, and the border's colour, as #rrggbb.

    A border lies on two opposite sides. One plain side alone is usually sky.
    """
    width, height = image.size
    pixels: Any = image.load()
    corners = [pixels[x, y] for x in (0, width - 1) for y in (0, height - 1)]
    levels = list(zip(*corners, strict=True)) if image.mode == "RGB" else [tuple(corners)]
    if any(max(band) - min(band) > _TOLERANCE for band in levels):
        return WHOLE, None

    colour = tuple(round(sum(band) / 4) for band in levels)
    plain = Image.new(image.mode, image.size, colour)
    difference = np.asarray(ImageChops.difference(image, plain).convert("L"))
    differs: Any = difference > _TOLERANCE
    (left, right), (top, bottom) = _span(differs.any(axis=0)), _span(differs.any(axis=1))
    if (right - left) * (bottom - top) < SMALL_OBJECT * width * height:
        # An object's outline is its shape, so it keeps some background around it.
        margin = 2 + _OBJECT_MARGIN * max(right - left, bottom - top)
        box = (left - margin, top - margin, right + margin, bottom + margin)
    elif (left, top) == (0, 0):
        return WHOLE, None
    elif min(colour) > _PAPER and np.median(difference[top:bottom, left:right]) < _PRINT:
        return WHOLE, None  # A page: its margins are what aligns it with a copy.
    else:
        # The first and last lines mix picture and border.
        box = (left + (left > 0), top + (top > 0), right - (left > 0), bottom - (top > 0))
    left_share, top_share, right_share, bottom_share = (
        (np.array(box) / (image.size * 2)).clip(0, 1).tolist()
    )
    hex_colour = "#" + bytes(colour * (3 // len(colour))).hex()
    return (left_share, top_share, right_share, bottom_share), hex_colour


def _span(differs: Flags) -> tuple[int, int]:
    """Return the span of the lines that differ, or of all unless plain ones lie on both sides."""
    lines = np.flatnonzero(differs)
    if len(lines) < _SMALLEST_SIDE or differs[0] or differs[-1]:
        return 0, len(differs)
    return int(lines[0]), int(lines[-1]) + 1
