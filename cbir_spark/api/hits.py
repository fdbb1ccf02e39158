"""The results that are ranked: of a search, and of `outliers`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cbir_spark.api.results import Images, Result
from cbir_spark.arrays import Integers, Rows, count, take
from cbir_spark.report import gallery
from cbir_spark.report.gallery import Card, Section
from cbir_spark.report.shared_areas import in_shares
from cbir_spark.search.index_view import IndexView

_EXAMPLES_SHOWN = 50
_RELATIONS = {
    "same": "the same picture",
    "contains": "contains the query",
    "inside": "inside the query",
    "overlaps": "overlaps the query",
}


class Ranked(Result):
    """A result that shows as a gallery."""

    def _cards(self) -> Integers:
        """Return how many cards each row adds to the gallery."""
        return np.ones(len(self), int)

    @abstractmethod
    def _sections(self, rows: pd.DataFrame, images: Images, room: int) -> list[Section]:
        """Lay out the gallery. `room` is for cards beyond the rows' own."""

    def _page_numbers(self, cards: int) -> Integers:
        """Return the page of each row."""
        return np.asarray(1 + (self._cards().cumsum() - 1) // cards)

    def _page_count(self) -> int:
        return int(self._page_numbers(gallery.CARDS_IN_A_CELL).max(initial=1))

    def _html(self, number: int | None, whole_page: bool) -> str:
        sections, shown = self._laid_out(number)
        subtitle = self._subtitle(shown, len(self), number, self._page_count())
        return gallery.gallery(self._title, subtitle, sections, self._engine.storage, whole_page)

    def _laid_out(self, number: int | None = None) -> tuple[list[Section], int]:
        """Lay out a cell's page, or with no number a file's. Also count the rows that it shows."""
        cards = gallery.CARDS_IN_A_FILE if number is None else gallery.CARDS_IN_A_CELL
        is_shown = self._page_numbers(cards) == (number or 1)
        rows = self._rows[is_shown]
        images = self._images(self._snapshots[0], rows["path"].unique().tolist(), gallery.COLUMNS)
        rows = rows[rows["path"].isin(images.keys())]
        room = max(cards - int(self._cards()[is_shown].sum()), 0)
        sections = self._sections(rows.drop(columns=list(self._joined)), images, room)
        captions = {row["path"]: self._captions(row) for row in rows.to_dict("records")}
        return [section.captioned(captions) for section in sections], len(rows)


class Hits(Ranked):
    """Rows of query, rank, path, distance and p_value. Copies also have their evidence."""

    def __init__(self, title: str, rows: pd.DataFrame, view: IndexView, queries: Rows) -> None:
        """In `rows`, `query` is a position among the `queries`."""
        self._queries, self._positions = queries, rows["query"].to_numpy(int)
        super().__init__(title, rows.assign(query=self._names()[self._positions]), [view])

    def _names(self) -> np.ndarray:
        return self._queries["path"]

    def _cards(self) -> Integers:
        return np.asarray(1 + (self._rows["rank"] == 1))  # Each query has a card too.

    def _sections(self, rows: pd.DataFrame, images: Images, room: int) -> list[Section]:
        by_query: Any = rows.groupby(self._positions[rows.index])
        sections = [self._section(row, hits.to_dict("records"), images) for row, hits in by_query]
        if len(unanswered := np.setdiff1d(np.arange(count(self._queries)), self._positions)):
            cards = [self._asked(row, "query") for row in unanswered[:room]]
            sections.append(Section(f"Nothing found for {len(unanswered):,} of the queries", cards))
        return sections

    def _section(self, query: int, hits: Sequence[Mapping[Any, Any]], images: Images) -> Section:
        cards = [self._card(hit, images) for hit in hits]
        return Section(self._queries["path"][query], [self._asked(query, "query"), *cards])

    def _asked(self, query: int, badge: str) -> Card:
        return Card(self._queries["path"][query], take(self._queries, query), badge=badge)

    def _chance(self, p_value: float) -> str:
        return gallery.in_words(p_value)

    def _card(self, hit: Mapping[Any, Any], images: Images) -> Card:
        lines = [f"#{hit['rank']} · distance {hit['distance']:.3g}", self._chance(hit["p_value"])]
        if "differences" in hit:
            lines = [hit["differences"], f"correlation {hit['correlation']:.2f}"]
        return Card(hit["path"], images[hit["path"]], lines)


class TestedHits(Hits):
    """The p-value is that of the papers' tests, whose hypothesis is that the two are alike."""

    def _chance(self, p_value: float) -> str:
        return f"The tests for a difference give p = {p_value:.2g}"


class TextHits(Hits):
    """`query` holds the words."""

    def _asked(self, query: int, badge: str) -> Card:
        asked: Mapping[str, Any] = take(self._queries, query)
        if "image" in asked:
            return Card(asked["image"], asked, [f"with “{asked['words']}”"], badge)
        return Card("", {}, badge=badge, words=asked["words"])


class ExampleHits(Hits):
    """All rows have one `query`, which stands for the set."""

    def _names(self) -> np.ndarray:
        return np.array([f"{count(self._queries)} examples"], object)

    def _cards(self) -> Integers:
        return Ranked._cards(self)

    def _page_numbers(self, cards: int) -> Integers:
        return super()._page_numbers(cards - _EXAMPLES_SHOWN)  # Every page shows them.

    def _sections(self, rows: pd.DataFrame, images: Images, room: int) -> list[Section]:
        examples = [
            self._asked(row, "example") for row in range(count(self._queries))[:_EXAMPLES_SHOWN]
        ]
        results = [self._card(hit, images) for hit in rows.to_dict("records")]
        return [Section("Examples", examples), Section("Results", results)]


class PartHits(Hits):
    """Rows of query, rank, path, p_value, relation, agreement, query_outline and outline."""

    _types = dict.fromkeys(("query_outline", "outline"), pa.list_(pa.list_(pa.int32())))

    def _cards(self) -> Integers:
        return np.full(len(self), 2)

    def _section(self, query: int, hits: Sequence[Mapping[Any, Any]], images: Images) -> Section:
        asked, cards = self._asked(query, "query"), []
        for hit in hits:
            image = images[hit["path"]]
            chance = gallery.in_words(hit["p_value"], "fit", "this well")
            lines = [f"#{hit['rank']} · {_RELATIONS[hit['relation']]}", chance]
            cards.append(replace(asked, outline=in_shares(hit["query_outline"], asked.image)))
            cards.append(Card(hit["path"], image, lines, outline=in_shares(hit["outline"], image)))
        return Section(asked.path, cards, in_pairs=True)


class Outliers(Ranked):
    """Rows of rank, path and distance. With labels they have a `label`, and are ranked in it."""

    def _sections(self, rows: pd.DataFrame, images: Images, room: int) -> list[Section]:
        def card(odd: Mapping[Any, Any]) -> Card:
            line = f"#{odd['rank']} · distance {odd['distance']:.3g}"
            return Card(odd["path"], images[odd["path"]], [line])

        headings = rows.get("label", pd.Series("Least like the rest", rows.index))
        return [
            Section(str(heading), list(map(card, some.to_dict("records"))))
            for heading, some in rows.groupby(headings)
        ]


def sections_of(result: Ranked) -> list[Section]:
    """Return the gallery's cards, for a page that is not the result's own."""
    return result._laid_out()[0]


def blank_queries(result: Hits) -> list[str]:
    """Return the names of the query images that have little content."""
    queries = result._queries
    is_blank = queries.get("little_content", np.zeros(count(queries))).astype(bool)
    return list(queries.get("image", queries["path"])[is_blank])
