"""Laying one page's ink on another's, to a fraction of a stroke.

Two scans differ by more than an affine map, since paper bends and feeds unevenly.
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.pages.writing import Writing
from cbir_spark.copies.verification import warping

# Pixels. Larger writing is shrunk to such a height, which tells any two glyphs apart, or words.
FINE, COARSE = 14, 7
_KEYPOINTS, _FEWEST_INLIERS = 500, 15
_ALIGNED = 0.02  # A smaller misfit is left alone, since a stamp could only pull it out of true.
_MARGIN = 7  # Pixels, both ways together.
_REACH = 0.08  # Of the longer side. Thumbnails may align two pages a few lines apart.
_FLOW_STEPS = 6
_FLOW_CELL = 8  # Half-size pixels. A finer flow could bend one glyph into another.


class Registered(NamedTuple):
    """Both inks in the first one's frame. A usual stroke is 1."""

    first: Floats
    second: Floats
    margins: Flags  # Where either page has ended, or has no plain ground.
    glyph: float  # Its height in these pixels.


def realigned(first: Writing, second: Writing, rough: CopyMatch) -> CopyMatch:
    """Return the match with the affine map that the keypoints of the two inks give."""
    scale, zoom = _scales(first, second, rough, FINE)
    one, other = _scaled(first, scale / 2), _scaled(second, scale / zoom / 2)
    warp = warping.between(one, other, rough)
    guide, laid = _guide(one), _guide(_warped(other, warp, one))
    if _misfit(guide, laid) <= _ALIGNED:
        return rough
    start = warping.from_file(one, rough.shapes[0])
    correction = np.linalg.inv(start) @ _correction(guide, laid) @ start
    return replace(rough, alignment=rough.alignment @ correction)


def register(first: Writing, second: Writing, match: CopyMatch, height: int = FINE) -> Registered:
    """Lay the inks of a `realigned` match on each other, with glyphs no more than `height` high."""
    scale, zoom = _scales(first, second, match, height)
    one, other = _scaled(first, scale), _scaled(second, scale / zoom)
    warp = warping.between(one, other, match)
    guide, laid = (_guide(_halved(ink)) for ink in (one, _warped(other, warp, one)))
    flow = np.zeros((1, 1, 2), np.float32)
    if _misfit(guide, laid) > _ALIGNED:
        flow = _flow(guide, laid, _FLOW_CELL * height // COARSE)
    places = cv2.resize(flow, one.shape[::-1])
    places[..., 0] += np.arange(one.shape[1], dtype=np.float32)
    places[..., 1] += np.arange(one.shape[0], dtype=np.float32)[:, None]
    places = cv2.transform(places, warping.between_centres(warp)[:2])

    glyph = first.glyph * len(one) / len(first.ink)
    ours, theirs = (
        cv2.resize((~page.is_uneven).view(np.uint8), ink.shape[::-1])
        for page, ink in ((first, one), (second, other))
    )
    plain = ours & cv2.remap(theirs, places, np.empty(0), cv2.INTER_NEAREST)
    inner = cv2.erode(plain, np.ones((_MARGIN,) * 2, np.uint8), borderValue=0)
    other = cv2.remap(other, places, np.empty(0), cv2.INTER_CUBIC).clip(0)
    return Registered(one, other, inner == 0, glyph)


def _scales(first: Writing, second: Writing, match: CopyMatch, height: int) -> tuple[float, float]:
    """Return the scale at which to compare the first ink, and the second's size over its own.

    Two pages are compared no finer than the coarser of them.
    """
    zoom = abs(np.linalg.det(warping.between(first.ink, second.ink, match))) ** 0.5
    return min(1, zoom, height / first.glyph), zoom


def _misfit(one: Integers, other: Integers) -> float:
    """Return the share of the fainter page's ink that lies on none of the other's."""
    shared, *own = (cv2.sumElems(ink)[0] for ink in (cv2.min(one, other), one, other))
    return float(1 - shared / max(min(own), 1))


def _scaled(writing: Writing, scale: float) -> Floats:
    ink = writing.ink
    size = [max(round(side * scale), 2 * _FLOW_CELL) for side in ink.shape[::-1]]
    if scale <= 0.5 and min(size) > 2 * _FLOW_CELL:  # Exact halving is several times as fast.
        ink = _halved(ink)
    if scale <= 0.9:
        ink = cv2.resize(ink, size, interpolation=cv2.INTER_AREA)
    return np.asarray(ink * np.float32(1 / writing.strength), np.float32)


def _warped(picture: Floats, warp: Floats, like: Floats) -> Floats:
    return np.asarray(warping.warped(picture, warp, like, border=cv2.BORDER_CONSTANT))


def _halved(ink: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.resize(ink, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))


def _guide(ink: Floats) -> Integers:
    """Return the ink in 8 bits, which is enough to align by."""
    return np.asarray(cv2.convertScaleAbs(ink, alpha=200))


def _correction(one: Integers, other: Integers) -> Floats:
    """Find the affine map between two guides by keypoints."""
    from scipy.spatial.distance import cdist

    orb = cv2.ORB.create(_KEYPOINTS, nlevels=1, edgeThreshold=16)
    (ours, our_bits), (theirs, their_bits) = (orb.detectAndCompute(x, None) for x in (one, other))
    if min(len(ours), len(theirs)) < _FEWEST_INLIERS:
        return np.eye(3)
    start, end = (np.array([key.pt for key in keys]) for keys in (ours, theirs))
    is_near = cdist(start, end, "chebyshev") < _REACH * max(one.shape)
    matches = cv2.BFMatcher(cv2.NORM_HAMMING).match(our_bits, their_bits, is_near.view(np.uint8))
    if len(matches) < _FEWEST_INLIERS:
        return np.eye(3)
    ends = np.transpose([(found.queryIdx, found.trainIdx) for found in matches])
    affine, inliers = cv2.estimateAffine2D(start[ends[0]], end[ends[1]], ransacReprojThreshold=2.5)
    return warping.between_corners(affine) if inliers.sum() >= _FEWEST_INLIERS else np.eye(3)


def _flow(one: Integers, other: Integers, patch: int) -> Floats:
    """Return the smooth rest of the motion, in full-size pixels, as shared ink shows it."""
    if min(one.shape) < 4 * _FLOW_CELL:
        return np.zeros((1, 1, 2), np.float32)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(0)
    search.setGradientDescentIterations(_FLOW_STEPS)
    search.setPatchSize(patch)
    search.setPatchStride(patch // 2)
    # Starting from rest keeps it from slipping by a whole line of text.
    flow = search.calc(one, other, np.zeros((*one.shape, 2), np.float32))
    weight = cv2.multiply(one, other, dtype=cv2.CV_32F)
    weighted = cv2.merge([flow[..., 0] * weight, flow[..., 1] * weight, weight])
    cells = cv2.resize(weighted, None, None, 1 / _FLOW_CELL, 1 / _FLOW_CELL, cv2.INTER_AREA)
    smooth = cv2.GaussianBlur(cells, (0, 0), 1)
    return np.asarray(2 * smooth[..., :2] / (smooth[..., 2:] + 1))
