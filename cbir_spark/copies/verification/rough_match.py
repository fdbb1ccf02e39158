"""Pairs that their thumbnails can neither confirm nor rule out, and that the files must settle.

Fine print aliases in a thumbnail, and differently for each size, format and orientation of the
file. So a copy of a page or a screenshot can differ from it there as much as another page does.
"""

from dataclasses import replace

import numpy as np

from cbir_spark.copies import thresholds
from cbir_spark.copies.candidates import coarse_correlation
from cbir_spark.copies.candidates.coarse_correlation import Fit
from cbir_spark.copies.copy_match import CopyMatch, Shape
from cbir_spark.copies.proof.relation import have_one_shape
from cbir_spark.copies.verification import thumbnails
from cbir_spark.copies.verification.thumbnails import Record
from cbir_spark.errors import Rejection
from cbir_spark.imaging.borders import WHOLE

COLUMNS = ("format", *thumbnails.COLUMNS)


def match_thumbnails(
    first: Record, second: Record, fit: Fit | None = None
) -> CopyMatch | Rejection:
    """Return a verified match, or else a rough one, or else why verification failed."""
    verified = thumbnails.verify(first, second, fit)
    return verified or _frame_to_frame(first, second) or verified


def _frame_to_frame(first: Record, second: Record) -> CopyMatch | None:
    """Return a rough match if the two have one shape and layout, and were reduced differently."""
    if first["little_content"] or second["little_content"]:
        return None
    spectra = coarse_correlation.spectrum(np.stack([first["layout"], second["layout"]]))
    correlation, turn = coarse_correlation.best_orientation(spectra)
    one, other = Shape.of(first), Shape.of(second)
    size, other_size = (one.width, one.height), (other.width, other.height)
    is_upright = np.array_equal(turn, np.eye(3))
    is_reduced_alike = is_upright and size == other_size and first["format"] == second["format"]
    is_same_shape = have_one_shape(size if turn[0, 0] else size[::-1], other_size)
    if correlation < thresholds.SAME_LAYOUT or is_reduced_alike or not is_same_shape:
        return None
    start, end = (replace(shape, content_box=WHOLE).from_content for shape in (one, other))
    return CopyMatch(correlation, end @ turn @ np.linalg.inv(start), (one, other), is_rough=True)
