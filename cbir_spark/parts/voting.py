"""Find the images whose matches agree on one turn, scale and shift. All are tried at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers, Places, ranks, run_lengths
from cbir_spark.features.keypoints import records
from cbir_spark.features.keypoints.matching import Matches
from cbir_spark.features.keypoints.records import Geometry
from cbir_spark.parts import thresholds

_IMAGES_AT_ONCE = 256  # Each has up to MAX_MATCHES_PAIRED² pairs.


class Candidate(NamedTuple):
    """A candidate is an image that won the vote, with its matches."""

    image: int
    query: Geometry
    target: Geometry
    weight: Floats
    seeds: Flags  # These matches agree with the best supported one.


def candidates(matches: Matches, query: Geometry, frames: Places) -> Iterator[Candidate]:
    """Yield the images that win the vote, from one query's matches.

    The bar is the same for every image, so no result depends on what else is in its batch.
    """
    matches = matches.take(np.lexsort((matches.key, matches.keypoint, matches.image)))
    voters = np.flatnonzero(matches.in_bin)
    voters = voters[np.lexsort((-matches.weight[voters], matches.image[voters]))]
    voters = voters[ranks(matches.image[voters]) < thresholds.MAX_MATCHES_PAIRED]
    starts = np.flatnonzero(ranks(matches.image[voters]) == 0)
    for some in filter(len, np.split(voters, starts[::_IMAGES_AT_ONCE])):
        for agreeing in _best_supported(matches.take(some), query, frames):
            image = int(matches.image[some[agreeing[0]]])
            start, end = np.searchsorted(matches.image, [image, image + 1])
            own, seeds = matches.take(slice(start, end)), np.zeros(end - start, bool)
            seeds[some[agreeing] - start] = True
            yield Candidate(image, *_ends(own, query, frames), own.weight, seeds)


def _best_supported(voters: Matches, query: Geometry, frames: Places) -> Iterator[Integers]:
    """Yield, for each image, the matches that agree with its best supported one.

    Each match proposes a similarity transform.
    """
    ours, theirs = _ends(voters, query, frames)
    own = np.arange(len(voters.image))
    first = np.repeat(own, run_lengths(voters.image))
    second = (own - ranks(voters.image))[first] + ranks(first)
    change = theirs.axis / ours.axis
    apart = theirs.place[second] - theirs.place[first]
    expected = (change[first] + change[second]) / 2 * (ours.place[second] - ours.place[first])
    agree = (
        abs(apart - expected) < thresholds.RELATIVE_ERROR * abs(apart) + thresholds.ABSOLUTE_ERROR
    )
    first, second = first[agree], second[agree]
    support = np.bincount(first, voters.weight[second])
    is_enough = np.bincount(first) >= thresholds.MIN_MATCHES
    passing = np.flatnonzero(is_enough & (support >= thresholds.MIN_SUPPORT))
    passing = passing[np.lexsort((-support[passing], voters.image[passing]))]
    for best in passing[ranks(voters.image[passing]) == 0]:
        yield second[slice(*np.searchsorted(first, [best, best + 1]))]


def _ends(matches: Matches, query: Geometry, frames: Places) -> tuple[Geometry, Geometry]:
    ours = Geometry(query.place[matches.keypoint], query.axis[matches.keypoint])
    return ours, records.geometry(matches.key, frames[matches.image])
