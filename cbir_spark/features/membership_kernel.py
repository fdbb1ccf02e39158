"""Compute hue angles and the triangular membership of evenly spaced levels, in compiled code."""

import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.compiling import NUMBER, WHOLE_NUMBER, filled, given, kernel

_ZERO, _QUARTER, _HALF, _ONE, _TINY = np.array([0, 0.25, 0.5, 1, 1e-30], np.float32)
# arctan(t) ÷ t in turns, as a polynomial in t², highest power first. It is exact to float32 for t
# up to 1. NumPy's arctan2 has no SIMD on most processors, and takes ten times as long.
_ARCTAN = tuple(
    np.polynomial.Chebyshev.interpolate(lambda u: np.arctan(u**0.5) / u**0.5, 8, [0, 1])
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .astype(np.float32)
    / np.float32(2 * np.pi)
)


@kernel(given("float32", 3), WHOLE_NUMBER, WHOLE_NUMBER, filled("float32", 3))
def angles(channels: Floats, across: int, up: int, turns: Floats) -> None:
    """Fill `turns` (image, 1, cell) with the direction of two channels, from 0 to 1."""
    for image in range(len(channels)):
        xs, ys, found = channels[image, across], channels[image, up], turns[image, 0]
        for cell in range(len(found)):
            x, y = abs(xs[cell]), abs(ys[cell])
            slope, series = min(x, y) / max(x, y, _TINY), _ZERO
            for coefficient in _ARCTAN:
                series = series * slope * slope + coefficient
            angle = _QUARTER - slope * series if y > x else slope * series
            angle = _HALF - angle if xs[cell] < 0 else angle
            found[cell] = _ONE - angle if ys[cell] < 0 else angle


@kernel(
    given("float32", 3),
    WHOLE_NUMBER,
    *[NUMBER] * 3,
    given("float32", 2),
    filled("float32", 3),
    *[WHOLE_NUMBER] * 2,
)
def triangles(
    channels: Floats,
    channel: int,
    low: np.float32,
    high: np.float32,
    period: np.float32,
    weights: Floats,
    membership: Floats,
    first: int,
    count: int,
) -> None:
    """Share each cell's weight between the two nearest of `count` levels, from `first` on.

    The arrays are (image, channel, cell), (image, cell) and (image, level, cell). The levels run
    from `low` to `high`, and repeat with the `period`. If that is infinite, the ends take all that
    lies beyond them.
    """
    step = (high - low) / np.float32(count - 1)
    positions, around = np.empty(channels.shape[2], np.float32), period / step
    last = np.float32(count - 1) if np.isinf(period) else around
    for image in range(len(channels)):
        values, weight = channels[image, channel], weights[image]
        for cell in range(len(positions)):
            positions[cell] = min(max((values[cell] - low) / step, _ZERO), last)
        for level in range(count):
            members, centre = membership[image, first + level], np.float32(level)
            for cell in range(len(members)):
                apart = abs(positions[cell] - centre)
                members[cell] = max(_ONE - min(apart, around - apart), _ZERO) * weight[cell]
