"""Whether one file is the other after a global edit and a save, or the other way round.

Each direction fits the edit and saves the result as the supposed copy was saved. In the true
direction, what the edit leaves unexplained is the noise of one fresh save. The false direction
misses that in one of two ways:

- It leaves more, since no edit takes back noise, blur or clipped highlights.
- It leaves less. Undoing the edit restores a picture that has been through this very save, which
  then adds next to no noise. That is Farid's JPEG ghost, and rounding to 8 bits has one too.
"""

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats
from cbir_spark.copies.proof.edit_fit import EditFit
from cbir_spark.copies.proof.planes import PATCH, colours, luma_of_colours, patch_means
from cbir_spark.copies.proof.remaking import OFF_GRID, Remake, exact_share
from cbir_spark.imaging.resaving import resave

_BLOCK = 8  # Pixels a side, as in JPEG.
_FLOOR = 0.02  # Half the variance that rounding RGB gives luma. It keeps flat blocks neutral.
# An edit that the fit cannot express, such as a median filter, leaves a misfit but never a ghost.
_GHOST_WEIGHT = 2
_STANDARD_ERRORS = 2
_UNTOUCHED_FROM = 0.5  # Of the detailed patches.


def edit_order(forward: Remake, backward: Remake) -> int:
    """Return 1 if the second file is an edit of the first, -1 for the reverse, and 0 in doubt."""
    # Between two sizes, the misfit of the resampling would drown what saving leaves.
    if not forward.keeps_size or min(forward.actual.size) < PATCH:
        return 0
    # A global edit changes nearly every detailed patch, so the fits would only compare noise.
    source, _, copy = forward.sample
    if exact_share(source, copy) > _UNTOUCHED_FROM:
        return 0
    leads = _departures(backward).ravel() - _departures(forward).ravel()
    is_clear = abs(leads.mean()) > _STANDARD_ERRORS * leads.std() / np.sqrt(len(leads))
    return int(np.sign(leads.mean())) if is_clear else 0


def _departures(remake: Remake) -> Floats:
    """Return, for each block of the window, how far the copy is from a freshly saved edit."""
    source, remade, copy = map(colours, remake.sample)

    def save(picture: Floats) -> Floats:
        rounded = np.rint(picture)
        if remake.copy.is_jpeg:
            return colours(resave(Image.fromarray(rounded.astype(np.uint8)), remake.copy))
        # WebP cannot be saved in parts, so the noise that it gave the unedited source stands in.
        return np.asarray((rounded + remade - source).clip(0, 255))

    edited = EditFit(source, copy).edited(save)
    noise = _log_energy(save(edited) - edited)
    excess = abs(_log_energy(copy - edited) - noise)
    if not remake.copy.is_jpeg:
        return excess
    shifted = edited[OFF_GRID:, OFF_GRID:]
    off_grid = np.pad(save(shifted) - shifted, ((OFF_GRID, 0), (OFF_GRID, 0), (0, 0)), "reflect")
    return np.asarray(excess + _GHOST_WEIGHT * (_log_energy(off_grid) - noise))


def _log_energy(difference: Floats) -> Floats:
    return np.asarray(np.log(patch_means(np.square(luma_of_colours(difference)), _BLOCK) + _FLOOR))
