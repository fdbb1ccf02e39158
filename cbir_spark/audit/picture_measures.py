"""What a stored thumbnail shows of its picture's exposure and focus. Levels run from 0 to 255."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd

from cbir_spark.arrays import Floats, Integers, Rows, count, take
from cbir_spark.copies.copy_match import Shape
from cbir_spark.imaging import thumbnail
from cbir_spark.imaging.decode import SIDE
from cbir_spark.search.scan import Scan

_CLIPPED = 244  # JPEG's noise takes a clipped channel this far down.
_UNCLIPPED = 225  # And never this far.
_PAPER, _PLAIN = 200, 6  # A margin is lighter than the one, and even to within the other.
_DETAILED = 6  # The mean of the Laplacian around a pixel. A clear sky stays below it.
_SURFACE_SIDE = 32  # Pixels. At this size a sensor's noise has averaged out.

# Two bands of a pyramid, each between two Gaussian blurs, in pixels.
_FINE_BLURS, _COARSE_BLURS = (0.6, 0.7), (0.8, 2.0)
_STREAK_BLUR = 1.5
_STRONGEST = 16  # Pixels that stand for a band: so few that a small subject holds them.
_FINE_NOISE = 1.0  # What the thumbnail's own blocks leave in the fine band.
_FAINTEST_EDGE = 2.0  # In a coarse band. Without an edge, nothing shows the focus.
_NATIVE_SHARE = 0.5  # Of its own size, at most. Few pictures are sharp to their last pixel.
_MARGIN = 2  # Pixels that the filters spoil.
_SMALLEST_SIDE = 24
_DIRECTIONS = [(math.cos(angle), math.sin(angle)) for angle in np.radians(range(0, 180, 15))]


class Measures(NamedTuple):
    relief: float  # The greatest departure from a smooth surface, such as an unevenly lit wall.
    peak: float  # Of the brightest channel.
    highlights: float  # Its 99th percentile.
    shadows: float  # The first percentile of luma.
    colourfulness: float  # The mean spread of the channels, where the picture is not white.
    white: float  # This and the rest are shares of the pixels.
    margin: float  # Of those along the edge: light and even, as paper or a backdrop is.
    clipped: float  # In any channel.
    clipped_detail: float  # Of those with detail around them.
    burnt: float  # Clipped in just two channels, of those that are not nearly white.
    sharpness: float  # Fine over coarse contrast, at the strongest edges. NaN if there are none.
    steadiness: float  # The steepest slope over that after a blur, in its worst direction.
    has_light_border: bool  # The thumbnail has lost it.


class MeasuringScan(Scan):
    """Its rows have path, width, height and the Measures."""

    columns = ("path", "thumbnail", "width", "height", "content_box", "border_colour")

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        kept = "path", "width", "height"
        records = (take(rows, row) for rows in batches for row in range(count(rows)))
        found = [(*(record[name] for name in kept), *measure(record)) for record in records]
        return pd.DataFrame(found, columns=[*kept, *Measures._fields])


def measure(record: Mapping[str, Any]) -> Measures:
    rgb = np.asarray(thumbnail.load(record["thumbnail"]))
    luma: Any = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    planes = np.ascontiguousarray(rgb.transpose(2, 0, 1))
    value, least = planes.max(axis=0), planes.min(axis=0)
    clipped, not_white = value >= _CLIPPED, luma < _CLIPPED
    burnt = ((planes >= _CLIPPED).sum(axis=0) == 2) & (least < _UNCLIPPED)
    detailed = cv2.blur(abs(cv2.Laplacian(luma, -1)), (3, 3)) > _DETAILED
    return Measures(
        max(_relief(rgb), float((luma - _blur(luma, _COARSE_BLURS[1])).std())),
        float(value.max()),
        _percentile(value, 99),
        _percentile(luma, 1),
        _mean((value - least)[not_white]),
        1 - _mean(not_white),
        _margin(luma),
        _mean(clipped),
        _mean(clipped[detailed]),
        float(burnt.sum() / max((least < _UNCLIPPED).sum(), 1)),
        *_focus(luma, Shape.of(record)),
        min(bytes.fromhex((record["border_colour"] or "#00")[1:])) > _PAPER,
    )


def _mean(values: Any) -> float:
    return float(values.mean()) if values.size else 0.0


def _percentile(values: Any, percent: int) -> float:
    position = values.size * percent // 100
    return float(np.partition(values, position, axis=None)[position])


def _margin(luma: Floats) -> float:
    edge = np.concatenate([luma[0], luma[-1], luma[:, 0], luma[:, -1]])
    level = np.median(edge)
    return _mean(abs(edge - level) <= _PLAIN) if level > _PAPER else 0


def _relief(rgb: Integers) -> float:
    size = _SURFACE_SIDE, _SURFACE_SIDE
    small = cv2.resize(rgb.astype(np.float32), size, interpolation=cv2.INTER_AREA).reshape(-1, 3)
    return float(abs(small - _surfaces() @ (_surfaces().T @ small)).max())


@cache
def _surfaces() -> Floats:
    """(pixel, surface): an orthonormal basis of the polynomials up to the fourth degree."""
    y, x = np.indices((_SURFACE_SIDE, _SURFACE_SIDE)).reshape(2, -1) / _SURFACE_SIDE - 0.5
    terms = [x**across * y**down for across in range(5) for down in range(5 - across)]
    return np.asarray(np.linalg.qr(np.transpose(terms))[0], np.float32)


def _focus(luma: Floats, shape: Shape) -> tuple[float, float]:
    """Sharpness and steadiness. The thumbnail of a small picture is enlarged, which is undone."""
    size = [min(round(_NATIVE_SHARE * side), SIDE) for side in shape.content_size]
    if min(size) < _SMALLEST_SIDE:
        return np.nan, np.nan
    luma = cv2.resize(luma, size, interpolation=cv2.INTER_LANCZOS4)  # Averaging would blur it.
    coarse = _strongest(_blur(luma, _COARSE_BLURS[0]) - _blur(luma, _COARSE_BLURS[1]))
    if coarse < _FAINTEST_EDGE:
        return np.nan, np.nan
    fine = luma - _blur(luma, _FINE_BLURS[0])
    sharpness = (_strongest(fine - _blur(fine, _FINE_BLURS[1])) - _FINE_NOISE) / coarse

    (across, down), (smooth_across, smooth_down) = map(_slopes, (luma, _blur(luma, _STREAK_BLUR)))
    ratios = [np.inf]
    for x, y in _DIRECTIONS:
        if (edge := _strongest(x * smooth_across + y * smooth_down)) >= _FAINTEST_EDGE:
            ratios.append(_strongest(x * across + y * down) / edge)
    return max(sharpness, 0), min(ratios)


def _blur(values: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma))


def _slopes(values: Floats) -> tuple[Floats, Floats]:
    return cv2.Scharr(values, -1, 1, 0, scale=1 / 32), cv2.Scharr(values, -1, 0, 1, scale=1 / 32)


def _strongest(band: Floats) -> float:
    """The root mean square of its greatest values."""
    squares = np.square(band[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN])
    return float(np.sqrt(np.partition(squares, -_STRONGEST, axis=None)[-_STRONGEST:].mean()))
