"""Arrow's own files and streams, as Hugging Face's `save_to_disk` and Feather write them."""

import io
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from cbir_spark import unpacking
from cbir_spark.arrays import Integers
from cbir_spark.files.archives.reader import ArchiveError, Budget
from cbir_spark.files.archives.table_reader import (
    LARGEST_BATCH,
    TableReader,
    sizes_of,
    too_large_a_batch,
)

_FILE_MAGIC, _STREAM_END = b"ARROW1", b"\xff\xff\xff\xff\0\0\0\0"
_FRAME_MAGICS = 0x184D2204, 0xFD2FB528  # Of LZ4 and zstd.
_NO_LENGTH_FROM = 2**40  # Before a magic number that occurs by chance, the bytes are random too.


class ArrowReader(TableReader):
    """There is one strand, and the whole file is one page.

    A part is a batch's number in a file, and where it starts in a stream.
    """

    def _strands(self, budget: Budget) -> Sequence[int]:
        self._file.seek(max(self._size - len(_STREAM_END), 0))
        self.is_whole = self._file.read().endswith((_FILE_MAGIC, _STREAM_END))
        return [0]

    def _batches(self, strand: int, first_part: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        self._messages = file = _Messages(self._file, self._size)
        start = file.read(len(_FILE_MAGIC))
        file.seek(0)
        if start.startswith(b"FEA1"):
            raise ArchiveError("version 1 of Feather is not supported: save it again")
        if start == _FILE_MAGIC:
            batches = pa.ipc.open_file(pa.PythonFile(file, "r"))
            for part in range(first_part, batches.num_record_batches):
                file.last = b""
                yield part, batches.get_batch(part)
            return
        stream = pa.ipc.open_stream(pa.PythonFile(file, "r"))
        stands_alone = "dictionary" not in str(stream.schema)  # Else a batch needs earlier ones.
        if first_part:
            file.seek(first_part)
        while True:
            part, file.last = file.tell() * stands_alone, b""
            try:
                yield part, stream.read_next_batch()
            except StopIteration:
                break
        if file.read(8).strip():
            raise pa.ArrowInvalid("more follows the end of the stream")

    def _located(self, values: pa.LargeBinaryArray) -> Integers:
        """Values that were not compressed lie in the very bytes that were last read."""
        located, (_, offsets, data), file = sizes_of(values), values.buffers(), self._messages
        if data and 0 <= (start := data.address - pa.py_buffer(file.last).address) < len(file.last):
            starts = np.frombuffer(offsets, np.int64, len(values), 8 * values.offset)
            located[:, 1], located[:, 2] = 0, file.tell() - len(file.last) + start + starts
        return located

    def _page(self, strand: int, part: int, page: int, offset: int, size: int) -> IO[bytes]:
        return unpacking.window(self._file, offset, size)


class _Messages(io.RawIOBase):
    """A file that refuses a batch which is too large to hold, before Arrow unpacks it."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._budget, self.last = unpacking.window(file, 0, size), Budget(size), b""

    def read(self, size: int = -1) -> bytes:
        size = min(size, self._budget.archive_size)  # In a damaged file it may be anything.
        if size > LARGEST_BATCH:
            raise too_large_a_batch()
        self.last = self._file.read(size)
        # Each compressed buffer is aligned to 8 bytes, and follows its unpacked length.
        words = np.frombuffer(self.last, "<u8", len(self.last) // 8)
        magics = words[1:].view("<u4")[::2]
        lengths = words[:-1][(magics == _FRAME_MAGICS[0]) | (magics == _FRAME_MAGICS[1])]
        unpacked = int(lengths[lengths < _NO_LENGTH_FROM].sum())
        if size + unpacked > LARGEST_BATCH:
            raise too_large_a_batch()
        self._budget.spend(unpacked)
        return self.last

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)
