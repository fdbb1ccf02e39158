"""The results of `audit`."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from cbir_spark.api.groups import Duplicates
from cbir_spark.api.reviews import Reviewed
from cbir_spark.curation import audit
from cbir_spark.curation.finding import LABEL_COLUMNS, Finding, describe_label
from cbir_spark.errors import CbirError
from cbir_spark.options import as_list
from cbir_spark.report.gallery import short
from cbir_spark.report.items import KINDS, Entry, File, Item
from cbir_spark.search.index_view import IndexView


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

    def only(self, findings: str | Iterable[str]) -> Self:
        """Return the rows of some kinds of finding.

        Args:
            findings: Their names.

        Example:
            >>> faint = index.audit().only(["dark", "blank"])
        """
        some, is_wanted = copy.copy(self), self._rows["finding"].isin(as_list(findings))
        some._rows = self._rows[is_wanted].reset_index(drop=True)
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
