"""Compute the feature set `regions`: each region's share, means and variances, and the palettes."""

from functools import cache

import numpy as np
import pyarrow as pa

from cbir_spark.arrays import Flags, Floats, Rows
from cbir_spark.features import channels, segmentation
from cbir_spark.features.channels import CELLS, CHANNEL, CHANNELS, GRID, PATTERNS
from cbir_spark.features.feature_set import FeatureSet, Pictures
from cbir_spark.features.packing import Packing, Part
from cbir_spark.features.segmentation import COLOURS, FAMILIES, PALETTE, REGIONS, TEXTURES, WHOLE
from cbir_spark.imaging.filters import smooth

LAYOUT_SIDE, LAYOUT_BLUR = 8, 0.5

# The four logarithms lie within ±5.3, the radius below 1.4, and the other channels within ±1.
_WIDE = {"contrast": 6, "grain": 6, "coarseness": 6, "colour_edges": 6, "radius": 1.5}
CHANNEL_LIMITS = np.array([_WIDE.get(name, 1) for name in CHANNELS], np.float32)
# The arrays are for SQL. Searches read the same values from the column `packed`.
PACKING = Packing(
    {
        "share": Part((len(REGIONS),), as_root=True),
        "mean": Part((len(REGIONS), len(CHANNELS)), CHANNEL_LIMITS),
        "variance": Part((len(REGIONS), len(CHANNELS)), CHANNEL_LIMITS, as_root=True),
        "palette": Part((PALETTE,), as_root=True),
        "centre_palette": Part((PALETTE,), as_root=True),
        "colour_by_texture": Part((len(COLOURS) * len(TEXTURES),), as_root=True),
        "patterns": Part((PATTERNS,), as_root=True),
        "layout": Part((LAYOUT_SIDE, LAYOUT_SIDE)),
    }
)
_FIELDS = {
    "textured": pa.bool_(),
    "little_content": pa.bool_(),
    "flatness": pa.float32(),
    **{name: part.shape for name, part in PACKING.parts.items()},
    "packed": PACKING.dtype,
}

SMALLEST_REGION = 0.02  # The share from which a region counts as part of an image's structure.
_STRUCTURED_FROM = 0.15  # Of the colour variance: Brodatz textures lie below, most photos above.
_TINT = 0.03  # Hue that varies less than this is no colour to speak of.
_LITTLE_CONTENT = 2.5 / 255  # Luminance that varies less than this around a plane is blank.
_PRIOR_CELLS = 1.0  # Pulls an almost empty region's statistics toward the whole image's.
_SHAPE_CELLS, _SHAPE_BLUR = 6, 0.5  # So coarse that a cloth's threads vanish.


def _compute(pictures: Pictures) -> Rows:
    measured = channels.of_pictures(pictures)
    segmented = segmentation.segment(measured.channels)
    share, mean, variance = _region_moments(segmented.membership, measured.channels)
    arrays = {
        "share": share,
        "mean": mean,
        "variance": variance,
        "palette": segmented.palette,
        "centre_palette": segmented.centre_palette,
        "colour_by_texture": segmented.colour_by_texture,
        "patterns": measured.patterns,
        "layout": smooth(measured.luminance, LAYOUT_SIDE, LAYOUT_BLUR),
    }
    return arrays | {
        "packed": PACKING.pack(arrays),
        "flatness": measured.flatness,
        "textured": ~_is_structured(segmented.membership, share, mean, variance),
        "little_content": _has_little_content(measured.luminance),
    }


REGION_SET = FeatureSet("regions", 1, _FIELDS, _compute, is_default=True)


def _region_moments(membership: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    overall = values.mean(axis=2, keepdims=True)
    powers = np.empty((len(values), 2, *values.shape[1:]), np.float32)
    np.subtract(values, overall, out=powers[:, 0])  # Keeps float32 accurate in the variances.
    np.square(powers[:, 0], out=powers[:, 1])
    cells = membership @ np.ones(CELLS, np.float32)
    padded = cells[..., None] + _PRIOR_CELLS
    sums = membership @ powers.reshape(len(values), -1, CELLS).swapaxes(1, 2)
    shift, squares = sums[..., : len(CHANNELS)] / padded, sums[..., len(CHANNELS) :]
    second = (squares + _PRIOR_CELLS * squares[:, WHOLE, None] / CELLS) / padded
    return cells / CELLS, overall.swapaxes(1, 2) + shift, np.maximum(second - shift**2, 0)


def _is_structured(membership: Floats, share: Floats, mean: Floats, variance: Floats) -> Flags:
    """Tell whether several colour regions, seen as large shapes, explain much of the variance.

    The light and dark threads of a cloth explain its variance too, but form no shapes.
    """
    colours = FAMILIES["colour"]
    colour = [CHANNEL[name] for name in ("hue_x", "hue_y", "value")]
    painted = mean[:, colours][..., colour].swapaxes(1, 2) @ membership[:, colours]
    shapes = smooth(painted.reshape(-1, len(colour), GRID, GRID), _SHAPE_CELLS, _SHAPE_BLUR)
    explained, total = shapes.var(axis=(2, 3)), variance[:, WHOLE, colour]
    overall = explained.sum(axis=1) / (total.sum(axis=1) + _LITTLE_CONTENT**2)
    of_hue = explained[:, :2].sum(axis=1) / (total[:, :2].sum(axis=1) + _TINT**2)
    several = (share[:, colours] >= SMALLEST_REGION).sum(axis=1) >= 2
    return np.asarray(several & (np.maximum(overall, of_hue) > _STRUCTURED_FROM))


def _has_little_content(luminance: Floats) -> Flags:
    """Tell which images have hardly any variance left once the best plane is taken away."""
    values = luminance.reshape(len(luminance), 1, -1)
    plane = (values @ _plane_basis(luminance.shape[-1]))[:, 0] / values.shape[-1]
    centred = values - plane[:, :1, None]
    variance = (centred @ centred.swapaxes(1, 2)).ravel() / values.shape[-1]
    return np.asarray(variance - np.square(plane[:, 1:]).sum(axis=1) < _LITTLE_CONTENT**2)


@cache
def _plane_basis(side: int) -> Floats:
    """Return a basis (pixel, 3) of a constant and two ramps, each with a mean square of one."""
    ramp, ones = np.linspace(-1, 1, side), np.ones(side)
    ramp /= ramp.std()
    planes = [np.outer(*pair).ravel() for pair in ((ones, ones), (ones, ramp), (ramp, ones))]
    return np.array(planes, np.float32).T
