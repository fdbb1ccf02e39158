"""Find the same object or scene, by the distance of `regions` shortened by the keypoints' vote."""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from cbir_spark.arrays import Floats, Rows, count, take
from cbir_spark.features.keypoints import records
from cbir_spark.features.keypoints.matching import Asked, Matcher, Probes, laid_out
from cbir_spark.features.keypoints.records import KEYPOINT_SET
from cbir_spark.features.region_statistics import REGION_SET
from cbir_spark.imaging.filters import one_thread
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
_ROUNDING, _NEAREST = 0.999, 1e-6  # They keep a tie with the cutoff, even one of zero.
_CALIBRATION_QUERIES = 64  # Each takes some 30 ms.
# Each query's probes take 1 MB. Those that are kept serve the next batch of targets.
_QUERIES_AT_ONCE, _MATCHERS_KEPT = 8, 8
_preparing = threading.Lock()


@dataclass(frozen=True, eq=False)
class Instances(Scorer):
    columns = (*Regions.columns, "keypoints")
    usual_distances = (0.59, 0.74, 0.93, 1.15, 1.35)
    is_quick, is_large = False, True
    regions: Regions
    background: Rows  # Some indexed images' keypoints, laid out.

    def prepare(self, rows: Rows) -> Rows:
        return self.regions.prepare(rows) | laid_out(rows["keypoints"])

    def distances(self, query: Rows, targets: Rows) -> Floats:
        return np.asarray(self.distance_matrix(query, targets)[0])

    def distance_matrix(self, queries: Rows, targets: Rows) -> Floats:
        return self.distances_within(queries, targets, np.full(count(queries), np.inf))

    def distances_within(self, queries: Rows, targets: Rows, cutoffs: Floats) -> Floats:
        """Count only the votes that would bring a target within the cutoff."""
        distances = self.regions.distance_matrix(queries, targets)
        beyond = _ROUNDING * distances / cutoffs.clip(_NEAREST)[:, None].astype(np.float32)
        votes = self._votes(queries, targets, _CHANCE_VOTE * beyond.clip(1) ** (1 / _POWER))
        return np.asarray(distances * np.maximum(votes / _CHANCE_VOTE, 1) ** np.float32(-_POWER))

    def calibrated(self, sample: Sample) -> Self:
        if count(sample.rows) < SMALLEST_SAMPLE:
            return super().calibrated(sample)
        rows = self.prepare(sample.rows)
        some = take(rows, slice(_CALIBRATION_QUERIES))
        is_whole = sample.complete and count(some) == count(rows)
        pairs = self.distance_matrix(some, rows)
        return replace(self, null=NullDistribution.from_pairs(pairs, is_whole))

    def _votes(self, queries: Rows, targets: Rows, least: Floats) -> Floats:
        """Return the votes (query, target), with zero for those below `least`."""
        each = zip(queries["records"], queries["record_count"], strict=True)
        stored = tuple(some[:size].tobytes() for some, size in each)
        votes = np.zeros((len(stored), count(targets)), np.float32)
        for start in range(0, len(stored), _QUERIES_AT_ONCE):
            some = slice(start, start + _QUERIES_AT_ONCE)
            with _preparing:  # Threads that scan for the same queries wait for the first.
                matcher = _matcher(self, stored[some])
            for matches in matcher.match(targets, least[some]):
                votes[start + matches.query, matches.image] = matches.vote
        return votes


def _fit(sample: Sample) -> Scorer:
    background = laid_out(sample.rows["keypoints"][:_BACKGROUND])
    return Instances(Regions.weighted(), background).calibrated(sample)


METHOD = Method("instances", (REGION_SET, KEYPOINT_SET), _fit)


@lru_cache(maxsize=_MATCHERS_KEPT)
@one_thread()
def _matcher(scorer: Instances, stored: tuple[bytes, ...]) -> Matcher:
    return Matcher([_asked(one, scorer.background) for one in stored], _MAX_HAMMING_DISTANCE)


def _asked(stored: bytes, background: Rows) -> Asked:
    """Weigh each keypoint by its rarity, as the inverse document frequency does a word."""
    restored = records.restore(stored, 1 + 1j)  # The vote does not look at places.
    asked = Asked(Probes.of(restored.descriptors, _WORDS_PROBED), restored.axis)
    total = np.full(len(asked.axes), _USUAL_RATE * _PRIOR_IMAGES)
    for matches in Matcher([asked], _MAX_HAMMING_DISTANCE).match(background, 0):
        total += np.bincount(matches.keypoint, matches.likeness, len(total))
    rate = total / (count(background) + _PRIOR_IMAGES)
    return asked._replace(rarity=(rate + _RATE_FLOOR) ** -0.5)
