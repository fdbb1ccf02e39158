"""Snappy's raw format, a piece at a time. Its libraries need all input and all output at once."""

from collections.abc import Iterator
from typing import IO

_REACH = 2**20  # How far back a copy may refer. Encoders keep to 64 KB.


def snappy(file: IO[bytes]) -> Iterator[bytes]:
    read, output = file.read, bytearray()
    while read(1) >= b"\x80":  # The length comes first, in as many bytes as it needs.
        pass
    while tag := read(1):
        number, kind = divmod(tag[0], 4)
        literal = 0
        if kind == 0:
            literal = 1 + (number if number < 60 else int.from_bytes(read(number - 59), "little"))
        else:
            if kind == 1:
                size, back = 4 + number % 8, number // 8 * 256 + read(1)[0]
            else:
                size, back = 1 + number, int.from_bytes(read(2 * (kind - 1)), "little")
            if not 0 < back <= len(output):
                raise ValueError("a copy refers to before the start")
            earlier = output[len(output) - back : len(output) - back + size]
            output += earlier if back >= size else (earlier * size)[:size]
        while literal > 0 or len(output) > 2 * _REACH:
            output += read(min(literal, _REACH))
            literal = max(literal - _REACH, 0)
            if len(output) > 2 * _REACH:
                yield bytes(output[:-_REACH])
                del output[:-_REACH]
    yield bytes(output)
