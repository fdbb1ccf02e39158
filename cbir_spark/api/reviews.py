"""The results that someone reviews: duplicate groups, and an audit's findings."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from cbir_spark.api.results import Result
from cbir_spark.copies.groups.replacement import KeptFor
from cbir_spark.curation import audit, decisions
from cbir_spark.curation.duplicate_groups import FOR_THE_PAGE
from cbir_spark.curation.finding import LABEL_COLUMNS, Finding, describe_label
from cbir_spark.engines.choice import in_memory
from cbir_spark.errors import CbirError
from cbir_spark.options import Place
from cbir_spark.progress import metered
from cbir_spark.report import enlargements, review
from cbir_spark.report.enlargements import Enlargement, Record, Request
from cbir_spark.report.gallery import short
from cbir_spark.report.items import FACTS, KINDS, Contents, Entry, File, Item
from cbir_spark.search.index_view import IndexView

_COMPANIONS_NAMED, _SPARE = 2, "adds nothing to"
_PAGE = object()  # A key that no joined column can have.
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


def _merged(findings: Sequence[Item], groups: Sequence[Item]) -> list[Item]:
    """Show copies whose labels conflict once, together with the groups that they lie in."""
    group_of = {entry.file: at for at, group in enumerate(groups) for entry in group.entries}
    items, left = [], dict(enumerate(groups))
    for item in findings:
        touched = (group_of.get(entry.file, -1) for entry in item.entries if item.groups)
        taken = [left.pop(at) for at in dict.fromkeys(touched) if at in left]
        entries = {entry.file: entry for group in taken for entry in group.entries}
        for own in item.entries:
            theirs = entries.get(own.file)
            entries[own.file] = _as_one(own, theirs) if theirs else own
        guarded = [*item.groups, *(one for group in taken for one in group.groups)]
        items.append(replace(item, entries=list(entries.values()), groups=guarded))
    return [*items, *left.values()]


def _as_one(finding: Entry, member: Entry) -> Entry:
    """The finding's line gives the label, so the group's own line for that goes."""
    lines = (line for line in member.lines if not any(line in own for own in finding.lines))
    return replace(
        member,
        lines=[*finding.lines, *lines],
        kinds=[*finding.kinds, *member.kinds],
        words=[*finding.words, *member.words],
        other_label=finding.other_label,
        voters=finding.voters,
    )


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
        rows = zip(
            *(one.to_dict("records") for one in (self._rows, self._for_the_page)), strict=True
        )
        by_group = groupby((row | {_PAGE: more} for row, more in rows), itemgetter("group"))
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
            is_lost, label = member[_PAGE]["is_lost"], member[_PAGE]["label"]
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
        return Item(f"Group {group}", entries, min(doubts), [files])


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
        notes: Sequence[str] = (),
    ) -> None:
        super().__init__(self._HEADING, rows[audit.COLUMNS], [view], failed)
        self._notes = notes
        self._voters = rows.dropna(subset="voters").set_index("path")["voters"].to_dict()
        self._conflicts = rows.dropna(subset="copy_of").set_index("path")

    @property
    def summary(self) -> str:
        """How many there are of each finding."""
        counts = self._rows["finding"].value_counts(sort=False)
        return ", ".join(f"{size:,} {kind}" for kind, size in counts.items()) or "No findings"

    def only(self, findings: Iterable[str]) -> Self:
        """Return the rows of some kinds of finding.

        Args:
            findings: Their names.

        Example:
            >>> faint = index.audit().only(["dark", "blank"])
        """
        some = copy.copy(self)
        some._rows = self._rows[self._rows["finding"].isin(list(findings))].reset_index(drop=True)
        return some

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

    def _header(self) -> tuple[str, list[str]]:
        return "" if self._groups is None else self._groups.summary, [self.summary, *self._notes]

    def _items(self) -> list[Item]:
        by_path: dict[str, list[Mapping[Any, Any]]] = {}
        for row in self._rows.to_dict("records"):
            by_path.setdefault(row["path"], []).append(row)
        sets, copies = (self._conflicts[name].to_dict() for name in ("copy_set", "copy_of"))
        together: dict[object, list[tuple[tuple[int, float], Entry]]] = {}
        for path, rows in by_path.items():
            doubts = sorted((KINDS.index(row["finding"]), -row["score"]) for row in rows)
            lines = [f"{_start(row)}{row['detail']}" for row in rows]
            original = File(0, copies[path]) if path in copies else None
            if original:
                lines = [line.replace(original.path, short(original.path)) for line in lines]
            kinds, captions = [KINDS[place] for place, _ in doubts], self._captions(rows[0])
            captions += ["no export includes it"] * (Finding.UNREADABLE in kinds)
            entry = Entry(
                File(0, path),
                lines + captions,
                kinds,
                [*map(_own_words, rows), *captions],
                original=original,
                other_label=next(filter(None, (row["other_label"] for row in rows)), None),
                voters=self._voters.get(path, ()),
            )
            together.setdefault(sets.get(path, path), []).append((doubts[0], entry))
        items = []
        for members in together.values():
            doubts, entries = map(list, zip(*sorted(members, key=itemgetter(0)), strict=True))
            groups = [[entry.file for entry in entries]] if len(entries) > 1 else []
            items.append(Item(KINDS[doubts[0][0]], entries, doubts[0], groups))
        return items if self._groups is None else _merged(items, self._groups._items())


def _start(finding: Mapping[Any, Any]) -> str:
    return f"{finding['finding']} {finding['score']:.2f}: "


def _own_words(finding: Mapping[Any, Any]) -> str:
    """Return the start of a finding's line, up to where it names another file or label."""
    label = finding["label"]
    return _start(finding) + (
        describe_label(label) if isinstance(label, str) else finding["detail"]
    )


class Styles(Findings):
    """The images that share a trait with their kind. The column `finding` names the trait."""

    _HEADING = "Styles"

    @property
    def summary(self) -> str:
        """A sentence for each trait."""
        return ". ".join(audit.style_lines(self._rows)) or "No styles"
