"""Parquet files."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cbir_spark import unpacking
from cbir_spark.arrays import Integers
from cbir_spark.files.archives.parquet_pages import MARK, TOKEN, Page, with_tokens
from cbir_spark.files.archives.reader import Budget
from cbir_spark.files.archives.table_reader import (
    LARGEST_BATCH,
    Leaf,
    TableReader,
    sizes_of,
    too_large_a_batch,
)

_BATCH_BYTES, _BATCH_ROWS = 2**24, 2**13
_BYTES_PER_ELEMENT = 9  # Arrow reads each byte of a list as an integer, with two levels.
_BUFFER_BYTES = 2**14  # Arrow reads so far ahead, and one page of tokens fills that.


class ParquetReader(TableReader):
    """A strand is a leaf of the schema, and a part is a row group."""

    @cached_property
    def _footer(self) -> Any:
        return pq.read_metadata(unpacking.window(self._file, 0, self._size))

    def _strands(self, budget: Budget) -> Sequence[int]:
        strands = [number for number, one in enumerate(self._footer.schema) if _has_bytes(one)]
        budget.check(sum(_size(chunk) for strand in strands for chunk in self._chunks(strand)))
        return strands

    def _fewest_members(self, images: Sequence[Leaf]) -> int:
        flat = (
            one for one, _ in images if not self._footer.schema.column(one).max_repetition_level
        )
        return int(self._footer.num_rows * len(list(flat)))

    def _batches(self, strand: int, first_part: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        for group, chunk in enumerate(self._chunks(strand, first_part), first_part):
            if not (rows := self._footer.row_group(group).num_rows):
                continue
            shown = with_tokens(self._file, self._size, chunk, self._footer.schema.column(strand))
            file = pq.ParquetFile(
                shown,
                metadata=self._footer,
                pre_buffer=False,
                buffer_size=_BUFFER_BYTES,
                page_checksum_verification=True,
            )
            held = _size(chunk, _BYTES_PER_ELEMENT)
            if chunk.physical_type == "INT32" and held > rows * LARGEST_BATCH:
                raise too_large_a_batch()
            size = min(1 + rows * _BATCH_BYTES // (1 + held), _BATCH_ROWS)
            # By the leaf's number, since a name may repeat or hold a dot.
            for batch in file.reader.iter_batches(size, [group], [strand], use_threads=False):
                yield group, batch

    def _located(self, values: pa.LargeBinaryArray) -> Integers:
        located = sizes_of(values)
        for cell in np.flatnonzero(pc.ends_with(values, MARK).fill_null(False)):
            located[cell] = TOKEN.unpack(values[cell].as_py().removesuffix(MARK)[-TOKEN.size :])
        return located

    def _page(self, strand: int, part: int, page: int, offset: int, size: int) -> IO[bytes]:
        return unpacking.window(self._unpacked(strand, part, page), offset, size)

    @lru_cache(maxsize=2)  # noqa: B019 - All readers share it, which bounds their memory.
    def _unpacked(self, strand: int, part: int, start: int) -> IO[bytes]:
        page = Page(self._file, start, next(self._chunks(strand, part)).compression)
        return self._rewindable(page.unpacked(), start) if page.is_streamed else page.unpacked()

    def _chunks(self, strand: int, first_group: int = 0) -> Iterator[Any]:
        for group in range(first_group, self._footer.num_row_groups):
            yield self._footer.row_group(group).column(strand)


def _has_bytes(column: Any) -> bool:
    is_listed = column.max_repetition_level and column.converted_type in ("UINT_8", "INT_8")
    return bool(is_listed or column.physical_type.endswith("BYTE_ARRAY"))


def _size(chunk: Any, per_element: int = 1) -> int:
    """Return a column chunk's bytes. Equal elements of a list take next to none in the file."""
    elements = chunk.num_values * (chunk.physical_type == "INT32")
    return int(max(chunk.total_uncompressed_size, elements * per_element))
