"""Zip files. zipfile lists them, but it would unpack bzip2 and LZMA with no bound."""

import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import IO

from cbir_spark import unpacking
from cbir_spark.errors import BadImageError, NotAnImageError
from cbir_spark.files.archives.reader import Budget, Entry, Reader
from cbir_spark.files.paths import is_archive
from cbir_spark.imaging import formats

_ENCRYPTED, _NAMED_IN_UTF8 = 0x1, 0x800  # Flags.
_UNICODE_PATH = 0x7075  # Info-ZIP's extra field.
_LOCAL_HEADER, _SIGNATURE = struct.Struct("<4s22xHH"), b"PK\3\4"
_CODECS: dict[int, unpacking.Codec] = {
    8: unpacking.deflate,
    9: unpacking.deflate64,
    12: unpacking.bzip2,
    14: unpacking.zip_lzma,
    93: unpacking.zstd,
    95: unpacking.xz,
}
# In Shift JIS, GBK and Big5, a letter's second byte may be that of a backslash.
_LETTER_OR_BACKSLASH = re.compile(rb"([\x81-\xfe][\x40-\xfe])|\\")
_LINK = NotAnImageError("it is a link, and holds no bytes")


class ZipReader(Reader):
    """A place is a member's number, in the order of their bytes."""

    @cached_property
    def _members(self) -> list[zipfile.ZipInfo]:
        members: list[zipfile.ZipInfo] = []
        end = self._size
        while True:  # `cat` may have joined several, and the last says where it starts.
            part = unpacking.window(self._file, 0, end)
            is_no_zip = part.read(len(_SIGNATURE)) != _SIGNATURE
            if end < self._size and is_no_zip:  # It is nothing, or a program that unpacks the rest.
                break
            # The count is read first, because zipfile takes 400 bytes for each member.
            *_, stated, _, offset, _, _, _ = zipfile._EndRecData(part)  # type: ignore[attr-defined]
            Budget(0).check(members=len(members) + stated)
            listed = zipfile.ZipFile(part)
            members += listed.infolist()
            end = max(min(listed.start_dir - offset, end - 1), 0)
        return sorted(members, key=lambda member: member.header_offset)

    def entries(self, budget: Budget) -> Iterator[Entry]:
        for place, member in enumerate(self._members):
            if not (name := _name(member)).endswith("/"):
                is_unpacked = member.file_size <= formats.MAX_FILE_BYTES or is_archive(name)
                budget.spend(member.file_size * is_unpacked)
                yield Entry(name, member.file_size, (place,), _problem(member, name))

    def open(self, entry: Entry) -> IO[bytes]:
        member = self._members[entry.place[0]]
        self._file.seek(member.header_offset)
        signature, *lengths = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
        if signature != _SIGNATURE:
            raise zipfile.BadZipFile("a member's header is spoilt")
        file = unpacking.window(self._file, self._file.tell() + sum(lengths), member.compress_size)
        if codec := _CODECS.get(member.compress_type):
            file = unpacking.window(unpacking.unpacked(file, codec, self._limit), 0, entry.size)
        return file

    def is_plain(self, entry: Entry) -> bool:
        return self._members[entry.place[0]].compress_type == zipfile.ZIP_STORED

    def read(self, entry: Entry) -> bytes:
        content = super().read(entry)
        if zlib.crc32(content) != self._members[entry.place[0]].CRC:
            raise zipfile.BadZipFile("a member fails its checksum")
        return content


def _problem(member: zipfile.ZipInfo, name: str) -> BadImageError | None:
    if stat.S_ISLNK(member.external_attr >> 16):
        return _LINK
    if member.flag_bits & _ENCRYPTED:
        return formats.unopened(name, "it is encrypted: pack it with no password")
    if member.compress_type not in (zipfile.ZIP_STORED, *_CODECS):
        reason = "its kind of compression is not supported: pack it with Deflate"
        return formats.unopened(name, reason)
    return None


def _name(member: zipfile.ZipInfo) -> str:
    """Decode a member's name, in which some tools on Windows part folders by backslashes."""
    given = member.orig_filename.partition("\0")[0]
    raw = given.encode("utf-8" if member.flag_bits & _NAMED_IN_UTF8 else "cp437")
    with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without saying so.
        return (_unicode_path(member.extra, raw) or raw).decode().replace("\\", "/")
    # The zip names no encoding, so the letters may come out wrong, but the folders must not.
    slashed = _LETTER_OR_BACKSLASH.sub(lambda found: found[1] or b"/", raw)
    return slashed.decode("cp437").replace("\\", "%5C")


def _unicode_path(extra: bytes, raw_name: bytes) -> bytes | None:
    """Return the name in UTF-8, unless a tool that does not know the field has renamed the file."""
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(raw_name)):
            return field[5:]
    return None
