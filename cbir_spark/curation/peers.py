"""Find an image's peers, the others of its kind, in a way that its faults barely affect.

The index's own distances would not serve: by them, a dimmed photo's neighbours are other dimmed
photos, which would excuse it.
"""

from enum import Flag, auto

import numpy as np
import pandas as pd

from cbir_spark.arrays import Floats, Integers

# A quarter of the peers must share a trait, so a style takes 25 pictures in a large collection.
# Fewer may well be one accident, such as a burst that was taken without the flash.
PEERS = 100
MIN_PEERS = 5  # A collection of under 20 still needs this many.
# A small kind ends at a gap. Neighbours this many times as far as the nearest quarter are past it.
_REACH = 2

# Weights in the distance between images, beside the tones, which run from 0 to 1. One instrument
# or program writes files of one size and format, so these outweigh a difference of subject.
_COLOUR_WEIGHT, _SIZE_WEIGHT, _FORMAT_WEIGHT = 2, 2, 1
_TONE_QUANTILES = 0.1, 0.3, 0.5, 0.7, 0.9
_TIE_BREAK = 1e-3

_SLACK = 1  # A peer may be twice as far as the true neighbour, which spares most of the search.
_QUERIES_AT_ONCE = 10_000


class Clue(Flag):
    """Peers are found by these clues and their format. A test leaves out what its fault alters."""

    LOOK = auto()
    SIZE = auto()
    ALL = LOOK | SIZE


def look_of(cells: Floats) -> Floats:
    """Describe a picture's tones and colours, from the RGB means of a coarse grid of cells.

    A blur hardly reaches across a cell, and dividing by the brightest undoes any dimming.
    """
    red, green, blue = cells.reshape(-1, 3).T / max(cells.max(), 1)
    tone, hues = (red + green + blue) / 3, np.array([red - green, (red + green) / 2 - blue])
    # The root sets faint colour well apart from none.
    colour = np.concatenate([hues.mean(axis=1), np.sqrt(hues.std(axis=1)) / 2])
    look = [np.quantile(tone, _TONE_QUANTILES), _COLOUR_WEIGHT * colour]
    return np.concatenate(look, dtype=np.float32)


def lower_quartiles(
    images: pd.DataFrame, values: pd.Series, asked: pd.Series, clues: Clue = Clue.ALL
) -> pd.Series:
    """Return the value that three quarters of the peers reach, for each image that is `asked`.

    An image whose value is NaN is nobody's peer. With too few peers, the result is NaN.
    """
    known, found = values.notna().to_numpy(), np.full(len(images), np.nan)
    count = min(PEERS, int(known.sum()))
    if count >= MIN_PEERS and asked.any():
        from scipy.spatial import KDTree  # It is slow to import, and only an audit needs it.

        positions, of_peers = _positions(images, clues), values.to_numpy(float)[known]
        tree, rows = KDTree(positions[known]), np.flatnonzero(asked)
        for some in np.split(rows, range(_QUERIES_AT_ONCE, len(rows), _QUERIES_AT_ONCE)):
            distances, nearest = tree.query(positions[some], count, eps=_SLACK)
            is_near = distances <= _REACH * distances[:, [_quartile_rank(count)]]
            ordered = np.sort(np.where(is_near, of_peers[nearest], np.inf))
            found[some] = ordered[np.arange(len(some)), _quartile_rank(is_near.sum(axis=1))]
    return pd.Series(found, images.index)


def _quartile_rank(count: int | Integers) -> Integers:
    return np.asarray(np.maximum(count // 4, MIN_PEERS) - 1)


def _positions(images: pd.DataFrame, clues: Clue) -> Floats:
    """Return (image, axis) coordinates in which the images of one kind lie close together."""
    axes = [
        _FORMAT_WEIGHT * pd.get_dummies(images["format"]).to_numpy(float),
        # The order of the rows breaks ties. A tree cannot divide points that coincide.
        np.linspace(0, _TIE_BREAK, len(images))[:, None],
    ]
    if Clue.LOOK in clues:
        axes.append(np.stack(list(images["look"])))
    if Clue.SIZE in clues:
        axes.append(_SIZE_WEIGHT * np.log(images[["width", "height"]].to_numpy(float)))
    return np.hstack(axes)
