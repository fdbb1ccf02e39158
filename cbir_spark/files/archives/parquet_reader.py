"""Parquet files with a binary column of images, or Hugging Face's struct of `bytes` and `path`."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from cbir_spark.errors import BadImageError, NotAnImageError
from cbir_spark.files.archives.reader import Entry, Reader, check_count
from cbir_spark.imaging import formats

_BATCH_BYTES, _BUFFER_BYTES = 4 * 2**20, 2**20
_VALUES_TRIED = 1000  # A column with no image among its first values holds something else.


class ParquetReader(Reader):
    """A place is a row's number, plus its column's times the number of rows."""

    knows_sizes = False

    def __init__(self, file: BinaryIO, size: int) -> None:
        super().__init__(file, size)
        # Page by page, since one row group may be the whole file.
        options = {"pre_buffer": False, "buffer_size": _BUFFER_BYTES}
        self._file = pq.ParquetFile(file, page_checksum_verification=True, **options)
        facts = self._file.metadata
        self._groups = [facts.row_group(number) for number in range(facts.num_row_groups)]
        self._starts = [0, *accumulate(group.num_rows for group in self._groups)]
        self._leaves = [leaf.path for leaf in self._file.schema]
        self._cursor: tuple[Iterator[Any], int, int] = iter(()), 0, 0  # Its next and last places.

    def entries(self) -> Iterator[Entry]:
        candidates = list(self._binary_columns())
        leaves = [leaf for _, leaf, _ in candidates]
        chunks = (group.column(leaf) for group in self._groups for leaf in leaves)
        self._check_expansion(sum(chunk.total_uncompressed_size for chunk in chunks))
        for column, leaf, named_by in candidates:
            if not self._holds_images(leaf):
                continue
            check_count(self._starts[-1])
            names = self._names(named_by)
            for group, start in enumerate(self._starts[:-1]):
                size = self._mean_size(group, leaf)
                for row in range(start, self._starts[group + 1]):
                    yield Entry(f"{column}/{names[row]}", size, leaf * self._starts[-1] + row)

    def read(self, entry: Entry) -> bytes:
        formats.check_file_size(entry.size)
        values, place, end = self._cursor
        self._cursor = iter(()), 0, 0  # After an error it would be out of step.
        if not place <= entry.place < end:
            leaf, row = divmod(entry.place, self._starts[-1])
            group = bisect_right(self._starts, row) - 1
            values, place = self._values(group, leaf), entry.place - row + self._starts[group]
            end = place + self._groups[group].num_rows
        content: bytes | None = next(islice(values, entry.place - place, None)).as_py()
        self._cursor = values, entry.place + 1, end
        if content is None:
            raise NotAnImageError("the row holds no bytes")
        return content

    def _binary_columns(self) -> Iterator[tuple[str, int, str]]:
        """Yield each one's name, the leaf with its bytes, and the leaf that may name its rows."""
        for field in self._file.schema_arrow:
            if _is_binary(field.type):
                yield field.name, self._leaves.index(field.name), "path"
            elif pa.types.is_struct(field.type) and any(
                part.name == "bytes" and _is_binary(part.type) for part in field.type
            ):
                yield field.name, self._leaves.index(f"{field.name}.bytes"), f"{field.name}.path"

    def _holds_images(self, leaf: int) -> bool:
        groups = range(len(self._groups))
        if any(self._mean_size(group, leaf) > formats.MAX_FILE_BYTES for group in groups):
            return True  # Too large to try. Each row is then refused.
        values = (
            value for group in groups for value in self._values(group, leaf) if value.is_valid
        )
        for value in islice(values, _VALUES_TRIED):
            try:
                formats.identify(value.as_py()[: formats.HEAD_BYTES], "")
            except NotAnImageError:
                continue
            except BadImageError:  # An image, which wants another decoder.
                pass
            return True
        return False

    def _names(self, leaf: str) -> list[str] | range:
        """Return the rows' own names if they all differ, or else the rows' numbers."""
        if leaf in self._leaves:
            names = _leaf_of(self._file.read([leaf]).column(0).combine_chunks()).to_pylist()
            # A URI may hold credentials.
            if all(isinstance(name, str) and name and "://" not in name for name in names):
                return names if len(set(names)) == len(names) else range(len(names))
        return range(self._starts[-1])

    def _mean_size(self, group: int, leaf: int) -> int:
        rows = self._groups[group]
        return int(rows.column(leaf).total_uncompressed_size // max(rows.num_rows, 1))

    def _values(self, group: int, leaf: int) -> Iterator[Any]:
        size = min(1 + _BATCH_BYTES // (1 + self._mean_size(group, leaf)), 64)
        for batch in self._file.iter_batches(
            size, [group], [self._leaves[leaf]], use_threads=False
        ):
            yield from _leaf_of(batch.column(0))


def _leaf_of(column: pa.Array) -> pa.Array:
    """Return the values within a column. A struct has only the field that was asked for."""
    return column.flatten()[0] if pa.types.is_struct(column.type) else column


def _is_binary(kind: pa.DataType) -> bool:
    plain = kind.value_type if pa.types.is_dictionary(kind) else kind
    return "binary" in str(plain) and not plain.num_fields
