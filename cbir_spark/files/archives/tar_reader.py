"""Tar files, such as WebDataset's shards, plain or compressed.

tarfile's own walk over the headers costs a tenth of indexing small images, and takes a spoilt
header for the end.
"""

import tarfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import IO

from cbir_spark import unpacking
from cbir_spark.errors import BadImageError, NotAnImageError
from cbir_spark.files.archives.reader import Budget, Entry, Reader

_BLOCK = tarfile.BLOCKSIZE
_END_MARKER = bytes(2 * _BLOCK)
_NAME, _SIZE, _CHECKSUM, _KIND = slice(0, 100), slice(124, 136), slice(148, 156), slice(156, 157)
_TARGET, _MAGIC, _FOLDER = slice(157, 257), slice(257, 263), slice(345, 500)
_MAP_GOES_ON, _MAP_GOES_ON_AGAIN = 482, 504  # Of a sparse file: in its header, and in each block.
_WITH_NO_DATA = (b"1", b"2", b"3", b"4", b"5", b"6")  # Links, devices, folders and pipes.
_NO_MEMBERS = (b"5", b"D", b"V", b"g")  # Folders, and labels of the whole archive.
_LONG_NAMES = {tarfile.GNUTYPE_LONGNAME: b"path", tarfile.GNUTYPE_LONGLINK: b"linkpath"}
_LONGEST_EXTENSION = 2**24  # Bytes of a long name, or of pax records.
_MOST_PADDING = 4 * 2**20  # More zeros are the rest of a download that never finished.
_SPARSE = BadImageError("it is stored as a sparse file: pack it without that option")
_NO_FILE = NotAnImageError("it is a link or a device, and holds no bytes")


class TarReader(Reader):
    """A place is where a member's bytes start."""

    @cached_property
    def _tar(self) -> IO[bytes]:
        self._file.seek(0)
        if (codec := unpacking.codec_of(self._file.read(_BLOCK))) is None:
            return self._file
        return self._rewindable(unpacking.unpacked(self._file, codec, self._limit), 0)

    def entries(self, budget: Budget) -> Iterator[Entry]:
        files: dict[bytes, Entry] = {}  # By name, for the hard links that follow them.
        for header, stated, start, size in self._members(budget):
            name = stated.get(b"GNU.sparse.name") or stated.get(b"path") or _name(header)
            entry = Entry(name.decode(errors="backslashreplace"), size, (start,))
            kind, target = header[_KIND], stated.get(b"linkpath") or _text(header[_TARGET])
            if kind in _NO_MEMBERS or name.endswith(b"/"):
                continue
            if kind == tarfile.GNUTYPE_SPARSE or b"GNU.sparse." in b"".join(stated):
                entry = entry._replace(problem=_SPARSE)
            elif kind == tarfile.LNKTYPE and target in files:
                entry = files[target]._replace(name=entry.name)
                budget.spend(entry.size)
            elif kind in _WITH_NO_DATA:
                entry = entry._replace(problem=_NO_FILE)
            files[name] = entry
            yield entry

    def open(self, entry: Entry) -> IO[bytes]:
        return unpacking.window(self._tar, entry.place[0], entry.size)

    def is_plain(self, entry: Entry) -> bool:
        return self._tar is self._file

    def _members(self, budget: Budget) -> Iterator[tuple[bytes, dict[bytes, bytes], int, int]]:
        """Yield each header, what extended headers state of it, and its data's start and size."""
        tar = self._tar
        stated: dict[bytes, bytes] = {}
        tar.seek(0)
        while header := self._next_header(is_promised=bool(stated) or not tar.tell()):
            kind, size = header[_KIND], _number(header[_SIZE])
            has_more = kind == tarfile.GNUTYPE_SPARSE and header[_MAP_GOES_ON]
            while has_more:
                has_more = tar.read(_BLOCK)[_MAP_GOES_ON_AGAIN]
            start, is_extension = tar.tell(), kind in (*_LONG_NAMES, b"x", b"X")
            if not is_extension:
                size = 0 if kind in _WITH_NO_DATA else int(stated.get(b"size", size))
            if size < 0:
                raise tarfile.ReadError("a size is negative")
            budget.spend(_BLOCK + size)
            if is_extension:
                data = tar.read(min(size, _LONGEST_EXTENSION))
                is_name = kind in _LONG_NAMES
                stated |= {_LONG_NAMES[kind]: _text(data)} if is_name else _pax_records(data)
            else:
                yield header, stated, start, size
                stated = {}
            tar.seek(start + size - 1)
            if not tar.read(1 + -size % _BLOCK):
                raise tarfile.ReadError("it ends within a member")

    def _next_header(self, is_promised: bool) -> bytes | None:
        """Pass over end markers, since `cat` joins tars with theirs. Return None at the end."""
        zeros = 0
        while (block := self._tar.read(_BLOCK)) and not any(block) and zeros <= _MOST_PADDING:
            zeros += len(block)
        if _is_header(block):
            return block
        if not block and (zeros or not is_promised):
            self.is_whole = zeros >= len(_END_MARKER)
            return None
        # A signature or a line feed may follow the end. More of a tar shows a hole instead.
        rest = block + self._tar.read(_MOST_PADDING)
        is_more = b"ustar" in rest or rest.endswith(_END_MARKER) or len(rest) > _MOST_PADDING
        if zeros < len(_END_MARKER) or zeros > _MOST_PADDING or is_more:
            raise tarfile.ReadError("a header is spoilt or missing")
        return None


def _is_header(block: bytes) -> bool:
    """Verify a header's checksum, which counts its own field as spaces."""
    total = sum(block.replace(b"\0", b"")) - sum(block[_CHECKSUM]) + sum(b" " * 8)
    with suppress(ValueError):
        return len(block) == _BLOCK and total == _number(block[_CHECKSUM])
    return False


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
