"""Pairs that their thumbnails can neither confirm nor rule out, and that the files must settle.

Fine print aliases in a thumbnail, and differently for each size and format of the file. So a
re-save of a page or a screenshot can differ from it there by as much as another page does.
"""

import numpy as np

from cbir_spark.copies import thresholds
from cbir_spark.copies.candidates import coarse_correlation
from cbir_spark.copies.candidates.coarse_correlation import Fit
from cbir_spark.copies.copy_match import CopyMatch, Shape
from cbir_spark.copies.proof.relation import have_one_shape
from cbir_spark.copies.verification import thumbnails
from cbir_spark.copies.verification.thumbnails import Record
from cbir_spark.errors import Rejection

COLUMNS = ("format", *thumbnails.COLUMNS)


def match_thumbnails(
    first: Record, second: Record, fit: Fit | None = None
) -> CopyMatch | Rejection:
    """Return a verified match, or else a rough one, or else why verification failed."""
    verified = thumbnails.verify(first, second, fit)
    return verified or _frame_to_frame(first, second) or verified


def _frame_to_frame(first: Record, second: Record) -> CopyMatch | None:
    """Return a rough match if the two have one shape and layout, and were reduced differently."""
    one, other = Shape.of(first), Shape.of(second)
    sizes = [(shape.width, shape.height) for shape in (one, other)]
    is_reduced_alike = sizes[0] == sizes[1] and first["format"] == second["format"]
    is_blank = first["little_content"] or second["little_content"]
    if is_reduced_alike or is_blank or not have_one_shape(*sizes):
        return None
    ours, theirs = coarse_correlation.spectrum(np.stack([first["layout"], second["layout"]]))
    if (correlation := float((ours * theirs).sum())) < thresholds.SAME_LAYOUT:
        return None
    scaling = np.diag([other.width / one.width, other.height / one.height, 1])
    return CopyMatch(correlation, scaling, (one, other), is_rough=True)
