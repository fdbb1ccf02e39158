"""The results that are ranked: of a search, and of `outliers`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cbir_spark.api.index_view import IndexView
from cbir_spark.api.results import Images, Result
from cbir_spark.arrays import Rows, count, take
from cbir_spark.report.gallery import Card, Section
from cbir_spark.report.shared_areas import in_shares

_EXAMPLES_SHOWN = 50
_RELATIONS = {
    "same": "the same picture",
    "contains": "contains the query",
    "inside": "inside the query",
    "overlaps": "overlaps the query",
}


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
