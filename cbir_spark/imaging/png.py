"""Mend PNG files that viewers show and Pillow refuses."""

import io
import zlib
from contextlib import suppress
from typing import Any

from cbir_spark import unpacking
from cbir_spark.errors import OverLimitError
from cbir_spark.imaging.containers import png_chunks

DEPTH_AT = 24  # The byte of the header that gives the bits per sample.

_PACKED = (b"iCCP", b"zTXt", b"iTXt")
_SMALL = 1000  # Bytes. No fewer can unpack to the megabyte at which Pillow gives up.
_MAX_UNPACKED_BYTES = 64 * 2**20
_XMP, _RAW_EXIF = "XML:com.adobe.xmp", "Raw profile type exif"  # These hold the orientation.


def tidied(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """Drop the damaged or large ancillary chunks, and return what is needed of them as info."""
    view = memoryview(data)
    info: dict[str, Any] = {}
    kept, start, position = [], 0, 8
    for name, content in png_chunks(data):
        end = position + 12 + len(content)
        if name[:1].islower() and name != b"fdAT" and end <= len(data):
            is_sound = zlib.crc32(view[position + 4 : end - 4]) == int.from_bytes(
                view[end - 4 : end]
            )
            if not is_sound or (name in _PACKED and len(content) > _SMALL):
                kept.append(view[start:position])
                start = end
                with suppress(zlib.error, ValueError, EOFError, OverLimitError):
                    info |= _unpacked(name, bytes(content)) if is_sound else {}
        position = end
    return b"".join([*kept, view[start:]]) if kept else data, info


def _unpacked(name: bytes, content: bytes) -> dict[str, Any]:
    key, rest = content.split(b"\0", 1)
    title = "icc_profile" if name == b"iCCP" else key.decode("latin-1")
    if title not in ("icc_profile", _XMP, _RAW_EXIF):
        return {}
    is_packed, body = (
        (rest[:1] == b"\1", rest[2:].split(b"\0", 2)[-1]) if name == b"iTXt" else (True, rest[1:])
    )
    stream = unpacking.unpacked(io.BytesIO(body), unpacking.zlib_stream, _MAX_UNPACKED_BYTES)
    value = stream.read() if is_packed else body
    return {title: value if name == b"iCCP" else value.decode("latin-1")}
