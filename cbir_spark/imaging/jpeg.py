"""Complete JPEG files that lack their end marker, as some phones' panoramas do."""

import io
from itertools import product

from PIL import Image, JpegImagePlugin

from cbir_spark.errors import BadImageError, NotAnImageError
from cbir_spark.imaging.containers import END, SCAN, jpeg_segments

_END_MARKER = b"\xff" + END
_UNWRITTEN = bytes(64)  # The end of a download whose space was set aside beforehand.
_PROGRESSIVE = (b"\xc2", b"\xca")
_FRAMES = (b"\xc0", b"\xc1", b"\xc3", b"\xc9", *_PROGRESSIVE)
# Coded data of no meaning, after each restart marker that a decoder could be waiting for.
_JUNK = b"".join(bytes(range(37, 250, 5)) * 8 + bytes([0xFF, 0xD0 + n]) for n in [*range(8)] * 2)


def completed(data: bytes) -> bytes:
    """Return the file with an end marker. Raise BadImageError if its picture is cut short."""
    if data.endswith(_END_MARKER):
        return data
    *segments, (_, rest) = jpeg_segments(data)
    if segments and segments[-1][0] == END:
        return data
    body = data[: len(data) - len(rest)].rstrip(b"\xff")
    if body.endswith(_UNWRITTEN):  # Zeros would decode as a picture. Two may be the data's own.
        body = body.rstrip(b"\0") + bytes(2)
    # A decoder that has all it needs reads no further, so what follows then makes no difference.
    if not _has_every_scan(segments) or _coarsely(body) != _coarsely(body + _JUNK):
        raise BadImageError("the image is cut short")
    return body + _END_MARKER


def check_supported(data: bytes) -> None:
    """Raise NotAnImageError for a JPEG whose samples do not have 8 bits."""
    for marker, content in jpeg_segments(data):
        if marker in _FRAMES and content and content[0] != 8:
            raise NotAnImageError(f"JPEG of {content[0]} bits a sample is not supported")


def _has_every_scan(segments: list[tuple[bytes, memoryview]]) -> bool:
    wanted: set[tuple[int, int]] | None = None
    is_progressive = False
    for marker, content in segments:
        if marker in _FRAMES:
            wanted, is_progressive = set(product(content[6::3], range(64))), marker in _PROGRESSIVE
        elif marker == SCAN and wanted:
            first, last, bits = content[-3:] if is_progressive else (0, 63, 0)
            if bits & 15 == 0:  # The scan brings these coefficients' last bit.
                wanted -= set(product(content[1:-3:2], range(first, last + 1)))
    return wanted == set()


def _coarsely(body: bytes) -> bytes:
    image: Image.Image = JpegImagePlugin.JpegImageFile(io.BytesIO(body + _END_MARKER))
    # A progressive file's last scans hold only fine detail, which a small draft would not show.
    scale = 2 if image.info.get("progressive") else 8
    image.draft(None, (max(image.width // scale, 1), max(image.height // scale, 1)))
    return image.tobytes()
