"""Laying one picture on another at full size, with OpenCV.

A warp is a 3×3 affine matrix from the first picture's coordinates to the second's. Coordinates run
from a picture's corner, so the first pixel's centre is at (0.5, 0.5).
"""

from contextlib import suppress
from typing import Any

import cv2
import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.copies.copy_match import CopyMatch, Shape


def shift(x: float, y: float) -> Floats:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def from_file(picture: np.ndarray, shape: Shape) -> Floats:
    """Return the warp from a file's pixels to those of its whole picture at another size."""
    return np.diag([picture.shape[1] / shape.width, picture.shape[0] / shape.height, 1])


def between(first: np.ndarray, second: np.ndarray, match: CopyMatch) -> Floats:
    """Return the warp between the whole pictures of a match, at any sizes."""
    start, end = map(from_file, (first, second), match.shapes)
    return np.asarray(end @ match.alignment @ np.linalg.inv(start))


def between_centres(warp: Floats) -> Floats:
    """Return the warp as OpenCV takes it, with the first pixel's centre at (0, 0)."""
    return shift(-0.5, -0.5) @ warp @ shift(0.5, 0.5)


def between_corners(opencv_warp: Floats) -> Floats:
    """Return the warp that one of OpenCV's 2×3 matrices stands for."""
    return np.asarray(shift(0.5, 0.5) @ np.vstack([opencv_warp, (0, 0, 1)]) @ shift(-0.5, -0.5))


def warped(
    second: np.ndarray,
    warp: Floats,
    first: np.ndarray,
    interpolation: int = cv2.INTER_LINEAR,
    border: int = cv2.BORDER_REPLICATE,
) -> Any:
    """Return the second picture on the first one's grid."""
    if second.shape[:2] == first.shape[:2] and np.allclose(warp, np.eye(3)):
        return second
    matrix, flags = between_centres(warp)[:2], interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(second, matrix, first.shape[1::-1], None, flags, border)


def refined(first: np.ndarray, second: np.ndarray, warp: Floats, steps: int) -> Floats:
    """Return the warp between two RGB pictures, improved by enhanced correlation (ECC).

    Thumbnails align two files to a pixel or so, which would leave every edge unexplained.
    """
    one, other = (cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (first, second))
    start = between_centres(warp)[:2].astype(np.float32)
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, steps, 1e-4
    with suppress(cv2.error):  # It raises if it does not converge.
        return between_corners(cv2.findTransformECC(one, other, start, cv2.MOTION_AFFINE, stop)[1])
    return warp
