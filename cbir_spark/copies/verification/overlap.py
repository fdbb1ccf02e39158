"""The part that two files both show, at a size at which a thin watermark is still visible.

Coordinates run from a picture's corner, so the first pixel's centre is at (0.5, 0.5).
"""

from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.linalg import inv, solve
from PIL import Image

from cbir_spark.arrays import Floats
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.proof.edit_fit import Area, colours
from cbir_spark.imaging.decode import turned
from cbir_spark.imaging.image_file import ImageFile, turned_size

_SIDE = 384  # Pixels at most: three times as fine as a thumbnail.
_SMALLEST = 24  # Pixels a side. Less leaves too few to fit an edit to.
_RIM = 2  # Pixels that resampling mixes with whatever lies beyond a picture.
_ECC_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-4)
_CORNERS = np.array([[-0.5, 0.5, 0.5, -0.5], [-0.5, -0.5, 0.5, 0.5], [1, 1, 1, 1]])


@dataclass(frozen=True)
class Overlap:
    """Both pictures on one grid. Each pair holds the first picture's value, then the second's."""

    pictures: tuple[Floats, Floats]  # (row, column, RGB)
    to_files: tuple[Floats, Floats]  # Affine, from the grid to the pixels of each upright file.
    content: Area  # What lies within the plain borders of both.

    def reversed(self) -> "Overlap":
        return Overlap(self.pictures[::-1], self.to_files[::-1], self.content)

    def in_second(self, area: Area) -> Floats:
        """Return the area as a rectangle in the second file, with the rim that the grid lacks."""
        rows, columns = area
        height, width = self.pictures[0].shape[:2]
        left, top = (part.start or -_RIM for part in (columns, rows))
        right = columns.stop + _RIM * (columns.stop == width)
        bottom = rows.stop + _RIM * (rows.stop == height)
        size = np.diag([right - left, bottom - top, 1])
        return np.asarray(self.to_files[1] @ _shift(left, top) @ size @ _shift(0.5, 0.5))


def overlap(match: CopyMatch, first: ImageFile, second: ImageFile) -> Overlap | None:
    """Lay both files on the axes of the one that shows less. None if they share too little."""
    if (match.reversed().shown, second.area) <= (match.shown, first.area):
        found = _on_first(match.reversed(), second, first)
        return found.reversed() if found else None
    return _on_first(match, first, second)


def _on_first(match: CopyMatch, first: ImageFile, second: ImageFile) -> Overlap | None:
    linear = match.alignment[:2, :2]
    scales = np.minimum(np.hypot(*linear), min(_SIDE / max(first.size), 1))
    one, to_first = _reduced(first, scales)
    other, to_second = _reduced(second, 1 / np.hypot(*(linear / scales).T))
    warp = solve(to_second, match.alignment @ to_first)

    def content(grid: Floats, to_files: tuple[Floats, Floats]) -> Area:
        boxes = map(solve, to_files, (shape.from_content for shape in match.shapes))
        return _common([_frame(grid), *boxes])

    inner = content(one, (to_first, match.alignment @ to_first))
    if min(one[inner].shape[:2]) < _SMALLEST:
        return None
    warps = [warp, _refined(one[inner], other, warp @ _corner(inner)) @ inv(_corner(inner))]
    if match.is_whole:  # Most such pairs have the very same frame.
        turn = np.rint(solve(_frame(other), warp @ _frame(one)))
        warps.append(_frame(other) @ turn @ inv(_frame(one)))
    warp = max(warps, key=lambda warp: likeness(one, _warped(other, warp, one)).mean())
    shared = _common([_frame(one), solve(warp, _frame(other))])
    one, warp = one[shared], warp @ _corner(shared)
    to_files = to_first @ _corner(shared), to_second @ warp
    if min(one[inner := content(one, to_files)].shape[:2]) < _SMALLEST:
        return None
    return Overlap((one, _warped(other, warp, one)), to_files, inner)


def _reduced(file: ImageFile, scales: Floats) -> tuple[Floats, Floats]:
    """Return the upright picture, scaled across and down, and the matrix back to the file's."""
    width, height = (max(round(side), 1) for side in scales * file.size)
    stored = turned_size((width, height), file.upright)
    small = file.pixels.resize(stored, Image.Resampling.BICUBIC, reducing_gap=3)
    back = np.diag([file.size[0] / width, file.size[1] / height, 1])
    return colours(turned(small, file.upright)), back


def _refined(template: Floats, picture: Floats, warp: Floats) -> Floats:
    """Thumbnails align two files to a pixel or so, which would leave every edge unexplained."""
    greys = [cv2.cvtColor(values, cv2.COLOR_RGB2GRAY) for values in (template, picture)]
    start = _between_centres(warp)[:2].astype(np.float32)
    with suppress(cv2.error):  # It raises if it does not converge.
        _, found = cv2.findTransformECC(greys[0], greys[1], start, cv2.MOTION_AFFINE, _ECC_STOP)
        warp = _shift(0.5, 0.5) @ np.vstack([found, (0, 0, 1)]) @ _shift(-0.5, -0.5)
    return warp


def _warped(picture: Floats, warp: Floats, like: Floats) -> Floats:
    matrix, size = _between_centres(warp)[:2], like.shape[1::-1]
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(picture, matrix, size, None, flags, cv2.BORDER_REPLICATE)
    return np.asarray(warped).clip(0, 255)


def likeness(one: Floats, other: Floats) -> Floats:
    """Return 1 where the finest detail has the same sign and -1 where not. No tone sways that."""
    signs = (np.sign(cv2.Laplacian(picture[..., 1], cv2.CV_32F)) for picture in (one, other))
    return np.asarray(np.multiply(*signs))


def _common(rectangles: list[Floats]) -> Area:
    """Return the area inside all. Each is the matrix that makes it from a centred unit square."""
    corners = np.sort([(matrix @ _CORNERS)[:2] for matrix in rectangles])
    left, top = np.rint(corners[..., 1].max(axis=0) + _RIM).astype(int).clip(0)
    right, bottom = np.rint(corners[..., 2].min(axis=0) - _RIM).astype(int).clip(0)
    return np.s_[top:bottom, left:right]


def _frame(picture: Floats) -> Floats:
    return np.diag([picture.shape[1], picture.shape[0], 1]) @ _shift(0.5, 0.5)


def _corner(area: Area) -> Floats:
    return _shift(area[1].start, area[0].start)


def _between_centres(warp: Floats) -> Floats:
    """OpenCV puts the first pixel's centre at (0, 0)."""
    return _shift(-0.5, -0.5) @ warp @ _shift(0.5, 0.5)


def _shift(x: float, y: float) -> Floats:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])
