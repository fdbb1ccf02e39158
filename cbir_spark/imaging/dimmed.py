"""Restore 16-bit colour that Pillow dims.

Pillow keeps only the upper bytes, which are almost black for 10 or 12 bits of data.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cbir_spark.imaging import png
from cbir_spark.imaging.levels import Levels

_DIM_SPAN = 64  # If the upper byte spans less, the lower one holds much of the picture.
_MAX_PIXELS = 30e6  # They are held at 16 bits beside Pillow's 8.
_DEEP_PPM = re.compile(rb"P6(?:\s|#[^\n]*\n)+\d+\s+\d+\s+65535\s")


def with_lower_bytes(image: Image.Image, data: bytes) -> Image.Image:
    may_be_deep = (
        (image.format == "PNG" and data[png.DEPTH_AT] == 16)
        or (image.format == "PPM" and _DEEP_PPM.match(data))
        or image.format == "JPEG2000"
    )
    if not may_be_deep or image.mode not in ("RGB", "RGBA") or np.prod(image.size) > _MAX_PIXELS:
        return image
    counts = np.reshape(image.histogram(), (-1, 256))[:3, :-1].sum(axis=0)  # White may mark gaps.
    counts[0] *= counts[1] > 0  # So may black, where nothing is nearly so.
    low, high = np.searchsorted(counts.cumsum(), np.multiply(counts.sum(), (0.01, 0.99)))
    if high - low >= _DIM_SPAN or (deep := _samples(image, data)).itemsize < 2:
        return image
    colour = deep[..., [0, 0, 0]] if deep.shape[2] < 3 else deep[..., :3]
    step = 1 + max(image.size) // 256
    levels = Levels.of(colour[::step, ::step])
    shown = Image.fromarray(np.stack([levels.to_8_bits(row) for row in colour]))
    if image.mode == "RGBA":
        opacity = levels.of_alpha(deep[::step, ::step, -1], 65535)
        shown.putalpha(Image.fromarray(np.stack([opacity.to_8_bits(row) for row in deep[..., -1]])))
    image.paste(shown)
    return image


def _samples(image: Image.Image, data: bytes) -> NDArray[Any]:
    import imagecodecs

    if header := _DEEP_PPM.match(data):
        shape = image.height, image.width, 3
        return np.frombuffer(data, ">u2", np.prod(shape), header.end()).reshape(shape)
    if image.format == "PNG":
        return np.asarray(imagecodecs.png_decode(png.tidied(data)[0]))
    return np.asarray(imagecodecs.jpeg2k_decode(data))
