"""Which of two files was made from the other.

Noise, sharpening, dither and bytes all look like detail, so none of them can say. What can is
whether one file can be remade from the other.
"""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats
from cbir_spark.copies.proof.derivation import edit_order
from cbir_spark.copies.proof.planes import patch_detail
from cbir_spark.copies.proof.remaking import ROUNDING_NOISE, Remake, is_more_exact

# Limits on Remake.excess.
_SAME_ENCODER = 1.08  # Encoders that round to the nearest step stay below this.
_ANY_ENCODER = 1.6  # Those that trade error for bytes, as mozjpeg does, mostly stay below this.
_ANY_WEBP_ENCODER = 1.2  # All are libwebp, at one effort or another.
_CLEARLY_WORSE = 1.3  # As a factor between the two directions.
_GHOST_BELOW = 0.85  # An untouched source has 0.9 to 1.1.
# Of the smaller picture's finest octave. A photo has a third as much or more in the next one, and
# an enlargement has only the errors of its filter and its save.
_REAL_DETAIL_FROM = 0.1
_CLEARLY_SMALLER = 0.72  # Of a side. Nearer in size, a photo too has next to nothing more.
_SAME_FILTER = 0.8  # Remake.residual. Unrelated noise gives 1 or more.
_RANK_COLUMNS, _FILTER_TAPS = 128, 6
_SHARPENED_FROM = 1.2  # Times the detail. Enlarging and shrinking again loses less than that.
_CAPTURED = "DateTimeOriginal"


Test = Callable[[Remake, Remake], bool]  # Whether the first remake's source came first.


def exact_order(forward: Remake, backward: Remake) -> int | None:
    """Return 1 if the second file is remade exactly, -1 if the first, 0 if each, else None.

    `forward` remakes the second file from the first, and `backward` the first from it.
    """
    if forward.is_unchanged and forward.source.profile == forward.copy.profile:
        return 0
    exact = [
        remake.is_exact and not _undoes_enlarging(remake, reverse)
        for remake, reverse in ((forward, backward), (backward, forward))
    ]
    return exact[0] - exact[1] if any(exact) else None


def approximate_order(forward: Remake, backward: Remake) -> int:
    """Return the order for a copy from another program, which cannot be remade to the bit.

    0 if nothing shows which came first.
    """
    order = _order(forward, backward, [_is_source])
    # An original can pass for a coarse save of its mildly softened or sharpened copy.
    return 0 if order and edit_order(forward, backward) == -order else order


def firm_order(forward: Remake, backward: Remake) -> int:
    """Return the order for a copy that is exact outside a mark. It never chooses `keep`."""
    return _order(forward, backward, [_is_mostly_exact])


def likely_order(forward: Remake, backward: Remake) -> int:
    """Return the order by signs that survive an edit. They may choose `best`, never `keep`."""
    return (
        _order(forward, backward, [_is_enlarged, _is_mostly_exact, _lost_colours])
        or edit_order(forward, backward)
        or _order(forward, backward, [_lost_date])
    )


def are_equally_good(forward: Remake, backward: Remake) -> bool:
    """Say whether each can be remade from the other, to within what saving does anyway."""
    return forward.keeps_size and max(forward.excess, backward.excess) <= _SAME_ENCODER


def _order(forward: Remake, backward: Remake, tests: Sequence[Test]) -> int:
    orders = (test(forward, backward) - test(backward, forward) for test in tests)
    return next(filter(None, orders), 0)


def _is_source(remake: Remake, reverse: Remake) -> bool:
    source, copy = remake.source, remake.copy
    fresh = remake.excess <= _SAME_ENCODER and remake.ghost >= _GHOST_BELOW
    if _pixels(remake) < _pixels(reverse):
        if remake.ghost < _GHOST_BELOW or _is_band_limited(reverse) or _is_interpolated(reverse):
            return False
        is_richer = _scale(reverse) <= _CLEARLY_SMALLER and _has_more_detail(remake, reverse)
        return is_richer or (fresh and remake.residual < _SAME_FILTER)
    if remake.excess > (_ANY_WEBP_ENCODER if copy.is_lossy_webp else _ANY_ENCODER):
        return False
    if _bears_ghost(remake, reverse):
        return True
    if _pixels(remake) > _pixels(reverse):
        return False
    if copy.is_jpeg and not source.is_jpeg:
        return fresh and reverse.excess > _SAME_ENCODER
    return reverse.excess > _CLEARLY_WORSE * max(remake.excess, 1) and source.is_plain


