"""The test of structure: do two aligned thumbnails show the same picture?"""

from dataclasses import dataclass

import numpy as np

from cbir_spark.arrays import Flags, Floats
from cbir_spark.imaging.filters import slopes, smooth
from cbir_spark.matching.copies import aligning

_FLAT_SLOPE = 0.75  # Grey levels per pixel.
_PATCH = 3  # Cells a side over which edges are compared.


@dataclass(frozen=True)
class Standard:
    cells: int  # The fineness of the comparison.
    correlation: float  # The least allowed, of edges across and of edges down.
    conflict: float  # The most allowed: share of the detailed patches that show different things.
    overlay: float  # The most allowed: share of all patches where only one picture has detail.
    each_direction: bool  # Whether a patch must agree in its edges across and down separately.


# A photo carries so much evidence that a caption or a logo can be forgiven.
PHOTO = Standard(cells=66, correlation=0.9, conflict=0.025, overlay=0.22, each_direction=False)
# Pages, screenshots and drawings share their frame with many others: the small parts decide.
DRAWING = Standard(cells=72, correlation=0.9, conflict=0.008, overlay=0.006, each_direction=True)
# The words on a page are faint in a thumbnail, so even a true copy agrees less.
PAGE = Standard(cells=48, correlation=0.8, conflict=0.06, overlay=0.02, each_direction=False)
PAPER = 195  # The mean grey level from which a colourless picture may be a page.
DRAWN_FROM = 0.2  # Flatness. Objects photographed on a plain background stay below it.


@dataclass(frozen=True)
class Agreement:
    correlation: float
    conflict: float
    inner_overlay: float
    outer_overlay: float
    added: float  # Extra edge energy in the outer picture, as a share of what both have.
    gain: float  # The outer picture's contrast over the inner one's.

    def meets(self, standard: Standard) -> bool:
        # A mark is added to one picture, and causes some conflict where it covers detail. Detail
        # that each has and the other lacks is no mark: something has moved.
        lesser, greater = sorted((self.inner_overlay, self.outer_overlay))
        mark = greater - lesser
        return (
            self.correlation >= standard.correlation
            and self.conflict + lesser <= standard.conflict + min(2 * mark, 0.05)
            and greater <= standard.overlay
        )


def agreement(inner: Floats, outer: Floats, alignment: Floats, standard: Standard) -> Agreement:
    cells = standard.cells
    one = np.stack(slopes(aligning.own_view(inner, cells)))
    other = np.stack(slopes(aligning.aligned_view(outer, alignment, cells)))
    overlap = aligning.inside(alignment, cells)
    # The outermost cells are blurred from one side only, and may hold the remains of a border.
    overlap[[0, -1]] = overlap[:, [0, -1]] = False

    # Each is (direction, row, column): the edge energy in a patch.
    products = np.stack([one * one, other * other, one * other]) * overlap
    own, seen, shared = smooth(products, cells // _PATCH, 0.5)
    noise = _FLAT_SLOPE**2
    both = np.minimum(own.sum(axis=0), seen.sum(axis=0)) > noise
    if not both.any():
        return Agreement(0, 1, 0, 0, 0, 1)
    gain = float(np.sqrt(np.median(seen.sum(axis=0)[both] / own.sum(axis=0)[both])))
    own, seen = own * gain, seen / gain

    in_inner, in_outer = own.sum(axis=0), seen.sum(axis=0)
    detailed = np.maximum(in_inner, in_outer) > 2 * noise
    likeness = 2 * (shared.sum(axis=0) + noise) / (in_inner + in_outer + 2 * noise)
    if standard.each_direction:
        likeness = (2 * (shared + 2 * noise) / (own + seen + 4 * noise)).min(axis=0)
    differs = detailed & (likeness < 0.75)
    inner_only, outer_only = (
        differs & (in_inner > 2 * in_outer),
        differs & (in_outer > 2 * in_inner),
    )
    marked = inner_only if inner_only.sum() > outer_only.sum() else outer_only
    unlike = detailed & (likeness < 0.93)  # Enough to notice a mark, though not to doubt a copy.
    return Agreement(
        correlation=_correlation(own, seen, shared, ~marked),
        conflict=float((differs & ~inner_only & ~outer_only).sum() / max(detailed.sum(), 1)),
        inner_overlay=float(inner_only.mean()),
        outer_overlay=float(outer_only.mean()),
        added=float((in_outer - in_inner)[unlike].sum() / np.minimum(in_inner, in_outer).sum()),
        gain=gain,
    )


def _correlation(own: Floats, seen: Floats, shared: Floats, counted: Flags) -> float:
    """The lower of the two directions': the lines of any two pages agree, but not their words.

    Each patch has about one vote, so that one strong horizon cannot outweigh everything else.
    """
    vote = counted / (own + seen + 8 * _FLAT_SLOPE**2)
    own, seen, shared = ((energy * vote).sum(axis=(1, 2)) for energy in (own, seen, shared))
    return float((shared / np.sqrt(own * seen + 1e-9)).min())
