"""The result of `duplicates`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from cbir_spark.api.reviews import Reviewed
from cbir_spark.copies.groups.replacement import KeptFor
from cbir_spark.curation.duplicate_groups import FOR_THE_PAGE
from cbir_spark.curation.finding import describe_label
from cbir_spark.report.gallery import short
from cbir_spark.report.items import KINDS, Entry, File, Item
from cbir_spark.search.index_view import IndexView

_COMPANIONS_NAMED, _SPARE = 2, "adds nothing to"
# A card's kind, by its row's `keep` and `kept_for`.
_VERDICTS: Mapping[tuple[bool, str | None], str] = {
    (False, None): "can be deleted",
    (True, None): "needs review",
    (True, KeptFor.LABEL): "label_conflict",
    (True, KeptFor.COMPANIONS): "has companions",
}


def _companions_in_words(paths: Sequence[str]) -> str:
    named, others = paths[:_COMPANIONS_NAMED], len(paths) - _COMPANIONS_NAMED
    rest = f" and {others:,} more" if others > 0 else ""
    return f"goes with {', '.join(map(short, named))}{rest}" if paths else ""


class Duplicates(Reviewed):
    """Rows of group, path, keep, best, and how each relates to `copy_of`."""

    _types = dict.fromkeys(("relation", "copy_of", "differences", "kept_for"), pa.string()) | {
        "companions": pa.list_(pa.string())
    }

    def __init__(self, rows: pd.DataFrame, freed: int, views: Sequence[IndexView]) -> None:
        super().__init__("Duplicate groups", rows.drop(columns=FOR_THE_PAGE), views)
        self.freed_bytes, self._for_the_page = freed, rows[FOR_THE_PAGE].reset_index(drop=True)

    @property
    def summary(self) -> str:
        """How many files can be deleted, the bytes that frees, and how many need review."""
        from rich.filesize import decimal

        spare = int((~self._rows["keep"]).sum())
        bound = self._rows["kept_for"] == KeptFor.COMPANIONS
        doubtful = int((self._rows["keep"] & ~self._rows["best"] & ~bound).sum())
        files, need = "file" if spare == 1 else "files", "needs" if doubtful == 1 else "need"
        freed = decimal(self.freed_bytes)
        stay = "stays for its" if bound.sum() == 1 else "stay for their"
        rest = f"; {bound.sum():,} {stay} companions" if bound.any() else ""
        deletable = f"{spare:,} {files} can be deleted, which frees {freed}"
        return f"{deletable}; {doubtful:,} {need} review{rest}"

    def _header(self) -> tuple[str, list[str]]:
        return self.summary, []

    def _items(self) -> list[Item]:
        rows, more = self._rows.to_dict("records"), self._for_the_page.to_numpy().tolist()
        groups = self._rows.groupby("group").indices.values()
        return [self._item([rows[at] for at in own], [more[at] for at in own]) for own in groups]

    def _item(self, members: Sequence[Mapping[Any, Any]], more: Sequence[Sequence[Any]]) -> Item:
        sources = [str(snapshot.location) for snapshot in self._snapshots]
        is_across = len(sources) > 1
        files = [
            File(sources.index(one["index"]) if is_across else 0, one["path"]) for one in members
        ]
        by_path = {file.path: file for file in reversed(files)}  # The kept ones come first.
        entries, doubts = [], [(len(KINDS), 0.0)]
        for file, member, (is_lost, label) in zip(files, members, more, strict=True):
            words = [member["differences"], *[f"in {short(sources[file.source])}"] * is_across]
            words += [describe_label(label)] if isinstance(label, str) else []
            words += self._captions(member)
            kinds = [member["relation"]] if member["relation"] else []
            if not member["best"]:
                kinds.append(_VERDICTS[member["keep"], member["kept_for"]])
                doubts.append((min(map(KINDS.index, kinds)), member["correlation"]))
            lines = [*words, _companions_in_words(member["companions"])]
            if not member["keep"]:
                lines.append(f"{_SPARE} {short(member['copy_of'])}")
                words.append(_SPARE)
            verdict = member["keep"], member["best"], by_path.get(member["copy_of"]), is_lost
            entries.append(Entry(file, lines, kinds, words, *verdict))
        return Item(f"Group {members[0]['group']}", entries, min(doubts), [files])
