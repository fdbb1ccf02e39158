"""AVIF's crop box, which viewers apply and Pillow does not."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

from PIL import Image

_FULL = 4  # The bytes of version and flags with which some boxes begin.


def cropped(image: Image.Image, data: bytes) -> Image.Image:
    """Return the picture's clean aperture. A box that is not valid is ignored, as in viewers."""
    with suppress(LookupError, ValueError, ArithmeticError, struct.error):
        numbers = struct.unpack(">4IiIiI", _primary_properties(data)[b"clap"])
        width, height, across, down = map(Fraction, numbers[::2], numbers[1::2])
        left, top = (image.width - width) / 2 + across, (image.height - height) / 2 + down
        is_inside = 0 <= left <= image.width - width and 0 <= top <= image.height - height
        if is_inside and min(width, height) >= 1:
            part = image.crop((int(left), int(top), int(left + width), int(top + height)))
            vars(part).update(format=image.format, n_frames=getattr(image, "n_frames", 1))
            return part
    return image


def _primary_properties(data: bytes) -> dict[bytes, memoryview]:
    """Return those of the picture itself, since a thumbnail or a gain map has its own."""
    meta = dict(_boxes(dict(_boxes(memoryview(data)))[b"meta"][_FULL:]))
    primary, lists = int.from_bytes(meta[b"pitm"][_FULL:]), dict(_boxes(meta[b"iprp"]))
    properties, table = list(_boxes(lists[b"ipco"])), lists[b"ipma"]
    item_bytes, index_bytes, position = 4 if table[0] else 2, 1 + table[3] % 2, _FULL + 4
    while True:
        item, count = table[position : position + item_bytes], table[position + item_bytes]
        position += item_bytes + 1 + count * index_bytes
        if int.from_bytes(item) == primary:
            starts = range(position - count * index_bytes, position, index_bytes)
            # The top bit marks a property as essential. They count from 1.
            indexes = (int.from_bytes(table[at : at + index_bytes]) for at in starts)
            numbers = (index % 2 ** (8 * index_bytes - 1) for index in indexes)
            return dict(properties[number - 1] for number in numbers if number)


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        size, start = int.from_bytes(data[:4]) or len(data), 8
        if size == 1:
            size, start = int.from_bytes(data[8:16]), 16
        yield bytes(data[4:8]), data[start:size]
        data = data[max(size, start) :]
