"""What two aligned thumbnails show of an edit: a surround, or other colours.

Pictures come as (plane, row, column): luminance, then chroma around zero.
"""

import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.copies.verification import refinement
from cbir_spark.imaging.filters import slopes

_COLOUR_CELLS = 20
_RECOLOURED_FROM = 7.0  # Levels of chroma. Saving stays below this.
_SLIP = 0.3  # Cells by which the alignment and the blur may be out.

_NARROWEST_SURROUND = 3  # Thumbnail pixels.
_OFFSETS = np.arange(-6, 7)  # Thumbnail pixels outward from a side of the inner picture.
_PLACES = np.linspace(-0.45, 0.45, 64)  # Along that side.
_GRAIN = 1.0  # Levels by which neighbours differ even in a plain area.
_STRONGEST = 3.5  # A horizon can be strong too, but does not follow the whole side.
# Nine in ten blurred surrounds, and nearly all plain ones, score more. One crop in a hundred does.
_SEAM_FROM = 1.2
_OVER_OUTSIDE, _OF_INSIDE = 2, 0.7  # A seam's step, against the steps on its two sides.
_SMOOTHER_FROM = 3.0  # A surround is this many times less rough than the photo within.


def is_recoloured(inner: Floats, outer: Floats, alignment: Floats, marked: bool) -> bool:
    """Say whether some place changes more in colour than in lightness.

    White or black letters take colour away too, so in a `marked` pair only hue counts.
    """
    seen = np.stack([refinement.aligned_view(plane, alignment, _COLOUR_CELLS) for plane in outer])
    own = refinement.own_view(inner, _COLOUR_CELLS)
    change = seen - own
    slip = _SLIP * np.sqrt(np.square(slopes(own[1:])).sum(axis=(0, 1)))
    saturation = abs(np.hypot(*seen[1:]) - np.hypot(*own[1:])) if marked else 0
    beyond = np.hypot(*change[1:]) - np.maximum(abs(change[0]), saturation) - slip
    # The outermost cells are blurred with whatever lies around the inner picture.
    shared = refinement.inside(alignment, _COLOUR_CELLS)[1:-1, 1:-1]
    return bool(beyond[1:-1, 1:-1][shared].max(initial=0) > _RECOLOURED_FROM)


def is_framed(outer: Floats, alignment: Floats) -> bool:
    """Say whether the outer picture is the inner one in a surround, such as a banner.

    A photo runs on across the edges of a crop. A surround meets it in a seam.
    """
    sides = (_profile(outer, alignment, axis, sign) for axis in (0, 1) for sign in (-1, 1))
    if not (profiles := [profile for profile in sides if profile is not None]):
        return False
    profile = np.concatenate(profiles, axis=2)
    return _has_step(profile) or _turns_smooth(profile)


def _has_step(profile: Floats) -> bool:
    steps = abs(profile[:, 2:] - profile[:, :-2]).sum(axis=0)
    inside, seam, outside = (steps[part].max(axis=0) for part in np.s_[:3, 4:7, -3:])
    stands_out = (seam > _OVER_OUTSIDE * (outside + _GRAIN)) & (seam > _OF_INSIDE * inside)
    strength = (seam.mean() + _GRAIN) / (outside.mean() + _GRAIN)
    return bool(stands_out.mean() * min(strength, _STRONGEST) > _SEAM_FROM)


def _turns_smooth(profile: Floats) -> bool:
    """Say whether the picture turns smooth at the side, as it does even beside letters."""
    roughness = abs(np.diff(profile, axis=2)).sum(axis=0).mean(axis=1) + _GRAIN
    inside, outside = (roughness[np.isin(sign * _OFFSETS, (1, 2, 3))] for sign in (-1, 1))
    return bool(inside.mean() > _SMOOTHER_FROM * outside.min())


def _profile(outer: Floats, alignment: Floats, axis: int, sign: int) -> Floats | None:
    """Return the outer picture around one side of the inner one, as (plane, offset, place).

    None if the outer picture ends there too.
    """
    side = outer.shape[-1]
    line = np.ones((3, len(_PLACES)))
    line[axis], line[1 - axis] = sign / 2, _PLACES
    outward = sign * alignment[:2, axis] / np.hypot(*alignment[:2, axis])
    # (x or y, offset, place), in the outer thumbnail's pixels.
    points = ((alignment[:2] @ line + 0.5) * side)[:, None] + np.outer(outward, _OFFSETS)[..., None]
    beyond = points[:, _OFFSETS == _NARROWEST_SURROUND]
    if not ((beyond >= 0) & (beyond <= side)).all():
        return None
    x, y = points.astype(int).clip(0, side - 1)
    return np.asarray(outer[:, y, x])
