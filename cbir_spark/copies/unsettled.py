"""Pairs that their thumbnails reject, and that only the files can settle.

Fine print aliases in a thumbnail, and differently for each size and format of the file. So a
re-save of a page or a screenshot can differ from it there by as much as another page does.
"""

from contextlib import suppress

import numpy as np

from cbir_spark.copies import thresholds
from cbir_spark.copies.candidates import coarse_correlation
from cbir_spark.copies.comparison import Opener
from cbir_spark.copies.copy_match import CopyMatch, Shape
from cbir_spark.copies.proof.relation import Relation, have_one_shape, prove
from cbir_spark.copies.verification import edge_agreement
from cbir_spark.copies.verification import thumbnails as verification
from cbir_spark.copies.verification.thumbnails import Record
from cbir_spark.errors import UnreadableError
from cbir_spark.imaging import thumbnail

COLUMNS = ("format", *verification.COLUMNS)


def is_unsettled(first: Record, second: Record) -> bool:
    """Say whether a rejected pair has one shape and layout, and thumbnails that alias unalike."""
    sizes = [(int(one["width"]), int(one["height"])) for one in (first, second)]
    is_reduced_alike = sizes[0] == sizes[1] and first["format"] == second["format"]
    is_blank = first["little_content"] or second["little_content"]
    if is_reduced_alike or is_blank or not have_one_shape(*sizes):
        return False
    one, other = coarse_correlation.spectrum(np.stack([first["layout"], second["layout"]]))
    return bool((one * other).sum() >= thresholds.SAME_LAYOUT)


def settle(first: Record, second: Record, *openers: Opener) -> CopyMatch | None:
    """Return the match of a rejected pair whose files prove it to be a re-save after all."""
    if is_unsettled(first, second):
        with suppress(UnreadableError):
            if prove(*(open_file() for open_file in openers)).relation == Relation.RESAVED:
                return _frame_to_frame(first, second)
    return None


def _frame_to_frame(first: Record, second: Record) -> CopyMatch:
    ours, theirs = (
        np.asarray(thumbnail.load(one["thumbnail"], "L"), np.float32) for one in (first, second)
    )
    agreement = edge_agreement.agreement(ours, theirs, np.eye(3), thresholds.PAGE)
    one, other = Shape.of(first), Shape.of(second)
    scaling = np.diag([other.width / one.width, other.height / one.height, 1])
    return CopyMatch(agreement.correlation, scaling, (one, other))
