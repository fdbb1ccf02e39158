"""Decode the working image: upright, in sRGB, with its border trimmed, and squashed to a square."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from cbir_spark.arrays import Integers
from cbir_spark.imaging import dimmed, srgb
from cbir_spark.imaging.borders import WHOLE, Box, find_content
from cbir_spark.imaging.formats import decoding, open_image

# Squashing commutes with quarter turns and mirrors, and removes scale and aspect.
SIDE = 128
MAX_ZOOM = 4  # How much finer a picture inside a wide border is decoded.
_LONGEST_VIEW = 16_000  # Pixels. JPEG and OpenCV refuse much longer strips.
_FINE_ENOUGH = 0.9  # Enlarging from this share of SIDE loses nothing that the statistics see.
_WORTH_REDUCING = 3  # A factor. Below it, JPEG's own reduction has left little to gain.

Size = tuple[int, int]

_T = Image.Transpose
UPRIGHT = {
    2: _T.FLIP_LEFT_RIGHT,
    3: _T.ROTATE_180,
    4: _T.FLIP_TOP_BOTTOM,
    5: _T.TRANSPOSE,
    6: _T.ROTATE_270,
    7: _T.TRANSVERSE,
    8: _T.ROTATE_90,
}


class View(NamedTuple):
    """A view shows a whole picture, upright and at its own aspect, in about side × side pixels."""

    side: int
    mode: str = "RGB"  # Or L.


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: Image.Image  # The working image, in RGB.
    views: Mapping[View, Image.Image]
    format: str
    width: int  # Of the upright original.
    height: int
    frames: int
    content_box: Box
    border_colour: str | None

    @cached_property
    def array(self) -> Integers:
        """Return the `pixels`, as (row, column, channel)."""
        return np.frombuffer(self.pixels.tobytes(), np.uint8).reshape(SIDE, SIDE, 3)


def decode(data: bytes, name: str = "", views: Iterable[View] = ()) -> Picture:
    """Decode the first frame. Indexing and querying both come through here.

    No view alters the working image.
    """
    with decoding():
        file = _Decoder(data, name)
        box, border_colour = find_content(file.reduce((SIDE, SIDE)))
        narrowest = min(box[2] - box[0], box[3] - box[1])
        too_coarse = narrowest * min(file.reduced.size) < _FINE_ENOUGH * SIDE
        if box != WHOLE and too_coarse and file.reduced.size != file.size:
            finer = round(SIDE * min(1 / narrowest, MAX_ZOOM))
            box, border_colour = find_content(file.reduce((finer, finer)))
        pixels = file.resample(box, (SIDE, SIDE), Image.Resampling.HAMMING, "RGB")
        seen = {view: file.view(*view) for view in sorted(set(views))}
    width, height = file.size if file.orientation < 5 else file.size[::-1]
    box = _upright_box(box, file.orientation)
    return Picture(pixels, seen, file.format, width, height, file.frames, box, border_colour)


class _Decoder:
    """This decodes a file once, however many sizes are wanted.

    Only a JPEG may be decoded again: it shrinks as it is read, and the values depend on how far.
    """

    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = data, name
        self._image = open_image(data, name)
        self.format, self.frames = self._image.format or "", getattr(self._image, "n_frames", 1)
        self.size, self._is_loaded = self._image.size, False

    def reduce(self, size: Size) -> Image.Image:
        """Return the picture in L or RGB, reduced by whole factors to no less than `size`.

        It is not yet upright.
        """
        is_jpeg = self.format in ("JPEG", "MPO")
        image = open_image(self._data, self._name) if is_jpeg and self._is_loaded else self._image
        drafted = image.draft(None, size) if is_jpeg else None
        if not self._is_loaded or image.size != self._image.size:
            image.load()
            self._image, self._is_loaded = dimmed.with_lower_bytes(image, self._data), True
            self.orientation = orientation_of(image)
        if not drafted:
            self.size = image.size  # TIFF's decoder turns the picture upright itself.
        extent = drafted[1][2:] if drafted else self.size
        factor = (max(1, image.width // size[0]), max(1, image.height // size[1]))
        if drafted and max(factor) < _WORTH_REDUCING:
            factor = (1, 1)
        self.reduced = srgb.shrink(self._image, factor)
        # The last row and column can be only partly picture.
        self._extent = extent[0] / factor[0], extent[1] / factor[1]
        return self.reduced

    def resample(self, box: Box, size: Size, method: Image.Resampling, mode: str) -> Image.Image:
        """Return a part of the last reduction, resized and upright."""
        (width, height), (right, bottom) = self.reduced.size, self._extent
        start = box[0] * width, box[1] * height
        end = min(box[2] * width, right), min(box[3] * height, bottom)
        source = self.reduced.convert(mode) if mode == "L" else self.reduced  # Grey is quicker.
        pixels = turned(source.resize(size, method, (*start, *end)), UPRIGHT.get(self.orientation))
        return pixels if pixels.mode == mode else pixels.convert(mode)

    def view(self, side: int, mode: str) -> Image.Image:
        scale = side / (self.size[0] * self.size[1]) ** 0.5
        width, height = (min(max(round(length * scale), 1), _LONGEST_VIEW) for length in self.size)
        self.reduce((width, height))
        return self.resample(WHOLE, (width, height), Image.Resampling.BICUBIC, mode)


def turned(image: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    return image if turn is None else image.transpose(turn)


def orientation_of(image: Image.Image) -> int:
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Damaged EXIF must not cost a sound picture.
        return 1
    return int(tag) if tag in UPRIGHT else 1


def _upright_box(box: Box, orientation: int) -> Box:
    left, top, right, bottom = box
    if orientation >= 5:
        left, top, right, bottom = top, left, bottom, right
    if orientation in (2, 3, 6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (3, 4, 7, 8):
        top, bottom = 1 - bottom, 1 - top
    return left, top, right, bottom
