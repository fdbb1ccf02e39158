"""A user's own table, such as one of labels, read in the same way wherever it lies."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from cbir_spark.errors import CbirError
from cbir_spark.files.names import file_name
from cbir_spark.files.paths import respell, storable

_ROWS_AT_ONCE = 10_000


class Frame(ABC):
    """A user's table. Columns go by their positions, because users' names may hold anything."""

    columns: list[str]

    @abstractmethod
    def rows(self, positions: Sequence[int], limit: int | None = None) -> list[tuple[Any, ...]]:
        """Return the values of these columns, row by row."""

    @abstractmethod
    def columns_at(self, positions: Sequence[int]) -> Iterator[Sequence[Any]]:
        """Yield the same in batches of Arrow's arrays or of lists, for values that are large."""

    @abstractmethod
    def ending_in(self, position: int, file_names: Collection[str]) -> pa.Table:
        """Return the rows whose path, in that column, has one of the names. It becomes text."""

    def paths(self, limit: int | None = None) -> list[str]:
        """Return the column `path` of a table of images."""
        if "path" not in self.columns:
            raise bad_columns()
        names = [name for (name,) in self.rows([self.columns.index("path")], limit)]
        if any(map(pd.isna, names)):
            raise unnamed_rows()
        if not all(isinstance(name, str | os.PathLike) for name in names):
            raise bad_columns()
        return [storable(os.fspath(name)) for name in names]


class PandasFrame(Frame):
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame, self.columns = frame, list(map(str, frame.columns))

    def rows(self, positions: Sequence[int], limit: int | None = None) -> list[tuple[Any, ...]]:
        chosen = self._frame.iloc[:, list(positions)]
        return list(islice(chosen.itertuples(index=False, name=None), limit))

    def columns_at(self, positions: Sequence[int]) -> Iterator[Sequence[Any]]:
        for start in range(0, len(self._frame), _ROWS_AT_ONCE):
            some = self._frame.iloc[start : start + _ROWS_AT_ONCE]
            yield [some.iloc[:, position].tolist() for position in positions]

    def ending_in(self, position: int, file_names: Collection[str]) -> pa.Table:
        keys = self._frame.iloc[:, position]
        chosen = self._frame[keys.notna() & keys.map(str).map(file_name).isin(file_names)]
        columns = (
            values.map(str) if at == position else values
            for at, (_, values) in enumerate(chosen.items())
        )
        return pa.table(list(map(_in_a_delta_type, columns)), self.columns)


class ArrowFrame(Frame):
    def __init__(self, rows: ds.Dataset, explained: Callable[[Exception], CbirError]) -> None:
        self._rows, self.columns, self._explained = rows, rows.schema.names, explained

    def rows(self, positions: Sequence[int], limit: int | None = None) -> list[tuple[Any, ...]]:
        batches = self._batches([self.columns[position] for position in positions])
        rows = (row for one in batches for row in zip(*one.to_pydict().values(), strict=True))
        return list(islice(rows, limit))

    def columns_at(self, positions: Sequence[int]) -> Iterator[Sequence[Any]]:
        return (one.columns for one in self._batches([self.columns[at] for at in positions]))

    def ending_in(self, position: int, file_names: Collection[str]) -> pa.Table:
        parts = [self._rows.schema.empty_table()]
        for batch in filter(len, self._batches(self.columns)):
            keys = batch[position].cast(pa.string()).to_pylist()
            is_wanted = [key is not None and file_name(key) in file_names for key in keys]
            parts.append(pa.table(batch.filter(pa.array(is_wanted))))
        rows = pa.concat_tables(parts)
        return rows.set_column(position, self.columns[position], rows[position].cast(pa.string()))

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        # As expressions, because a name with a dot would be taken for a nested column.
        columns = {name: ds.field(name) for name in names}
        try:
            yield from self._rows.to_batches(
                columns, batch_size=_ROWS_AT_ONCE, batch_readahead=1, fragment_readahead=1
            )
        except (OSError, pa.ArrowInvalid) as error:
            raise self._explained(error) from error


def bad_columns() -> CbirError:
    return CbirError(
        "A DataFrame of images needs a string column `path`, and unless that names their files, a "
        "binary column `content`."
    )


def unnamed_rows() -> CbirError:
    return CbirError("The DataFrame has rows whose `path` is null: give each image a name.")


def each_path_once(seen: pd.DataFrame) -> pd.DataFrame:
    """Index a DataFrame's images by path. They come with a `given` name and a `content_hash`."""
    seen = seen.assign(path=pd.Series(list(map(respell, seen["given"])), seen.index, object))
    seen = seen.drop_duplicates(["path", "content_hash"])
    if len(clashes := seen["path"][seen["path"].duplicated()]):
        raise CbirError(
            f"The DataFrame holds different contents for {clashes.iloc[0]}: keep one row for each "
            "path."
        )
    return seen.set_index("path")


def python_values(column: pa.ChunkedArray) -> list[Any]:
    values: list[Any] = column.to_pylist()
    if pa.types.is_map(column.type):
        return [None if pairs is None else dict(pairs) for pairs in values]
    return values


def to_arrow(rows: pd.DataFrame, types: Mapping[str, pa.DataType]) -> pa.Table:
    """Convert our own rows. A column with no value to show its type is text, unless in `types`."""
    columns = [pa.array(rows[name], types.get(name), from_pandas=True) for name in rows.columns]
    typed = [one.cast(pa.string()) if one.type == pa.null() else one for one in columns]
    return pa.table(typed, list(rows.columns))


def _in_a_delta_type(values: pd.Series) -> pa.Array:
    """Convert a user's column. A type that Delta lacks, or a mix of types, becomes text."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        column = pa.array(values, from_pandas=True)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        kind = column.type
        if pa.types.is_unsigned_integer(kind):
            return column.cast(pa.int64())
        if pa.types.is_float16(kind):
            return pa.array(values.astype(float), from_pandas=True)
        if pa.types.is_timestamp(kind):
            return column.cast(pa.timestamp("us", kind.tz), safe=False)
        if pa.types.is_duration(kind):
            return column.cast(pa.duration("us"), safe=False)
        if not re.search(r"extension|\btime\d|uint|halffloat|\[ns", str(kind)):
            return column
    text = values.astype(object).map(str)
    return pa.array(text, pa.string(), mask=values.isna().to_numpy())
