"""How a confirmed copy relates to the other picture."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.copies.verification.refinement import inside
from cbir_spark.imaging.borders import WHOLE

_NOTICEABLE = 0.04  # A smaller share of area or change of size is within the alignment's error.
MARKED_FROM = 0.005  # Other edits stay below this. So may a caption over a busy area.
_RETONED_FROM = 0.12  # The log of the contrasts' ratio. Blur and resizing stay below this.
_AREA_CELLS = 50  # Of the grid on which a shared area is measured, a side.
_PACKED = struct.Struct("12d9?")


@dataclass(frozen=True)
class Shape:
    width: int
    height: int
    content_box: tuple[float, ...]

    @property
    def content_size(self) -> tuple[float, float]:
        left, top, right, bottom = self.content_box
        return (right - left) * self.width, (bottom - top) * self.height

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def has_border(self) -> bool:
        return self.content_box != WHOLE

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Shape":
        box = tuple(map(float, record["content_box"]))
        return cls(int(record["width"]), int(record["height"]), box)

    @property
    def from_content(self) -> Floats:
        """From the thumbnail's coordinates, -0.5 to 0.5, to pixels of the upright original."""
        left, top = self.content_box[0] * self.width, self.content_box[1] * self.height
        width, height = self.content_size
        return np.array([[width, 0, left + width / 2], [0, height, top + height / 2], [0, 0, 1]])


