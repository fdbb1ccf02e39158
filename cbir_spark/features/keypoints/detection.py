"""Detect keypoints as maxima of the Hessian's determinant, which are found again at any scale.

OpenCV's SIFT doubles a picture first, and describes keypoints that are then dropped. A larger view
and plain filters give as fine a scale, from real pixels, in half of the time.
"""

from typing import NamedTuple

import cv2
import numpy as np

from cbir_spark.arrays import Floats, Integers, Places, ranks

_LEVELS = 3  # An octave has this many, and one more on each side to find maxima across scale.
_FIRST_SIGMA, _CAMERA_SIGMA = 1.0, 0.5  # Pixels.
_SIGMAS = _FIRST_SIGMA * 2 ** (np.arange(_LEVELS + 2) / _LEVELS)
_STEPS = np.sqrt(np.diff(_SIGMAS**2))
_SMALLEST_OCTAVE = 12  # Pixels a side.
_MIN_CONTRAST = 1.0  # The response's root, in grey levels. JPEG's noise stays below it.
_MARGIN = 2  # Pixels.
# Once a block of this many bytes has been freed, glibc keeps as much. Otherwise it hands each
# picture's arrays back to the system, and faulting them in again adds a third to the time.
_HEAP_KEPT = 24 * 2**20
_CELLS = 8  # A side of the grid over which keypoints are spread.


class Blobs(NamedTuple):
    """This holds the detected blobs. Each array has an entry for each blob."""

    place: Places  # Complex: x + iy, in the picture's pixels, from the first one's centre.
    size: Floats  # The blur at which it stands out most, in the same pixels.
    level: Integers  # Its picture in the scale space.
    contrast: Floats

    def take(self, chosen: Integers) -> "Blobs":
        return Blobs._make(column[chosen] for column in self)


class ScaleSpace(NamedTuple):
    pictures: list[Floats]
    steps: list[int]  # The size of each picture's pixels, in those of the first.


def detect(grey: Floats, wanted: int, favour_large: bool) -> tuple[Blobs, ScaleSpace]:
    np.empty(_HEAP_KEPT, np.uint8)
    space, found = (
        ScaleSpace([], []),
        [Blobs(np.empty(0, complex), np.empty(0), np.empty(0, int), np.empty(0))],
    )
    base, step = _blur(grey, np.sqrt(_FIRST_SIGMA**2 - _CAMERA_SIGMA**2)), 1
    while min(base.shape) >= _SMALLEST_OCTAVE:
        levels = [base]
        for sigma in _STEPS:
            levels.append(_blur(levels[-1], sigma))
        blobs = _maxima(levels)
        found.append(
            Blobs(
                blobs.place * step,
                blobs.size * step,
                blobs.level + len(space.pictures),
                blobs.contrast,
            )
        )
        space.pictures.extend(levels[1 : _LEVELS + 1])
        space.steps.extend([step] * _LEVELS)
        base, step = np.ascontiguousarray(levels[_LEVELS][::2, ::2]), 2 * step
    blobs = Blobs(*map(np.concatenate, zip(*found, strict=True)))
    merit = _merit(blobs, grey.size) * (blobs.size**2 if favour_large else 1)
    kept = np.sort(np.argsort(-merit, kind="stable")[:wanted])
    return blobs.take(kept), space


def _merit(blobs: Blobs, area: int) -> Floats:
    """Return each blob's contrast over its rank among its neighbours.

    Text then cannot take all the keypoints from a faint photo beside it.
    """
    side = np.sqrt(area) / _CELLS
    cells = (blobs.place.real // side * area + blobs.place.imag // side).astype(int)
    order = np.lexsort((-blobs.contrast, cells))
    rank = np.empty(len(order))
    rank[order] = ranks(cells[order])
    return blobs.contrast / (1 + rank)


def _blur(picture: Floats, sigma: float) -> Floats:
    side = 2 * int(np.ceil(3 * sigma)) + 1
    return np.asarray(cv2.GaussianBlur(picture, (side, side), sigma))


def _hessian_determinant(flat: Floats, width: int, sigma: float, out: Floats) -> None:
    """Fill `out` with the Hessian's determinant, scaled so that blurs can be compared.

    The picture wraps at its sides, within the margin.
    """
    slope = flat[2:] - flat[:-2]
    xy = slope[2 * width :] - slope[: -2 * width]
    twice = 2 * flat[width + 1 : -width - 1]
    xx = flat[width : -width - 2] + flat[width + 2 : -width]
    yy = flat[1 : -2 * width - 1] + flat[2 * width + 1 : -1]
    xx -= twice
    yy -= twice
    cv2.addWeighted(xx * yy, sigma**4, xy * xy, -(sigma**4) / 16, 0, out[width + 1 : -width - 1])


def _maxima(levels: list[Floats]) -> Blobs:
    """Return the maxima of one octave, in its own pixels."""
    height, width = levels[0].shape
    response = np.zeros((len(levels), height, width), np.float32)
    for picture, sigma, plane in zip(levels, _SIGMAS, response, strict=True):
        _hessian_determinant(picture.ravel(), width, sigma, plane.ravel())
    nearby = cv2.dilate(response.reshape(-1, width), None).reshape(response.shape)
    inner = response[1:-1]
    at = np.flatnonzero((inner == nearby[1:-1]) & (inner > _MIN_CONTRAST**2)) + height * width
    level, y, x = np.unravel_index(at, response.shape)
    values, around = response.ravel(), nearby.ravel()
    peak = values[at]
    kept = (peak > around[at - height * width]) & (peak >= around[at + height * width])
    kept &= (np.minimum(x, width - 1 - x) >= _MARGIN) & (np.minimum(y, height - 1 - y) >= _MARGIN)
    at, peak = at[kept], peak[kept]
    # The top of a parabola through the three values along each axis.
    strides = np.array([1, width, height * width])[:, None]
    before, after = values[at - strides], values[at + strides]
    right, down, up = (after - before) / (2 * (2 * peak - before - after) + 1e-6)
    size = _FIRST_SIGMA * 2 ** ((level[kept] + up) / _LEVELS)
    return Blobs(x[kept] + right + 1j * (y[kept] + down), size, level[kept] - 1, np.sqrt(peak))
