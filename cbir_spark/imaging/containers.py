"""Walk the blocks that JPEG, PNG, WebP and GIF files are made of.

Each walk ends with a block that has no name, and holds whatever follows the picture.
"""

import re
from collections.abc import Iterator

Blocks = Iterator[tuple[bytes, memoryview]]

SCAN, END = b"\xda", b"\xd9"  # JPEG's markers.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # Not stuffing, a restart or padding.
_FIRST_SEGMENT = 0xC0  # Lower markers are reserved, so they are stray bytes.


def jpeg_segments(data: bytes) -> Blocks:
    """Yield each segment with its marker, but no coded data.

    The walk stops at an invalid marker.
    """
    view, position = memoryview(data), 2
    while found := _MARKER.search(data, position):
        marker, position = found[0][1:], found.end()
        if marker == END:
            yield END, view[:0]
            yield b"", view[position:]
            return
        length = int.from_bytes(data[position : position + 2])
        if marker[0] < _FIRST_SEGMENT or length < 2 or position + length > len(data):
            yield b"", view[found.start() :]
            return
        yield marker, view[position + 2 : position + length]
        position += length
    yield b"", view[:0]


def png_chunks(data: bytes) -> Blocks:
    view, position, name = memoryview(data), 8, b""
    while position + 8 <= len(data) and name != b"IEND":
        length = int.from_bytes(data[position : position + 4])
        name = data[position + 4 : position + 8]
        yield name, view[position + 8 : position + 8 + length]
        position += 12 + length
    yield b"", view[position:]


def riff_chunks(data: bytes) -> Blocks:
    view, position, end = memoryview(data), 12, 8 + int.from_bytes(data[4:8], "little")
    while position + 8 <= min(end, len(data)):
        length = int.from_bytes(data[position + 4 : position + 8], "little")
        yield data[position : position + 4], view[position + 8 : position + 8 + length]
        position += 8 + length + length % 2
    yield b"", view[position:]


def gif_extensions(data: bytes) -> Blocks:
    """Yield each extension with its label. The frames themselves are passed over."""

    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    view, position = memoryview(data), 13 + palette_bytes(data[10])
    while (kind := data[position : position + 1]) in (b"!", b","):
        start = position + (2 if kind == b"!" else 11 + palette_bytes(data[position + 9]))
        end = start
        while end < len(data) and data[end]:
            end += data[end] + 1
        if kind == b"!":
            yield data[position + 1 : start], view[start:end]
        position = end + 1
    yield b"", view[position + (kind == b";") :]
