"""Map samples of more than 8 bits to the 8 that a viewer would show."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_NO_DATA = (-9999, -99999, -(2**15), 1 - 2**15, -(2**31))  # Scientific rasters' marks for a gap.
_HUGE = 1e30  # Rasters of floats mark a gap with values beyond this.
# A file seldom says how much of its type it uses, so the first of these that holds it is taken.
_INTEGER_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_FLOAT_WHITES = (1, 2**8 - 1, 2**16 - 1)
_OVERSHOOT = 1.02  # Floats may exceed their white by this factor after sharpening or resizing.
_STRAYS = 0.0005  # This share at each end may be hot or dead pixels.
_GLARE_SHARE, _GLARE = 0.01, 8  # This share of pixels, if so many times brighter, is a lamp.
_NARROW = 1 / 6  # Data that use less of the range are a measurement, and are stretched.
_SOLID_SHARE = 0.5  # Most of a true alpha band is wholly opaque or wholly clear.


class Levels(NamedTuple):
    black: float
    white: float

    @classmethod
    def of(cls, sample: NDArray[Any], no_data: float | None = None) -> "Levels":
        values = sample.astype(np.float64).ravel()
        values = values[(abs(values) < _HUGE) & ~np.isin(values, _NO_DATA) & (values != no_data)]
        if not len(values):
            return cls(0, 1)
        # The ends of the range are often gaps, or saturated, and say nothing of the rest.
        inner = values[(values != 0) & (values != _INTEGER_WHITES[-1])]
        values = inner if len(inner) and inner.min() < inner.max() else values
        low, most, high = np.quantile(values, [_STRAYS, 1 - _GLARE_SHARE, 1 - _STRAYS])
        if low == high:
            low, high = values.min(), values.max()
        elif 0 < _GLARE * (most - low) < high - low:
            high = most
        whites = _FLOAT_WHITES if sample.dtype.kind == "f" else _INTEGER_WHITES
        slack = _OVERSHOOT if sample.dtype.kind == "f" else 1
        white = next((white for white in whites if high <= white * slack), high)
        is_signed = low < (1 - _OVERSHOOT) * (high - low)  # Then neither end means black or white.
        is_measurement = high > low and (is_signed or high - low < _NARROW * white)
        return cls(float(low), float(high)) if is_measurement else cls(0, float(white))

    def of_alpha(self, sample: NDArray[Any], full: float) -> "Levels":
        """Return the levels of the alpha band that goes with these colours.

        `full` is the white of the samples' type.
        """
        if self == (0, full):
            return self
        # Where the colours use less than their type, so may the alpha, or it is some other band.
        highest = float(sample.max())
        is_alpha = highest > 0 and np.mean((sample == highest) | (sample == 0)) >= _SOLID_SHARE
        return Levels(0, highest) if is_alpha else OPAQUE

    def to_8_bits(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        with np.errstate(all="ignore"):  # Gaps are infinite or not numbers.
            scaled = (values.astype(np.float64) - self.black) * (255 / (self.white - self.black))
            return np.asarray(np.rint(np.nan_to_num(scaled)).clip(0, 255), np.uint8)


OPAQUE = Levels(-2 * _HUGE, -_HUGE)  # Under which every value is white.
