"""A linear probe of the voters' vectors. It weighs only the directions that tell labels apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbir_spark.arrays import Floats, Integers
from cbir_spark.curation.label_vote import FITTED_ON, Verdicts

FOLDS = 5
MOST_LABELS = 200  # The driver fits it, in a time that grows with their number.
_ITERATIONS = 50
# A normal prior on the log of the scores' scale, and on the log odds of a label error.
_USUAL, _SPREAD = np.array([1.0, -4]), np.array([1.5, 1.5])
_MIN_ERROR_LOG_ODDS = -6.9  # One in a thousand.


@dataclass(frozen=True)
class Probe:
    """A logistic regression. An image is scored by the fold that it and its copies left."""

    weights: Floats  # (fold, dimension, label)
    offsets: Floats  # (fold, label)
    folds: Mapping[str, int]  # By path.

    @classmethod
    def of(cls, vectors: Floats, voters: pd.DataFrame, images: pd.DataFrame) -> "Probe":
        """Fit it to the voters. They and the `images` have label and copy_set, by path."""
        labels, names = pd.factorize(voters["label"], sort=True)
        folds = voters.groupby("label").cumcount().to_numpy() % FOLDS
        fits = [
            _fitted(vectors[folds != fold], labels[folds != fold], len(names))
            for fold in range(FOLDS)
        ]
        weights, offsets = (np.array(part, np.float32) for part in zip(*fits, strict=True))
        of_copies = images["copy_set"].map(pd.Series(folds, voters["copy_set"])).dropna()
        return cls(weights, offsets, dict(zip(of_copies.index, map(int, of_copies), strict=True)))

    def scores(self, paths: Sequence[str], vectors: Floats) -> Floats:
        """Return (image, label), with the voters' labels in sorted order."""
        folds = np.array([self.folds.get(path, 0) for path in paths])
        scores = np.empty((len(vectors), self.offsets.shape[1]), np.float32)
        for fold in range(FOLDS):
            scores[folds == fold] = vectors[folds == fold] @ self.weights[fold] + self.offsets[fold]
        return scores


def probed(scores: Floats, own: Integers) -> Verdicts:
    """Judge labels by the probe's scores, under the vote's model of label errors."""
    from scipy.optimize import minimize
    from scipy.special import expit, softmax

    frequency = np.bincount(own)[own] / len(own)

    def likelihoods(values: Floats, rows: slice) -> tuple[Floats, Floats, Floats]:
        probabilities = softmax(np.exp(values[0]) * scores[rows], axis=1)
        given = np.take_along_axis(probabilities, own[rows, None], 1)[:, 0]
        as_error = (1 - given) * frequency[rows] / (1 - frequency[rows] + 1e-9)
        return expit(values[1]) * as_error, expit(-values[1]) * given, probabilities

    def cost(values: Floats) -> float:
        as_error, as_truth, _ = likelihoods(values, slice(None, None, 1 + len(own) // FITTED_ON))
        prior = np.square((values - _USUAL) / _SPREAD).sum() / 2
        return float(prior - np.log(as_error + as_truth).sum())

    bounds = [(-3, 6), (_MIN_ERROR_LOG_ODDS, 0)]
    fitted = minimize(cost, _USUAL, method="L-BFGS-B", bounds=bounds).x
    as_error, as_truth, probabilities = likelihoods(fitted, slice(None))
    return Verdicts(
        as_error / (as_error + as_truth), probabilities.argmax(axis=1), probabilities.max(axis=1)
    )


def _fitted(vectors: Floats, labels: Integers, kinds: int) -> tuple[Floats, Floats]:
    """Return the weights and offsets, under a standard normal prior.

    scikit-learn would do the same, and is a large dependency for one function.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    inputs = np.hstack([vectors, np.ones((len(vectors), 1), np.float32)])
    is_own = labels[:, None] == np.arange(kinds)

    def cost(values: Floats) -> tuple[float, Floats]:
        logs = log_softmax(inputs @ values.reshape(-1, kinds).astype(np.float32), axis=1)
        slopes = (inputs.T @ (np.exp(logs) - is_own)).ravel() + values
        return float(values @ values / 2 - logs[is_own].sum(dtype=float)), slopes

    start, limit = np.zeros(inputs.shape[1] * kinds), {"maxiter": _ITERATIONS}
    found = minimize(cost, start, method="L-BFGS-B", jac=True, options=limit).x.reshape(-1, kinds)
    return found[:-1], found[-1]
