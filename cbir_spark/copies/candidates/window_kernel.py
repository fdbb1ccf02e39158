"""Correlate spectra with every window on a picture, in all eight orientations, in compiled code.

A mirror only negates the odd frequencies along its axis. So the products are summed once, by their
parity, and the signs of those sums give the best of four mirrorings.
"""

import numpy as np

from cbir_spark.arrays import Floats, Integers
from cbir_spark.compiling import filled, given, inline, kernel
from cbir_spark.lanes import (
    PRODUCTS,
    WIDTH,
    Lanes,
    add_product,
    greater,
    load,
    products,
    roots,
    spread,
    store,
)

FREQUENCIES = PRODUCTS  # Six a side. Higher ones do not survive the gaps between windows.
_SOFTENING = np.float32(1e-3)  # A blank window correlates with nothing.


@inline
def _of_parity(
    windows: Floats, spectra: Floats, image: int, down: int, across: int
) -> tuple[Lanes, Lanes]:
    """Sum the products of one parity, with the spectrum as it is and transposed."""
    plain, transposed = spread(0), spread(0)
    for row in range(down, FREQUENCIES, 2):
        for column in range(across, FREQUENCIES, 2):
            values = load(windows, row * FREQUENCIES + column, 0)
            plain = add_product(plain, values, spread(spectra[image, row, column]))
            transposed = add_product(transposed, values, spread(spectra[image, column, row]))
    return plain, transposed


@inline
def _best_mirroring(even: Lanes, odd_across: Lanes, odd_down: Lanes, odd: Lanes) -> Lanes:
    alike, unlike = odd_down + odd, odd_down - odd
    as_it_is = greater(odd_across + alike, odd_across - alike)
    return even + greater(as_it_is, greater(unlike, spread(0) - unlike) - odd_across)


@inline
def _whitened(windows: Floats, whitening: Floats) -> Lanes:
    """Whiten the windows' spectra, and return what would give each of them unit length."""
    squares = spread(0)
    for down in range(FREQUENCIES):
        for across in range(FREQUENCIES):
            values = load(windows, down * FREQUENCIES + across, 0) * spread(whitening[down, across])
            store(windows, down * FREQUENCIES + across, 0, values)
            squares = add_product(squares, values, values)
    return spread(1) / (roots(squares) + spread(_SOFTENING))


@inline
def _transform(
    strips: Floats, spans: Floats, extents: Integers, row: int, start: int, windows: Floats
) -> None:
    """Fill `windows` (frequency × frequency, lane) for one row, with those from `start` on."""
    length, extent = strips.shape[1] // FREQUENCIES, (extents[row, 0], extents[row, 1])
    for across in range(FREQUENCIES):
        sums = products(spans, row * FREQUENCIES, strips, across * length + start, extent)
        for down in range(FREQUENCIES):
            store(windows, down * FREQUENCIES + across, 0, sums[down])


@kernel(*[given("float32", 2)] * 5, given("int64", 2), given("float32", 3), filled("float32", 2))
def correlate(
    strips: Floats,
    tilts: Floats,
    whitening: Floats,
    bonuses: Floats,
    spans: Floats,
    extents: Integers,
    spectra: Floats,
    scores: Floats,
) -> None:
    """Raise `scores` (image, row × window) to each window's correlation in its best orientation.

    If `scores` is only a lane wide, each lane keeps the best of all its windows.

    strips: The picture's cosine transform across each span, as (pixel down, frequency × window).
    tilts: The spectra of the last row's windows, as (frequency × frequency, window).
    bonuses: A factor for each (row, window). A row is a whole number of lanes long.
    spans: The transform down each row's span, as (row × frequency, pixel).
    extents: The range of pixels that each of those covers.
    spectra: (image, frequency, frequency), whitened and of unit length.
    """
    (rows, length), keeps_all = bonuses.shape, scores.shape[1] > WIDTH
    windows = np.empty((FREQUENCIES**2, WIDTH), np.float32)
    for start in range(0, length, WIDTH):
        for row in range(rows):
            if row < rows - 1:
                _transform(strips, spans, extents, row, start, windows)
            else:
                for frequency in range(FREQUENCIES**2):
                    store(windows, frequency, 0, load(tilts, frequency, start))
            scale = _whitened(windows, whitening) * load(bonuses, row, start)
            place = (row * length + start) * keeps_all
            for image in range(len(spectra)):
                even = _of_parity(windows, spectra, image, 0, 0)
                odd_across = _of_parity(windows, spectra, image, 0, 1)
                odd_down = _of_parity(windows, spectra, image, 1, 0)
                odd = _of_parity(windows, spectra, image, 1, 1)
                plain = _best_mirroring(even[0], odd_across[0], odd_down[0], odd[0])
                transposed = _best_mirroring(even[1], odd_across[1], odd_down[1], odd[1])
                score = greater(plain, transposed) * scale
                store(scores, image, place, greater(score, load(scores, image, place)))


@kernel(*[given("float32", 2)] * 2, filled("float32", 2))
def multiply(left: Floats, right: Floats, product: Floats) -> None:
    """Multiply matrices, the second a whole number of lanes wide.

    With BLAS, a row's rounding would depend on the rows beside it.
    """
    for column in range(0, right.shape[1], WIDTH):
        for first in range(0, len(left), PRODUCTS):
            sums = products(left, first, right, column, (0, len(right)))
            for row in range(PRODUCTS):
                store(product, min(first + row, len(left) - 1), column, sums[row])
