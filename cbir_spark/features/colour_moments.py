"""Compute the feature set `moments`, which has 14 colour moments and 7 wavelet features."""

from functools import cache

import numpy as np
import pywt

from cbir_spark.arrays import Floats, Rows
from cbir_spark.features.channels import CELLS, of_pictures
from cbir_spark.features.feature_set import FeatureSet, Pictures

MOMENTS = 21
_NOISE = 0.004  # One grey level: keeps logarithms and ratios finite on flat images.


def _compute(pictures: Pictures) -> Rows:
    """Return the moments. Like the regions, they survive quarter turns and mirrors."""
    measured = of_pictures(pictures)
    parts = _colour_moments(measured.channels[:, :4]) + _wavelet_energies(measured.luminance)
    return {"moments": np.column_stack(parts)}


MOMENT_SET = FeatureSet("moments", 1, {"moments": (MOMENTS,)}, _compute, is_default=True)


def _colour_moments(colour: Floats) -> list[Floats]:
    """Return the mean, deviation and skew of each colour channel, and two correlations."""
    mean = colour.mean(axis=2)
    centred = colour - mean[..., None]
    covariance = centred @ centred.swapaxes(1, 2) / CELLS
    deviation = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    third = np.einsum("icp,icp->ic", centred * centred, centred) / CELLS
    padded = deviation + _NOISE
    correlations = [
        covariance[:, a, b] / (padded[:, a] * padded[:, b]) for a, b in ((0, 1), (2, 3))
    ]
    return [mean, deviation, np.cbrt(third), *correlations]


def _wavelet_energies(approximation: Floats) -> list[Floats]:
    """Return the log energies of a 2-level Haar transform's 6 detail bands, and of what is left."""
    energies = []
    for _ in range(2):
        half, matrix = approximation.shape[-1] // 2, _haar(approximation.shape[-1])
        bands = matrix @ approximation @ matrix.T
        approximation, halves = bands[:, :half, :half], _halves(2 * half)
        _, across, down, diagonal = (halves @ np.abs(bands) @ halves.T).reshape(-1, 4).T
        energies += [np.maximum(across, down), np.minimum(across, down), diagonal]
    energies.append(approximation.std(axis=(1, 2)))
    return [np.log(energy + _NOISE) for energy in energies]


@cache
def _haar(size: int) -> Floats:
    """Return one level of the transform as a matrix.

    BLAS applies it five times as fast as PyWavelets runs.
    """
    return np.vstack(pywt.dwt(np.eye(size, dtype=np.float32), "haar", axis=0))


@cache
def _halves(size: int) -> Floats:
    """Return the matrix (2, size) that takes the mean of each half."""
    return np.repeat(np.eye(2, dtype=np.float32), size // 2, axis=1) / (size // 2)
