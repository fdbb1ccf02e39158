"""The pages of a Parquet column, each of which may hold hundreds of megabytes of images.

Arrow holds a page three times over. So it is shown the column with a short token in the place of
each large value, and the value is later read from its page, which is unpacked as a stream.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import IO, Any

import pyarrow as pa

from cbir_spark import unpacking
from cbir_spark.errors import OverLimitError
from cbir_spark.files.archives import thrift
from cbir_spark.files.archives.reader import Budget
from cbir_spark.files.archives.snappy import snappy
from cbir_spark.files.archives.table_reader import HEAD_BYTES

# A token is a value's head, then its size, its page and its offset there, and then this mark.
TOKEN, MARK = struct.Struct("<3q"), b"\xf3\x9c\x05cbir token\xe1\x1d\x8b"

_LARGE_VALUE = 2**10
_HELD_WHOLE = 2**26  # A larger page is streamed, which is slower.
_LARGEST_FOR_ARROW = 200 * 2**20
# The fields of Parquet's PageHeader, and its kinds of page by the field that describes each.
_KIND, _SIZE, _PACKED_SIZE, _CHECKSUM, _DATA, _DICTIONARY, _DATA_2 = 1, 2, 3, 4, 5, 7, 8
_COUNT, _ENCODING, _ENCODING_2, _LEVEL_SIZES_2, _IS_PACKED_2 = 1, 2, 4, (5, 6), 7
_PLAIN = 0
_CODECS: dict[str, unpacking.Codec | None] = {
    "SNAPPY": snappy,
    "GZIP": unpacking.gzip,
    "ZSTD": unpacking.zstd,
    "BROTLI": partial(unpacking.by_arrow, "brotli"),
    "UNCOMPRESSED": None,
}


class Page:
    def __init__(self, file: IO[bytes], start: int, compression: str) -> None:
        file.seek(start)
        self._file, self.start, self._header = file, start, thrift.read(file)
        self._body = file.tell()
        self.size, self.end = self._header[_SIZE], self._body + self._header[_PACKED_SIZE]
        version_2 = self._header.get(_DATA_2, {})
        # In the second version the levels lie before the packed bytes, and in the first among them.
        self._bare = sum(version_2.get(field, 0) for field in _LEVEL_SIZES_2)
        self._compression = compression if version_2.get(_IS_PACKED_2, True) else "UNCOMPRESSED"
        if not 0 <= self._bare <= min(self.size, self.end - self._body):
            raise pa.ArrowInvalid("a page's sizes do not add up")

    @property
    def is_streamed(self) -> bool:
        is_large = max(self.size, self.end - self._body) > _HELD_WHOLE
        return is_large and _CODECS.get(self._compression) is not None

    def unpacked(self) -> IO[bytes]:
        start, size = self._body + self._bare, self.size - self._bare
        packed = unpacking.window(self._file, start, self.end - start)
        if (codec := _CODECS[self._compression]) is None:
            return packed
        if self.is_streamed:
            return unpacking.unpacked(packed, codec, size)
        return io.BytesIO(pa.decompress(packed.read(), size, self._compression, asbytes=True))

    def for_arrow(self, has_bytes: bool, levels: int) -> bytes:
        """Return the page with tokens if it can be, and otherwise as it is."""
        if has_bytes and self._compression in _CODECS and self._may_have_large_values:
            self._verify()
            page = self._with_tokens(levels * (_DATA in self._header))
            if len(page) <= self.end - self.start:  # It must fit where the column lies.
                return page
        if max(self.size, self.end - self.start) > _LARGEST_FOR_ARROW:
            raise _too_large()
        self._file.seek(self.start)
        return self._file.read(self.end - self.start)

    @property
    def _may_have_large_values(self) -> bool:
        """A dictionary's values may repeat without bound, so its mean size shows nothing."""
        kind, encoding = (_DATA, _ENCODING) if _DATA in self._header else (_DATA_2, _ENCODING_2)
        facts = self._header.get(kind, {})
        is_plain = facts.get(encoding) == _PLAIN
        is_large = is_plain and self.size > min(_LARGE_VALUE * facts[_COUNT], _HELD_WHOLE)
        return is_large or _DICTIONARY in self._header

    def _verify(self) -> None:
        if _CHECKSUM in self._header:
            packed, total = unpacking.window(self._file, self._body, self.end - self._body), 0
            while piece := packed.read(unpacking.PIECE):
                total = zlib.crc32(piece, total)
            if total != self._header[_CHECKSUM] % 2**32:
                raise pa.ArrowInvalid("a page fails its checksum")

    def _with_tokens(self, levels: int) -> bytes:
        """Each run of levels, and each value, follows its length in four bytes."""
        values, page = self.unpacked(), bytearray()
        while len(length := values.read(4)) == 4:
            size, offset = int.from_bytes(length, "little"), values.tell()
            if offset + size > self.size or len(page) + size * (levels > 0) > _LARGEST_FOR_ARROW:
                raise _too_large() if offset + size <= self.size else pa.ArrowInvalid("a bad size")
            if levels > 0 or size < _LARGE_VALUE:
                page += length + values.read(size)
            else:
                token = values.read(HEAD_BYTES) + TOKEN.pack(size, self.start, offset) + MARK
                page += len(token).to_bytes(4, "little") + token
                values.seek(offset + size)
            levels -= 1
        is_packed = _CODECS[self._compression] is not None
        packed = pa.compress(page, self._compression, asbytes=True) if is_packed else bytes(page)
        sizes = {_SIZE: self._bare + len(page), _PACKED_SIZE: self._bare + len(packed)}
        header = {field: value for field, value in self._header.items() if field != _CHECKSUM}
        self._file.seek(self._body)
        return b"".join([thrift.written(header | sizes), self._file.read(self._bare), packed])


def with_tokens(file: IO[bytes], file_size: int, chunk: Any, column: Any) -> IO[bytes]:
    """Return the file as Arrow is to see it, which is good only for reading this column chunk."""
    start = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]))
    levels = (column.max_repetition_level > 0) + (column.max_definition_level > 0)

    def pages(file: IO[bytes]) -> Iterator[bytes]:
        position, budget = start, Budget(file_size)
        while position < start + chunk.total_compressed_size:
            page = Page(file, position, chunk.compression)
            budget.spend(page.size)
            yield page.for_arrow(column.physical_type == "BYTE_ARRAY", levels)
            position = page.end
        yield from repeat(bytes(unpacking.PIECE))

    shown = unpacking.unpacked(file, pages, file_size + 2 * unpacking.PIECE)
    return unpacking.window(shown, -start, file_size)


def _too_large() -> OverLimitError:
    return OverLimitError(
        f"a page of the table is over the limit of {_LARGEST_FOR_ARROW >> 20} MiB for its "
        "encoding: save it with smaller row groups"
    )
