"""Estimate the chance that a label is wrong, from a vote of its image's neighbours.

The vote gives each label a probability. A label is either drawn from those, or is an error and
may be any other. The vote's sharpness and the rate of label errors are fitted to the collection by
maximum likelihood, with each image left out of its own vote. So a clean collection gets few doubts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Floats, Integers

FITTED_ON = 5000  # Images.
_SCALE_RANK = 10  # The usual gap from the first neighbour to this one is the unit of distance.
_FURTHEST_EXPONENT = 30


class Parameters(NamedTuple):
    log_bandwidth: float  # A neighbour's weight falls with its gap from the nearest, by this scale.
    remoteness: float  # How fast all weights fall where even the nearest is far.
    log_floor: float  # Every label gets this much of a vote.
    log_sharpness: float
    error_log_odds: float


# A normal prior, which decides only in a small collection: about one label in fifty is wrong.
_USUAL = Parameters(-0.5, 1, -1.2, 0.4, -4)
_SPREAD = Parameters(1, 1, 1, 0.5, 1.5)
_SPREADS_ALLOWED = 4
# This is one in a hundred. A fit cannot tell one label error from none, and would excuse it.
_MIN_ERROR_LOG_ODDS = -4.6


class Verdicts(NamedTuple):
    """This holds the outcome of each image's vote. Every array has the shape (image,)."""

    wrong: Floats  # The chance that its label is an error.
    winner: Integers  # The label with the most probability.
    winner_probability: Floats


@dataclass(frozen=True)
class Votes:
    """This holds the labels of each image's neighbours, nearest first.

    Labels are numbers from 0.
    """

    own: Integers  # (image,)
    labels: Integers  # (image, neighbour)
    distances: Floats  # (image, neighbour)
    frequency: Floats  # (label,): its share of the images.
    voter_frequency: Floats  # (label,): and of those that can be neighbours.

    def verdicts(self) -> Verdicts:
        from scipy.optimize import minimize

        distances = self.distances.astype(float)
        gaps = distances - distances[:, :1]
        unit = np.median(gaps[:, :_SCALE_RANK][:, -1]) or 1
        gaps, far = gaps / unit, (distances[:, :1] - np.median(distances[:, 0])) / unit

        def tally(rows: slice) -> _Tally:
            return _Tally(self, self.own[rows], self.labels[rows], gaps[rows], far[rows])

        some = tally(slice(None, None, 1 + len(self.own) // FITTED_ON))
        usual, spread = np.array(_USUAL), np.array(_SPREAD)

        def cost(values: Floats) -> float:
            likelihood = np.add(*some.likelihoods(Parameters(*values)))
            return float(np.square((values - usual) / spread).sum() / 2 - np.log(likelihood).sum())

        bounds = np.transpose([usual + side * _SPREADS_ALLOWED * spread for side in (-1, 1)])
        fitted = Parameters(*minimize(cost, usual, method="L-BFGS-B", bounds=bounds).x)
        log_odds = max(fitted.error_log_odds, _MIN_ERROR_LOG_ODDS)
        return tally(slice(None)).verdicts(fitted._replace(error_log_odds=log_odds))


@dataclass(frozen=True)
class _Tally:
    """A tally has one entry for each image and each label that its neighbours have."""

    votes: Votes
    own: Integers
    labels: Integers
    gaps: Floats
    far: Floats

    @cached_property
    def _entries(self) -> tuple[Integers, Integers, Integers]:
        """Return each entry's image and label, and each neighbour's entry."""
        kinds = len(self.votes.frequency)
        keys = np.arange(len(self.own))[:, None] * kinds + self.labels
        distinct, entry = np.unique(keys.ravel(), return_inverse=True)
        return *np.divmod(distinct, kinds), entry

    def _probabilities(self, given: Parameters) -> tuple[Floats, Floats]:
        """Return the probability of each entry, and that of each image's own label."""
        (image, label, entry), frequency = self._entries, self.votes.frequency
        exponents = self.gaps / np.exp(given.log_bandwidth) + self.far * given.remoteness
        weights = np.exp(-exponents.clip(-_FURTHEST_EXPONENT))
        votes = np.bincount(entry, weights.ravel()) / self.votes.voter_frequency[label]
        lift = (1 + votes / np.exp(given.log_floor)) ** np.exp(given.log_sharpness)
        gained = frequency[label] * (lift - 1)
        total = 1 + np.bincount(image, gained)
        own = frequency[self.own] + np.bincount(image, gained * (label == self.own[image]))
        return frequency[label] * lift / total[image], own / total

    def likelihoods(self, given: Parameters) -> tuple[Floats, Floats]:
        """Return the likelihood of each image's label if it is an error, and if it is true."""
        own, frequency = self._probabilities(given)[1], self.votes.frequency[self.own]
        error_rate = 1 / (1 + np.exp(-given.error_log_odds))
        return error_rate * (1 - own) * frequency / (1 - frequency), (1 - error_rate) * own

    def verdicts(self, given: Parameters) -> Verdicts:
        (image, label, _), probabilities = self._entries, self._probabilities(given)[0]
        as_error, as_truth = self.likelihoods(given)
        firsts = np.searchsorted(image, np.arange(len(self.own)))
        winners = np.lexsort((-probabilities, image))[firsts]
        return Verdicts(as_error / (as_error + as_truth), label[winners], probabilities[winners])
