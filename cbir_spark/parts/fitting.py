"""Fit the map between two pictures to a candidate's matches, and estimate its significance."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from cbir_spark.arrays import Floats, Places
from cbir_spark.parts import thresholds
from cbir_spark.parts.projective import jacobian, mapped, points
from cbir_spark.parts.voting import Candidate

# A similarity, an affine map and a homography: the matches that fix each, and the places that it
# needs to be more than a fit to noise.
_MODELS = {2: thresholds.MIN_MATCHES, 3: 5, 4: 8}
_ITERATIONS = 120  # RANSAC needs few, since most of its matches are inliers.


class Geometric(NamedTuple):
    homography: Floats  # From the query's places to the target's.
    query: Places  # The inliers' places.
    target: Places
    places: int  # How many of those are distinct.
    weight: float
    log_chance: float


def fit(candidate: Candidate) -> Geometric | None:
    """Fit the simplest map that explains about as many matches as any."""
    ours, theirs = candidate.query.place, candidate.target.place
    change = candidate.target.axis / candidate.query.axis
    usual = change[candidate.seeds].mean()
    plausible = abs(np.log(change / usual)) < thresholds.MAX_AXIS_ERROR
    tolerance, best = thresholds.TOLERANCE * max(1, abs(usual)), None
    for freedom, fewest in _MODELS.items():
        given = candidate.seeds if freedom == 2 else plausible
        if given.sum() < fewest:
            break
        matrix = _estimate(freedom, points(ours[given]), points(theirs[given]), tolerance)
        if matrix is None:
            continue
        inliers = plausible & (abs(mapped(matrix, ours) - theirs) < tolerance)
        places = _distinct(ours[inliers] * abs(usual), theirs[inliers])
        is_better = places >= max(fewest, best.places * thresholds.BETTER_FIT + 0.5 if best else 0)
        if is_better and _is_credible(matrix, ours[inliers].mean(), usual):
            weight, chance = (
                candidate.weight[inliers].sum(),
                _log_chance(len(ours), places, freedom),
            )
            best = Geometric(matrix, ours[inliers], theirs[inliers], places, weight, chance)
    return best


def _estimate(freedom: int, ours: Floats, theirs: Floats, tolerance: float) -> Floats | None:
    """Estimate a map from `freedom` matches at a time.

    OpenCV seeds its RANSAC alike on every call.
    """
    if freedom == 4:
        matrix = cv2.findHomography(ours, theirs, cv2.RANSAC, tolerance, maxIters=_ITERATIONS)[0]
        # Its sign is free, and must put the matches on this side of the horizon.
        middle = (*ours.mean(axis=0), 1)
        return None if matrix is None else np.asarray(matrix * np.sign(matrix[2] @ middle))
    estimate = cv2.estimateAffinePartial2D if freedom == 2 else cv2.estimateAffine2D
    matrix = estimate(ours, theirs, ransacReprojThreshold=tolerance, maxIters=_ITERATIONS)[0]
    return None if matrix is None else np.vstack([matrix, (0, 0, 1)])


def _is_credible(matrix: Floats, near: complex, usual: complex) -> bool:
    """Say whether a map turns and scales as the keypoints themselves do, and bends little."""
    (xx, xy), (yx, yy) = jacobian(matrix, near)
    similarity, distortion = complex(xx + yy, yx - xy) / 2, complex(xx - yy, yx + xy) / 2
    is_rigid = abs(distortion) < thresholds.MAX_DISTORTION * abs(similarity)
    return is_rigid and bool(abs(np.log(similarity / usual)) < thresholds.MAX_AXIS_ERROR)


def _distinct(ours: Places, theirs: Places) -> int:
    cells = (np.floor(points(one) / thresholds.DISTINCT) @ (1, 1j) for one in (ours, theirs))
    return min(len(np.unique(one)) for one in cells)


def _log_chance(matches: int, places: int, freedom: int) -> float:
    """Return the log of Moisan and Stival's number of false alarms.

    It is the number of subsets that could have been tried, times the chance that the rest of one
    fits by accident.
    """
    tried = len(_MODELS) * matches * math.comb(matches, places) * math.comb(places, freedom)
    return min(math.log(tried) + (places - freedom) * math.log(thresholds.INLIER_CHANCE), 0)