def _undoes_enlarging(shrinking: Remake, enlarging: Remake) -> bool:
    """Say whether shrinking is exact only because the larger file repeats its pixels."""
    is_blocky = shrinking.filter in (Image.Resampling.NEAREST, Image.Resampling.BOX)
    if not is_blocky or _pixels(shrinking) >= _pixels(enlarging):
        return False
    return _distinct_lines(enlarging.actual) <= _distinct_lines(shrinking.actual)


def _distinct_lines(image: Image.Image) -> int:
    """Count the rows and columns that differ from the one before."""
    grey = np.asarray(image.convert("L"))
    return sum(int((lines[1:] != lines[:-1]).any(axis=1).sum()) for lines in (grey, grey.T))


def _is_interpolated(enlarging: Remake) -> bool:
    """Say whether the larger file's columns span no more than the smaller one has.

    Only a lossless file shows that, and a plain drawing may look so too.
    """
    values = enlarging.lumas[2]
    columns = min(values.shape[1], len(values) // 2, _RANK_COLUMNS)
    rank = round(columns * _scale(enlarging)) + _FILTER_TAPS
    if enlarging.copy.is_lossy or rank >= columns:
        return False
    start = (values.shape[1] - columns) // 2
    spectrum = np.linalg.svd(values[:, start : start + columns], compute_uv=False)
    return bool(np.square(spectrum[rank:]).mean() / len(values) < ROUNDING_NOISE)


def _has_more_detail(shrinking: Remake, enlarging: Remake) -> bool:
    """Say whether the larger file holds more than an enlargement of the smaller one would."""
    extra, finest = enlarging.misfit - enlarging.noise, _energy_beyond(shrinking.lumas[2], 0.5)
    return enlarging.excess > _ANY_ENCODER and extra > _REAL_DETAIL_FROM * finest


def _is_band_limited(enlarging: Remake) -> bool:
    """Say whether the larger file has no detail finer than the smaller one's pixels."""
    if (scale := _scale(enlarging)) > _CLEARLY_SMALLER:
        return False
    extra, with_finest = (_energy_beyond(enlarging.lumas[2], part) for part in (scale, scale / 2))
    return extra < _REAL_DETAIL_FROM * (with_finest - extra)


def _energy_beyond(values: Floats, scale: float) -> float:
    """Return the mean square of what shrinking loses."""
    image = Image.fromarray(values)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    restored = image.resize(size, Image.Resampling.LANCZOS).resize(
        image.size, Image.Resampling.LANCZOS
    )
    return float(np.square(values - np.asarray(restored)).mean())


def _is_mostly_exact(remake: Remake, reverse: Remake) -> bool:
    """Say whether the copy is as saving made it, but for a caption or a damaged corner."""
    return is_more_exact(remake.exact_share, reverse.exact_share)


def _is_enlarged(remake: Remake, reverse: Remake) -> bool:
    if _pixels(remake) <= _pixels(reverse):
        return False
    if reverse.ghost < _GHOST_BELOW:
        return True
    if _is_band_limited(remake):  # As a soft photo is too, whose thumbnail may be sharpened.
        shrunk, _, small = (patch_detail(values).mean() for values in reverse.lumas)
        return bool(small < _SHARPENED_FROM * shrunk)
    if reverse.is_exact:
        return _undoes_enlarging(reverse, remake)
    if _has_more_detail(reverse, remake):
        return False
    return remake.excess < reverse.excess


def _bears_ghost(remake: Remake, reverse: Remake) -> bool:
    """Say whether the copy bears the marks of the source's compression, and not the reverse.

    Any JPEG looks somewhat like the ghost of another, so between two the pictures must be close.
    """
    comparable = not remake.copy.is_jpeg or remake.excess <= _ANY_ENCODER
    return comparable and reverse.ghost < _GHOST_BELOW * min(remake.ghost, 1)


def _lost_colours(remake: Remake, reverse: Remake) -> bool:
    """Say whether the copy has been reduced to a palette."""
    return remake.copy.header.mode in ("1", "P") and remake.source.header.mode not in ("1", "P")


def _lost_date(remake: Remake, reverse: Remake) -> bool:
    return _CAPTURED in remake.source.metadata and _CAPTURED not in remake.copy.metadata


def _scale(enlarging: Remake) -> float:
    """Return the smaller file's side over the larger one's."""
    width, height = enlarging.source.size
    return float(np.sqrt(width * height / _pixels(enlarging)))


def _pixels(remake: Remake) -> int:
    """Count the copy's pixels."""
    return remake.actual.width * remake.actual.height
