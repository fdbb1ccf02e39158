"""Run the region tests in compiled code. NumPy would pass over the data six times as often.

Values are the packed ones, as (value, image), so that each loop runs along the images. A channel's
mean and deviation have one step, which cancels in both tests.
"""

import numpy as np

from cbir_spark.arrays import Floats, Integers
from cbir_spark.compiling import filled, given, kernel, part

_BLOCK = 2048  # Targets whose sums stay in the processor's first cache.
_TWO = np.float32(2)


@part
def _add_shares(squares: Floats, root: np.float32, roots: Integers) -> None:
    for target in range(len(squares)):
        apart = np.float32(roots[target]) - root
        squares[target] += apart * apart


@part
def _add_welch(
    squares: Floats,
    mean: np.float32,
    squared_error: np.float32,
    means: Integers,
    deviations: Integers,
    inverse_sizes: Floats,
    floor: np.float32,
) -> None:
    for target in range(len(squares)):
        apart, deviation = np.float32(means[target]) - mean, np.float32(deviations[target])
        variance = deviation * deviation + floor
        squares[target] += apart * apart / (squared_error + variance * inverse_sizes[target])


@part
def _add_f(
    squares: Floats,
    variance: np.float32,
    inverse_size: np.float32,
    deviations: Integers,
    inverse_sizes: Floats,
    floor: np.float32,
) -> None:
    """Add ((F - 1) / (F + 1))², times the harmonic mean of the sizes."""
    for target in range(len(squares)):
        deviation = np.float32(deviations[target])
        other = deviation * deviation + floor
        apart, both = variance - other, variance + other
        sizes = inverse_size + inverse_sizes[target]
        squares[target] += _TWO * apart * apart / (both * both * sizes)


@kernel(
    *[given("int16", 2), given("float32", 2)] * 2,
    given("int64", 2),
    given("float32", 2),
    given("int64", 1),
    filled("float32", 2),
)
def add_terms(
    queries: Integers,
    query_inverse_sizes: Floats,
    targets: Integers,
    inverse_sizes: Floats,
    terms: Integers,
    constants: Floats,
    span: Integers,
    distances: Floats,
) -> None:
    """Add each term, times its weight, to `distances` (query, target), for a `span` of targets.

    A row of `terms` holds the range of its members, the places of member 0's mean and deviation,
    and the step from there to member 1's. An F term has no mean, and a share term has neither: its
    members are places. A row of `constants` holds the weight and the variance floor.
    """
    room = np.empty(_BLOCK, np.float32)
    for start in range(span[0], span[1], _BLOCK):
        end = min(start + _BLOCK, span[1])
        squares = room[: end - start]
        for query in range(queries.shape[1]):
            totals = distances[query, start:end]
            for term in range(len(terms)):
                weight, floor = constants[term, 0], constants[term, 1]
                for target in range(len(squares)):
                    squares[target] = 0
                for member in range(terms[term, 0], terms[term, 1]):
                    if terms[term, 3] < 0:
                        root = np.float32(queries[member, query])
                        _add_shares(squares, root, targets[member, start:end])
                        continue
                    at = terms[term, 3] + member * terms[term, 4]
                    deviation, deviations = np.float32(queries[at, query]), targets[at, start:end]
                    variance = deviation * deviation + floor
                    own, others = (
                        query_inverse_sizes[member, query],
                        inverse_sizes[member, start:end],
                    )
                    if terms[term, 2] < 0:
                        _add_f(squares, variance, own, deviations, others, floor)
                    else:
                        at = terms[term, 2] + member * terms[term, 4]
                        mean, means = np.float32(queries[at, query]), targets[at, start:end]
                        _add_welch(squares, mean, variance * own, means, deviations, others, floor)
                for target in range(len(squares)):
                    totals[target] += weight * np.sqrt(squares[target])
