"""The part that two files both show, at a size at which a thin watermark is still visible."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.linalg import inv, solve
from PIL import Image

from cbir_spark.arrays import Floats
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.proof.edit_fit import Area
from cbir_spark.copies.proof.planes import colours
from cbir_spark.copies.verification.warping import refined, shift, warped
from cbir_spark.imaging.decode import turned
from cbir_spark.imaging.image_file import ImageFile, turned_size

_SIDE = 384  # Pixels at most: three times as fine as a thumbnail.
_SMALLEST = 24  # Pixels a side. Less leaves too few to fit an edit to.
_RIM = 2  # Pixels that resampling mixes with whatever lies beyond a picture.
_ECC_STEPS = 8
_ALIGNED_FROM = 0.5  # The mean likeness. A slip of half a pixel leaves less.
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
        return np.asarray(self.to_files[1] @ shift(left, top) @ size @ shift(0.5, 0.5))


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
    exact = match.frame_to_frame
    guesses = [warp] if exact is None else [solve(to_second, exact @ to_first), warp]
    warp = _best_warp(one, other, inner, guesses)
    shared = _common([_frame(one), solve(warp, _frame(other))])
    laid = warped(other, warp, one, cv2.INTER_CUBIC)[shared].clip(0, 255)
    one = np.ascontiguousarray(one[shared])
    to_files = to_first @ _corner(shared), to_second @ warp @ _corner(shared)
    if min(one[inner := content(one, to_files)].shape[:2]) < _SMALLEST:
        return None
    return Overlap((one, laid), to_files, inner)


def _reduced(file: ImageFile, scales: Floats) -> tuple[Floats, Floats]:
    """Return the upright picture, scaled across and down, and the matrix back to the file's."""
    width, height = (max(round(side), 1) for side in scales * file.size)
    stored = turned_size((width, height), file.upright)
    small = file.pixels.resize(stored, Image.Resampling.BICUBIC, reducing_gap=3)
    back = np.diag([file.size[0] / width, file.size[1] / height, 1])
    return colours(turned(small, file.upright)), back


def _best_warp(one: Floats, other: Floats, inner: Area, guesses: list[Floats]) -> Floats:
    """Return the first guess if it fits well, and else the best after refining the last."""
    own, green = _detail_signs(one[..., 1]), np.ascontiguousarray(other[..., 1])

    def fit(warp: Floats) -> float:
        return float(np.mean(own * _detail_signs(warped(green, warp, one, cv2.INTER_CUBIC))))

    if (first_fit := fit(guesses[0])) >= _ALIGNED_FROM:
        return guesses[0]
    improved = refined(one[inner], other, guesses[-1] @ _corner(inner), _ECC_STEPS)
    warps = [*guesses, improved @ inv(_corner(inner))]
    return warps[int(np.argmax([first_fit, *map(fit, warps[1:])]))]


def likeness(one: Floats, other: Floats) -> Floats:
    """Return 1 where the finest detail has the same sign and -1 where not. No tone sways that."""
    return np.asarray(_detail_signs(one[..., 1]) * _detail_signs(other[..., 1]))


def _detail_signs(plane: Floats) -> Floats:
    return np.asarray(np.sign(cv2.Laplacian(plane, cv2.CV_32F)))


def _common(rectangles: list[Floats]) -> Area:
    """Return the area inside all. Each is the matrix that makes it from a centred unit square."""
    corners = np.sort([(matrix @ _CORNERS)[:2] for matrix in rectangles])
    left, top = np.rint(corners[..., 1].max(axis=0) + _RIM).astype(int).clip(0)
    right, bottom = np.rint(corners[..., 2].min(axis=0) - _RIM).astype(int).clip(0)
    return np.s_[top:bottom, left:right]


def _frame(picture: Floats) -> Floats:
    return np.diag([picture.shape[1], picture.shape[0], 1]) @ shift(0.5, 0.5)


def _corner(area: Area) -> Floats:
    return shift(area[1].start, area[0].start)
