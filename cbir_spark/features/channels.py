"""Measure the channels at each cell of a grid. Every channel survives quarter turns and mirrors."""

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product

import numpy as np

from cbir_spark.arrays import Floats, Integers
from cbir_spark.features.feature_set import Pictures
from cbir_spark.imaging.decode import SIDE
from cbir_spark.imaging.filters import halve, sampler, slopes, smooth

GRID = 32  # Cells a side. Texture is measured on the working image, then pooled to cells.
CELLS = GRID * GRID

# Channel name: the words for it in an explanation.
CHANNELS = {
    "hue_x": "red-cyan balance",
    "hue_y": "green-blue balance",
    "saturation": "saturation",
    "value": "brightness",
    "contrast": "local contrast",
    "grain": "fine grain",
    "coarseness": "coarseness",
    "spots": "light or dark detail",
    "coherence": "directionality",
    "uprightness": "upright edges",
    "colour_edges": "colour edges",
    "radius": "distance from the centre",
}
CHANNEL = {name: position for position, name in enumerate(CHANNELS)}

# The ways in which four neighbours can be darker than, like or lighter than a pixel, up to
# turns and mirrors.
PATTERNS = 21

_DARK = 0.08  # Keeps hue and saturation from amplifying the noise of dark pixels.
_NOISE = 0.01  # Contrast below this is noise, and must not dominate a logarithm.
_POOLING_BLUR = 0.55

_offsets = (np.arange(GRID, dtype=np.float32) + 0.5) / (GRID / 2) - 1
RADIUS: Floats = np.hypot(_offsets, _offsets[:, None]).ravel()


@dataclass(frozen=True)
class Measurements:
    channels: Floats  # (image, channel, cell)
    patterns: Floats  # (image, pattern), as shares of the pixels
    luminance: Floats  # (image, 64, 64), in 0..1
    flatness: Floats  # (image,): near 0 for photos, and up to 1 for drawings and screenshots


@lru_cache(maxsize=1)
def of_pictures(pictures: Pictures) -> Measurements:
    """Measure the pictures, and keep the result for the next feature set that is given them."""
    return measure(np.stack([picture.array for picture in pictures]))


def measure(images: Integers) -> Measurements:
    """Measure working images (image, row, column, RGB). A batch spreads NumPy's cost per call."""
    from cbir_spark.features import pixel_kernel

    rgb = np.empty((3, len(images), GRID, GRID), np.float32)
    shapes = (SIDE // 2, SIDE // 2), (GRID, 4 * SIDE), _pattern_classes().shape[:1], ()
    luminance, rows, codes, flat = (np.zeros((len(images), *one), np.float32) for one in shapes)
    pooling = sampler(SIDE, GRID, _POOLING_BLUR)
    lines = images.reshape(len(images), SIDE, -1)
    pixel_kernel.measure(lines, pooling, rgb, luminance, rows, codes, flat)
    luminance /= 4 * 255
    pooled = (rows.reshape(len(images), -1, SIDE) @ pooling.T).reshape(-1, GRID, 4, GRID)

    maps = _colour(*rgb) | _texture(np.ascontiguousarray(pooled.transpose(2, 0, 1, 3)), luminance)
    channels = np.empty((len(images), len(CHANNELS), CELLS), np.float32)
    for name, values in maps.items():
        channels[:, CHANNEL[name]] = values.reshape(-1, CELLS)
    channels[:, CHANNEL["radius"]] = RADIUS
    patterns = codes @ _pattern_classes() / SIDE**2
    return Measurements(channels, patterns, luminance, flat.clip(0) / SIDE**2)


def _colour(red: Floats, green: Floats, blue: Floats) -> dict[str, Floats]:
    value = np.maximum(np.maximum(red, green), blue)
    scale = 1 / (value + _DARK)
    # Hue is an angle, so it is kept as a vector: a plain mean of H is wrong for red.
    hue = np.stack([(red - (green + blue) / 2) * scale, 0.866 * (green - blue) * scale])
    across, down = slopes(hue)
    return {
        "hue_x": hue[0],
        "hue_y": hue[1],
        "saturation": (value - np.minimum(np.minimum(red, green), blue)) * scale,
        "value": value,
        "colour_edges": np.log(np.sqrt((across**2 + down**2).sum(axis=0)) + _NOISE),
    }


def _texture(pooled: Floats, luminance: Floats) -> dict[str, Floats]:
    """Return the texture channels. `pooled` holds the pixel kernel's four planes."""
    # The structure tensor, in units of full contrast per pixel.
    (xx, yy, xy), curvature = pooled[:3] / 510**2, pooled[3]
    energy = xx + yy + _NOISE**2
    along_axes, along_diagonals = (xx - yy) ** 2, 4 * xy**2
    directed = np.sqrt(along_axes + along_diagonals)
    contrast = np.log(energy) / 2

    coarse_across, coarse_down = slopes(smooth(luminance, GRID, 0.6))
    detail = luminance - smooth(luminance, luminance.shape[-1], 1.0)
    return {
        "contrast": contrast,
        "grain": np.log(curvature / (4 * 255) + _NOISE / 2) - contrast,
        "coarseness": np.log(coarse_across**2 + coarse_down**2 + _NOISE**2) / 2 - contrast,
        "spots": halve(detail / (np.abs(detail) + 3 * _NOISE)),
        "coherence": directed / energy,
        "uprightness": (along_axes - along_diagonals) / ((directed + 1e-9) * energy),
    }


@cache
def _pattern_classes() -> Floats:
    """Return a matrix (code, pattern) with 1 where the code is a turn or mirror of the pattern."""
    canonical = [
        min(ring[turn:] + ring[:turn] for ring in (code, code[::-1]) for turn in range(4))
        for code in product(range(3), repeat=4)
    ]
    classes = np.unique(canonical, axis=0, return_inverse=True)[1].ravel()
    return np.eye(PATTERNS, dtype=np.float32)[classes]
