"""Compare embeddings as they are stored. Floats would double the bytes that a scan must read."""

import numpy as np

from cbir_spark.arrays import Floats, Integers
from cbir_spark.compiling import NUMBER, filled, given, kernel


@kernel(given("int16", 2), given("int16", 2), NUMBER, filled("float32", 2))
def squared_distances(queries: Integers, targets: Integers, unit: float, found: Floats) -> None:
    """Fill (query, target), in this unit. The sums are exact, so every machine gives the same."""
    for target in range(len(targets)):
        theirs = targets[target]
        for query in range(len(queries)):
            own, total = queries[query], np.int32(0)
            for place in range(len(own)):
                apart = np.int32(np.int16(own[place] - theirs[place]))
                total = np.int32(total + np.int32(apart * apart))
            found[query, target] = np.float32(total) / unit
