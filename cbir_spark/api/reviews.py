"""The results that someone reviews: duplicate groups, and an audit's findings."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from cbir_spark.api.results import Result
from cbir_spark.copies.groups.replacement import KeptFor
from cbir_spark.curation import audit, decisions
from cbir_spark.curation.finding import LABEL_COLUMNS, describe_label
from cbir_spark.engines.choice import in_memory
from cbir_spark.errors import CbirError
from cbir_spark.options import Place
from cbir_spark.progress import metered
from cbir_spark.report import enlargements, review
from cbir_spark.report.enlargements import Enlargement, Record, Request
from cbir_spark.report.gallery import short
from cbir_spark.report.review import KINDS, Decision, Entry, File, Item
from cbir_spark.search.index_view import IndexView

_COMPANIONS_NAMED = 2
_SHOWN = "size", "modified", *enlargements.COLUMNS
# A card's kind, by its row's `keep` and `kept_for`.
_VERDICTS: Mapping[tuple[bool, str | None], str] = {
    (False, None): "can be deleted",
    (True, None): "needs review",
    (True, KeptFor.LABEL): "label_conflict",
    (True, KeptFor.COMPANIONS): "has companions",
}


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

    def save_decisions(self, file: Place) -> None:
        """Write the CSV file that the page would export, to be reviewed in a spreadsheet.

        Args:
            file: It is replaced if it exists.

        Example:
            >>> index.duplicates().save_decisions("keep.csv")
        """
        found = self._decisions(_entries(self._items())).items()
        rows = pd.DataFrame([{"path": one.path, **why._asdict()} for one, why in found])
        rows = rows.reindex(columns=decisions.COLUMNS)
        # Two indexes may each hold a row with one path. It is kept if either is.
        kept = rows.sort_values("keep", ascending=False, kind="stable").drop_duplicates("path")
        decisions.write(file, kept.sort_index())

    @abstractmethod
    def _items(self) -> list[Item]: ...

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.summary}"

    def _page_count(self) -> int:
        return len(review.in_pages(self._items(), review.IN_A_CELL))

    def _html(self, number: int | None, whole_page: bool) -> str:
        room = review.IN_A_FILE if number is None else review.IN_A_CELL
        everything = self._items()
        pages = review.in_pages(everything, room)
        items = pages[(number or 1) - 1]
        entries = list(review.shown(items, room))
        records = self._records({entry.file for entry in entries})
        keeps = _entries(everything)
        # A file's export is complete, so that what did not fit on its page is not lost from it.
        exported = keeps if number is None else {one.file: keeps[one.file] for one in entries}
        is_part = number is not None and len(pages) > 1
        amount = self._subtitle(len(records), len(keeps), number, len(pages))
        return review.page(
            items,
            records,
            self._enlarged(review.requests(entries, records, room)),
            self._decisions(exported),
            [item for item in everything if item.is_group],
            room,
            whole_page,
            title=self._title,
            subtitle=f"{amount} {self._page_summary()}.",
            csv_name=f"keep-{number}-of-{len(pages)}.csv" if is_part else "keep.csv",
            key=review.key_of(
                everything, *((str(one.location), one.version) for one in self._snapshots)
            ),
        )

    def _page_summary(self) -> str:
        return self.summary

    def _records(
        self, files: Iterable[File], columns: Sequence[str] = _SHOWN
    ) -> dict[File, Record]:
        records: dict[File, Record] = {}
        for source, some in groupby(sorted(files), itemgetter(0)):
            paths = [file.path for file in some]
            found = self._images(self._snapshots[source], paths, columns)
            for file in (File(source, path) for path in paths):
                known = found.get(file.path) or self._failed.get(file)
                records[file] = dict(known or dict.fromkeys(columns))
        return records

    def _decisions(self, entries: Mapping[File, Entry]) -> dict[File, Decision]:
        records = self._records(entries, ["content_hash"])
        return {
            file: Decision(one.keep, records[file]["content_hash"], one.stand_in)
            for file, one in entries.items()
        }

    def _enlarged(self, requests: list[Request]) -> list[tuple[Request, Enlargement]]:
        draw = partial(enlargements.enlarge, storage=self._engine.storage)
        with metered(self._progress, "Drew", len(requests), "pictures for the page") as meter:
            found = in_memory(self._engine).map(draw, requests, meter)
        return list(zip(requests, found, strict=True))


def _entries(items: Iterable[Item]) -> dict[File, Entry]:
    """A finding alone leaves a file in, and so does not undo a group's verdict on it."""
    found: dict[File, Entry] = {}
    for entry in (entry for item in items for entry in item.entries):
        if found.setdefault(entry.file, entry).keep and not entry.keep:
            found[entry.file] = entry
    return found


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
        super().__init__("Duplicate groups", rows, views)
        self.freed_bytes = freed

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

    def _items(self) -> list[Item]:
        by_group = groupby(self._rows.to_dict("records"), itemgetter("group"))
        return [self._item(group, list(members)) for group, members in by_group]

    def _item(self, group: int, members: Sequence[Mapping[Any, Any]]) -> Item:
        sources = [str(snapshot.location) for snapshot in self._snapshots]
        is_across = len(sources) > 1
        files = [
            File(sources.index(one["index"]) if is_across else 0, one["path"]) for one in members
        ]
        by_path = {file.path: file for file in reversed(files)}  # The kept ones come first.
        entries, doubts = [], [(len(KINDS), 0.0)]
        for file, member in zip(files, members, strict=True):
            words = [member["differences"], *[f"in {short(sources[file.source])}"] * is_across]
            words += self._captions(member)
            kinds = [member["relation"]] if member["relation"] else []
            if not member["best"]:
                kinds.append(_VERDICTS[member["keep"], member["kept_for"]])
                doubts.append((min(map(KINDS.index, kinds)), member["correlation"]))
            lines = [*words, _companions_in_words(member["companions"])]
            if not member["keep"]:
                lines.append(f"adds nothing to {short(member['copy_of'])}")
            original = by_path.get(member["copy_of"])
            entries.append(
                Entry(file, lines, kinds, words, member["keep"], member["best"], original)
            )
        return Item(f"Group {group}", entries, min(doubts), is_group=True)


