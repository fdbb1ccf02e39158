"""The test of structure: do two aligned thumbnails show the same picture?"""

from dataclasses import dataclass

import numpy as np

from cbir_spark.arrays import Flags, Floats
from cbir_spark.copies import thresholds
from cbir_spark.copies.verification import refinement
from cbir_spark.imaging.filters import slopes, smooth

_FLAT_SLOPE = 0.75  # Grey levels per pixel.
_ONE_SIDED = 2  # Times the other's edge energy, from which a patch's detail is one picture's alone.
_PATCH = 3  # Cells a side over which edges are compared.
_SURROUNDINGS = 8.0  # Cells: wider than a caption is high.


@dataclass(frozen=True)
class Agreement:
    correlation: float
    conflict: float
    inner_overlay: float
    outer_overlay: float
    added: float  # Extra edge energy in the outer picture, as a share of what both have.
    gain: float  # The outer picture's contrast over the inner one's.

    def failed_check(self, limits: thresholds.Limits) -> str | None:
        """Return the check that fails, with its figures."""
        if self.correlation < (needed := thresholds.MIN_EDGE_CORRELATION):
            return f"edge correlation: {self.correlation:.2f}, where a copy needs {needed}"
        # Detail that each has and the other lacks is no mark: something has moved.
        lesser, greater = sorted((self.inner_overlay, self.outer_overlay))
        covered = thresholds.CONFLICT_PER_OVERLAY * (greater - lesser)
        allowed = limits.conflict + min(covered, thresholds.MAX_CONFLICT_BY_OVERLAY)
        if self.conflict + lesser > allowed:
            return (
                f"conflict: {self.conflict + lesser:.1%} of the detail shows something else, where "
                f"this pair may have {allowed:.1%}"
            )
        if greater > limits.overlay:
            return (
                f"overlay: a mark covers {greater:.1%} of one picture, where this pair may "
                f"have {limits.overlay:.1%}"
            )
        return None


def agreement(
    inner: Floats, outer: Floats, alignment: Floats, cells: int, each_direction: bool
) -> Agreement:
    views = refinement.own_view(inner, cells), refinement.aligned_view(outer, alignment, cells)
    one, other = (np.stack(slopes(view)) for view in views)
    overlap = refinement.inside(alignment, cells)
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
    if each_direction:
        likeness = (2 * (shared + 2 * noise) / (own + seen + 4 * noise)).min(axis=0)
    differs = detailed & (likeness < thresholds.DIFFERS_BELOW)
    inner_only = differs & (in_inner > _ONE_SIDED * in_outer)
    outer_only = differs & (in_outer > _ONE_SIDED * in_inner)
    marked = inner_only if inner_only.sum() > outer_only.sum() else outer_only
    unlike = detailed & (likeness < thresholds.UNLIKE_BELOW)
    added = float((in_outer - in_inner)[unlike].sum() / np.minimum(in_inner, in_outer).sum())
    # A mark can also hide more edges than it brings, but it stands out from its surroundings.
    in_one, in_other = (_prominence(view, overlap)[unlike].sum() for view in views)
    if (added > 0) != (in_other / gain > in_one * gain):
        added = 0
    return Agreement(
        correlation=_correlation(own, seen, shared, ~marked),
        conflict=float((differs & ~inner_only & ~outer_only).sum() / max(detailed.sum(), 1)),
        inner_overlay=float(inner_only.mean()),
        outer_overlay=float(outer_only.mean()),
        added=added,
        gain=gain,
    )


def _prominence(view: Floats, overlap: Flags) -> Floats:
    """Return each patch's squared difference from its surroundings."""
    apart = view - smooth(view, len(view), _SURROUNDINGS)
    return smooth(apart * apart * overlap, len(view) // _PATCH, 0.5)


def _correlation(own: Floats, seen: Floats, shared: Floats, counted: Flags) -> float:
    """Return the lower of the two directions', since any two pages' lines agree.

    Each patch weighs about the same, so that one strong horizon cannot outweigh everything else.
    """
    weight = counted / (own + seen + 8 * _FLAT_SLOPE**2)
    own, seen, shared = ((energy * weight).sum(axis=(1, 2)) for energy in (own, seen, shared))
    return float((shared / np.sqrt(own * seen + 1e-9)).min())
