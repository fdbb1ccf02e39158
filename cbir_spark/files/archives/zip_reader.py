"""Zip files."""

import stat
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from cbir_spark.files.archives.reader import Entry, Reader
from cbir_spark.files.reading import read_image
from cbir_spark.imaging import formats

_ENCRYPTED, _NAMED_IN_UTF8 = 0x1, 0x800  # Flags.


class ZipReader(Reader):
    def __init__(self, file: BinaryIO, size: int) -> None:
        super().__init__(file, size)
        self._zip = zipfile.ZipFile(file)

    def entries(self) -> Iterator[Entry]:
        sizes = (member.file_size for member in self._zip.infolist())
        self._check_expansion(sum(size for size in sizes if size <= formats.MAX_FILE_BYTES))
        for place, member in enumerate(self._zip.infolist()):
            name = _name(member).replace("\\", "/")  # As some tools on Windows write it.
            if not (name.endswith("/") or stat.S_ISLNK(member.external_attr >> 16)):
                yield Entry(name, member.file_size, place)

    def read(self, entry: Entry) -> bytes:
        member = self._zip.infolist()[entry.place]
        if member.flag_bits & _ENCRYPTED:
            raise formats.unopened(entry.name, "it is encrypted: pack it with no password")
        try:
            content = self._zip.open(member)
        except NotImplementedError:
            reason = "its kind of compression is not supported: pack it with Deflate"
            raise formats.unopened(entry.name, reason) from None
        with content:
            return read_image(content, entry.size, entry.name)


def _name(member: zipfile.ZipInfo) -> str:
    """Decode a member's name. macOS and Info-ZIP write UTF-8 without saying so."""
    if not member.flag_bits & _NAMED_IN_UTF8:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename
