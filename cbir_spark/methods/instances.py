"""Find the same object or scene, by the distance of `regions` shortened by the keypoints' vote."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from cbir_spark.arrays import Floats, Places, Rows, count, take
from cbir_spark.features.keypoints import records, votes
from cbir_spark.features.keypoints.matching import (
    MAX_IMAGES,
    InvertedIndex,
    Probes,
    probed_words,
)
from cbir_spark.features.keypoints.records import KEYPOINT_SET
from cbir_spark.features.region_statistics import REGION_SET
from cbir_spark.methods.method import Method, Sample, Scorer
from cbir_spark.methods.regions import Regions
from cbir_spark.stats.null_distribution import SMALLEST_SAMPLE, NullDistribution

# Another viewpoint changes a descriptor far more than a copy does. Probing a quarter as many
# words would lose a tenth of the gain.
_WORDS_PROBED, _MAX_HAMMING_DISTANCE = 200, 24
# A keypoint's rate is the weight of its matches in one image. It is taken from so many images,
# and pulled toward the usual rate as if by a few more. The floor keeps rare ones from dominating.
_BACKGROUND, _USUAL_RATE, _PRIOR_IMAGES, _RATE_FLOOR = 400, 0.01, 20, 0.003
_CHANCE_VOTE = 5.5  # Some 97 in 100 unrelated photos get less.
_POWER = 0.5  # Four times that vote halves the distance.
_CALIBRATION_QUERIES = 64  # Each takes some 40 ms.
_QUERIES_AT_ONCE = 32  # Each one's probes take 1 MB.


class _Query(NamedTuple):
    probes: Probes
    axes: Places
    rarity: Floats  # (keypoint,): as the inverse document frequency of a word in a text.


@dataclass(frozen=True, eq=False)
class Instances(Scorer):
    columns = (*Regions.columns, "keypoints")
    usual_distances = (0.59, 0.74, 0.93, 1.15, 1.35)
    is_quick = False
    regions: Regions
    background: tuple[bytes, ...]  # Some indexed images' keypoints.

    def prepare(self, rows: Rows) -> Rows:
        return self.regions.prepare(rows) | {"keypoints": rows["keypoints"]}

    def distances(self, query: Rows, targets: Rows) -> Floats:
        return np.asarray(self.distance_matrix(query, targets)[0])

    def distance_matrix(self, queries: Rows, targets: Rows) -> Floats:
        return self.regions.distance_matrix(queries, targets) * self._factors(queries, targets)

    def calibrated(self, sample: Sample) -> Self:
        if count(sample.rows) < SMALLEST_SAMPLE:
            return super().calibrated(sample)
        rows = self.prepare(sample.rows)
        some = take(rows, slice(_CALIBRATION_QUERIES))
        is_whole = sample.complete and count(some) == count(rows)
        pairs = self.distance_matrix(some, rows)
        return replace(self, null=NullDistribution.from_pairs(pairs, is_whole))

    def _factors(self, queries: Rows, targets: Rows) -> Floats:
        """Return the factors (query, target) by which the vote shortens each distance."""
        starts = range(0, count(queries), _QUERIES_AT_ONCE)
        groups = (queries["keypoints"][start : start + _QUERIES_AT_ONCE] for start in starts)
        found = [
            _votes([_query(one, self.background) for one in group], targets["keypoints"].tolist())
            for group in groups
        ]
        return np.maximum(np.concatenate(found) / _CHANCE_VOTE, 1) ** np.float32(-_POWER)


def _fit(sample: Sample) -> Scorer:
    background = tuple(sample.rows["keypoints"][:_BACKGROUND])
    return Instances(Regions.weighted(), background).calibrated(sample)


METHOD = Method("instances", (REGION_SET, KEYPOINT_SET), _fit)


def _votes(queries: Sequence[_Query], stored: list[bytes]) -> Floats:
    found = np.zeros((len(queries), len(stored)), np.float32)
    wanted = probed_words(query.probes for query in queries)
    for start in range(0, len(stored), MAX_IMAGES):
        index = InvertedIndex(stored[start : start + MAX_IMAGES], wanted)
        for row, (probes, axes, rarity) in zip(found, queries, strict=True):
            for matches in index.match(probes, _MAX_HAMMING_DISTANCE):
                weighted = matches._replace(weight=matches.weight * rarity[matches.keypoint])
                counted = votes.count(weighted, axes, _CHANCE_VOTE)
                row[start + counted.matches.image] = counted.vote
    return found


@lru_cache(maxsize=_QUERIES_AT_ONCE)
def _query(stored: bytes, background: tuple[bytes, ...]) -> _Query:
    restored = records.restore(stored, 1 + 1j)  # The vote does not look at places.
    probes, keypoints = Probes.of(restored.descriptors, _WORDS_PROBED), len(restored.axis)
    total = np.full(keypoints, _USUAL_RATE * _PRIOR_IMAGES)
    for matches in _index_of(background).match(probes, _MAX_HAMMING_DISTANCE):
        total += np.bincount(matches.keypoint, matches.weight, keypoints)
    rate = total / (len(background) + _PRIOR_IMAGES)
    return _Query(probes, restored.axis, (rate + _RATE_FLOOR) ** -0.5)


@lru_cache(maxsize=1)
def _index_of(background: tuple[bytes, ...]) -> InvertedIndex:
    return InvertedIndex(background)
