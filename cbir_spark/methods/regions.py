"""Rank by a weighted sum of every region's F-ratio and Welch statistics. This is the default."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from itertools import product

import numpy as np

from cbir_spark.arrays import Floats, Rows, count, take
from cbir_spark.features.channels import CHANNELS
from cbir_spark.features.packing import STEPS
from cbir_spark.features.region_statistics import CHANNEL_LIMITS, REGION_SET
from cbir_spark.features.segmentation import FAMILIES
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
_PAIRS_AT_ONCE = 2**16  # Whose terms are held in lanes, at 448 bytes each.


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

    def distances(self, query: Rows, targets: Rows) -> Floats:
        return np.asarray(self.distance_matrix(query, targets)[0])

    def distance_matrix(self, queries: Rows, targets: Rows) -> Floats:
        return _weighed(queries, targets, self.weights, with_terms=False)[0]


def method(weights: Mapping[str, float] = DEFAULT_WEIGHTS) -> Method:
    fit = Regions.weighted(weights).calibrated
    return Method("regions", (REGION_SET,), fit, settings=frozenset(weights.items()))


def terms(queries: Rows, targets: Rows) -> Floats:
    """Return the distances (term, query, target) between prepared rows, in the order of TERMS."""
    found = np.empty((len(TERMS), count(queries), count(targets)), np.float32)
    step = 1 + _PAIRS_AT_ONCE // count(targets)
    for some in (slice(start, start + step) for start in range(0, count(queries), step)):
        each = _weighed(take(queries, some), targets, np.zeros(len(TERMS)), with_terms=True)[1]
        found[:, some] = each.T.reshape(len(TERMS), -1, count(targets))
    return found


def _weighed(
    queries: Rows, targets: Rows, weights: Floats, with_terms: bool
) -> tuple[Floats, Floats]:
    """Return the distances (query, target), and if they are wanted the terms (pair, term)."""
    from cbir_spark.lanes import WIDTH
    from cbir_spark.methods.region_kernel import GROUPS, weigh_terms

    every = np.arange(GROUPS * WIDTH).reshape(GROUPS, WIDTH)
    lanes = np.append(every[0, : len(_SHARE_TERMS)], every[1:, : len(CHANNELS)])  # By term.
    floors, in_lanes = np.ones((1, WIDTH), np.float32), np.zeros((GROUPS, WIDTH), np.float32)
    floors[0, : len(CHANNELS)] = VARIANCE_FLOOR * (STEPS / CHANNEL_LIMITS) ** 2
    in_lanes.flat[lanes] = weights
    distances = np.empty((count(queries), count(targets)), np.float32)
    each = np.empty((distances.size * with_terms, GROUPS * WIDTH), np.float32)
    packed = (np.ascontiguousarray(rows["packed"]) for rows in (queries, targets))
    weigh_terms(*packed, floors, in_lanes, distances, each)
    return distances, each[:, lanes]
