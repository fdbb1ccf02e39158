"""Find a picture's strongest edges in many directions at once, in compiled code."""

import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.compiling import WHOLE_NUMBER, filled, given, kernel
from cbir_spark.lanes import exceeding, greater, lesser, load, spread, store


@kernel(*[given("float32", 2)] * 3, WHOLE_NUMBER, filled("float32", 2))
def keep_strongest(
    across: Floats, down: Floats, directions: Floats, margin: int, squares: Floats
) -> None:
    """Fill `squares` (rank, lane) with the greatest squared slopes, from the greatest down.

    directions: The x and the y of each lane's direction.
    squares: At first zero.
    """
    x, y, weakest = load(directions, 0, 0), load(directions, 1, 0), spread(np.float32(0))
    for row in range(margin, across.shape[0] - margin):
        for column in range(margin, across.shape[1] - margin):
            slope = x * spread(across[row, column]) + y * spread(down[row, column])
            square = slope * slope
            if exceeding(square, weakest):
                for rank in range(len(squares)):
                    held = load(squares, rank, 0)
                    weakest, square = greater(held, square), lesser(held, square)
                    store(squares, rank, 0, weakest)
