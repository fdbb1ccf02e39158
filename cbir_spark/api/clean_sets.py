"""The results of `leaks` and `export`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import pandas as pd
import pyarrow as pa

from cbir_spark.api.reviews import Reviewed
from cbir_spark.curation.export import run
from cbir_spark.curation.export.reasons import Reason
from cbir_spark.curation.leaks import leak_rows, split_names
from cbir_spark.report.gallery import in_words, short
from cbir_spark.report.items import KINDS, Entry, File, Item
from cbir_spark.search.index_view import IndexView


class Leaks(Reviewed):
    """Rows of path, split, other_path, other_split, evidence and p_value."""

    _types = dict.fromkeys(leak_rows.COLUMNS[:-1], pa.string())

    def __init__(self, found: leak_rows.Found, views: Sequence[IndexView]) -> None:
        super().__init__("Leaks", found.rows, views)
        self._sentence = leak_rows.sentence(found, are_indexes=len(views) > 1)

    @property
    def summary(self) -> str:
        """How many images of each split are also in an earlier one."""
        return self._sentence

    def _items(self) -> list[Item]:
        by_path = groupby(self._rows.to_dict("records"), itemgetter("path"))
        return [self._item(list(rows)) for _, rows in by_path]

    def _item(self, rows: list[dict[Any, Any]]) -> Item:
        """Show an image, and then its twins in the earlier splits."""
        first, is_across = rows[0], len(self._snapshots) > 1
        own, kinds = File(0, first["path"]), list(dict.fromkeys(row["evidence"] for row in rows))
        words = [f"in {short(first['split'])}", *self._captions(first)]
        entries = [Entry(own, words, kinds, words)]
        for row in rows:
            words = [f"in {short(row['other_split'])}", _evidence(row)]
            other = File(int(is_across), row["other_path"])
            entries.append(Entry(other, words, [row["evidence"]], words, original=own))
        doubt = KINDS.index(first["evidence"]), -first["p_value"] if first["p_value"] > 0 else 0
        return Item("Leak", entries, doubt)


def _evidence(row: Mapping[str, Any]) -> str:
    if pd.isna(p_value := row["p_value"]):
        return str(row["evidence"])
    return f"near: {in_words(p_value, 'find', 'so good a match')}"


class Exported(Reviewed):
    """Rows of path, exported, split, label, reason, detail and copy_of. It shows the left out."""

    _types = dict.fromkeys(run.COLUMNS, pa.string())

    def __init__(
        self, rows: pd.DataFrame, failed: pd.DataFrame, view: IndexView, done: str
    ) -> None:
        """`done` says what happened, with a place for the number of images."""
        super().__init__("Left out of the export", rows, [view], failed)
        self._done = done

    @property
    def summary(self) -> str:
        """How many images went to each split, and how many were left out for each reason."""
        went = self._rows[self._rows["exported"].notna()]
        splits, reasons = Counter(went["split"].dropna()), Counter(self._rows["reason"].dropna())
        sizes = ", ".join(f"{splits[one]:,} {one}" for one in sorted(splits, key=split_names.rank))
        images = f"{len(went):,} {'image' if len(went) == 1 else 'images'}"
        why = ", ".join(f"{size:,} {reason}" for reason, size in reasons.most_common())
        rest = f"; left out {reasons.total():,} ({why})" if reasons else ""
        return self._done.replace("{}", images + f" ({sizes})" * bool(sizes), 1) + rest

    def _items(self) -> list[Item]:
        rows = self._rows[self._rows["exported"].isna() & (self._rows["reason"] != Reason.FILTER)]
        return list(map(self._item, rows.to_dict("records")))

    def _item(self, row: Mapping[Any, Any]) -> Item:
        kinds, other = [row["reason"]], row["copy_of"] and File(0, row["copy_of"])
        detail = row["detail"].replace(other.path, short(other.path)) if other else row["detail"]
        words = self._captions(row)
        entries = [Entry(File(0, row["path"]), [detail, *words], kinds, words, False, False, other)]
        entries += [Entry(other, [], [], [])] if other else []
        return Item(row["reason"], entries, (KINDS.index(row["reason"]), 0))
