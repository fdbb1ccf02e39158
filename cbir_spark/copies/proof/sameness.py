"""Whether two files show the same picture everywhere. The worst place decides, not the mean."""

from enum import Enum

import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.copies.proof.planes import (
    CHROMA,
    LUMA,
    PATCH,
    patch_detail,
    patch_maxima,
    patch_means,
    planes,
)
from cbir_spark.copies.proof.remaking import DETAILED_FROM, Box, Remake, with_margin
from cbir_spark.copies.proof.small_marks import has_small_mark


class Change(Enum):
    """What differs between two files. Each value says it in words."""

    COLOUR = "recoloured"
    CONTENT = "differs in detail"
    ALPHA = "other transparency"
    FRAMES = "later frames differ"
    PROPORTIONS = "other proportions"


# A place's score is its blurred difference over what saving and resizing can do there. Ordinary
# saves score up to 1.4, and a second shot of a still scene has scored as little as 2.1.
_VISIBLE_FROM = 1.7
_BLUR, _LUMA_FLOOR, _SHARE_OF_DETAIL = 1.2, 4.0, 0.25  # Pixels, grey levels, a factor.
_DETAIL_BLUR = 2.0  # Pixels.
_SMALL_PATCH = 4  # Pixels a side. Chroma is averaged in these, which makes its blur 5 pixels.
_CHROMA_FLOOR = 8.0

# What a patch may differ by, beyond the noise that remaking gives it, in grey levels.
_NOISE_FACTOR, _ROUNDING = 1.3, 0.9
# Another program's filter or encoder errs in proportion to the detail. That proportion is taken
# from the pair itself, so it is zero when most of the picture is remade exactly.
_USUAL_QUANTILE, _TIMES_USUAL = 0.85, 4


def visible_change(remake: Remake) -> Change | None:
    """Return what a viewer could see to differ, whatever the codecs."""
    for box in remake.tiles():
        wider, (left, top, right, bottom) = with_margin(box, remake.actual.size)
        one, other = _both(remake, wider)
        inside = slice(top, bottom), slice(left, right)
        if len(one) > 3 and _differs_somewhere(one[3], other[3], inside):
            return Change.ALPHA
        coarse = _blur(patch_means(one - other, _SMALL_PATCH), _BLUR)
        colour = np.hypot(*coarse[CHROMA])
        if colour.max() >= _VISIBLE_FROM * _CHROMA_FLOOR or _differs_somewhere(
            one[LUMA], other[LUMA], inside
        ):
            # A caption changes colours too, but lightness more.
            is_colour = (colour - abs(coarse[LUMA])).max() > _CHROMA_FLOOR
            return Change.COLOUR if is_colour else Change.CONTENT
    return None


def marks_on_bare_ground(remake: Remake) -> tuple[bool, bool]:
    """Say whether the source, and whether the copy, has any detail where the two visibly differ.

    If only one has, it was marked where the other is bare, and nothing was overwritten.
    """
    found = np.zeros(2, bool)
    for box in remake.tiles():
        one, other = (values[LUMA] for values in _both(remake, box))
        differs = abs(_blur(one - other, _BLUR)) >= _VISIBLE_FROM * _allowance(one, other)
        found |= (_details(one, other)[:, differs] >= DETAILED_FROM).any(axis=1)
    return bool(found[0]), bool(found[1])


def is_too_small_to_tell(remake: Remake) -> bool:
    """Say whether shrinking took what would tell the source from another picture of its layout.

    What remains of the difference is then faint and everywhere, just as another filter's is. That
    holds where the copy has too few patches to compare with each other, or where most of the lost
    detail was stronger than what is left in its place, as fine print is.
    """
    if remake.copy.area >= remake.source.area:
        return False
    if max(remake.actual.size) <= 2 * PATCH:
        return True
    shrunk = remake.lumas[0]
    # In a larger patch, the edge of a panel would outweigh the print beside it.
    lost = patch_means(np.square(remake.unfiltered() - shrunk), _SMALL_PATCH)
    is_effaced = lost > np.square(patch_detail(shrunk, _SMALL_PATCH))
    return bool(lost[is_effaced].sum() > lost[~is_effaced].sum())


