"""Images in a table of any schema, as bytes or as base64, at any depth of lists and structs."""

import base64
import io
import re
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbir_spark.arrays import Integers
from cbir_spark.errors import BadImageError, NotAnImageError, OverLimitError
from cbir_spark.files.archives.reader import MOST_MEMBERS, Budget, Entry, Reader
from cbir_spark.imaging import formats

HEAD_BYTES = 160  # They hold the prefix of a data URI, and formats.HEAD_BYTES in base64.
LARGEST_BATCH = 2**29  # Bytes. Arrow holds a whole batch.
NOWHERE = -1  # The page of a cell that only its batch can give.

# A column holds images if one in so many of its cells looks like one. Fewer do so by chance.
_RAREST = 1000
_BASE64 = re.compile(rb"(?:data:[^,]*;base64,)?([\w+/-]{40}[\w+/\s-]*)(?:=[=\s]*)?")
_NO_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
_NO_BYTES = NotAnImageError("the row holds no bytes")

Leaf = tuple[int, int]  # The number of a strand, and that of a leaf in its batches.


class Cells(NamedTuple):
    """One batch's values of one leaf of the schema."""

    fields: tuple[str, ...]  # The names that lead to the leaf.
    values: pa.LargeBinaryArray
    is_text: bool
    positions: Integers  # (cell, depth): its row, and its place in each list.


