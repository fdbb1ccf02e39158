"""Save a picture as some file was saved, to see what that alone does to it."""

import io
from collections.abc import Callable
from typing import Any

from PIL import Image, JpegImagePlugin

from cbir_spark.imaging import containers
from cbir_spark.imaging.image_file import ImageFile

_USUAL_WEBP_QUALITIES = (80, 75, 90)  # Tried first, since each try encodes the whole picture.


def resave(picture: Image.Image, like: ImageFile) -> Image.Image:
    """Return the picture as it would be read back. Only WebP needs to be given the whole of it."""
    if like.is_jpeg and like.is_plain:
        header: Any = like.header
        tables = [header.quantization[table] for *_, table in header.layer]
        sampling = JpegImagePlugin.get_sampling(header)
        if header.mode == "L":  # Losing the colour is an edit, so any that there is must survive.
            tables, sampling = [*tables, [1] * 64], 0
        data = _encode(picture.convert("RGB"), "JPEG", qtables=tables, subsampling=sampling)
    elif like.is_lossy_webp:
        data = _webp_of_size(
            lambda quality: _encode(picture, "WEBP", quality=quality), _vp8_bytes(like.data)
        )
    else:
        return picture
    saved = Image.open(io.BytesIO(data), formats=["JPEG", "WEBP"])
    if picture.mode == "RGBA" and like.is_jpeg:  # Losing the alpha is an edit too.
        return Image.merge("RGBA", (*saved.split(), picture.getchannel("A")))
    return saved


def _encode(picture: Image.Image, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def _webp_of_size(encode: Callable[[int], bytes], wanted: int) -> bytes:
    """Search for the WebP encoding of a given size.

    A WebP file does not record its quality, but its size grows with it.
    """
    low, high, tried = 0, 100, []
    while low <= high:
        usual = (quality for quality in _USUAL_WEBP_QUALITIES if low <= quality <= high)
        quality = next(usual, (low + high) // 2)
        tried.append(encode(quality))
        size = _vp8_bytes(tried[-1])
        if size == wanted:
            break
        low, high = (quality + 1, high) if size < wanted else (low, quality - 1)
    return min(tried, key=lambda data: abs(_vp8_bytes(data) - wanted))


def _vp8_bytes(webp: bytes) -> int:
    return sum(len(content) for name, content in containers.riff_chunks(webp) if name == b"VP8 ")
