"""Rank by a weighted sum of every region's F-ratio and Welch statistics. This is the default."""

import io
import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbir_spark.arrays import Floats, Integers, Rows, count
from cbir_spark.features.channels import CHANNEL, CHANNELS
from cbir_spark.features.packing import STEPS
from cbir_spark.features.region_statistics import CHANNEL_LIMITS, PACKING, REGION_SET
from cbir_spark.features.segmentation import COLOURS, FAMILIES
from cbir_spark.methods.method import Method, Scorer
from cbir_spark.stats.null_distribution import NullDistribution

_SHARE_TERMS = ("colour", "palette", "centre_palette", "colour_by_texture", "patterns")

# The terms after the shares: test, family of regions, and channel.
_TESTS = list(product(("welch", "f"), FAMILIES, CHANNELS))
TERMS = (*(f"shares.{name}" for name in _SHARE_TERMS), *map(".".join, _TESTS))

# 5% of each channel's usual variance in a photo. Without a floor, channels that are flat in both
# images, as hue is in grey ones, would turn noise into large statistics.
VARIANCE_FLOOR = np.array(
    [0.0011, 0.0009, 0.0012, 0.0023, 0.022, 0.0034, 0.017, 0.0045, 0.0029, 0.0067, 0.026, 0.004],
    np.float32,
)
# benchmarks/fit_weights.py writes it. Two unrelated photos lie about 1 apart.
DEFAULT_PROFILE = files(__package__).joinpath("default_profile.json")
DEFAULT_WEIGHTS: Mapping[str, float] = json.loads(DEFAULT_PROFILE.read_text())["weights"]
USUAL_PHOTOS = "usual_photos.npz"  # benchmarks/usual_photos.py writes it.
_SHARE_FLOOR = 1e-4
_BLOCK = 256  # Images that are transposed within the processor's cache.
_TARGETS_FOR_A_THREAD = 60_000  # More than Spark's workers, which have a core each, ever hold.


@dataclass(frozen=True, eq=False)
class Regions(Scorer):
    columns = ("packed",)
    weights: Floats  # (term,)

    @classmethod
    def weighted(cls, by_term: Mapping[str, float] = DEFAULT_WEIGHTS) -> "Regions":
        return cls(np.array([by_term.get(term, 0) for term in TERMS]))

    def usual_null(self) -> NullDistribution:
        """Measure the null on stored statistics, since no fixed distances suit every profile."""
        with np.load(io.BytesIO(files(__package__).joinpath(USUAL_PHOTOS).read_bytes())) as stored:
            rows = self.prepare(dict(stored))
        return NullDistribution.from_pairs(self.all_pairs(rows), complete=False)

    def prepare(self, rows: Rows) -> Rows:
        packed = rows["packed"]
        sizes = PACKING.unpack(packed, "share") + np.float32(_SHARE_FLOOR)
        tested = packed[:, : PACKING.places["layout"].start]
        return {"packed": _images_adjacent(tested), "inverse_size": _images_adjacent(1 / sizes)}

    def distances(self, query: Rows, targets: Rows) -> Floats:
        return np.asarray(self.distance_matrix(query, targets)[0])

    def distance_matrix(self, queries: Rows, targets: Rows) -> Floats:
        from cbir_spark.methods.region_kernel import add_terms

        places, units, floors = _term_table()
        used = self.weights != 0
        constants = np.column_stack([self.weights * units, floors])[used].astype(np.float32)
        values = [
            np.ascontiguousarray(rows[name].T)
            for rows in (queries, targets)
            for name in ("packed", "inverse_size")
        ]
        distances = np.zeros((count(queries), count(targets)), np.float32)
        threads = max(min(count(targets) // _TARGETS_FOR_A_THREAD, os.cpu_count() or 1), 1)
        spans = map(np.array, pairwise(np.linspace(0, count(targets), threads + 1, dtype=int)))
        with ThreadPoolExecutor(threads) as pool:
            run = pool.map if threads > 1 else map
            list(
                run(
                    lambda span: add_terms(*values, places[used], constants, span, distances), spans
                )
            )
        return distances


def method(weights: Mapping[str, float] = DEFAULT_WEIGHTS) -> Method:
    fit = Regions.weighted(weights).calibrated
    return Method("regions", (REGION_SET,), fit, settings=frozenset(weights.items()))


def terms(queries: Rows, targets: Rows) -> Floats:
    """Return the distances (term, query, target) between prepared rows, in the order of TERMS."""
    return np.stack([Regions(one).distance_matrix(queries, targets) for one in np.eye(len(TERMS))])


@cache
def _term_table() -> tuple[Integers, Floats, Floats]:
    """Return, for each term, where the kernel finds its values, their unit, and its floor."""
    at, first_share = PACKING.places, PACKING.places["share"].start
    shares = [slice(first_share, first_share + len(COLOURS)), *map(at.get, _SHARE_TERMS[1:])]
    places = [(place.start, place.stop, -1, -1, 1) for place in shares if place]
    units, floors = [1 / STEPS] * len(shares), [0.0] * len(shares)
    for test, family, name in _TESTS:
        members, channel = FAMILIES[family], CHANNEL[name]
        mean = at["mean"].start + channel if test == "welch" else -1
        deviation = at["variance"].start + channel
        places.append((members.start, members.stop, mean, deviation, len(CHANNELS)))
        units.append(1)
        floors.append(VARIANCE_FLOOR[channel] * (STEPS / CHANNEL_LIMITS[channel]) ** 2)
    return np.array(places), np.array(units), np.array(floors)


def _images_adjacent(values: NDArray[Any]) -> NDArray[Any]:
    """Return the same (image, value) array in column order, as the kernel reads it."""
    result = np.empty(values.shape, values.dtype, order="F")
    for start in range(0, len(values), _BLOCK):
        result[start : start + _BLOCK] = values[start : start + _BLOCK]
    return result
