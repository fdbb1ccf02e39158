"""Pack arrays of floats into one run of 16-bit integers, which Spark hands over much faster."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from cbir_spark.arrays import Floats, Integers, Rows

STEPS = 32767  # From zero to a value's limit. Half-precision floats would be 16 times as coarse.


class Part(NamedTuple):
    shape: tuple[int, ...]
    limit: Floats | float = 1  # It bounds the stored magnitudes, along the last axis.
    as_root: bool = False  # Square roots keep small shares and variances apart.


@dataclass(frozen=True)
class Packing:
    parts: Mapping[str, Part]

    @cached_property
    def places(self) -> dict[str, slice]:
        ends = list(accumulate(math.prod(part.shape) for part in self.parts.values()))
        return dict(zip(self.parts, map(slice, [0, *ends], ends), strict=False))

    @property
    def dtype(self) -> np.dtype[np.void]:
        """Return the type of one image's packed values."""
        return np.dtype(("<i2", (max(place.stop for place in self.places.values()),)))

    def pack(self, rows: Rows) -> Integers:
        """Pack the values, as the table holds them, into an array (image, value)."""
        packed: Any = np.empty(len(rows[next(iter(self.parts))]), self.dtype)
        for name, (shape, limit, as_root) in self.parts.items():
            values = np.asarray(rows[name], np.float32)
            steps = (np.sqrt(values) if as_root else values) * np.float32(STEPS / limit)
            rounded = np.rint(steps, out=steps).clip(-STEPS, STEPS, out=steps)
            packed[:, self.places[name]] = rounded.reshape(-1, math.prod(shape))
        return np.asarray(packed)

    def unpack(self, packed: Integers, name: str) -> Floats:
        shape, limit, as_root = self.parts[name]
        values = packed[:, self.places[name]].reshape(-1, *shape) * np.float32(limit / STEPS)
        return np.asarray(values * values if as_root else values)
