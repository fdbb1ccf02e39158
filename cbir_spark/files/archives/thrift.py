"""Thrift's compact protocol, as far as the headers of Parquet's pages use it."""

from typing import IO, Any

_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12


def read(file: IO[bytes]) -> dict[int, Any]:
    """Return a struct's flags, 32-bit numbers and structs, by their fields' numbers."""
    fields: dict[int, Any] = {}
    field = 0
    while tag := file.read(1)[0]:
        step, kind = divmod(tag, 16)
        field = field + step if step else _signed(_unsigned(file))
        if kind in (_TRUE, _FALSE):
            fields[field] = kind == _TRUE
        elif kind == _I32:
            fields[field] = _signed(_unsigned(file))
        elif kind == _STRUCT:
            fields[field] = read(file)
        elif kind in (_I64, _BINARY):  # Only a page's statistics have these.
            file.seek(_unsigned(file) * (kind == _BINARY), 1)
        else:
            raise ValueError("no page's header has a field of this type")
    return fields


def written(fields: dict[int, Any]) -> bytes:
    """Return the bytes of what `read` gave."""
    data = b""
    for field, value in fields.items():
        if isinstance(value, bool):
            kind, body = _TRUE if value else _FALSE, b""
        else:
            kind, body = (
                (_I32, _varint(value)) if isinstance(value, int) else (_STRUCT, written(value))
            )
        data += bytes([kind]) + _varint(field) + body
    return data + b"\0"


def _unsigned(file: IO[bytes]) -> int:
    low = file.read(1)[0]
    return low if low < 128 else low - 128 + 128 * _unsigned(file)


def _signed(zigzag: int) -> int:
    return (zigzag >> 1) ^ -(zigzag & 1)


def _varint(number: int) -> bytes:
    rest, data = (number << 1) ^ (number >> 63), b""
    while rest >= 128:
        rest, data = rest >> 7, data + bytes([rest & 127 | 128])
    return data + bytes([rest])
