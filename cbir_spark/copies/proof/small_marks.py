"""Finding a mark, such as a changed digit, that is no stronger than the noise of saving.

Such a mark passes any fixed allowance. But another encoder or filter errs all over a picture, so
its worst errors are alike in size, while a mark stands apart from them. The pair sets the scale.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cbir_spark.arrays import Floats
from cbir_spark.copies.proof.planes import PATCH, luma, patch_detail, patch_maxima
from cbir_spark.copies.proof.remaking import DETAILED_FROM, Box, Remake, with_margin

# Times the next worst place. About 19 in 20 plain copies from other programs stay below it.
_APART_FROM = 1.4
_MOST_MARKS = 4  # More places than that may be all the detail that a small picture has.
_ROUNDING = 1.0  # Grey levels. No place counts as better than that, since programs round unalike.
_MARK_BLUR = 1.5  # Pixels. It pools the error over the area of the smallest digit.
_KERNEL, _FIT_STRIDE = 5, 3  # Pixels.


def has_small_mark(remake: Remake) -> bool:
    """Return whether a copy that remaking does not give exactly differs in a few places only."""
    return (remake.copy.is_lossy_webp and _starts_exactly(remake)) or _has_outlier(remake)


def _starts_exactly(remake: Remake) -> bool:
    """Return whether the first row of patches that has any detail is remade exactly.

    WebP predicts each block from those before it, so a mark changes the noise of all that follow
    and does not stand apart. Another encoder or filter would have erred from the start.
    """
    width, height = remake.actual.size
    for top in range(0, height, PATCH):
        row = 0, top, width, min(top + PATCH, height)
        copy = luma(remake.actual.crop(row))
        if patch_detail(copy).max() >= DETAILED_FROM:
            return np.array_equal(copy, luma(remake.remade(row)))
    return False


def _has_outlier(remake: Remake) -> bool:
    """Return whether a few places of the copy lie much further from its remake than all others."""
    kernel = _filter_difference(remake)
    rows: dict[int, list[Floats]] = {}
    for box in remake.tiles():
        rows.setdefault(box[1], []).append(_worst_residuals(remake, box, kernel))
    patches = np.block(list(rows.values()))
    # A mark may lie across several patches, of which only the worst counts.
    places = patches[patches == cv2.dilate(patches, np.ones((3, 3), np.uint8))]
    worst = np.sort(places)[::-1][: _MOST_MARKS + 1].clip(_ROUNDING)
    return bool((worst[:-1] >= _APART_FROM * worst[1:]).any())


def _filter_difference(remake: Remake) -> Floats:
    """Return the kernel that best predicts, from the source, how the copy and its remake differ.

    Without it, the sharpest edge would stand apart in a copy that another filter resized.
    """
    source, remade, copy = remake.lumas
    some = np.s_[::_FIT_STRIDE, ::_FIT_STRIDE]
    around = sliding_window_view(np.pad(source, _KERNEL // 2, mode="edge"), (_KERNEL, _KERNEL))
    steps = (around[some] - source[some][..., None, None]).reshape(-1, _KERNEL**2)
    kernel = np.linalg.lstsq(steps, (copy - remade)[some].ravel(), rcond=None)[0]
    kernel[len(kernel) // 2] -= kernel.sum()  # No filter changes the tone.
    return kernel.reshape(_KERNEL, _KERNEL)


def _worst_residuals(remake: Remake, box: Box, kernel: Floats) -> Floats:
    """Return, for each patch of the box, the greatest local RMS of what remaking leaves over."""
    wider, (left, top, right, bottom) = with_margin(box, remake.actual.size)
    source, copy = luma(remake.fitted.crop(wider)), luma(remake.actual.crop(wider))
    correction = cv2.filter2D(source, -1, kernel, borderType=cv2.BORDER_REPLICATE)
    expected = (luma(remake.remade(wider)) + correction).clip(0, 255)
    energy = cv2.GaussianBlur(np.square(copy - expected), (0, 0), _MARK_BLUR)
    return np.sqrt(patch_maxima(np.asarray(energy)[top:bottom, left:right]))
