"""Run the region tests in compiled code, on the packed values as they are stored.

A region's channels lie side by side, and take a lane each. The lanes beyond them hold other values,
and have no weight. A channel's mean and deviation have one step, which cancels in both tests.
"""

import numpy as np

from cbir_spark.arrays import Floats, Integers
from cbir_spark.compiling import filled, given, inline, kernel
from cbir_spark.lanes import WIDTH, Lanes, load, prefetch, roots, spread, store, total

# The layout of the packed values. As constants, they let each loop be unrolled.
_REGIONS, _CHANNELS, _STEPS = 14, 12, 32767
_MEANS, _DEVIATIONS = 14, 182
_SHARES = (0, 9), (350, 404), (404, 458), (458, 485), (485, 506)  # Where each term's values lie.
_COLOUR, _TEXTURE, _CENTRE = (0, 9), (9, 12), (12, 13)  # The families' regions.

# The terms come in groups, each a row of lanes: the shares, and then the families' Welch tests,
# and their F tests.
GROUPS, _FAMILIES = 7, 3

_SHARE_FLOOR, _STEP = np.array([1e-4, 1 / _STEPS], np.float32)
_MEAN, _VARIANCE, _SQUARED_ERROR, _INVERSE_SIZE = range(4)  # Runs of lanes, for a query's region.
_ONES = np.tri(WIDTH, k=-1, dtype=np.float32)  # Row n starts with n of them.
_BLOCK = 256  # Targets that stay in the processor's cache for all queries.
_AHEAD, _LINE = 4, 32  # Rows, and the values in a line of that cache.


@inline
def _inverse_sizes(images: Integers, image: int, found: Floats) -> None:
    root = load(images, image, 0) * spread(_STEP)
    store(found, 0, 0, spread(1) / (root * root + spread(_SHARE_FLOOR)))


@inline
def _summary(images: Integers, image: int, region: int, floors: Lanes) -> tuple[Lanes, Lanes]:
    """Return the region's means and variances."""
    deviation = load(images, image, _DEVIATIONS + region * _CHANNELS)
    return load(images, image, _MEANS + region * _CHANNELS), deviation * deviation + floors


@inline
def _describe(queries: Integers, query: int, floors: Lanes, sizes: Floats, own: Floats) -> None:
    _inverse_sizes(queries, query, sizes)
    for region in range(_REGIONS):
        mean, variance = _summary(queries, query, region, floors)
        store(own, region, _MEAN * WIDTH, mean)
        store(own, region, _VARIANCE * WIDTH, variance)
        store(own, region, _SQUARED_ERROR * WIDTH, variance * spread(sizes[0, region]))
        store(own, region, _INVERSE_SIZE * WIDTH, spread(sizes[0, region]))


@inline
def _hellinger(
    queries: Integers, query: int, targets: Integers, target: int, span: tuple[int, int]
) -> np.float32:
    """Return the Euclidean distance between the roots of some shares."""
    squares = spread(0)
    for at in range(span[0], span[1], WIDTH):
        apart = load(targets, target, at) - load(queries, query, at)
        apart = apart if at + WIDTH <= span[1] else apart * load(_ONES, span[1] - at, 0)
        squares = squares + apart * apart
    return np.float32(np.sqrt(total(squares)) * _STEP)


@inline
def _tests(
    own: Floats,
    targets: Integers,
    target: int,
    family: tuple[int, int],
    floors: Lanes,
    sizes: Floats,
) -> tuple[Lanes, Lanes]:
    """Return, for each channel, the root of the sum of squares over a family, of both statistics.

    Those are Welch's t, and (F - 1) / (F + 1) times the root of the sizes' harmonic mean.
    """
    welch, contrast = spread(0), spread(0)
    for region in range(family[0], family[1]):
        # A later row is asked for a line at a time, so that it comes while this one is tested.
        prefetch(targets, target + _AHEAD, region * _LINE)
        mean, variance = _summary(targets, target, region, floors)
        inverse_size = spread(sizes[0, region])
        apart = mean - load(own, region, _MEAN * WIDTH)
        squared_error = load(own, region, _SQUARED_ERROR * WIDTH) + variance * inverse_size
        welch = welch + apart * apart / squared_error

        other = load(own, region, _VARIANCE * WIDTH)
        apart, both = other - variance, other + variance
        inverse_sizes = load(own, region, _INVERSE_SIZE * WIDTH) + inverse_size
        contrast = contrast + apart * apart / (both * both * inverse_sizes)
    return roots(welch), roots(contrast + contrast)


@inline
def _weighed(tests: tuple[Lanes, Lanes], weights: Floats, family: int) -> Lanes:
    of_welch, of_f = load(weights, 1 + family, 0), load(weights, 1 + _FAMILIES + family, 0)
    return tests[0] * of_welch + tests[1] * of_f


@kernel(*[given("int16", 2)] * 2, *[given("float32", 2)] * 2, *[filled("float32", 2)] * 2)
def weigh_terms(
    queries: Integers,
    targets: Integers,
    variance_floors: Floats,
    weights: Floats,
    distances: Floats,
    terms: Floats,
) -> None:
    """Fill `distances` (query, target) with the sum of the terms, by `weights` (group, lane).

    Unless it has no rows, also fill `terms` (query × target, group × lane).
    """
    floors = load(variance_floors, 0, 0)
    own, sizes = np.empty((_REGIONS, 4 * WIDTH), np.float32), np.empty((1, WIDTH), np.float32)
    for start in range(0, len(targets), _BLOCK):
        for query in range(len(queries)):
            _describe(queries, query, floors, sizes, own)
            for target in range(start, min(start + _BLOCK, len(targets))):
                for at in range(_CENTRE[1] * _LINE, _SHARES[-1][1] + _LINE, _LINE):  # The rest.
                    prefetch(targets, target + _AHEAD, at)
                _inverse_sizes(targets, target, sizes)
                shares = (
                    _hellinger(queries, query, targets, target, _SHARES[0]),
                    _hellinger(queries, query, targets, target, _SHARES[1]),
                    _hellinger(queries, query, targets, target, _SHARES[2]),
                    _hellinger(queries, query, targets, target, _SHARES[3]),
                    _hellinger(queries, query, targets, target, _SHARES[4]),
                )
                tests = (
                    _tests(own, targets, target, _COLOUR, floors, sizes),
                    _tests(own, targets, target, _TEXTURE, floors, sizes),
                    _tests(own, targets, target, _CENTRE, floors, sizes),
                )
                weighed, distance = spread(0), np.float32(0)
                for family in range(_FAMILIES):
                    weighed = weighed + _weighed(tests[family], weights, family)
                for term in range(len(shares)):
                    distance += weights[0, term] * shares[term]
                distances[query, target] = distance + total(weighed)
                if len(terms):
                    pair = query * len(targets) + target
                    for term in range(len(shares)):
                        terms[pair, term] = shares[term]
                    for family in range(_FAMILIES):
                        store(terms, pair, (1 + family) * WIDTH, tests[family][0])
                        store(terms, pair, (1 + _FAMILIES + family) * WIDTH, tests[family][1])
