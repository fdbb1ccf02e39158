"""Measure everything that is needed of each pixel of the working image, in one compiled pass."""

import numpy as np

from cbir_spark.arrays import Floats, Integers
from cbir_spark.compiling import filled, given, kernel, part

_PATTERN_STEP = 10  # Grey levels by which a neighbour must differ: above JPEG noise.
# Rec. 601 in 16 bits, so that every sum is exact in float32.
_RED, _GREEN, _BLUE, _HALF = np.array([19595, 38470, 7471, 2**15], np.float32) / np.float32(2**16)
_CODES = 3**4
_TALLIES = 4  # Adjacent pixels often have one code, and each would wait for the last one's count.


@part
def _derivatives(up: Floats, row: Floats, down: Floats, planes: Floats) -> None:
    """Fill `planes` with one row's derivatives. The input rows have one more pixel at each end."""
    for x in range(planes.shape[1]):
        across, downward = row[x + 2] - row[x], down[x + 1] - up[x + 1]
        planes[0, x] = across * across
        planes[1, x] = downward * downward
        planes[2, x] = across * downward
        around = row[x] + up[x + 1] + row[x + 2] + down[x + 1]
        planes[3, x] = abs(around - np.float32(4) * row[x + 1])


@part
def _level(difference: np.float32) -> np.float32:
    """Return 0 for a darker neighbour, 1 for a similar one, and 2 for a lighter one."""
    step = np.float32(_PATTERN_STEP)
    return np.float32(difference >= -step) + np.float32(difference > step)


@part
def _patterns(up: Floats, row: Floats, down: Floats, codes: Integers, flat: Floats) -> None:
    three = np.float32(3)
    for x in range(len(codes)):
        centre = row[x + 1]
        left, above = row[x] - centre, up[x + 1] - centre
        right, below = row[x + 2] - centre, down[x + 1] - centre
        code = ((_level(left) * three + _level(above)) * three + _level(right)) * three
        codes[x] = np.int32(code + _level(below))
        is_flat = abs(left) + abs(above) + abs(right) + abs(below) == 0
        flat[x] += np.float32(is_flat) - np.float32(abs(left) == 1) - np.float32(abs(above) == 1)


@part
def _padded_grey(lines: Integers, padded: Floats) -> None:
    """Fill `padded` with the grey levels of Pillow's mode L, repeating the edge pixels."""
    side = len(lines)
    for y in range(side + 2):
        line, row = lines[min(max(y - 1, 0), side - 1)], padded[y]
        for x in range(side):
            red, green = np.float32(line[3 * x]), np.float32(line[3 * x + 1])
            luma = _RED * red + _GREEN * green + _BLUE * np.float32(line[3 * x + 2])
            row[x + 1] = np.floor(luma + _HALF)
        row[0], row[side + 1] = row[1], row[side]


@part
def _cell_colours(lines: Integers, colours: Floats, image: int) -> None:
    """Fill `colours` with the mean of each 4×4 pixels, rounded as Pillow's `reduce` does."""
    sums = np.empty(lines.shape[1], np.uint16)
    for y in range(len(lines) // 4):
        first, second, third, fourth = (
            lines[4 * y],
            lines[4 * y + 1],
            lines[4 * y + 2],
            lines[4 * y + 3],
        )
        for at in range(len(sums)):
            sums[at] = first[at] + second[at] + third[at] + fourth[at]
        for x in range(len(lines) // 4):
            for channel in range(3):
                at = 12 * x + channel
                total = sums[at] + sums[at + 3] + sums[at + 6] + sums[at + 9]
                colours[channel, image, y, x] = np.float32((total + 8) >> 4) / np.float32(255)


@kernel(
    given("uint8", 3),
    given("float32", 2),
    filled("float32", 4),
    filled("float32", 3),
    filled("float32", 3),
    filled("float32", 2),
    filled("float32", 1),
)
def measure(
    lines: Integers,
    pooling: Floats,
    colours: Floats,
    halved: Floats,
    pooled: Floats,
    code_counts: Floats,
    flat_counts: Floats,
) -> None:
    """Fill these zeroed arrays from `lines` (image, row, column × RGB) and `pooling` (cell, row):

    colours: (RGB, image, cell row, cell column), in 0..1.
    halved: (image, row, column), the sums of 2×2 grey pixels.
    pooled: (image, cell row, plane × column), pooled down the rows. The planes are the squared
        gradient across, that downward, their product, and the Laplacian's magnitude.
    code_counts: (image, code), of the four neighbours' levels as a number in base 3.
    flat_counts: (image,), flat pixels less the steps of one grey level that shading has.
    """
    side = lines.shape[1]
    padded, planes = np.empty((side + 2, side + 2), np.float32), np.empty((4, side), np.float32)
    codes, joined = np.empty(side, np.uint32), planes.reshape(4 * side)
    for image in range(len(lines)):
        _cell_colours(lines[image], colours, image)
        _padded_grey(lines[image], padded)
        tallies, flat = np.zeros((_TALLIES, _CODES), np.int32), np.zeros(side, np.float32)
        for y in range(side):
            up, row, down = padded[y], padded[y + 1], padded[y + 2]
            _derivatives(up, row, down, planes)
            for cell in range(len(pooling)):
                weight = pooling[cell, y]
                if weight != 0:
                    sums = pooled[image, cell]
                    for x in range(len(joined)):
                        sums[x] += weight * joined[x]
            _patterns(up, row, down, codes, flat)
            for x in range(0, side, _TALLIES):
                for tally in range(_TALLIES):
                    tallies[tally, codes[np.uint32(x + tally)]] += 1
            half = halved[image, y // 2]
            for x in range(side // 2):
                half[x] += row[2 * x + 1] + row[2 * x + 2]
        for tally in range(_TALLIES):
            for code in range(_CODES):
                code_counts[image, code] += tallies[tally, code]
        for x in range(side):
            flat_counts[image] += flat[x]
