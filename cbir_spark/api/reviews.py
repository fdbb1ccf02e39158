"""What all results that someone reviews have: their page, and their decisions."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import pandas as pd

from cbir_spark.api.results import Result
from cbir_spark.curation import decisions
from cbir_spark.engines.choice import in_memory
from cbir_spark.options import Place
from cbir_spark.progress import metered
from cbir_spark.report import enlargements, review
from cbir_spark.report.enlargements import Enlargement, Record, Request
from cbir_spark.report.items import FACTS, Contents, File, Item
from cbir_spark.search.index_view import IndexView


class Reviewed(Result):
    """A result that shows as the review page."""

    def __init__(
        self,
        title: str,
        rows: pd.DataFrame,
        views: Sequence[IndexView],
        failed: pd.DataFrame | None = None,
    ) -> None:
        """`failed` are the files that could not be indexed, which a page may show too."""
        super().__init__(title, rows, views)
        known = [] if failed is None else failed.assign(thumbnail=None).to_dict("records")
        self._failed = {File(0, one["path"]): dict[Any, Any](one) for one in known}

    @property
    @abstractmethod
    def summary(self) -> str: ...

    def save_decisions(self, file: Place, *, both_indexes: bool = False) -> None:
        """Write the CSV file that the page would export, to be reviewed in a spreadsheet.

        Args:
            file: It is replaced if it exists.
            both_indexes: Whether to decide about the files of `against` too.

        Example:
            >>> index.duplicates().save_decisions("keep.csv")
        """
        contents = contents_of(self)
        found = (
            (one.path, entry.keep, contents.facts[one]["content_hash"], None, entry.stand_in)
            for one, entry in contents.verdicts.items()
            if both_indexes or not one.source
        )
        rows = pd.DataFrame(found, columns=decisions.COLUMNS)
        # Two indexes may each hold a row with one path. It is kept if either is.
        kept = rows.sort_values("keep", ascending=False, kind="stable").drop_duplicates("path")
        decisions.write(file, kept.sort_index())

    @abstractmethod
    def _items(self) -> list[Item]: ...

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.summary}"

    def _page_count(self) -> int:
        return len(review.in_pages(_in_order(self._items()), review.IN_A_CELL))

    def _html(self, number: int | None, whole_page: bool) -> str:
        room, contents = review.IN_A_FILE if number is None else review.IN_A_CELL, contents_of(self)
        pages = review.in_pages(contents.items, room)
        items = pages[(number or 1) - 1]
        shown = dict.fromkeys(entry.file for entry in review.shown(items, room))
        # A file's export is complete, so that what did not fit on its page is not lost from it.
        script = review.Script(contents, items, shown if number else contents.verdicts, room)
        records = self._records(review.pictured(items, room), enlargements.COLUMNS)
        drawn = review.Drawn(contents, items, records, room, script.folder)
        is_part = number is not None and len(pages) > 1
        versions = ((str(one.location), one.version) for one in self._snapshots)
        return review.page(
            script,
            drawn,
            self._enlarged(drawn.requests()),
            whole_page,
            title=self._title,
            subtitle=self._subtitle(len(shown), len(contents.verdicts), number, len(pages)),
            csv_name=f"keep-{number}-of-{len(pages)}.csv" if is_part else "keep.csv",
            key=review.key_of(contents.items, *versions),
        )

    def _header(self) -> tuple[str, list[str]]:
        """Return the totals, which decisions change, and the sentences that they do not."""
        return "", [self.summary]

    def _records(self, files: Iterable[File], columns: Sequence[str]) -> dict[File, Record]:
        records: dict[File, Record] = {}
        for source, some in groupby(sorted(files), itemgetter(0)):
            paths = [file.path for file in some]
            found = self._images(self._snapshots[source], paths, columns)
            for file in (File(source, path) for path in paths):
                known = found.get(file.path) or self._failed.get(file, {})
                records[file] = dict.fromkeys(columns) | dict(known)
        return records

    def _enlarged(self, requests: list[Request]) -> list[tuple[Request, Enlargement]]:
        draw = partial(enlargements.enlarge, storage=self._engine.storage)
        with metered(self._progress, "Drew", len(requests), "pictures for the page") as meter:
            found = in_memory(self._engine).map(draw, requests, meter)
        return list(zip(requests, found, strict=True))


def contents_of(result: Reviewed) -> Contents:
    """Return what is to be reviewed, for the result's own page or another."""
    items = _in_order(result._items())
    facts = result._records({entry.file for item in items for entry in item.entries}, FACTS)
    return Contents(items, facts, *result._header())


def _in_order(items: Iterable[Item]) -> list[Item]:
    return sorted(items, key=lambda item: item.doubt)
