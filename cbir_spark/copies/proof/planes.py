"""Full-size pixels as planes of luma, chroma and alpha, and their means in patches."""

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats

PATCH = 16  # Pixels a side: a whole number of JPEG's and WebP's blocks.
LUMA, CHROMA = 0, slice(1, 3)

_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32
)


def planes(image: Image.Image, with_alpha: bool) -> Floats:
    """Return (plane, row, column). Colours are premultiplied, so invisible ones do not count."""
    values = np.asarray(image.convert("RGBA" if with_alpha else "RGB"), np.float32)
    colour = (_YCBCR @ values.reshape(-1, values.shape[2])[:, :3].T).reshape(3, *values.shape[:2])
    if not with_alpha:
        return np.asarray(colour)
    alpha = values[None, ..., 3]
    return np.concatenate([colour * (alpha / 255), alpha])


def luma(image: Image.Image) -> Floats:
    return np.asarray(_opaque(image).convert("L"), np.float32)


def colours(image: Image.Image) -> Floats:
    """Return the picture as (row, column, RGB)."""
    return np.asarray(image if image.mode == "RGB" else _opaque(image).convert("RGB"), np.float32)


def luma_of_colours(values: Floats) -> Floats:
    return np.asarray(values @ _YCBCR[LUMA])


def _opaque(image: Image.Image) -> Image.Image:
    """Lay the picture over grey, on which both white and black shapes show."""
    if image.mode != "RGBA":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image)


def patch_means(values: Floats, patch: int = PATCH) -> Floats:
    """Average the last two axes in patches. Those along two edges may be smaller."""
    if values.ndim > 2:
        return np.stack([patch_means(plane, patch) for plane in values])
    return np.asarray(Image.fromarray(values.astype(np.float32, copy=False)).reduce(patch))


def patch_maxima(values: Floats) -> Floats:
    for axis in (-2, -1):
        values = np.maximum.reduceat(values, np.arange(0, values.shape[axis], PATCH), axis)
    return values


def patch_detail(values: Floats, patch: int = PATCH) -> Floats:
    """Return the root mean square step between neighbouring pixels."""
    energy = np.zeros_like(values)
    energy[..., 1:] = np.square(np.diff(values, axis=-1))
    energy[..., 1:, :] += np.square(np.diff(values, axis=-2))
    return np.sqrt(patch_means(energy, patch))
