"""Correlate spectra with every window on a picture, in all eight orientations, in compiled code.

A mirror only negates the odd frequencies along its axis. So the products are summed once, by their
parity, and the signs of those sums give the best of four mirrorings.
"""

import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.compiling import filled, given, inline, kernel
from cbir_spark.lanes import WIDTH, Lanes, add_product, greater, load, roots, spread, store

FREQUENCIES = 6  # A side. Higher ones do not survive the gaps between windows.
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


@kernel(given("float32", 4), given("float32", 2), given("float32", 3), filled("float32", 2))
def correlate(views: Floats, whitening: Floats, spectra: Floats, scores: Floats) -> None:
    """Fill `scores` (image, row × window) with each window's correlation in its best orientation.

    views: The cosine coefficients of rows of windows, as (frequency, row, frequency, window). A row
        is a whole number of lanes long.
    spectra: (image, frequency, frequency), whitened and of unit length.
    """
    rows, length = views.shape[1], views.shape[3]
    flat = views.reshape(FREQUENCIES * rows, FREQUENCIES * length)
    windows = np.empty((FREQUENCIES**2, WIDTH), np.float32)
    for row in range(rows):
        for start in range(0, length, WIDTH):
            squares = spread(0)
            for down in range(FREQUENCIES):
                for across in range(FREQUENCIES):
                    values = load(flat, down * rows + row, across * length + start)
                    values = values * spread(whitening[down, across])
                    store(windows, down * FREQUENCIES + across, 0, values)
                    squares = add_product(squares, values, values)
            scale = spread(1) / (roots(squares) + spread(_SOFTENING))
            for image in range(len(spectra)):
                even = _of_parity(windows, spectra, image, 0, 0)
                odd_across = _of_parity(windows, spectra, image, 0, 1)
                odd_down = _of_parity(windows, spectra, image, 1, 0)
                odd = _of_parity(windows, spectra, image, 1, 1)
                plain = _best_mirroring(even[0], odd_across[0], odd_down[0], odd[0])
                transposed = _best_mirroring(even[1], odd_across[1], odd_down[1], odd[1])
                store(scores, image, row * length + start, greater(plain, transposed) * scale)