class TableReader(Reader):
    """A table is read in strands, which each have all rows of some columns, and those in parts.

    A place is a strand, a part, a page and an offset there. Where a cell has no page, it goes by
    its leaf and by its number in the part instead.
    """

    _cursor: tuple[object, int, Iterator[Any]] | None = None  # What it reads, and its next cell.

    @abstractmethod
    def _strands(self, budget: Budget) -> Sequence[int]: ...

    @abstractmethod
    def _batches(self, strand: int, first_part: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yield the batches from a part on, each with its part."""

    @abstractmethod
    def _located(self, values: pa.LargeBinaryArray) -> Integers:
        """Return the size, page and offset of each value of the batch that was last yielded."""

    @abstractmethod
    def _page(self, strand: int, part: int, page: int, offset: int, size: int) -> IO[bytes]:
        """Return some bytes of a page as a file."""

    def entries(self, budget: Budget) -> Iterator[Entry]:
        fields: dict[Leaf, tuple[str, ...]] = {}
        images = [leaf for one in self._strands(budget) for leaf in self._with_images(one, fields)]
        budget.check(members=self._fewest_members(images))
        by_fields = {names: leaf for leaf, names in fields.items()}
        paths = {leaf: by_fields.get((*fields[leaf][:-1], "path")) for leaf in images}
        found, names = self._listed(images, budget), self._names({*paths.values()} - {*images})
        for leaf, entries in found.items():
            column = fields[leaf][:-1] if fields[leaf][1:][-1:] == ("bytes",) else fields[leaf]
            own: list[Any] = [names[paths[leaf]].get(entry.name) for entry in entries]
            if len(set(own) - {None}) < len(entries):
                own = [entry.name for entry in entries]
            for entry, name in zip(entries, own, strict=True):
                yield entry._replace(name="/".join([*column, name]))

    def open(self, entry: Entry) -> IO[bytes]:
        strand, part, page, *rest = entry.place
        if page == NOWHERE:
            return io.BytesIO(self._cell(strand, part, *rest))
        return self._page(strand, part, page, rest[0], entry.size)

    def read(self, entry: Entry) -> bytes:
        formats.check_file_size(entry.size)
        return _decoded(self.open(entry).read(entry.size))

    def _fewest_members(self, images: Sequence[Leaf]) -> int:
        """Return what is known, with no reading, of the number of cells in these leaves."""
        return 0

    def _cells(self, strand: int, first_part: int = 0) -> Iterator[tuple[int, list[Cells]]]:
        """Yield each batch's part, and its leaves of bytes or text."""
        row = 0
        for part, batch in self._batches(strand, first_part):
            rows = row + np.arange(len(batch))[:, None]
            columns = zip(batch.schema.names, batch.columns, strict=True)
            yield part, [one for name, array in columns for one in _leaves(array, (name,), rows)]
            row += len(batch)
            del batch, columns  # A large batch must not stay in memory while the next is read.

    def _with_images(self, strand: int, fields: dict[Leaf, tuple[str, ...]]) -> list[Leaf]:
        """Return a strand's leaves that hold images. Add the names of all to `fields`."""
        found: set[int] = set()
        tried, hits, seen = Counter[int](), Counter[int](), 0
        for _, leaves in self._cells(strand):
            for number, cells in enumerate(leaves):
                fields[strand, number] = cells.fields
                for head in () if number in found else _heads(cells):
                    is_image = _is_image(head)
                    tried[number] += 1
                    hits[number] += is_image
                    if is_image and hits[number] * _RAREST >= tried[number]:
                        found.add(number)
                        break
            seen += min((len(cells.values) for cells in leaves), default=0)
            if len(found) == len(leaves) or seen > MOST_MEMBERS:
                break
            leaves.clear()
            del cells
        return [(strand, number) for number in sorted(found)]

    def _wanted(self, wanted: Sequence[Leaf]) -> Iterator[tuple[Leaf, int, Cells]]:
        for strand, some in groupby(sorted(wanted), lambda leaf: leaf[0]):
            chosen = list(some)
            for part, leaves in self._cells(strand):
                yield from ((leaf, part, leaves[leaf[1]]) for leaf in chosen)
                leaves.clear()

    def _listed(self, images: Sequence[Leaf], budget: Budget) -> dict[Leaf, list[Entry]]:
        """Return each leaf's entries, which are named by their positions."""
        found, counts = defaultdict[Leaf, list[Entry]](list), Counter[tuple[Leaf, int]]()
        for leaf, part, cells in self._wanted(images):
            located = self._located(cells.values)
            sizes, count = located[:, 0], len(located)
            budget.spend(int(sizes[sizes <= formats.MAX_FILE_BYTES].sum()))
            budget.check(members=count + sum(map(len, found.values())))
            numbers = range(counts[leaf, part], counts[leaf, part] + count)
            counts[leaf, part] += count
            facts = zip(numbers, located.tolist(), _spelt(cells), strict=True)
            for number, (size, page, offset), name in facts:
                place = leaf[0], part, page, *((leaf[1], number) if page == NOWHERE else (offset,))
                found[leaf].append(Entry(name, size, place, None if size else _NO_BYTES))
            del cells
        return found

    def _names(self, leaves: set[Leaf | None]) -> dict[Leaf | None, dict[str, str]]:
        """Return each leaf's names by position. A URI is none, as it may hold credentials."""
        names = defaultdict[Leaf | None, dict[str, str]](dict)
        for leaf, _, cells in self._wanted(list(filter(None, leaves))):
            for position, text in zip(_spelt(cells), cells.values.to_pylist(), strict=True):
                if text and cells.is_text and b"://" not in text:
                    names[leaf][position] = text.decode(errors="replace")
            del cells
        return names

    def _cell(self, strand: int, part: int, leaf: int, number: int) -> bytes:
        """Read on from the last cell. All tables share the cursor, since it holds a batch."""
        key, cursor = (self, strand, part, leaf), TableReader._cursor
        TableReader._cursor = None  # After an error it would be out of step.
        if not cursor or cursor[0] != key or cursor[1] > number:
            batches = self._cells(strand, part)
            cursor = key, 0, (value for _, leaves in batches for value in leaves[leaf].values)
        content: bytes = next(islice(cursor[2], number - cursor[1], None)).as_py()
        TableReader._cursor = key, number + 1, cursor[2]
        return content


def sizes_of(values: pa.LargeBinaryArray) -> Integers:
    """Return what `_located` does for values that have no page."""
    located = np.full((len(values), 3), NOWHERE)
    located[:, 0] = pc.binary_length(values).fill_null(0).to_numpy()
    return located


def too_large_a_batch() -> OverLimitError:
    return OverLimitError(
        f"a batch of the table is over the limit of {LARGEST_BATCH >> 20} MiB: save smaller ones"
    )


def _leaves(array: pa.Array, fields: tuple[str, ...], positions: Integers) -> Iterator[Cells]:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(array.storage, fields, positions)
    elif pa.types.is_dictionary(kind):
        if array.dictionary.nbytes * len(array) > LARGEST_BATCH * max(len(array.dictionary), 1):
            raise too_large_a_batch()
        values = array.dictionary  # Arrow cannot take from views.
        values = values.cast(_NO_VIEWS.get(str(values.type), values.type))
        yield from _leaves(values.take(array.indices), fields, positions)
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from _leaves(child, (*fields, field.name), positions)
    elif not re.search("binary|string|int8", str(kind)):
        return
    elif pa.types.is_map(kind):
        yield from _leaves(array.cast(pa.list_(kind.field(0))), fields, positions)
    elif getattr(kind, "value_type", None) in (pa.uint8(), pa.int8()):
        yield Cells(fields, _as_binary(array), False, positions)
    elif hasattr(kind, "value_type"):  # A list of any kind.
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        inner = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        deeper = np.column_stack([positions.repeat(lengths, axis=0), inner])
        yield from _leaves(array.flatten(), fields, deeper)
    elif not (kind.num_fields or pa.types.is_integer(kind)):
        yield Cells(fields, array.cast(pa.large_binary()), "string" in str(kind), positions)


def _as_binary(lists: pa.Array) -> pa.LargeBinaryArray:
    """Convert lists of bytes, as Rust's and Java's libraries write a file's content."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int64)
    buffers = map(pa.py_buffer, (offsets, lists.flatten().fill_null(0).to_numpy()))
    return pa.Array.from_buffers(pa.large_binary(), len(lists), [None, *buffers])


def _spelt(cells: Cells) -> list[str]:
    return ["/".join(map(str, position)) for position in cells.positions.tolist()]


def _heads(cells: Cells) -> Iterator[bytes]:
    """Yield the starts of the values that could be images. Most text and all hashes are spared."""
    is_wanted = pc.greater(pc.binary_length(cells.values), formats.HEAD_BYTES)
    if cells.is_text:
        is_base64 = pc.match_substring_regex(cells.values, f"^{_BASE64.pattern.decode()}")
        is_wanted = pc.and_(is_wanted, is_base64)
    for position in np.flatnonzero(is_wanted.fill_null(False)):
        yield bytes(memoryview(cells.values[position].as_buffer())[:HEAD_BYTES])


def _is_image(head: bytes) -> bool:
    try:
        formats.identify(_decoded(head)[: formats.HEAD_BYTES], "")
    except BadImageError as error:  # Any other is for an image that wants another decoder.
        return not isinstance(error, NotAnImageError)
    return True


def _decoded(value: bytes) -> bytes:
    """Decode base64 of either alphabet, with or without its padding. Leave anything else."""
    if text := _BASE64.fullmatch(value):
        digits = b"".join(text[1].split())
        with suppress(ValueError):
            return base64.urlsafe_b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + b"==")
    return value