def explained_by_saving(remake: Remake) -> bool:
    """Say whether no patch of the copy lies further from the source than remaking takes it.

    This notices what is too faint to see in a moment, such as a watermark, a slight tint or a
    tiny digit.
    """
    measured = [_patches(remake, box) for box in remake.tiles()]
    misfit, noise, shift, noise_shift, peak, noise_peak, detail = np.concatenate(measured, axis=2)
    detailed = detail[LUMA] >= DETAILED_FROM
    scatter = np.sqrt(np.maximum(misfit**2 - shift**2, 0))  # No filter changes the tone.
    beyond = np.maximum(scatter - noise, 0) / (detail + DETAILED_FROM)
    usual = np.quantile(beyond[:, detailed], _USUAL_QUANTILE, axis=1) if detailed.any() else 0
    slack = _ROUNDING + _TIMES_USUAL * np.reshape(usual, (-1, 1)) * detail
    # Noise averages out at random, so what is left of it is taken from the whole picture.
    limits = (
        (misfit, noise),
        (shift, noise_shift.max(axis=1, keepdims=True)),
        (peak, noise_peak.max(axis=1, keepdims=True)),
    )
    is_near = all((value <= _NOISE_FACTOR * limit + slack).all() for value, limit in limits)
    return is_near and not has_small_mark(remake)


def _patches(remake: Remake, box: Box) -> Floats:
    """Return (measure, plane, patch), with the measures that `explained_by_saving` names."""
    fitted, actual = _both(remake, box)
    both = np.stack([actual - fitted, planes(remake.remade(box), len(fitted) > 3) - fitted])
    size = np.sqrt(patch_means(np.square(both)))
    peaks = np.zeros_like(size)  # Of luma alone: chroma is too coarse to have small marks.
    peaks[:, LUMA] = patch_maxima(abs(_blur(both[:, LUMA], _BLUR)))
    measures = np.concatenate([size, abs(patch_means(both)), peaks, patch_detail(fitted)[None]])
    return measures.reshape(len(measures), len(fitted), -1)


def _both(remake: Remake, box: Box) -> tuple[Floats, Floats]:
    with_alpha = "RGBA" in (remake.fitted.mode, remake.actual.mode)
    return planes(remake.fitted.crop(box), with_alpha), planes(remake.actual.crop(box), with_alpha)


def _differs_somewhere(one: Floats, other: Floats, inside: tuple[slice, slice]) -> bool:
    difference = np.zeros_like(one)
    difference[inside] = abs(_blur(one - other, _BLUR))[inside]
    if difference.max() < _VISIBLE_FROM * _LUMA_FLOOR:  # Detail can only lower the score.
        return False
    # The greatest difference usually settles it, for far less work.
    peak = np.unravel_index(difference.argmax(), difference.shape)
    around = tuple(slice(max(int(centre) - PATCH, 0), centre + PATCH) for centre in peak)
    return any(
        (difference[area] >= _VISIBLE_FROM * _allowance(one[area], other[area])).any()
        for area in (around, (slice(None), slice(None)))
    )


def _allowance(one: Floats, other: Floats) -> Floats:
    return np.asarray(_LUMA_FLOOR + _SHARE_OF_DETAIL * _details(one, other).min(axis=0))


def _details(one: Floats, other: Floats) -> Floats:
    both = np.stack([one, other])
    return _blur(abs(both - _blur(both, _DETAIL_BLUR)), _DETAIL_BLUR)


def _blur(values: Floats, sigma: float) -> Floats:
    from scipy.ndimage import gaussian_filter

    return np.asarray(gaussian_filter(values, sigma, truncate=3, axes=(-2, -1)))
