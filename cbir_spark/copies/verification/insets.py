"""Whether the smaller of two files was cut out of the larger, or set into it.

Thumbnails go by a seam, which a black bar under a dark photo does not leave. Where nothing was
scaled, the files show it: the later one is the earlier as saving made it, block for block.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.proof.planes import PATCH, luma
from cbir_spark.copies.proof.remaking import WINDOW, exact_share, is_more_exact
from cbir_spark.errors import BadImageError
from cbir_spark.imaging.image_file import ImageFile
from cbir_spark.imaging.resaving import resave

_UNSCALED = 0.015  # The alignment's error in scale.
_SLIP = 0.004  # Its error in place, as a share of the picture.
_PROBE = 4 * PATCH  # Pixels a side by which the place is found.


def may_be_inset(match: CopyMatch) -> bool:
    unscaled = abs(match.alignment[:2, :2] - np.eye(2)).max() < _UNSCALED
    return bool(unscaled and match.is_partial != match.reversed().is_partial)


def settle(match: CopyMatch, first: ImageFile, second: ImageFile) -> CopyMatch:
    """Return the match, with `framed` as the files show it, if they do."""
    if match.is_partial:
        return settle(match.reversed(), second, first).reversed()
    try:
        if first.upright is not None or second.upright is not None:
            return match
        x, y = _place(first, second, match)
    except BadImageError:
        return match
    set_in, cut_out = _exact_share(first, second, -x, -y), _exact_share(second, first, x, y)
    if is_more_exact(set_in, cut_out) == is_more_exact(cut_out, set_in):
        return match
    return replace(match, framed=(False, set_in > cut_out))


def _place(inner: ImageFile, outer: ImageFile, match: CopyMatch) -> tuple[int, int]:
    """Find the inner picture's corner in the outer one, to the pixel."""
    x, y = (max(side - _PROBE, 0) // 2 for side in inner.size)
    reach = 2 + round(_SLIP * max(outer.size))
    left, top, _ = np.rint(match.alignment @ (x, y, 1) - reach).astype(int).tolist()
    side = _PROBE + 2 * reach
    probe = luma(inner.pixels.crop((x, y, x + _PROBE, y + _PROBE)))
    around = luma(outer.pixels.crop((left, top, left + side, top + side)))
    misfits = [
        np.square(row - probe).sum(axis=(1, 2)) for row in sliding_window_view(around, probe.shape)
    ]
    down, across = divmod(int(np.argmin(misfits)), len(misfits))
    return left + across - x, top + down - y


def _exact_share(source: ImageFile, copy: ImageFile, x: int, y: int) -> float:
    """Return the exact share of what both show. The copy's corner is at (x, y) in the source."""
    starts, ends = [], []
    for offset, own, other in zip((x, y), copy.size, source.size, strict=True):
        low, high = max(0, -offset), min(own, other - offset)
        starts.append(-(-max(low, (low + high - WINDOW) // 2) // PATCH) * PATCH)
        ends.append(min(high, starts[-1] + WINDOW) // PATCH * PATCH)
    (left, top), (right, bottom) = starts, ends
    if copy.is_lossy_webp or min(right - left, bottom - top) < 3 * PATCH:
        return 0
    remade = resave(source.pixels.crop((left + x, top + y, right + x, bottom + y)), copy)
    # Without the outermost patches, whose chroma is smoothed with what lies beyond.
    return exact_share(
        remade.crop((PATCH, PATCH, remade.width - PATCH, remade.height - PATCH)),
        copy.pixels.crop((left + PATCH, top + PATCH, right - PATCH, bottom - PATCH)),
    )
