"""Every threshold by which two thumbnails are taken to be copies, in the order of the checks."""

from typing import NamedTuple

# True copies have a coarse correlation of 0.93 or more, and most other pairs under 0.8.
MIN_COARSE_CORRELATION = 0.88
MIN_COARSE_CORRELATION_IF_NEAR = 0.8  # Of pairs that are leaks but no copies, 98% reach this.
SAME_LAYOUT = 0.995  # Then nothing has moved, although a page's lines also fit when shifted.
# Cells, steps and the correlation needed to go on. The coarse stage is quick and reaches far.
REFINEMENTS = ((16, 4, 0.85), (40, 10, 0.88))
NEARLY_EXACT = 0.04  # So near to a fit of the two frames, that fit is tried first.
MIN_OVERLAP = 0.85  # Of the inner picture. Pictures that only share a part are not copies.

GREY_BELOW = 1.5  # Mean chroma, in 8-bit levels.
# The flatness that both must have for the strict limits. Photos of objects on a plain background
# stay below it.
FLAT_FROM = 0.2


class Limits(NamedTuple):
    """What the edges of two aligned thumbnails must meet."""

    cells: int  # The fineness of the comparison.
    conflict: float  # The most allowed: share of the detailed patches that show different things.
    overlay: float  # The most allowed: share of all patches where only one picture has detail.
    each_direction: bool  # Whether a patch must agree in edges across and down separately.


MIN_EDGE_CORRELATION = 0.9  # Of edges across, and of edges down.
# Texture that two pictures share is so much evidence that a caption or a logo can be forgiven.
LENIENT = Limits(cells=66, conflict=0.025, overlay=0.22, each_direction=False)
# The same layout is further evidence, which spares fine print the aliasing of a fine grid.
LENIENT_IF_SAME_LAYOUT = LENIENT._replace(cells=48)
# Flat areas are no evidence, since many pictures share them. Then the small parts decide.
STRICT = Limits(cells=72, conflict=0.008, overlay=0.006, each_direction=True)

# A tiny copy cannot be asked for detail that it has no pixels to hold. Cells come in whole patches.
CELLS_PER_PIXEL, CELL_STEP, FEWEST_CELLS = 0.7, 6, 24
# A patch's likeness. Below the first it shows something else; below the second, perhaps a mark.
DIFFERS_BELOW, UNLIKE_BELOW = 0.75, 0.93
# A mark causes conflict where it covers detail: this much for its area, up to a limit.
CONFLICT_PER_OVERLAY, MAX_CONFLICT_BY_OVERLAY = 2, 0.05

MAX_STRETCH, MAX_SHEAR = 1.9, 0.08  # Enough to fit a photo to a square. No editor shears.
MIN_CHROMA_COSINE = 0.9  # Of the colours, under the strict limits.
# The log of the contrasts' ratio. A picture that has only lost its colour keeps its luminance.
MAX_CONTRAST_CHANGE, MAX_CONTRAST_CHANGE_IF_GREYED = 0.4, 0.06
