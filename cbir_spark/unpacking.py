"""The one reader behind every decompressor. It holds a piece at a time, whatever a header says."""

import bz2
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

from cbir_spark.errors import OverLimitError

Codec = Callable[[IO[bytes]], Iterator[bytes]]  # It yields what a file unpacks to, in small pieces.

PIECE = 2**16
_LZMA_MEMORY = (
    2**28
)  # Its header chooses the size of its dictionary. The strongest preset takes 65 MB.
_DEFLATE64_INPUT = 2**10  # Its library has no limit on output, and so much gives 30 MB at most.


class Seekable(io.RawIOBase):
    """A file in which seeking costs nothing until the next read."""

    _position = _size = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class _Window(Seekable):
    def __init__(self, file: Any, start: int, size: int) -> None:
        self._file, self._start, self._size = file, start, size

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._position)
        read = int(self._file.readinto(memoryview(buffer)[: max(self._size - self._position, 0)]))
        self._position += read
        return read


class _Unpacked(Seekable):
    def __init__(self, pieces: Callable[[], Iterator[bytes]], limit: int) -> None:
        self._again, self._limit = pieces, limit
        self._pieces, self._piece, self._start = pieces(), b"", 0

    def readinto(self, buffer: Any) -> int:
        if self._position < self._start:
            self._pieces, self._piece, self._start = self._again(), b"", 0
        try:
            while (end := self._start + len(self._piece)) <= self._position:
                if (piece := next(self._pieces, None)) is None:
                    return 0
                if end + len(piece) > self._limit:
                    raise OverLimitError(f"it unpacks to over the limit of {self._limit:,} bytes")
                self._piece, self._start = piece, end
        except BaseException:  # A generator that has failed would pass for one that has ended.
            self._pieces, self._piece, self._start = self._again(), b"", 0
            raise
        part = memoryview(self._piece)[self._position - self._start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def window(file: IO[bytes], start: int, size: int) -> IO[bytes]:
    """Return part of a file as a file with a position of its own. Closing it spares the whole."""
    return io.BufferedReader(_Window(file, start, size))


def unpacked(file: IO[bytes], codec: Codec, limit: int) -> IO[bytes]:
    """Return what a file unpacks to, as a file. Reading past `limit` raises OverLimitError.

    Seeking back unpacks it again from the start.
    """
    size = file.seek(0, os.SEEK_END)
    return io.BufferedReader(_Unpacked(lambda: codec(window(file, 0, size)), limit))


def codec_of(head: bytes) -> Codec | None:
    """Tell a compressed stream by its first ten bytes."""
    is_bzip2 = head.startswith(b"BZh") and head[4:10] == b"1AY&SY"  # A name may start with BZh.
    return bzip2 if is_bzip2 else next((one for sign, one in _SIGNS if head.startswith(sign)), None)


def _streams(start: Callable[[], Any], sign: bytes | None, file: IO[bytes]) -> Iterator[bytes]:
    """Unpack a stream, and those after it that begin with `sign`. Other bytes there are ignored."""
    data = b""
    while True:
        stream = start()
        while not stream.eof:
            yield (piece := stream.decompress(data, PIECE))
            data = getattr(stream, "unconsumed_tail", b"")
            if not (piece or data or stream.eof or (data := file.read(PIECE))):
                raise EOFError("the stream is cut short")
        data = (stream.unused_data + file.read(PIECE)).lstrip(b"\0")
        if not (sign and data.startswith(sign)):
            return


def by_arrow(name: str, file: IO[bytes]) -> Iterator[bytes]:
    """Unpack with one of Arrow's codecs, such as zstd or brotli."""
    import pyarrow as pa

    stream = pa.CompressedInputStream(pa.PythonFile(file, "r"), name)
    yield from iter(partial(stream.read, PIECE), b"")


def deflate64(file: IO[bytes]) -> Iterator[bytes]:
    import inflate64

    stream = inflate64.Inflater()
    while not stream.eof and (data := file.read(_DEFLATE64_INPUT)):
        yield stream.inflate(data)


def zip_lzma(file: IO[bytes]) -> Iterator[bytes]:
    """Unpack LZMA as zip stores it, by giving it the header of a .lzma file of unknown size."""

    def start() -> lzma.LZMADecompressor:
        stream = lzma.LZMADecompressor(lzma.FORMAT_ALONE, _LZMA_MEMORY)
        stream.decompress(file.read(9)[4:] + b"\xff" * 8)
        return stream

    return _streams(start, None, file)


_GZIP, _XZ = b"\x1f\x8b", b"\xfd7zXZ\0"
deflate = partial(_streams, partial(zlib.decompressobj, -zlib.MAX_WBITS), None)
zlib_stream = partial(_streams, zlib.decompressobj, None)
gzip = partial(_streams, partial(zlib.decompressobj, 32 + zlib.MAX_WBITS), _GZIP)
bzip2 = partial(_streams, bz2.BZ2Decompressor, b"BZh")
xz = partial(_streams, partial(lzma.LZMADecompressor, memlimit=_LZMA_MEMORY), _XZ)
zstd = partial(by_arrow, "zstd")
# pzstd begins with a frame that is to be skipped.
_SIGNS = (_GZIP, gzip), (_XZ, xz), (b"\x28\xb5\x2f\xfd", zstd), (b"\x50\x2a\x4d\x18", zstd)
