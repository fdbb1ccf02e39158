"""Lay the query on a target's thumbnail, to see in which patches the two agree."""

from typing import NamedTuple

import cv2
import numpy as np

from cbir_spark.arrays import Flags, Floats, Places
from cbir_spark.parts import thresholds
from cbir_spark.parts.canvas import Canvas
from cbir_spark.parts.projective import clipped, jacobian, mapped, points, rectangle, scaling

_STEP = 4  # Pixels between patches, which are two steps a side.
OVERLAPPING = 4  # Each pixel lies in this many patches.
_BLUR = 0.7  # Pixels. It hides the error of the map, and JPEG's.
_INSIDE = 0.85  # A patch counts if this share of it lies in the overlap.
_FLOOR = 0.05  # Keeps a correlation finite where a direction has no energy.


class Patches(NamedTuple):
    """This holds the verdict on each patch. The flags and values have the shape (row, column)."""

    to_target: Floats  # From steps to the units of the target's keypoints.
    overlap: Places  # The outline of the two frames' overlap, in steps.
    agree: Flags
    conflict: Flags
    same_tone: Flags
    two_tone: Floats
    tone_correlation: float  # Of the means of the patches whose slopes agree.


def compare(query: Canvas, target: Canvas, homography: Floats, near: complex) -> Patches | None:
    """Compare two pictures patch by patch, and return None if no patch agrees.

    `near` is a place in the query that the two share.
    """
    overlap = mapped(homography, clipped(rectangle(query.frame), homography, target.frame))
    if len(overlap) < 3:
        return None
    # Each side of the grid is as fine as the coarser picture is along it.
    from_query = jacobian(homography, near) @ np.linalg.inv(query.to_pixels[:2, :2])
    fineness = np.minimum(target.to_pixels.diagonal()[:2], 1 / np.linalg.norm(from_query, axis=1))
    low, high = points(overlap).min(axis=0), points(overlap).max(axis=0)
    steps = np.floor((high - low) * fineness / _STEP + 0.01).astype(int)
    if steps.min() < 2:
        return None
    size = int(steps[0] * _STEP), int(steps[1] * _STEP)
    across, down = size / (high - low)
    to_grid = scaling(across, down, complex(*low))
    views = query.rendered(to_grid @ homography, near, size), target.rendered(to_grid, 0, size)
    one, other = (cv2.GaussianBlur(view, (5, 5), _BLUR) for view in views)
    inside = (
        _pooled(mask(mapped(to_grid, overlap) - 0.5 - 0.5j, one.shape).astype(np.float32)) > _INSIDE
    )

    # Each is (direction, row, column), the strong direction first.
    own, seen, shared = _energies(one, other)
    correlation = shared / np.sqrt((own + _FLOOR) * (seen + _FLOOR))
    in_one, in_other = own.sum(axis=0), seen.sum(axis=0)
    # Along one direction alone, any two straight edges agree.
    alike = inside & (correlation.min(axis=0) > thresholds.AGREES_FROM)
    alike = _main_areas(alike & (np.minimum(in_one, in_other) > thresholds.NOISE))
    if not alike.any():
        return None
    gain = np.sqrt(np.median(in_other[alike] / in_one[alike]))
    means = _pooled(one), _pooled(other)
    difference = means[1] - gain * means[0]
    same_tone = inside & (
        abs(difference - np.median(difference[alike])) < thresholds.MAX_TONE_ERROR
    )
    energy = np.maximum(own * gain, seen / gain)
    detailed = energy > thresholds.DETAIL + thresholds.RINGING * energy[0]
    differs = (detailed & (correlation < thresholds.CONFLICTS_BELOW)).any(axis=0)
    finer = max(
        (query, to_grid @ homography, near), (target, to_grid, 0j), key=lambda one: _fineness(*one)
    )
    covariance = np.cov(means[0][alike], means[1][alike])
    return Patches(
        to_target=np.linalg.inv(to_grid) @ scaling(_STEP, _STEP),
        overlap=mapped(to_grid, overlap) / _STEP,
        agree=alike & same_tone,
        conflict=inside & (differs | (detailed[0] & ~same_tone)),
        same_tone=same_tone,
        two_tone=_two_tone(*finer, size),
        tone_correlation=float(covariance[0, 1] / np.sqrt(covariance.diagonal().prod() + 1e-9)),
    )