@dataclass(frozen=True)
class CopyMatch:
    """Each pair holds the first picture's value, then the second's."""

    correlation: float  # Of the edges in the two aligned thumbnails.
    alignment: Floats  # Affine, from the first picture's pixels to the second's.
    shapes: tuple[Shape, Shape]
    grey: tuple[bool, bool] = (False, False)
    added: float = 0  # The second's extra edge energy, as a share of what both have.
    contrast: float = 1  # The second picture's over the first's.
    framed: tuple[bool, bool] = (False, False)  # Whether it sets the other in a surround.
    recoloured: bool = False
    is_rough: bool = False  # Whether the thumbnails only propose it, and the files must confirm it.
    is_proofread: bool = False  # Whether reading two pages at full size has confirmed it.
    same_bytes: bool = False
    # Only the files show the last two.
    marks: tuple[bool, bool] | None = None  # Whether it has a caption, a logo or a watermark.
    # Where it shows the other, if a surround takes the place of the rest. As Shape.from_content.
    windows: tuple[Floats | None, Floats | None] = (None, None)

    def packed(self) -> bytes:
        """Return all but the shapes and windows, in so few bytes that a driver holds millions."""
        numbers = self.correlation, self.added, self.contrast, *self.alignment.flat
        pairs = *self.grey, *self.framed, *(self.marks or (False, False))
        return _PACKED.pack(*numbers, *pairs, self.recoloured, self.is_proofread, self.is_rough)

    @classmethod
    def unpacked(cls, data: bytes, shapes: tuple[Shape, Shape]) -> "CopyMatch":
        correlation, added, contrast, *rest, recoloured, is_proofread, is_rough = _PACKED.unpack(
            data
        )
        grey, framed, marks = zip(rest[9::2], rest[10::2], strict=True)
        match = cls(
            correlation, np.reshape(rest[:9], (3, 3)), shapes, grey, added, contrast, framed
        )
        flags = {"recoloured": recoloured, "is_rough": is_rough, "is_proofread": is_proofread}
        return replace(match, marks=marks if is_proofread else None, **flags)

    @staticmethod
    def is_packed_rough(data: bytes) -> bool:
        return bool(_PACKED.unpack(data)[-1])

    def reversed(self) -> "CopyMatch":
        swapped = replace(
            self, shapes=self.shapes[::-1], grey=self.grey[::-1], framed=self.framed[::-1]
        )
        swapped = replace(
            swapped, marks=self.marks and self.marks[::-1], windows=self.windows[::-1]
        )
        inverse = np.linalg.inv(self.alignment)
        return replace(swapped, alignment=inverse, added=-self.added, contrast=1 / self.contrast)

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.alignment) < 0)

    @property
    def angle(self) -> float:
        """Degrees clockwise by which the first is turned, after any left-right mirroring."""
        (xx, xy), (yx, yy) = self.alignment[:2, :2] * (-1 if self.mirrored else 1, 1)
        return float(np.degrees(np.arctan2(yx - xy, xx + yy)))

    @property
    def turn(self) -> int:
        return round(self.angle / 90) * 90 % 360

    @property
    def tilt(self) -> float:
        return (self.angle + 45) % 90 - 45

    @property
    def stretch(self) -> float:
        larger, smaller = np.linalg.svd(self.alignment[:2, :2], compute_uv=False)
        return float(larger / smaller)

    @property
    def shear(self) -> float:
        """How far right angles are bent. One tilt and one stretch keep them, seen from one side."""
        linear = self.alignment[:2, :2]
        products = (linear.T @ linear, linear @ linear.T)
        return float(min(abs(gram[0, 1]) / np.sqrt(gram[0, 0] * gram[1, 1]) for gram in products))

    @cached_property
    def shown(self) -> float:
        """The share of the first picture, less its border, that the second shows."""
        first, second = self.shapes
        window = self.windows[1]
        if window is None:
            window = replace(second, content_box=WHOLE).from_content
        to_window = np.linalg.solve(window, self.alignment @ first.from_content)
        return float(inside(to_window, _AREA_CELLS).mean())

    @property
    def is_partial(self) -> bool:
        """Whether the second picture lacks part of the first."""
        return self.shown < 1 - _NOTICEABLE

    @property
    def cropped(self) -> bool:
        """Whether that part is more than a surround."""
        return self.is_partial and not self.framed[0]

    @property
    def bordered(self) -> bool:
        """Whether the second picture sets the first in a plain border."""
        if self.windows[1] is not None:
            return not self.framed[1]
        first, second = self.shapes
        first_area = first.area * abs(np.linalg.det(self.alignment))
        larger = second.area > (1 + _NOTICEABLE) * first_area
        return bool(larger and not self.reversed().is_partial)

    @property
    def greyed(self) -> bool:
        return self.grey[1] and not self.grey[0]

    @property
    def marked(self) -> bool:
        """Whether the second picture has a caption or logo that the first lacks."""
        if self.marks:
            return self.marks[1]
        # These add or remove edges too.
        surround = any(self.framed) or self.bordered or self.reversed().bordered
        return self.added >= MARKED_FROM and not (self.retoned or self.recoloured or surround)

    @property
    def retoned(self) -> bool:
        return bool(abs(np.log(self.contrast)) > _RETONED_FROM)

    @cached_property
    def is_whole(self) -> bool:
        """Whether each shows all of the other and no more, however turned or scaled."""
        both = self, self.reversed()
        return abs(self.tilt) < 1 and not any(one.is_partial or one.bordered for one in both)

    @property
    def frame_to_frame(self) -> Floats | None:
        """The alignment that lays two whole frames exactly on each other, if this one is near it.

        Thumbnails align only to within several of a large file's pixels.
        """
        start, end = (np.diag([shape.width, shape.height, 1]) for shape in self.shapes)
        exact = np.linalg.solve(end, self.alignment @ start).round()
        is_near = self.is_whole and np.linalg.det(exact) != 0
        return np.asarray(end @ exact @ np.linalg.inv(start)) if is_near else None

    def resizing(self) -> list[str]:
        scale = float(np.sqrt(abs(np.linalg.det(self.alignment))))
        if self.is_whole:  # Then the sizes say it exactly.
            scale = (self.shapes[1].area / self.shapes[0].area) ** 0.5
        is_scaled = abs(scale - 1) > _NOTICEABLE and self.stretch <= 1 + _NOTICEABLE
        return [f"scaled to {scale:.0%}"] if is_scaled else []

    def edits(self, first_name: str) -> list[str]:
        """List how the second picture differs from the first, a change of size aside."""
        changes = {
            "mirrored": self.mirrored,
            f"turned {self.turn}°": self.turn != 0,
            f"tilted {abs(self.tilt):.0f}°": abs(self.tilt) >= 1,
            "stretched": self.stretch > 1 + _NOTICEABLE,
            "recoloured": self.recoloured and self.grey[0] == self.grey[1],
            "other tone": self.retoned,
        }
        words = [word for word, applies in changes.items() if applies] + self._losses()
        return words + [f"{first_name} is {word}" for word in self.reversed()._losses()]

    @property
    def is_edited(self) -> bool:
        """Whether it shows any edit, a change of size aside."""
        return bool(self.edits(""))

    def _losses(self) -> list[str]:
        """List what sets the second picture back against the first."""
        losses = {
            f"cropped to {self.shown:.0%}": self.cropped,
            "bordered": self.bordered,
            "framed": self.framed[1],
            "grey": self.greyed,
            "marked": self.marked,
        }
        return [word for word, applies in losses.items() if applies]


def identical() -> CopyMatch:
    shape = Shape(1, 1, WHOLE)
    return CopyMatch(1.0, np.eye(3), (shape, shape), same_bytes=True)
