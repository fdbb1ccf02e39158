"""What a review holds, whichever page shows it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# What needs a person's judgement most comes first, and what is proved last.
KINDS = (
    "label_doubtful",
    "label_conflict",
    "near",
    "unverified",
    "edited",
    "copy",
    "needs review",
    "blurred",
    "overexposed",
    "dark",
    "tiny",
    "blank",
    "unreadable",
    "changed",
    "gone",
    "leak",
    "review",
    "duplicate",
    "has companions",
    "resaved",
    "identical",
    "can be deleted",
)
FACTS = "content_hash", "size", "modified", "width", "height"


class File(NamedTuple):
    source: int  # The number of its index.
    path: str


@dataclass(frozen=True)
class Entry:
    """A file's card."""

    file: File
    lines: Sequence[str]
    kinds: Sequence[str]  # Of KINDS.
    words: Sequence[
        str
    ]  # For the filter: those parts of the lines that name no other file or label.
    keep: bool = True
    is_best: bool = False
    original: File | None = None  # What it is a copy of.
    is_lost: bool = False  # Whether the file has gone or changed since it was indexed.
    other_label: str | None = None  # The one that its neighbours or its copy have.
    voters: Sequence[tuple[str, str]] = ()  # The path and label of its nearest neighbours.

    @property
    def stand_in(self) -> str | None:
        """The path of the file that is proved to make it redundant."""
        is_spare = not self.keep and {"leak", "copy"}.isdisjoint(self.kinds)
        return self.original.path if self.original and is_spare else None

    @property
    def width(self) -> int:
        """The room that it takes, in plain cards."""
        return 2 if self.voters else 1


@dataclass(frozen=True)
class Item:
    """A group, or the findings on one file or on copies whose labels conflict."""

    heading: str
    entries: Sequence[Entry]
    doubt: tuple[int, float]  # Lower is more: a place in KINDS, and then anything.
    groups: Sequence[Sequence[File]] = ()  # Each must keep one of its files.


@dataclass(frozen=True)
class Contents:
    """A result, ready for review."""

    items: Sequence[Item]  # The most doubtful first.
    facts: Mapping[File, Mapping[str, Any]]  # Each file's FACTS.
    totals: str  # Until the page counts them itself.
    notes: Sequence[str]
    beside: Sequence[Item] = ()  # Another result's, whose groups and verdicts hold here too.
    verdicts: Mapping[File, Entry] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "verdicts", verdicts([*self.items, *self.beside]))

    @property
    def spans_indexes(self) -> bool:
        return any(file.source for file in self.facts)


def verdicts(items: Iterable[Item]) -> dict[File, Entry]:
    """A finding alone leaves a file in, and so does not undo a group's verdict on it."""
    found: dict[File, Entry] = {}
    for entry in (entry for item in items for entry in item.entries):
        if found.setdefault(entry.file, entry).keep and not entry.keep:
            found[entry.file] = entry
    return found
