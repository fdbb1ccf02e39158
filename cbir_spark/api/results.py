"""Results: rows that convert to pandas and Spark, and show as pages."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from cbir_spark.engines import frame
from cbir_spark.engines.dataframes import DataFrame
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.errors import CbirError, VersionGoneError
from cbir_spark.search import user_tables
from cbir_spark.search.index_view import IndexView
from cbir_spark.search.user_tables import UserTable
from cbir_spark.table.location import Location

Images = Mapping[str, Mapping[str, Any]]  # Stored columns, by path.
_LONGEST_CAPTION = 200  # Characters of a joined value.


class Result(ABC):
    """Rows that came from one version of an index."""

    _types: Mapping[str, pa.DataType] = {}  # Of columns whose values may not show it.
    _joined: tuple[str, ...] = ()  # The user's columns.

    def __init__(self, title: str, rows: pd.DataFrame, views: Sequence[IndexView]) -> None:
        self._title, self._rows = title, rows.reset_index(drop=True)
        self._snapshots = [view.snapshot for view in views]
        self._engine, self._progress = views[0].engine, views[0].progress

    @property
    def version(self) -> int:
        """The table version that the rows came from."""
        return self._snapshots[0].version

    def join(self, table: UserTable, *, on: str | None = None) -> Self:
        """Return the same result with your own columns, such as a SKU, in its rows and its gallery.

        Args:
            table: A pandas or Spark DataFrame, a CSV file or a table, with a row for each image. A
                column whose name the result has already gets `_joined` after it.
            on: Its column of paths, if that is not `path`. A path is whole, relative to the CSV,
                or the end of exactly one indexed path.

        Example:
            >>> products = pd.DataFrame({"path": ["cat/original.jpg"], "sku": ["A-17"]})
            >>> index.search("query.jpg").join(products).to_pandas()
        """
        wanted = self._rows["path"].tolist()
        find = partial(user_tables.columns_for, wanted, table, on, self._engine, self._progress)
        try:
            found = find(self._snapshots)
        except VersionGoneError:
            found = find([self._engine.table(one.location).snapshot() for one in self._snapshots])
        joined = copy.copy(self)
        joined._rows = self._rows.copy()
        for name, column in zip(found.column_names, found.columns, strict=True):
            while name.lower() in {*joined._rows.columns.str.lower(), "index_version"}:
                name += "_joined"
            joined._rows[name] = _as_series(column)
            joined._types = {**joined._types, name: column.type}
            joined._joined += (name,)
        return joined

    def to_pandas(self) -> pd.DataFrame:
        """Return a copy of the rows."""
        return self._rows.copy()

    def to_spark(self) -> DataFrame:
        """Return the rows as a Spark DataFrame."""
        return self._engine.dataframes("`to_spark`").from_arrow(
            frame.to_arrow(self._rows, self._types)
        )

    def save(self, location: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a Delta table whose rows also hold `index_version`.

        Args:
            location: A folder, a URI or a catalog name.
            overwrite: Whether to replace a table that is there. An index is never replaced.

        Example:
            >>> index.search("query.jpg").save("hits", overwrite=True)
        """
        rows = frame.to_arrow(self._rows.assign(index_version=self.version), self._types)
        table = self._engine.table(Location.parse(location))
        with table.translating_errors():
            table.save(rows, overwrite)

    def to_html(self) -> str:
        """Return a self-contained page."""
        return self._html(None, whole_page=True)

    def page(self, number: int) -> "Page":
        """Return a later part of a result that one notebook cell cannot hold.

        Args:
            number: From 1, which is what the result itself shows.

        Example:
            >>> index.search("query.jpg", top=1000).page(1)
        """
        pages = self._page_count()
        if number not in range(1, pages + 1):
            raise CbirError(f"There is no page {number!r}: choose from 1 to {pages}.")
        return Page(self, int(number), pages)

    def _repr_html_(self) -> str:
        return self._html(1, whole_page=False)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Any]:
        return self._rows.itertuples(index=False, name="Row")

    def __repr__(self) -> str:
        return f"{self._title}\n{self._rows.to_string(index=False, max_rows=40)}"

    @abstractmethod
    def _html(self, number: int | None, whole_page: bool) -> str:
        """Render that page of those that fit a cell, or with no number as much as a file holds."""

    @abstractmethod
    def _page_count(self) -> int: ...

    def _images(self, snapshot: Snapshot, paths: list[str], columns: Sequence[str]) -> Images:
        """Return the stored columns. Once the version has gone, only the latest one has any."""
        try:
            return snapshot.records(paths, columns)
        except VersionGoneError:
            return self._engine.table(snapshot.location).snapshot().records(paths, columns)

    def _captions(self, row: Mapping[Any, Any]) -> list[str]:
        shown = (name for name in self._joined if not isinstance(row[name], bytes | None))
        lines = (f"{name}: {row[name]}" for name in shown)
        return [line[:_LONGEST_CAPTION] + "…" * (len(line) > _LONGEST_CAPTION) for line in lines]

    def _subtitle(self, shown: int, total: int, number: int | None, pages: int) -> str:
        source = f"images from version {self.version} of {self._snapshots[0].location}."
        if shown == total:
            return f"{total:,} {source}"
        if number is None:
            return f"The first {shown:,} of {total:,} {source}"
        more = f"; .page({number + 1}) shows the next" * (number < pages)
        return f"{shown:,} of {total:,} {source} This is part {number} of {pages}{more}."


@dataclass(frozen=True, repr=False)
class Page:
    """One page of a result, which is page `number` of `count`."""

    result: Result
    number: int
    count: int

    def to_html(self) -> str:
        """Return a self-contained page."""
        return self.result._html(self.number, whole_page=True)

    def _repr_html_(self) -> str:
        return self.result._html(self.number, whole_page=False)

    def __repr__(self) -> str:
        return f"{self.result._title}, page {self.number} of {self.count}"


def _as_series(column: pa.ChunkedArray) -> pd.Series:
    """Convert to objects, but for numbers with no gap. With gaps, pandas would make floats."""
    values = frame.python_values(column)
    is_plain = all(isinstance(value, int | float) for value in values)
    return pd.Series(values, dtype=None if is_plain and values else object)
