"""Prepare a query, or an area of one, to travel to the workers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import pyarrow as pa
from PIL import Image

from cbir_spark.advice import option
from cbir_spark.arrays import Floats, Places
from cbir_spark.errors import CbirError
from cbir_spark.features.feature_set import FeatureSet, Pictures
from cbir_spark.features.keypoints import records
from cbir_spark.features.keypoints.description import Described, describe, mirrored, nothing
from cbir_spark.features.keypoints.matching import Probes
from cbir_spark.features.keypoints.records import Geometry, frame_of
from cbir_spark.imaging import thumbnail
from cbir_spark.imaging.decode import View
from cbir_spark.parts import thresholds
from cbir_spark.parts.canvas import Canvas

Corners = tuple[float, float, float, float]  # Left, top, right and bottom, in upright pixels.

_VIEW_QUALITY = 92
_REDUCED_SIDE = 160  # Pixels. That is finer than a panel is compared with a strip.
_ZOOM_FOR_A_BOX = 4  # A box of a quarter of each side is then seen as finely as a whole query.


def view_set(has_box: bool) -> FeatureSet:
    """Return the feature set that holds a query's grey view. No index stores it."""
    view = View(thresholds.QUERY_SIDE * (_ZOOM_FOR_A_BOX if has_box else 1), "L")
    return FeatureSet("view", 1, {"view": pa.binary()}, partial(_encode_views, view), view)


def _encode_views(view: View, pictures: Pictures) -> dict[str, list[bytes]]:
    return {"view": [thumbnail.encode(picture.views[view], _VIEW_QUALITY) for picture in pictures]}


class Side(NamedTuple):
    """A side holds the query's keypoints, either as they are or mirrored."""

    geometry: Geometry
    probes: Probes
    from_query: Floats  # This maps the query's places to those of this side.


@dataclass(frozen=True)
class PartQuery:
    sides: tuple[Side, Side]
    jpeg: bytes  # It shows the area in the box.
    box: Corners
    content_hash: str | None  # It is None if the query is only a box of the file.

    @classmethod
    def of(cls, row: Mapping[str, Any], box: Corners | None = None) -> "PartQuery":
        """Build a query from its `view`, or else from its stored keypoints and thumbnail."""
        whole = (0, 0, float(row["width"]), float(row["height"]))
        if box and (box[2] > whole[2] or box[3] > whole[3]):
            raise CbirError(
                f"{option('box')} reaches outside {row['path']}, which is {row['width']} × "
                f"{row['height']}: give left, top, right and bottom in its pixels."
            )
        found, picture = (_from_view if row["view"] else _from_stored)(row, box or whole)
        probes = (
            Probes.of(one, thresholds.WORDS_PROBED)
            for one in (found.descriptors, mirrored(found.descriptors))
        )
        places = (Geometry(*found[:2]), Geometry(-found.place.conj(), -found.axis.conj()))
        plain, flipped = map(Side, places, probes, (np.eye(3), np.diag([-1.0, 1, 1])))
        jpeg = thumbnail.encode(picture, _VIEW_QUALITY)
        return cls((plain, flipped), jpeg, box or whole, None if box else row["content_hash"])

    @property
    def has_keypoints(self) -> bool:
        return len(self.sides[0].geometry.place) >= thresholds.MIN_MATCHES

    def in_pixels(self, places: Places) -> Places:
        width, height = _size(self.box)
        return np.asarray(places * (width * height) ** 0.5 + complex(*self.box[:2]))

    @property
    def aspect(self) -> float:
        width, height = _size(self.box)
        return width / height

    @cached_property
    def reduced(self) -> Floats:
        """Return its grey levels, squashed to a small square."""
        size = (_REDUCED_SIDE, _REDUCED_SIDE)
        pixels = self.canvas.pixels.astype(np.float32)
        return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))

    @cached_property
    def canvas(self) -> Canvas:
        return Canvas.of(thumbnail.grey(self.jpeg), *_size(self.box))


def _size(box: Corners) -> tuple[float, float]:
    return box[2] - box[0], box[3] - box[1]


def _cut(
    picture: Image.Image, row: Mapping[str, Any], box: Corners, size: tuple[int, int] | None
) -> Image.Image:
    """Cut a box, given in the original's pixels, out of a picture of the whole image.

    With no `size`, it keeps that picture's resolution.
    """
    left, top, right, bottom = (
        np.array(box) / ((row["width"], row["height"]) * 2) * (picture.size * 2)
    )
    size = size or (max(round(right - left), 1), max(round(bottom - top), 1))
    return picture.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom))


def _from_view(row: Mapping[str, Any], box: Corners) -> tuple[Described, Image.Image]:
    frame, side = frame_of(*_size(box)), thresholds.QUERY_SIDE
    if records.is_tiny(*_size(box)):
        return nothing(), Image.new("L", (1, 1))
    size = max(round(frame.real * side), 1), max(round(frame.imag * side), 1)
    picture = _cut(thumbnail.load(row["view"], "L"), row, box, size)
    place, axis, descriptors = describe(
        np.asarray(picture, np.float32), thresholds.QUERY_KEYPOINTS, for_query=True
    )
    x, y = (place.real + 0.5) / picture.width, (place.imag + 0.5) / picture.height
    return Described(x * frame.real + 1j * y * frame.imag, axis / side, descriptors), picture


def _from_stored(row: Mapping[str, Any], box: Corners) -> tuple[Described, Image.Image]:
    width, height = float(row["width"]), float(row["height"])
    place, axis, descriptors = records.restore(row["keypoints"] or b"", frame_of(width, height))
    unit, new_unit = (width * height) ** 0.5, np.prod(_size(box)) ** 0.5
    place, frame = (place * unit - complex(*box[:2])) / new_unit, frame_of(*_size(box))
    within = (
        (np.minimum(place.real, place.imag) > 0)
        & (place.real < frame.real)
        & (place.imag < frame.imag)
    )
    found = Described(place[within], axis[within] * unit / new_unit, descriptors[within])
    return found, _cut(Image.fromarray(Canvas.of_thumbnail(row).pixels), row, box, None)
