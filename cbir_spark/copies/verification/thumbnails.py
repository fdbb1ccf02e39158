"""Verifying one candidate pair, and saying how the two differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.copies import thresholds
from cbir_spark.copies.candidates import coarse_correlation
from cbir_spark.copies.candidates.coarse_correlation import Fit
from cbir_spark.copies.copy_match import MARKED_FROM, CopyMatch, Shape, identical
from cbir_spark.copies.thresholds import Limits
from cbir_spark.copies.verification import appearance, edge_agreement, refinement
from cbir_spark.errors import Rejection
from cbir_spark.imaging import thumbnail
from cbir_spark.imaging.borders import SMALL_OBJECT
from cbir_spark.imaging.decode import SIDE
from cbir_spark.imaging.filters import one_thread

COLUMNS = (
    "content_hash",
    "thumbnail",
    "layout",
    "width",
    "height",
    "content_box",
    "flatness",
    "little_content",
)
Record = dict[str, Any]  # One image's COLUMNS.

_OVERLAP_CELLS, _CHROMA_CELLS = 32, 16


@one_thread()
def verify(first: Record, second: Record, fit: Fit | None = None) -> CopyMatch | Rejection:
    """Say whether one is an edited copy of the other. `fit` is their best, if that is known."""
    if first["content_hash"] == second["content_hash"]:
        return identical()
    if first["little_content"] or second["little_content"]:
        return Rejection("content: a blank picture is a copy only of an identical file")
    spectra = coarse_correlation.spectrum(np.stack([first["layout"], second["layout"]]))
    if (spectra[0] * spectra[1]).sum() >= thresholds.SAME_LAYOUT:
        one, other = map(_Thumbnail.of, (first, second))
        limits = thresholds.LENIENT_IF_SAME_LAYOUT
        if as_they_lie := _verify_alignment(one, other, np.eye(3), limits):
            return as_they_lie
    score, window, first_inside = fit or coarse_correlation.best_fit(
        spectra, first["thumbnail"], second["thumbnail"]
    )
    if score < (needed := thresholds.MIN_COARSE_CORRELATION):
        return Rejection(
            f"coarse layout: it correlates by {score:.2f}, where a copy needs {needed}"
        )

    inner, outer = map(_Thumbnail.of, (first, second) if first_inside else (second, first))
    alignment = coarse_correlation.alignment(window)
    for cells, steps, needed in thresholds.REFINEMENTS:
        alignment, correlation = refinement.refine(
            inner.luminance, outer.luminance, alignment, cells, steps
        )
        if correlation < needed:
            return Rejection(
                f"alignment: it reaches {correlation:.2f}, where a copy needs {needed}"
            )
    if abs(np.linalg.det(alignment)) > 1:
        inner, outer, first_inside = outer, inner, not first_inside
        alignment = np.linalg.inv(alignment)
    # Where few edges hold a picture in place, an exact fit of the frames beats the refined one.
    exact = alignment.round()
    is_near = abs(alignment - exact).max() < thresholds.NEARLY_EXACT
    outcome = (is_near and _verify_alignment(inner, outer, exact)) or _verify_alignment(
        inner, outer, alignment
    )
    return outcome.reversed() if isinstance(outcome, CopyMatch) and not first_inside else outcome


@dataclass(frozen=True)
class _Thumbnail:
    planes: Floats  # (3, row, column): luminance, then chroma around zero.
    shape: Shape
    flatness: float

    @classmethod
    def of(cls, record: Record) -> "_Thumbnail":
        planes = np.asarray(thumbnail.load(record["thumbnail"], "YCbCr")).transpose(2, 0, 1)
        values = np.ascontiguousarray(planes, np.float32)
        values[1:] -= 128
        shape = Shape.of(record)
        # A plain border is flat too, and around a small object it is nearly all that a pair shares.
        is_small = np.prod(shape.content_size) < SMALL_OBJECT * shape.area
        return cls(values, shape, 1 if is_small else record["flatness"])

    @property
    def luminance(self) -> Floats:
        return np.asarray(self.planes[0])

    @property
    def chroma(self) -> Floats:
        return self.planes[1:]

    @property
    def grey(self) -> bool:
        return bool(np.abs(self.chroma).mean() < thresholds.GREY_BELOW)


def _verify_alignment(
    inner: _Thumbnail, outer: _Thumbnail, alignment: Floats, limits: Limits = thresholds.LENIENT
) -> CopyMatch | Rejection:
    """Compare two aligned thumbnails, by `limits` unless the two are flat."""
    overlap, needed = refinement.inside(alignment, _OVERLAP_CELLS).mean(), thresholds.MIN_OVERLAP
    if overlap < needed:
        return Rejection(
            f"overlap: {overlap:.0%} of one lies in the other, where a copy needs {needed:.0%}"
        )
    is_flat = min(inner.flatness, outer.flatness) >= thresholds.FLAT_FROM
    limits = thresholds.STRICT if is_flat else limits
    pixels = min(*inner.shape.content_size, *outer.shape.content_size, SIDE)
    cells = int(pixels * thresholds.CELLS_PER_PIXEL // thresholds.CELL_STEP * thresholds.CELL_STEP)
    cells = min(max(cells, thresholds.FEWEST_CELLS), limits.cells)
    agreement = edge_agreement.agreement(
        inner.luminance, outer.luminance, alignment, cells, limits.each_direction
    )
    if failed_check := agreement.failed_check(limits):
        return Rejection(failed_check)

    match = CopyMatch(
        correlation=agreement.correlation,
        alignment=outer.shape.from_content @ alignment @ np.linalg.inv(inner.shape.from_content),
        shapes=(inner.shape, outer.shape),
        grey=(inner.grey, outer.grey),
        added=agreement.added,
        contrast=agreement.gain,
        framed=(False, appearance.is_framed(outer.planes, alignment)),
        recoloured=appearance.is_recoloured(
            inner.planes, outer.planes, alignment, abs(agreement.added) >= MARKED_FROM
        ),
    )
    if match.stretch > thresholds.MAX_STRETCH or match.shear > thresholds.MAX_SHEAR:
        return Rejection(
            f"geometry: a stretch of {match.stretch:.2f} and a shear of {match.shear:.2f}"
        )
    if is_flat and not _colours_agree(inner, outer, alignment, agreement.gain):
        return Rejection("colour: a flat picture in other colours is another picture")
    return match


def _colours_agree(inner: _Thumbnail, outer: _Thumbnail, alignment: Floats, gain: float) -> bool:
    """Say whether two flat pictures have like colours. A red disc is not a blue one."""
    change = abs(np.log(gain))
    if inner.grey != outer.grey:
        return bool(change < thresholds.MAX_CONTRAST_CHANGE_IF_GREYED)
    if inner.grey or change >= thresholds.MAX_CONTRAST_CHANGE:
        return bool(change < thresholds.MAX_CONTRAST_CHANGE)
    one = refinement.own_view(inner.chroma, _CHROMA_CELLS)
    other = np.stack(
        [refinement.aligned_view(plane, alignment, _CHROMA_CELLS) for plane in outer.chroma]
    )
    cosine = (one * other).sum() / np.sqrt((one**2).sum() * (other**2).sum())
    return bool(cosine > thresholds.MIN_CHROMA_COSINE)
