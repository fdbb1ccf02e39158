"""Results: rows that convert to pandas and Spark, and show as galleries."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from cbir_spark.api import user_tables
from cbir_spark.api.index_view import IndexView
from cbir_spark.api.user_tables import UserTable
from cbir_spark.arrays import Rows, count, take
from cbir_spark.engines.spark import output, transfer
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.engines.spark.types import DataFrame, SparkSession
from cbir_spark.errors import NeedsSparkError
from cbir_spark.report import gallery
from cbir_spark.report.gallery import Card, Section, short
from cbir_spark.report.shared_areas import in_shares
from cbir_spark.table import schema
from cbir_spark.table.location import Location

Images = Mapping[str, Mapping[str, Any]]  # gallery.COLUMNS by path.
_EXAMPLES_SHOWN = 50
_LONGEST_CAPTION = 200  # Characters of a joined value.
_RELATIONS = {
    "same": "the same picture",
    "contains": "contains the query",
    "inside": "inside the query",
    "overlaps": "overlaps the query",
}


class Result(ABC):
    """Rows that came from one version of an index."""

    _types: Mapping[str, pa.DataType] = {}  # Of columns whose values may not show it.
    _joined: tuple[str, ...] = ()  # The user's columns.
    _cards_per_row = 1

    def __init__(self, title: str, rows: pd.DataFrame, views: Sequence[IndexView]) -> None:
        self._title, self._rows = title, rows.reset_index(drop=True)
        self._snapshots = [view.snapshot for view in views]
        self._spark, self._progress = views[0].spark, views[0].progress

    @property
    def version(self) -> int:
        """The table version that the rows came from."""
        return self._snapshots[0].version

    def join(self, table: UserTable, *, on: str | None = None) -> Self:
        """The same result with your own columns, such as a SKU, in its rows and its gallery.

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
        found = user_tables.columns_for(
            wanted, table, on, self._snapshots, self._spark, self._progress
        )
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
        """A copy of the rows."""
        return self._rows.copy()

    def to_spark(self) -> DataFrame:
        """The rows as a Spark DataFrame."""
        return transfer.to_spark(self._session(), self._rows, self._types)

    def save(self, location: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a Delta table whose rows also hold `index_version`.

        Args:
            location: A folder, a URI or a catalog name.
            overwrite: Whether to replace a table that is there. An index is never replaced.

        Example:
            >>> index.search("query.jpg").save("hits", overwrite=True)
        """
        table = Table(self._session(), Location.parse(location))
        rows = self._rows.assign(index_version=self.version)
        output.save(table, transfer.to_spark(table.spark, rows, self._types), overwrite)

    def to_html(self) -> str:
        """A self-contained page."""
        return self._gallery(gallery.CARDS_IN_A_FILE, whole_page=True)

    def _repr_html_(self) -> str:
        return self._gallery(gallery.CARDS_IN_A_CELL, whole_page=False)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Any]:
        return self._rows.itertuples(index=False, name="Row")

    def __repr__(self) -> str:
        return f"{self._title}\n{self._rows.to_string(index=False, max_rows=40)}"

    @abstractmethod
    def _sections(self, rows: pd.DataFrame, images: Sequence[Images], room: int) -> list[Section]:
        """`images` has an entry for each snapshot. `room` is for cards beyond the rows' own."""

    def _gallery(self, cards: int, whole_page: bool) -> str:
        rows = self._shown(cards)
        images = []
        for snapshot in self._snapshots:
            found = schema.from_arrow(
                snapshot.read(["path", *gallery.COLUMNS], ("path", rows["path"].unique().tolist()))
            )
            images.append({path: take(found, row) for row, path in enumerate(found["path"])})
        own = rows.drop(columns=list(self._joined))
        sections = self._sections(own, images, cards - self._cards_per_row * len(rows))
        captions = {row["path"]: self._captions(row) for row in rows.to_dict("records")}
        sections = [section.captioned(captions) for section in sections]
        return gallery.gallery(self._title, self._subtitle(len(rows)), sections, whole_page)

    def _captions(self, row: Mapping[Any, Any]) -> list[str]:
        shown = (name for name in self._joined if not isinstance(row[name], bytes | None))
        lines = (f"{name}: {row[name]}" for name in shown)
        return [line[:_LONGEST_CAPTION] + "…" * (len(line) > _LONGEST_CAPTION) for line in lines]

    def _subtitle(self, shown: int) -> str:
        amount = f"{len(self):,}" if shown == len(self) else f"The first {shown:,} of {len(self):,}"
        return f"{amount} images from version {self.version} of {self._snapshots[0].location}"

    def _shown(self, cards: int) -> pd.DataFrame:
        return self._rows.head(cards // self._cards_per_row)

    def _session(self) -> SparkSession:
        if self._spark is None:
            raise NeedsSparkError(
                "This result has no SparkSession: use to_pandas(), or go through ImageIndex."
            )
        return self._spark


def _as_series(column: pa.ChunkedArray) -> pd.Series:
    """Of objects, but for numbers with no gap. With gaps, pandas would make floats of them."""
    values = column.to_pylist()
    if pa.types.is_map(column.type):
        values = [None if pairs is None else dict(pairs) for pairs in values]
    is_plain = all(isinstance(value, int | float) for value in values)
    return pd.Series(values, dtype=None if is_plain and values else object)


class Hits(Result):
    """query, rank, path, distance and p_value. Copies also have their evidence."""

    def __init__(self, title: str, rows: pd.DataFrame, view: IndexView, queries: Rows) -> None:
        """In `rows`, `query` is a position among the `queries`."""
        self._queries, self._positions = queries, rows["query"].to_numpy(int)
        super().__init__(title, rows.assign(query=self._names()[self._positions]), [view])

    def _names(self) -> np.ndarray:
        return self._queries["path"]

    def _shown(self, cards: int) -> pd.DataFrame:
        used = (1 + (self._rows["rank"] == 1)).cumsum()  # Each query has a card too.
        return self._rows[used <= cards]

    def _sections(self, rows: pd.DataFrame, images: Sequence[Images], room: int) -> list[Section]:
        by_query: Any = rows.groupby(self._positions[: len(rows)])
        sections = [
            self._section(row, hits.to_dict("records"), images[0]) for row, hits in by_query
        ]
        if len(unanswered := np.setdiff1d(np.arange(count(self._queries)), self._positions)):
            cards = [
                self._asked(row, "query") for row in unanswered[: max(room - len(sections), 0)]
            ]
            sections.append(Section(f"Nothing found for {len(unanswered):,} of the queries", cards))
        return sections

    def _section(self, query: int, hits: Sequence[Mapping[Any, Any]], images: Images) -> Section:
        cards = [self._card(hit, images) for hit in hits]
        return Section(self._queries["path"][query], [self._asked(query, "query"), *cards])

    def _asked(self, query: int, badge: str) -> Card:
        return Card(self._queries["path"][query], take(self._queries, query), badge=badge)

    @staticmethod
    def _card(hit: Mapping[Any, Any], images: Images) -> Card:
        lines = [f"#{hit['rank']} · distance {hit['distance']:.3g}", f"p = {hit['p_value']:.2g}"]
        if "differences" in hit:
            lines = [hit["differences"], f"correlation {hit['correlation']:.2f}"]
        return Card(hit["path"], images[hit["path"]], lines)


class ExampleHits(Hits):
    """All rows have one `query`, which stands for the set."""

    def _names(self) -> np.ndarray:
        return np.array([f"{count(self._queries)} examples"], object)

    def _shown(self, cards: int) -> pd.DataFrame:
        return self._rows.head(cards - _EXAMPLES_SHOWN)

    def _sections(self, rows: pd.DataFrame, images: Sequence[Images], room: int) -> list[Section]:
        examples = [
            self._asked(row, "example") for row in range(count(self._queries))[:_EXAMPLES_SHOWN]
        ]
        results = [self._card(hit, images[0]) for hit in rows.to_dict("records")]
        return [Section("Examples", examples), Section("Results", results)]


class PartHits(Hits):
    """query, rank, path, p_value, relation, agreement, query_outline and outline."""

    _types = dict.fromkeys(("query_outline", "outline"), pa.list_(pa.list_(pa.int32())))
    _cards_per_row = 2

    def _shown(self, cards: int) -> pd.DataFrame:
        return Result._shown(self, cards)

    def _section(self, query: int, hits: Sequence[Mapping[Any, Any]], images: Images) -> Section:
        asked, cards = self._asked(query, "query"), []
        for hit in hits:
            image = images[hit["path"]]
            lines = [f"#{hit['rank']} · {_RELATIONS[hit['relation']]}", f"p = {hit['p_value']:.2g}"]
            cards.append(replace(asked, outline=in_shares(hit["query_outline"], asked.image)))
            cards.append(Card(hit["path"], image, lines, outline=in_shares(hit["outline"], image)))
        return Section(asked.path, cards, in_pairs=True)


class Duplicates(Result):
    """group, path, keep, best, and how each relates to `copy_of`. With `against`, also `index`."""

    _types = dict.fromkeys(("relation", "copy_of", "differences"), pa.string())

    def __init__(self, rows: pd.DataFrame, freed: int, views: Sequence[IndexView]) -> None:
        super().__init__("Duplicate groups", rows, views)
        self.freed_bytes = freed

    @property
    def summary(self) -> str:
        """How many files can go, the bytes that frees, and how many are kept beside a best."""
        from rich.filesize import decimal

        spare = int((~self._rows["keep"]).sum())
        doubtful = int((self._rows["keep"] & ~self._rows["best"]).sum())
        files, want = "file" if spare == 1 else "files", "wants" if doubtful == 1 else "want"
        freed = decimal(self.freed_bytes)
        return f"{spare:,} {files} can go, which frees {freed}; {doubtful:,} {want} a look"

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.summary}"

    def _subtitle(self, shown: int) -> str:
        return f"{super()._subtitle(shown)}. {self.summary}."

    def _sections(self, rows: pd.DataFrame, images: Sequence[Images], room: int) -> list[Section]:
        by_index = {
            str(snapshot.location): found
            for snapshot, found in zip(self._snapshots, images, strict=True)
        }

        def card(member: Mapping[Any, Any]) -> Card:
            image = by_index.get(member.get("index", ""), images[0])[member["path"]]
            lines = [f"{image['width']} × {image['height']}", member["differences"]]
            lines += [f"in {member['index'].rpartition('/')[2]}"] if "index" in member else []
            if member["keep"]:
                return Card(member["path"], image, lines, "best" if member["best"] else "keep")
            return Card(member["path"], image, [*lines, f"can go, for {short(member['copy_of'])}"])

        return [
            Section(f"Group {group}", [card(member) for member in members.to_dict("records")])
            for group, members in rows.groupby("group")
        ]


class Outliers(Result):
    """rank, path and distance. With labels, also `label`, and the rank is within it."""

    def _sections(self, rows: pd.DataFrame, images: Sequence[Images], room: int) -> list[Section]:
        def card(odd: Mapping[Any, Any]) -> Card:
            line = f"#{odd['rank']} · distance {odd['distance']:.3g}"
            return Card(odd["path"], images[0][odd["path"]], [line])

        headings = rows.get("label", pd.Series("Least like the rest", rows.index))
        return [
            Section(str(heading), list(map(card, some.to_dict("records"))))
            for heading, some in rows.groupby(headings)
        ]
