"""Refining a rough alignment until two thumbnails lie on each other."""

from functools import cache

import numpy as np
from PIL import Image

from cbir_spark.arrays import Flags, Floats
from cbir_spark.imaging.decode import SIDE
from cbir_spark.imaging.filters import sampler, slopes, smooth

_BLUR = 0.65  # In cells of the grid being compared.
_SURROUND = 2.0  # Cells. Taking away this blur leaves structure, and little of a change of tone.
# Bars and panels leave some motions free. This share of the rest holds those still.
_DAMPING = 0.01
_MIN_GAIN, _MAX_STEP = 0.05, 0.3  # Beyond these the pictures do not match, or the fit has diverged.
_MIN_BLUR = 0.3  # In samples. Less would alias.
_SETTLED = 0.02  # Cells. A smaller step ends the refinement.


def own_view(pixels: Floats, cells: int) -> Floats:
    """Return the inner picture on a grid."""
    return smooth(pixels, cells, _BLUR)


def aligned_view(pixels: Floats, alignment: Floats, cells: int) -> Floats:
    """Return the outer picture on the inner one's grid, equally blurred."""
    return _warp(_blurred(pixels, alignment, cells), alignment, cells)


def inside(alignment: Floats, cells: int) -> Flags:
    """Say which cells of the inner picture's grid fall on the outer picture."""
    across, down = abs(alignment[:2] @ _grid(cells)) < 0.5
    return np.asarray((across & down).reshape(cells, cells))


def structure(pixels: Floats) -> Floats:
    return pixels - smooth(pixels, pixels.shape[-1], _SURROUND)


def refine(
    inner: Floats, outer: Floats, alignment: Floats, cells: int, steps: int
) -> tuple[Floats, float]:
    """Take Gauss-Newton steps on the affine matrix. Return it, and the correlation reached.

    Cells that fit badly are given little weight, so that a caption cannot pull the picture aside.
    """
    template = own_view(inner, cells)
    x, y, _ = _grid(cells).reshape(3, cells, cells)
    across, down = (slope * cells for slope in slopes(template))
    motions = np.stack([template, across * x, across * y, across, down * x, down * y, down])
    design = structure(motions).reshape(len(motions), -1)
    blurred = _blurred(outer, alignment, cells)

    correlation = 0.0
    weights = np.ones(cells * cells, np.float32)
    for _ in range(steps):
        seen = structure(_warp(blurred, alignment, cells)).ravel()
        weighted = design * (weights * inside(alignment, cells).ravel())
        normal, target = weighted @ design.T, weighted @ seen
        damping = 1e-3 + _DAMPING * normal.diagonal()[1:].mean() * (np.arange(len(normal)) > 0)
        solution = np.linalg.solve(normal + np.diag(damping), target)
        if solution[0] < _MIN_GAIN or abs(step := solution[1:] / solution[0]).max() > _MAX_STEP:
            return alignment, 0.0
        alignment = alignment @ np.linalg.inv(np.eye(3) + np.append(step, (0, 0, 0)).reshape(3, 3))
        misfit = np.square(seen - solution.astype(np.float32) @ design)
        correlation = float(target[0] / np.sqrt(normal[0, 0] * (weights * seen) @ seen + 1e-9))
        weights = 1 / (1 + misfit / (2 * (weights @ misfit) / weights.sum() + 1e-3))
        if abs(step).max() * cells < _SETTLED:
            break
    return alignment, correlation


@cache
def _grid(cells: int) -> Floats:
    y, x = (np.mgrid[:cells, :cells].reshape(2, -1) + 0.5) / cells - 0.5
    return np.stack([x, y, np.ones_like(x)]).astype(np.float32)


def _blurred(pixels: Floats, alignment: Floats, cells: int) -> Image.Image:
    """Blur the outer picture as the inner one is, and pad it by repeating its edges."""
    across, down = (
        _padded_sampler(cells, round(float(np.hypot(*row[:2])), 1)) for row in alignment[:2]
    )
    return Image.fromarray(down @ pixels @ across.T)


def _samples(cells: int) -> int:
    """Return twice the grid's fineness, so that interpolation adds no blur to speak of."""
    return min(2 * cells, SIDE)


@cache
def _padded_sampler(cells: int, length: float) -> Floats:
    fine = _samples(cells)
    matrix = sampler(SIDE, fine, max(_BLUR * length * fine / cells, _MIN_BLUR))
    return np.pad(matrix, ((fine // 8, fine // 8), (0, 0)), mode="edge")


def _warp(padded: Image.Image, alignment: Floats, cells: int) -> Floats:
    (xx, xy, x), (yx, yy, y) = (alignment[:2] * _samples(cells)).tolist()
    middle = padded.width / 2
    matrix = (
        *(xx / cells, xy / cells, middle + x - (xx + xy) / 2),
        *(yx / cells, yy / cells, middle + y - (yx + yy) / 2),
    )
    warped = padded.transform(
        (cells, cells), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    return np.frombuffer(warped.tobytes(), np.float32).reshape(cells, cells)
