"""Run the F-ratio and Welch tests on summary statistics.

Every function broadcasts. SciPy's `ttest_ind_from_stats` is no faster, takes 0.4 s to import, and
gives no z-score.
"""

from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Floats


class Summary(NamedTuple):
    mean: Floats
    variance: Floats
    size: Floats


def f_ratio(first: Summary, second: Summary) -> Floats:
    return first.variance / second.variance


def f_p_value(first: Summary, second: Summary) -> Floats:
    """Return the two-tailed p-value of the F-ratio."""
    from scipy import special  # Slow to import, and the default method never needs it.

    arguments = (first.size - 1, second.size - 1, f_ratio(first, second))
    return np.asarray(2 * np.minimum(special.fdtr(*arguments), special.fdtrc(*arguments)))


def f_z_score(first: Summary, second: Summary) -> Floats:
    """Return the normal deviate with about the same p-value, by Paulson's cube-root formula."""
    root = np.cbrt(f_ratio(first, second))
    upper, lower = 2 / (9 * (first.size - 1)), 2 / (9 * (second.size - 1))
    return np.asarray(abs((1 - lower) * root - (1 - upper)) / np.sqrt(lower * root**2 + upper))


def welch_t_squared(first: Summary, second: Summary) -> Floats:
    squared = first.mean - second.mean
    squared *= squared
    squared /= first.variance / first.size + second.variance / second.size
    return squared


def welch_t(first: Summary, second: Summary) -> Floats:
    return np.asarray(np.sign(first.mean - second.mean) * np.sqrt(welch_t_squared(first, second)))


def welch_degrees(first: Summary, second: Summary) -> Floats:
    """Return the Welch-Satterthwaite degrees of freedom."""
    one, other = first.variance / first.size, second.variance / second.size
    return np.asarray(
        (one + other) ** 2 / (one**2 / (first.size - 1) + other**2 / (second.size - 1))
    )


def welch_p_value(first: Summary, second: Summary) -> Floats:
    """Return the two-tailed p-value of Welch's test."""
    from scipy import special

    return np.asarray(2 * special.stdtr(welch_degrees(first, second), -abs(welch_t(first, second))))


def welch_z_score(first: Summary, second: Summary) -> Floats:
    """Return the normal deviate with about the same p-value. Unlike p, it never underflows."""
    degrees = welch_degrees(first, second)
    growth = np.log1p(welch_t_squared(first, second) / degrees)
    return np.asarray(np.sqrt((degrees - 0.5) * growth))
