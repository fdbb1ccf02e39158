"""Compute RootSIFT descriptors: histograms of the gradients around a keypoint, at its own angle."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from cbir_spark.arrays import Floats, Integers, Places
from cbir_spark.features.keypoints.detection import Blobs, ScaleSpace, detect

_DIRECTIONS, _CELLS = 8, 4
LENGTH = _DIRECTIONS * _CELLS**2

_PATCH, _SPACING = 12, 1.2  # Gradients a side, and the step between them in the keypoint's size.
_ANGLE_PATCH, _ANGLE_SIGMA, _ANGLE_BINS = 9, 2.2, 36
_ANGLE_SHARPNESS = 12  # Of the von Mises kernel that smooths the histogram: about 17° wide.
_SECOND_PEAK = 0.7  # A peak of this share of the highest may be the higher one in a copy.
_SPREAD = 0.6  # The cosine at which a gradient stops counting for a direction.


class Described(NamedTuple):
    place: Places  # Complex, as for Blobs.
    axis: Places  # Complex: its length is the keypoint's size, and its angle the keypoint's own.
    descriptors: Floats  # (keypoint, LENGTH), of unit length.


def describe(grey: Floats, wanted: int, for_query: bool = False) -> Described:
    """Detect and describe up to `wanted` keypoints.

    A query favours large keypoints, since it may be an enlarged crop, and has a keypoint twice if
    its angle is in doubt.
    """
    blobs, space = detect(grey, wanted, favour_large=for_query)
    if not len(blobs.place):
        return nothing()
    which, angles = _angles(_gradients(space, blobs, blobs.size, _ANGLE_PATCH), for_query)
    blobs = blobs.take(which)
    axis = blobs.size * np.exp(1j * angles)
    across, down = _gradients(space, blobs, axis, _PATCH)
    strength = _projections() @ np.stack([across, down, cv2.magnitude(across, down)]).reshape(3, -1)
    pooled = np.maximum(strength, 0, out=strength).reshape(-1, _PATCH**2) @ _pooling()
    counts = pooled.reshape(_DIRECTIONS, len(axis), -1).swapaxes(0, 1).reshape(len(axis), LENGTH)
    return Described(
        blobs.place, axis, np.sqrt(counts / (counts.sum(axis=1, keepdims=True) + 1e-6))
    )


def nothing() -> Described:
    return Described(np.empty(0, complex), np.empty(0, complex), np.empty((0, LENGTH), np.float32))


def mirrored(descriptors: Floats) -> Floats:
    """Return the descriptors of the mirrored picture, by flipping each patch about its axis."""
    cells = descriptors.reshape(-1, _DIRECTIONS, _CELLS, _CELLS)
    return cells[:, -np.arange(_DIRECTIONS), ::-1].reshape(-1, LENGTH)


def _gradients(space: ScaleSpace, blobs: Blobs, axis: Places, side: int) -> tuple[Floats, Floats]:
    """Return the gradients (keypoint, sample) along each keypoint's axis and across it."""
    steps = np.array(space.steps)[blobs.level, None]
    place, axis = ((values[:, None] / steps).astype(np.complex64) for values in (blobs.place, axis))
    where = (place + axis * _grid(side + 2)).view(np.float32).reshape(len(place), -1, 2)
    patches = np.empty(where.shape[:2], np.float32)
    for level in np.unique(blobs.level):
        some = blobs.level == level
        patches[some] = cv2.remap(
            space.pictures[level],
            where[some],
            None,
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
    square = patches.reshape(-1, side + 2, side + 2)
    across, down = (
        square[:, 1:-1, 2:] - square[:, 1:-1, :-2],
        square[:, 2:, 1:-1] - square[:, :-2, 1:-1],
    )
    return across.reshape(len(place), -1), down.reshape(len(place), -1)


def _angles(gradients: tuple[Floats, Floats], second: bool) -> tuple[Integers, Floats]:
    """Return the keypoint and the angle of each peak in the histograms of directions."""
    strength, angle = cv2.cartToPolar(*gradients)
    strength *= np.exp(-(abs(_grid(_ANGLE_PATCH) / _ANGLE_SIGMA) ** 2) / 2)
    bins = (angle * np.float32(_ANGLE_BINS / (2 * np.pi))).astype(np.intp).clip(max=_ANGLE_BINS - 1)
    bins += _ANGLE_BINS * np.arange(len(bins))[:, None]
    counts = np.bincount(bins.ravel(), strength.ravel(), len(bins) * _ANGLE_BINS)
    turns = 2 * np.pi * np.arange(_ANGLE_BINS) / _ANGLE_BINS
    counts = counts.reshape(-1, _ANGLE_BINS) @ np.exp(
        _ANGLE_SHARPNESS * (np.cos(turns - turns[:, None]) - 1)
    )
    before, after = np.roll(counts, 1, axis=1), np.roll(counts, -1, axis=1)
    least = counts.max(axis=1, keepdims=True) * (_SECOND_PEAK if second else 1)
    which, peak = np.nonzero((counts >= least) & (counts > before) & (counts >= after))
    before, top, after = before[which, peak], counts[which, peak], after[which, peak]
    offset = (after - before) / (2 * (2 * top - before - after))
    return which, (peak + 0.5 + offset) * turns[1]


@cache
def _grid(side: int) -> Places:
    steps = (np.arange(side) - (side - 1) / 2) * _SPACING
    return (steps + 1j * steps[:, None]).ravel().astype(np.complex64)


@cache
def _projections() -> Floats:
    """Return the matrix that maps a gradient (x, y, length) to its strength in each direction."""
    turns = 2 * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
    return np.column_stack([np.cos(turns), np.sin(turns), [-_SPREAD] * _DIRECTIONS]).astype(
        np.float32
    )


@cache
def _pooling() -> Floats:
    """Return the pooling weights (sample, cell). Cells overlap, and distant samples count less."""
    places = (np.arange(_PATCH) - (_PATCH - 1) / 2) * (_CELLS + 0.5) / _PATCH
    centres = np.arange(_CELLS) - (_CELLS - 1) / 2
    along = np.maximum(1 - abs(places[:, None] - centres), 0) * np.exp(-(places[:, None] ** 2) / 8)
    return np.kron(along, along).astype(np.float32)
