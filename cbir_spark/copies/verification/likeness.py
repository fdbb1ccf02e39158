"""How alike two pictures' fine detail is once they are aligned, on one scale for any pair."""

import struct
from collections.abc import Sequence

import numpy as np

from cbir_spark.arrays import Floats, Rows, count, take
from cbir_spark.copies.candidates import coarse_correlation
from cbir_spark.copies.candidates.coarse_correlation import Fit
from cbir_spark.copies.verification import refinement
from cbir_spark.copies.verification.thumbnails import Record
from cbir_spark.imaging import thumbnail
from cbir_spark.imaging.filters import one_thread, slopes, smooth

PACKED = struct.Struct("<d")

_COARSE, _FINE_STEPS = (16, 4), 6  # Cells and steps.
_CELLS = 24, 40  # The fine grid follows the smaller picture's pixels, within these bounds.
_HOPELESS = 0.7  # Of the pairs that prove alike, 99% correlate by more on the coarse grid.
_SURROUND, _NOISE = 2.0, 0.1  # In cells, and in squared grey levels.


def likeness(first: Record, second: Record, fit: Fit, give_up_below: float = 0) -> float:
    """Return the correlation of the two pictures' corners, each weighed against those around it.

    Unrelated pictures share horizons and outlines, which have no mixed second derivative.
    """
    ends = (first, second) if fit.first_inside else (second, first)
    inner, outer = (thumbnail.grey(one["thumbnail"]).astype(np.float32) for one in ends)
    alignment = coarse_correlation.alignment(fit.window)
    alignment, correlation = refinement.refine(inner, outer, alignment, *_COARSE)
    if give_up_below and correlation < give_up_below:
        return 0
    cells = int(np.clip(min(one[side] for one in ends for side in ("width", "height")), *_CELLS))
    alignment, _ = refinement.refine(inner, outer, alignment, cells, _FINE_STEPS)
    overlap = refinement.inside(alignment, cells)
    overlap[[0, -1]] = overlap[:, [0, -1]] = False  # These cells are blurred from one side only.
    views = refinement.own_view(inner, cells), refinement.aligned_view(outer, alignment, cells)
    one, other = _corners(np.stack(views)) * overlap
    return float((one * other).sum() / np.sqrt((one**2).sum() * (other**2).sum() + 1e-9))


def _corners(views: Floats) -> Floats:
    mixed = slopes(slopes(views)[0])[1]
    return np.asarray(mixed / np.sqrt(smooth(mixed**2, views.shape[-1], _SURROUND) + _NOISE))


@one_thread()
def likenesses(sides: Sequence[Rows]) -> list[bytes | None]:
    """Return each pair's packed likeness, or None if it has none to speak of."""
    found = []
    for row in range(count(sides[0])):
        ends: list[Record] = [take(side, row) for side in sides]
        first, second = ends
        spectra = coarse_correlation.spectrum(np.stack([first["layout"], second["layout"]]))
        fit = coarse_correlation.best_fit(spectra, first["thumbnail"], second["thumbnail"])
        value = likeness(first, second, fit, _HOPELESS)
        found.append(PACKED.pack(value) if value > 0 else None)
    return found