class Findings(Reviewed):
    """Rows of path, finding, score and detail, and for labels label, other_label and copy_of."""

    _types = dict.fromkeys(("path", "finding", "detail", *LABEL_COLUMNS), pa.string())
    _groups: Duplicates | None = None
    _HEADING = "Findings"

    def __init__(
        self,
        rows: pd.DataFrame,
        failed: pd.DataFrame,
        view: IndexView,
        style_lines: Sequence[str] = (),
    ) -> None:
        super().__init__(self._HEADING, rows[audit.COLUMNS], [view], failed)
        self._style_lines = style_lines
        self._conflicts = rows.dropna(subset="copy_of").set_index("path")

    @property
    def summary(self) -> str:
        """How many there are of each finding."""
        counts = self._rows["finding"].value_counts(sort=False)
        return ", ".join(f"{size:,} {kind}" for kind, size in counts.items()) or "No findings"

    def with_groups(self, groups: Duplicates) -> Self:
        """Return the same rows, on one page with these duplicate groups.

        Args:
            groups: What `duplicates` gave for the same version of the index.

        Example:
            >>> index.audit().with_groups(index.duplicates())
        """
        own, theirs = (one._snapshots[0] for one in (self, groups))
        if (own.location, own.version) != (theirs.location, theirs.version):
            raise CbirError("These groups are from another index or version: find both again.")
        both = copy.copy(self)
        both._groups, both._snapshots = groups, groups._snapshots
        both._title = f"{self._HEADING} and duplicate groups"
        return both

    def _page_summary(self) -> str:
        of_groups = [] if self._groups is None else [self._groups.summary]
        return ". ".join([self.summary, *self._style_lines, *of_groups])

    def _items(self) -> list[Item]:
        by_path: dict[str, list[Mapping[Any, Any]]] = {}
        for row in self._rows.to_dict("records"):
            by_path.setdefault(row["path"], []).append(row)
        sets, copies = (self._conflicts[name].to_dict() for name in ("copy_set", "copy_of"))
        together: dict[object, list[tuple[tuple[int, float], Entry]]] = {}
        for path, rows in by_path.items():
            doubts = sorted((KINDS.index(row["finding"]), -row["score"]) for row in rows)
            lines = [f"{row['finding']} {row['score']:.2f}: {row['detail']}" for row in rows]
            original = File(0, copies[path]) if path in copies else None
            if original:
                lines = [line.replace(original.path, short(original.path)) for line in lines]
            kinds = [KINDS[place] for place, _ in doubts]
            captions = self._captions(rows[0])
            words = [*map(_own_words, rows), *captions]
            entry = Entry(File(0, path), lines + captions, kinds, words, original=original)
            together.setdefault(sets.get(path, path), []).append((doubts[0], entry))
        items = []
        for members in together.values():
            doubts, entries = map(list, zip(*sorted(members, key=itemgetter(0)), strict=True))
            items.append(Item(KINDS[doubts[0][0]], entries, doubts[0]))
        return items + ([] if self._groups is None else self._groups._items())


def _own_words(finding: Mapping[Any, Any]) -> str:
    """Return what the page's filter matches, which names no other file or label."""
    label = finding["label"]
    return describe_label(label) if isinstance(label, str) else str(finding["detail"])


class Styles(Findings):
    """The images that share a trait with their kind. The column `finding` names the trait."""

    _HEADING = "Styles"

    @property
    def summary(self) -> str:
        """A sentence for each trait."""
        return ". ".join(audit.style_lines(self._rows)) or "No styles"
