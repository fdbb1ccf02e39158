"""Store the working image as a JPEG thumbnail, which serves galleries and confirms copies."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image

from cbir_spark.arrays import Integers

_QUALITY = 75  # About 4 KB. Its noise stays well below what copy confirmation looks for.
_GREY = {1: cv2.IMREAD_GRAYSCALE, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4}


def encode(image: Image.Image | Integers, quality: int = _QUALITY) -> bytes:
    """Encode a grey or RGB image.

    The bytes are those that Pillow would write, but OpenCV is faster.
    """
    pixels = np.asarray(image)
    ordered = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return bytes(cv2.imencode(".jpg", ordered, [cv2.IMWRITE_JPEG_QUALITY, quality])[1])


def load(thumbnail: bytes, mode: str = "RGB") -> Image.Image:
    """Open a thumbnail. JPEG takes less work if `mode` is L or YCbCr."""
    image = Image.open(io.BytesIO(thumbnail), formats=["JPEG"])
    image.draft(mode, None)
    return image


def grey(thumbnail: bytes, reduction: int = 1) -> Integers:
    """Return the luminance. Pillow gives the same, but takes longer to open than to decode."""
    return np.asarray(cv2.imdecode(np.frombuffer(thumbnail, np.uint8), _GREY[reduction]))


def with_border(picture: Image.Image, row: Mapping[str, Any], size: Sequence[int]) -> Image.Image:
    """Return the whole image at `size`, by putting the row's border back around a thumbnail."""
    whole = Image.new(picture.mode, (size[0], size[1]), row["border_colour"] or "black")
    start, end = (
        (np.reshape(row["content_box"], (2, 2)) * np.array(size, float)).round().astype(int)
    )
    whole.paste(picture.resize((end - start).clip(1).tolist()), tuple(start.tolist()))
    return whole
