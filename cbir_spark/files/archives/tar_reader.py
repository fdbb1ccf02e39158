"""Tar files, such as WebDataset's shards, plain or compressed.

tarfile only unpacks them. Its own walk over the headers costs a tenth of indexing small images, and
takes a spoilt header for the end.
"""

import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from cbir_spark.errors import BadImageError
from cbir_spark.files.archives.reader import Entry, Reader
from cbir_spark.files.reading import read_image

_BLOCK = tarfile.BLOCKSIZE
_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 136), slice(148, 156)
_KIND, _MAGIC, _FOLDER = slice(156, 157), slice(257, 263), slice(345, 500)
_MAP_GOES_ON, _MAP_GOES_ON_AGAIN = 482, 504  # Of a sparse file: in its header, and in each block.
_WITH_NO_DATA = (b"1", b"2", b"3", b"4", b"5", b"6")  # Links, devices, folders and pipes.
_LONGEST_EXTENSION = 2**24  # Bytes of a long name, or of pax records.
_MOST_PADDING = 4 * 2**20  # More zeros are the rest of a download that never finished.


class TarReader(Reader):
    """A place is where a member's bytes start. That of a sparse one is negative."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        super().__init__(file, size)
        self._tar = tarfile.open(fileobj=file)  # noqa: SIM115
        self._file: Any = self._tar.fileobj
        self._is_plain = self._file is file

    def entries(self) -> Iterator[Entry]:
        stated: dict[bytes, bytes] = {}  # Of the next member, by the extended headers before it.
        self._file.seek(0)
        while (header := self._file.read(_BLOCK)) != bytes(_BLOCK):
            _check(header)
            kind, size = header[_KIND], _number(header[_SIZE])
            has_more = kind == tarfile.GNUTYPE_SPARSE and header[_MAP_GOES_ON]
            while has_more:
                has_more = self._file.read(_BLOCK)[_MAP_GOES_ON_AGAIN]
            start = self._file.tell()
            if kind == tarfile.GNUTYPE_LONGNAME:
                stated[b"path"] = _text(self._file.read(min(size, _LONGEST_EXTENSION)))
            elif kind in (b"x", b"X"):
                stated |= _pax_records(self._file.read(min(size, _LONGEST_EXTENSION)))
            elif kind not in (tarfile.GNUTYPE_LONGLINK, b"g"):
                size = 0 if kind in _WITH_NO_DATA else int(stated.get(b"size", size))
                name = stated.get(b"GNU.sparse.name") or stated.get(b"path") or _name(header)
                is_sparse = kind == tarfile.GNUTYPE_SPARSE or b"GNU.sparse." in b"".join(stated)
                if kind in tarfile.REGULAR_TYPES and not name.endswith(b"/"):
                    place = -start if is_sparse else start
                    yield Entry(name.decode(errors="backslashreplace"), size, place)
                stated = {}
            if size < 0:
                raise tarfile.ReadError("a size is negative")
            self._check_expansion(start + size)  # Before it is unpacked, to be passed over.
            self._file.seek(start + size + -size % _BLOCK)
        rest = self._file.read(_MOST_PADDING + 1)
        if rest.count(0) < len(rest) or len(rest) > _MOST_PADDING:
            raise tarfile.ReadError("it does not end as a tar file does")

    def read(self, entry: Entry) -> bytes:
        if entry.place < 0:
            raise BadImageError("it is stored as a sparse file: pack it without that option")
        self._file.seek(entry.place)
        return read_image(self._file, entry.size, entry.name, can_rewind=self._is_plain)


def _check(header: bytes) -> None:
    """Verify a header's checksum, which counts its own field as spaces."""
    total = sum(header.replace(b"\0", b"")) - sum(header[_CHECKSUM]) + sum(b" " * 8)
    if len(header) < _BLOCK or total != _number(header[_CHECKSUM]):
        raise tarfile.ReadError("a header is spoilt or missing")


def _number(field: bytes) -> int:
    """Parse a number, which is in octal, or from 8 GiB in binary."""
    if field.startswith(b"\x80"):
        return int.from_bytes(field[1:])
    return int(_text(field).strip() or b"0", 8)


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _name(header: bytes) -> bytes:
    folder = _text(header[_FOLDER]) if header[_MAGIC] == b"ustar\0" else b""
    return (folder + b"/" if folder else b"") + _text(header[_NAME])


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    """Parse PAX records. Each is its length, a space, `key=value` and a line feed."""
    records = {}
    while data := data.lstrip(b"\0"):
        digits = data[: data.index(b" ")]
        key, value = data[len(digits) + 1 : max(int(digits) - 1, 0)].split(b"=", 1)
        records[key], data = value, data[int(digits) :]
    return records
