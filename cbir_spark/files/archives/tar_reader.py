"""Tar files, such as WebDataset's shards, plain or compressed."""

import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from cbir_spark.errors import BadImageError
from cbir_spark.files.archives.reader import Entry, Reader
from cbir_spark.files.reading import read_image

_MOST_PADDING = 4 * 2**20  # More zeros are the rest of a download that never finished.


class TarReader(Reader):
    def __init__(self, file: BinaryIO, size: int) -> None:
        super().__init__(file, size)
        self._tar: Any = tarfile.open(fileobj=file, encoding="utf-8", errors="backslashreplace")  # noqa: SIM115

    def entries(self) -> Iterator[Entry]:
        for member in self._tar:
            self._check_expansion(self._tar.offset)  # Before it is unpacked, to be passed over.
            if member.isreg():
                place = -member.offset_data if member.issparse() else member.offset_data
                yield Entry(member.name, member.size, place)
        # tarfile takes a spoilt or missing header for the end.
        self._tar.fileobj.seek(self._tar.offset)
        rest = self._tar.fileobj.read(_MOST_PADDING + 1)
        if rest.count(0) < len(rest) or not tarfile.BLOCKSIZE <= len(rest) <= _MOST_PADDING:
            raise tarfile.ReadError("it does not end as a tar file does")

    def read(self, entry: Entry) -> bytes:
        if entry.place < 0:
            raise BadImageError("it is stored as a sparse file: pack it without that option")
        self._tar.fileobj.seek(entry.place)
        return read_image(self._tar.fileobj, entry.size, entry.name)
