"""Divide an image into regions. A cell may belong partly to several, which ranks better."""

from dataclasses import dataclass

import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.features.channels import CELLS, CHANNEL, RADIUS

HUES = ("red", "yellow", "green", "cyan", "blue", "magenta")
COLOURS = (*HUES, "black", "grey", "white")
TEXTURES = ("smooth", "soft", "busy")
REGIONS = (*COLOURS, *TEXTURES, "centre", "whole")

# The colour regions segment the image among them, and so do the texture regions.
FAMILIES = {
    "colour": slice(0, len(COLOURS)),
    "texture": slice(len(COLOURS), len(COLOURS) + len(TEXTURES)),
    "centre": slice(len(REGIONS) - 2, len(REGIONS) - 1),
}
WHOLE = len(REGIONS) - 1

_PALETTE_HUES, _PALETTE_SHADES, _PALETTE_GREYS = 12, 4, 6
PALETTE = _PALETTE_HUES * _PALETTE_SHADES + _PALETTE_GREYS

_NEUTRAL_BELOW, _COLOURFUL_ABOVE = 0.06, 0.2  # Saturation: JPEG tints greys up to the first.
_CENTRE: Floats = np.exp(-((RADIUS / 0.3) ** 2) / 2)
# These weigh the cells for the whole palette, and for that of the centre.
_WEIGHTINGS = np.stack([np.full(CELLS, 1 / CELLS, np.float32), _CENTRE / _CENTRE.sum()])


@dataclass(frozen=True)
class Segmentation:
    membership: Floats  # (image, region, cell), in 0..1
    palette: Floats  # (image, colour): a finer division, of which only the shares are kept
    centre_palette: Floats
    colour_by_texture: Floats  # (image, colour region × texture region), as shares


def segment(channels: Floats) -> Segmentation:
    from cbir_spark.features.membership_kernel import angles, triangles

    images = len(channels)
    saturation = channels[:, CHANNEL["saturation"]]
    colourful = ((saturation - _NEUTRAL_BELOW) / (_COLOURFUL_ABOVE - _NEUTRAL_BELOW)).clip(0, 1)
    neutral, every_cell = 1 - colourful, np.ones_like(colourful)
    turns, membership, hues, tones, greys = (
        np.empty((images, levels, CELLS), np.float32)
        for levels in (1, len(REGIONS), _PALETTE_HUES, _PALETTE_SHADES, _PALETTE_GREYS)
    )
    angles(channels, CHANNEL["hue_x"], CHANNEL["hue_y"], turns)

    def sectors(into: Floats, count: int) -> None:
        triangles(turns, 0, 0, 1 - 1 / count, 1, colourful, into, 0, count)

    def bands(name: str, low: float, high: float, weights: Floats, *place: Floats | int) -> None:
        """Share a channel among evenly spaced levels.

        `place` gives the array to fill, its first level, and the number of levels.
        """
        triangles(channels, CHANNEL[name], low, high, np.inf, weights, *place)

    sectors(membership, len(HUES))
    bands("value", 0.1, 0.9, neutral, membership, len(HUES), len(COLOURS) - len(HUES))
    bands("contrast", -4.2, -2.2, every_cell, membership, len(COLOURS), len(TEXTURES))
    membership[:, FAMILIES["centre"]] = _CENTRE
    membership[:, WHOLE] = 1

    sectors(hues, _PALETTE_HUES)
    bands("value", 0.05, 0.95, neutral, greys, 0, _PALETTE_GREYS)
    bands("saturation", 0.25, 0.7, every_cell, tones, 0, 2)
    bands("value", 0.3, 0.8, every_cell, tones, 2, 2)
    # (image, weighting, vividness, brightness, cell)
    shades = tones[:, None, :2, None] * (tones[:, None, None, 2:] * _WEIGHTINGS[:, None, None])
    coloured = hues @ shades.reshape(images, -1, CELLS).swapaxes(1, 2)
    by_weighting = coloured.reshape(images, _PALETTE_HUES, 2, -1).swapaxes(1, 2)
    grey = _WEIGHTINGS @ greys.swapaxes(1, 2)
    palettes = np.concatenate([by_weighting.reshape(images, 2, -1), grey], axis=2)

    crossed = membership[:, FAMILIES["colour"]] @ membership[:, FAMILIES["texture"]].swapaxes(1, 2)
    shares = crossed.reshape(images, -1) / CELLS
    return Segmentation(membership, palettes[:, 0], palettes[:, 1], shares)
