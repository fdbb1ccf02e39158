"""Test whether one configuration's scores beat another's.

The tests are written out because importing scipy.stats takes 0.4 s, and its tests give NaN for
identical scores.
"""

from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Floats


class TTest(NamedTuple):
    statistic: float
    degrees: int
    p_value: float  # Two-tailed.


def unpaired_test(first: Floats, second: Floats) -> TTest:
    """Return the statistic q for two sets of |D| scores, with 2|D| - 2 degrees of freedom."""
    variance = (first.var(ddof=1) + second.var(ddof=1)) / len(first)
    return _t_test(first.mean() - second.mean(), variance, 2 * len(first) - 2)


def paired_test(first: Floats, second: Floats) -> TTest:
    """Run the paired t-test, which is sharper when both scored the same queries."""
    gains = first - second
    return _t_test(gains.mean(), gains.var(ddof=1) / len(gains), len(gains) - 1)


def critical_value(degrees: int, level: float) -> float:
    from scipy import special

    return float(special.stdtrit(degrees, 1 - level / 2))


def half_interval(scores: Floats) -> float:
    """Return half the width of the mean's 95% confidence interval, or NaN for a single score."""
    if len(scores) < 2:
        return float("nan")
    return critical_value(len(scores) - 1, 0.05) * float(scores.std(ddof=1) / np.sqrt(len(scores)))


def _t_test(difference: float, variance: float, degrees: int) -> TTest:
    from scipy import special

    # The floor makes identical scores "no difference" rather than 0/0, and the rounding a tie.
    statistic = round(float(difference / np.sqrt(max(variance, 1e-24))), 12) + 0.0
    return TTest(statistic, degrees, float(2 * special.stdtr(degrees, -abs(statistic))))