def _main_areas(flags: Flags) -> Flags:
    """Drop the stray patches, which agree by chance or at a corner of a collage's gutter."""
    near = cv2.dilate(flags.astype(np.uint8), np.ones((2, 2)))  # Bridges a gap of one.
    labels = cv2.connectedComponents(near)[1] * flags
    sizes = np.bincount(labels.ravel())
    least = max(thresholds.MIN_PATCHES, thresholds.STRAY_BELOW * sizes[1:].max(initial=0))
    return np.asarray(flags & (sizes[labels] >= least))


def _fineness(canvas: Canvas, to_grid: Floats, near: complex) -> float:
    """Return how many of the canvas's pixels lie along one pixel of the grid."""
    areas = np.linalg.det(canvas.to_pixels) / np.linalg.det(jacobian(to_grid, near))
    return float(abs(areas) ** 0.5)


def _two_tone(canvas: Canvas, to_grid: Floats, near: complex, size: tuple[int, int]) -> Floats:
    """Return the share of each patch's pixels that are the lightest or the darkest around."""
    zoom = min(max(round(_fineness(canvas, to_grid, near)), 1), len(thresholds.TWO_TONE_VIEWS))
    side, gain = thresholds.TWO_TONE_VIEWS[zoom]
    pixels = canvas.rendered(
        scaling(zoom, zoom) @ to_grid, near, (size[0] * zoom, size[1] * zoom), sharp=True
    )
    darkest, lightest = (
        extreme(pixels, np.ones((side, side))) for extreme in (cv2.erode, cv2.dilate)
    )
    margin = thresholds.TWO_TONE_MARGIN * (lightest - darkest) + 1
    is_extreme = np.minimum(pixels - darkest, lightest - pixels) <= margin
    return gain * _pooled(is_extreme.astype(np.float32), _STEP * zoom)


def mask(outline: Places, shape: tuple[int, ...]) -> Flags:
    """Flag the entries of an array whose coordinates lie within a convex outline."""
    filled = np.zeros(shape, np.uint8)
    cv2.fillConvexPoly(filled, np.rint(points(outline)).astype(np.int32), (1,))
    return filled > 0


def _energies(one: Floats, other: Floats) -> Floats:
    """Return the energies of both pictures' slopes, and of their product.

    Each is taken along the two principal directions of the structure tensor.
    """
    (ax, ay), (bx, by) = (
        [cv2.Sobel(view, -1, *axis, ksize=1) / 2 for axis in ((1, 0), (0, 1))]
        for view in (one, other)
    )
    products = (
        (ax * ax, ay * ay, ax * ay),
        (bx * bx, by * by, bx * by),
        (ax * bx, ay * by, (ax * by + ay * bx) / 2),
    )
    xx, yy, xy = np.array([[_pooled(product) for product in three] for three in products]).swapaxes(
        0, 1
    )
    mean, directed = (xx + yy) / 2, (xx - yy) / 2 + 1j * xy
    direction = np.exp(-1j * np.angle((directed[:2] / (mean[:2] + 1e-6)).sum(axis=0)))
    along = (directed * direction).real
    energies = np.stack([mean + along, mean - along], axis=1)
    energies[:2] = energies[:2].clip(0)  # Rounding can leave them negative.
    return np.asarray(energies)


def _pooled(values: Floats, step: int = _STEP) -> Floats:
    cells = cv2.resize(values, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
    rows = cells[1:] + cells[:-1]
    return np.asarray((rows[:, 1:] + rows[:, :-1]) / 4)
