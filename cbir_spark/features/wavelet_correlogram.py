"""Compute the feature set `correlogram`: how often similar wavelet coefficients lie close."""

from collections.abc import Sequence

import numpy as np
import pywt

from cbir_spark.arrays import Floats, Rows
from cbir_spark.features.feature_set import FeatureSet, Pictures

SCALES, LEVELS, STEPS = 3, 4, (1, 2, 3, 4)
CORRELOGRAM = SCALES * 2 * LEVELS * len(STEPS)

# Per scale, finest first: the magnitudes that divide the levels, for luminance in 0..1.
# benchmarks/correlogram.py finds them.
THRESHOLDS = ((0.0078, 0.0481, 0.3151), (0.0722, 0.1339, 0.1345), (0.0181, 0.2549, 0.8368))


def edge_bands(pictures: Pictures) -> list[Floats]:
    """Return the edge magnitudes (image, direction, row, column) for each scale.

    The edges run along the rows.
    """
    luminance = np.array([picture.pixels.convert("L") for picture in pictures], np.float32) / 255
    details = pywt.wavedec2(luminance, "db2", mode="periodization", level=SCALES)[:0:-1]
    return [np.abs(np.stack([flat, upright.swapaxes(1, 2)], 1)) for flat, upright, _ in details]


def correlogram(bands: list[Floats], thresholds: Sequence[Sequence[float]] = THRESHOLDS) -> Floats:
    """Return the chances (image, 96) that a level recurs at each step along an edge."""
    features = []
    for magnitudes, cuts in zip(bands, thresholds, strict=True):
        level = sum((magnitudes > np.float32(cut)).view(np.uint8) for cut in cuts)
        for wanted in range(LEVELS):
            has = np.equal(level, wanted)
            present = np.count_nonzero(has, axis=(2, 3))
            features += [
                np.count_nonzero(has[..., step:] & has[..., :-step], axis=(2, 3)) / (present + 1)
                for step in STEPS
            ]
    return np.concatenate(features, axis=1).astype(np.float32)


def _compute(pictures: Pictures) -> Rows:
    return {"correlogram": correlogram(edge_bands(pictures))}


CORRELOGRAM_SET = FeatureSet("correlogram", 1, {"correlogram": (CORRELOGRAM,)}, _compute)
