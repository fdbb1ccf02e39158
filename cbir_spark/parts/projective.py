"""Apply homographies to points and convex outlines. A point is a complex number."""

import cv2
import numpy as np

from cbir_spark.arrays import Floats, Places

_OUTLINE_TOLERANCE = 0.02  # A simplified outline may stray by this share of its size.


def points(places: Places) -> Floats:
    """Return the places as an array of (x, y), as OpenCV takes them."""
    return np.column_stack([places.real, places.imag]).astype(np.float32)


def mapped(homography: Floats, places: Places) -> Places:
    x, y, w = homography @ np.stack([places.real, places.imag, np.ones(len(places))])
    return np.asarray((x + 1j * y) / np.maximum(w, 1e-6))


def scaling(across: float, down: float, origin: complex = 0) -> Floats:
    """Return the homography that moves `origin` to zero and then scales each axis."""
    return np.array([[across, 0, -across * origin.real], [0, down, -down * origin.imag], [0, 0, 1]])


def jacobian(homography: Floats, place: complex) -> Floats:
    x, y, w = homography @ (place.real, place.imag, 1)
    return np.asarray((homography[:2, :2] - np.outer((x / w, y / w), homography[2, :2])) / w)


def rectangle(corner: complex) -> Places:
    return np.array([0, corner.real, corner, 1j * corner.imag])


def area(outline: Places) -> float:
    return float(abs((outline.conj() * np.roll(outline, -1)).imag.sum()) / 2)


def hull(places: Places) -> Places:
    return np.asarray(cv2.convexHull(points(places))[:, 0] @ (1, 1j))


def clipped(outline: Places, homography: Floats, corner: complex) -> Places:
    """Return the part of an outline that is mapped into a rectangle.

    The rest may cross the horizon.
    """
    x, y, w = homography
    for edge in (x, corner.real * w - x, y, corner.imag * w - y):
        depth = edge[0] * outline.real + edge[1] * outline.imag + edge[2]
        following, next_depth = np.roll(outline, -1), np.roll(depth, -1)
        crosses = (depth >= 0) != (next_depth >= 0)
        crossing = outline + (following - outline) * depth / np.where(
            crosses, depth - next_depth, 1
        )
        outline = np.column_stack([outline, crossing])[np.column_stack([depth >= 0, crosses])]
    return outline


def simplified(outline: Places) -> Places:
    tolerance = _OUTLINE_TOLERANCE * area(outline) ** 0.5
    return np.asarray(cv2.approxPolyDP(points(outline), tolerance, True)[:, 0] @ (1, 1j))
