"""The default method: F-ratio and Welch statistics of every region, weighed together."""

from collections.abc import Mapping

import numpy as np

from cbir_spark.arrays import Floats, Rows, count, take
from cbir_spark.imaging.channels import CHANNELS
from cbir_spark.imaging.regions import FAMILIES, WHOLE
from cbir_spark.matching.method import Method
from cbir_spark.matching.weights import DEFAULT_WEIGHTS
from cbir_spark.stats.two_sample import Summary, f_contrast_squared, welch_t_squared

_SHARE_COLUMNS = ("share", "palette", "centre_palette", "colour_by_texture", "patterns")
_SHARE_TERMS = ("colour", "palette", "centre_palette", "colour_by_texture", "patterns")

TERMS = (
    *(f"shares.{name}" for name in _SHARE_TERMS),
    *(
        f"{test}.{family}.{name}"
        for test in ("welch", "f")
        for family in FAMILIES
        for name in CHANNELS
    ),
)

# 5% of each channel's usual variance in a photo. Without a floor, channels that are flat in both
# images, as hue is in grey ones, would turn noise into large statistics.
VARIANCE_FLOOR = np.array(
    [0.0011, 0.0009, 0.0012, 0.0023, 0.022, 0.0034, 0.017, 0.0045, 0.0029, 0.0067, 0.026, 0.004],
    np.float32,
)
_SHARE_FLOOR = 1e-4
_ROUNDING = 2e-5  # Above float32's error in a squared distance taken from dot products.
_BLOCK = 512  # Targets whose working arrays fit the processor's cache.


class Regions(Method):
    columns = (*_SHARE_COLUMNS, "mean", "variance")
    usual_distances = (0.4, 0.5, 0.7, 1.0, 1.3)

    def __init__(self, weights: Mapping[str, float] = DEFAULT_WEIGHTS) -> None:
        self.weights = np.array([weights.get(term, 0) for term in TERMS])

    def prepare(self, rows: Rows) -> Rows:
        shares = [
            rows["share"][:, FAMILIES["colour"]],
            *(rows[name] for name in _SHARE_COLUMNS[1:]),
        ]
        roots = {term: np.sqrt(values) for term, values in zip(_SHARE_TERMS, shares, strict=True)}
        return roots | {name: rows[name] for name in ("share", "mean", "variance")}

    def distances(self, query: Rows, targets: Rows) -> Floats:
        result = np.empty(count(targets), np.float32)
        for start in range(0, len(result), _BLOCK):
            block = slice(start, start + _BLOCK)
            # Summed in float64, so that a distance does not depend on the block it falls in.
            result[block] = self.weights @ terms(query, take(targets, block))
        return result

    def lower_bounds(self, queries: Rows, targets: Rows) -> Floats:
        """The share terms alone: the others are never negative, and these are matrix products."""
        bounds = np.zeros((count(queries), count(targets)), np.float32)
        for term, weight in zip(_SHARE_TERMS, self.weights, strict=False):
            # Shares add up to one, so their roots are unit vectors.
            squared = queries[term] @ targets[term].T
            np.subtract(1 - _ROUNDING, squared, out=squared)
            np.sqrt(squared.clip(0, out=squared), out=squared)
            squared *= np.float32(np.sqrt(2) * weight)
            bounds += squared
        return bounds


def summary(rows: Rows) -> Summary:
    """(region, channel, image): with the images last, every step runs over contiguous memory."""
    mean, variance = (
        np.ascontiguousarray(rows[name][:, :WHOLE].transpose(1, 2, 0))
        for name in ("mean", "variance")
    )
    share = np.ascontiguousarray(rows["share"][:, :WHOLE].T)[:, None]
    return Summary(mean, variance + VARIANCE_FLOOR[:, None], share + np.float32(_SHARE_FLOOR))


def terms(query: Rows, targets: Rows) -> Floats:
    """(term, target), in the order of TERMS, from prepared rows."""
    squares = np.empty((len(TERMS), count(targets)), np.float32)
    for position, term in enumerate(_SHARE_TERMS):
        apart = targets[term] - query[term]
        squares[position] = np.einsum("ts,ts->t", apart, apart)

    one, other = summary(query), summary(targets)
    spreads = f_contrast_squared(one, other)
    spreads *= 2 * one.size * other.size / (one.size + other.size)
    sums = squares[len(_SHARE_TERMS) :].reshape(2, len(FAMILIES), len(CHANNELS), -1)
    for test, per_region in enumerate((welch_t_squared(one, other), spreads)):
        for family, members in enumerate(FAMILIES.values()):
            per_region[members].sum(axis=0, out=sums[test, family])
    return np.sqrt(squares, out=squares)
