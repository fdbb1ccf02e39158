"""The chance that a label is wrong, from a vote of its image's neighbours.

The vote gives each label a probability. A label is either drawn from those, or is a slip to any
other. How sharp the vote is, and how common slips are, are fitted to the collection by maximum
likelihood, with each image left out of its own vote. So a clean collection gets next to no doubts.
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
    log_bandwidth: float  # Of a neighbour's weight, by its gap from the nearest.
    remoteness: float  # How fast all weights fall where even the nearest is far.
    log_floor: float  # The vote that every label gets.
    log_sharpness: float
    slip_log_odds: float


# A normal prior, which decides only in a small collection: about one label in fifty is a slip.
_USUAL = Parameters(-0.5, 1, -1.2, 0.4, -4)
_SPREAD = Parameters(1, 1, 1, 0.5, 1.5)
_SPREADS_ALLOWED = 4
_FEWEST_SLIPS = -4.6  # One in a hundred. A fit cannot tell one slip from none, and would excuse it.


class Verdicts(NamedTuple):
    """Each is (image,)."""

    wrong: Floats  # The chance that its label is.
    winner: Integers  # The label with the most probability.
    winner_probability: Floats


@dataclass(frozen=True)
class Ballots:
    """Labels are numbers from 0. Neighbours are nearest first."""

    own: Integers  # (image,)
    labels: Integers  # (image, neighbour)
    distances: Floats  # (image, neighbour)
    frequency: Floats  # (label,): its share of the images.
    witness_frequency: Floats  # (label,): and of those that can be neighbours.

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
        slips = max(fitted.slip_log_odds, _FEWEST_SLIPS)
        return tally(slice(None)).verdicts(fitted._replace(slip_log_odds=slips))


@dataclass(frozen=True)
class _Tally:
    """An entry is one image and one label that its neighbours have."""

    ballots: Ballots
    own: Integers
    labels: Integers
    gaps: Floats
    far: Floats

    @cached_property
    def _entries(self) -> tuple[Integers, Integers, Integers]:
        """Each one's image and label, and each neighbour's entry."""
        kinds = len(self.ballots.frequency)
        keys = np.arange(len(self.own))[:, None] * kinds + self.labels
        distinct, entry = np.unique(keys.ravel(), return_inverse=True)
        return *np.divmod(distinct, kinds), entry

    def _probabilities(self, given: Parameters) -> tuple[Floats, Floats]:
        """Of each entry, and of each image's own label."""
        (image, label, entry), frequency = self._entries, self.ballots.frequency
        exponents = self.gaps / np.exp(given.log_bandwidth) + self.far * given.remoteness
        weights = np.exp(-exponents.clip(-_FURTHEST_EXPONENT))
        votes = np.bincount(entry, weights.ravel()) / self.ballots.witness_frequency[label]
        lift = (1 + votes / np.exp(given.log_floor)) ** np.exp(given.log_sharpness)
        gained = frequency[label] * (lift - 1)
        total = 1 + np.bincount(image, gained)
        own = frequency[self.own] + np.bincount(image, gained * (label == self.own[image]))
        return frequency[label] * lift / total[image], own / total

    def likelihoods(self, given: Parameters) -> tuple[Floats, Floats]:
        """Of each image's label, as a slip and as the truth."""
        own, frequency = self._probabilities(given)[1], self.ballots.frequency[self.own]
        slips = 1 / (1 + np.exp(-given.slip_log_odds))
        return slips * (1 - own) * frequency / (1 - frequency), (1 - slips) * own

    def verdicts(self, given: Parameters) -> Verdicts:
        (image, label, _), probabilities = self._entries, self._probabilities(given)[0]
        as_slip, as_truth = self.likelihoods(given)
        firsts = np.searchsorted(image, np.arange(len(self.own)))
        winners = np.lexsort((-probabilities, image))[firsts]
        return Verdicts(as_slip / (as_slip + as_truth), label[winners], probabilities[winners])
