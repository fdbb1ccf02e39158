"""The page on which duplicate groups and findings are looked at, and files are kept or left out."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import pandas as pd

from cbir_spark.curation import decisions
from cbir_spark.files.paths import common_folder
from cbir_spark.report import pages
from cbir_spark.report.enlargements import Enlargement, Record, Request
from cbir_spark.report.gallery import Card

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
_SMALLEST_PREVIEW, _LARGEST_PREVIEW = 300, 900  # The side of a square with the same area.
_PIXELS_IN_A_BYTE = 4  # Of a usual preview, as a data URI.


class Room(NamedTuple):
    files: int
    screenful: int  # Files shown at once.
    preview_bytes: int


# A notebook cell may hold 10 MB, and a card takes up to 14 KB.
IN_A_CELL, IN_A_FILE = Room(400, 24, 3_000_000), Room(20_000, 120, 60_000_000)


class File(NamedTuple):
    source: int  # The number of its index.
    path: str


class Decision(NamedTuple):
    """What a result says of a file, until someone decides otherwise."""

    keep: bool
    content_hash: str | None
    copy_of: str | None  # The file that it is proved to add nothing to.

    def for_page(self) -> dict[str, str | None]:
        return {"content": self.content_hash, "copyOf": self.copy_of}


@dataclass(frozen=True)
class Entry:
    """A file's card."""

    file: File
    lines: Sequence[str]
    kinds: Sequence[str]  # Of KINDS.
    words: Sequence[str]  # For the filter. Unlike the lines, they name no other file or label.
    keep: bool = True
    is_best: bool = False
    original: File | None = None  # What it is a copy of.

    @property
    def stand_in(self) -> str | None:
        """The path of the file that is proved to make it redundant."""
        is_spare = not self.keep and "leak" not in self.kinds
        return self.original.path if self.original and is_spare else None


@dataclass(frozen=True)
class Item:
    """A group, or the findings on one file or on copies whose labels conflict."""

    heading: str
    entries: Sequence[Entry]
    doubt: tuple[int, float]  # Lower is more: a place in KINDS, and then anything.
    is_group: bool = False


def in_pages(items: Sequence[Item], room: Room) -> list[list[Item]]:
    """Divide the items into pages, the most doubtful first. No item is split between two."""
    found: list[list[Item]] = [[]]
    used = 0
    for item in sorted(items, key=lambda item: item.doubt):
        if used and used + len(item.entries) > room.files:
            found.append([])
            used = 0
        found[-1].append(item)
        used += len(item.entries)
    return found


def shown(items: Sequence[Item], room: Room) -> Iterator[Entry]:
    """Yield the entries that a page shows. A group that is larger than a page fills one."""
    return (entry for item in items for entry in item.entries[: room.files])


def requests(entries: Sequence[Entry], records: Mapping[File, Record], room: Room) -> list[Request]:
    """Ask for a preview of each distinct picture or pair. The fewer they are, the larger."""
    wanted: dict[tuple[str, ...], tuple[Record, Record | None]] = {}
    for entry in entries:
        image, original = records[entry.file], records.get(entry.original or entry.file)
        if image["thumbnail"] is not None:
            digests = tuple({one["content_hash"]: 0 for one in (original, image) if one})
            wanted.setdefault(digests, (image, original if len(digests) > 1 else None))
    paired = {digest for digests in wanted if len(digests) > 1 for digest in digests}
    pictures = {digest for digests in wanted for digest in digests}
    pixels = room.preview_bytes * _PIXELS_IN_A_BYTE
    side = round((pixels / max(len(pictures), 1)) ** 0.5)
    side = min(max(side, _SMALLEST_PREVIEW), _LARGEST_PREVIEW)
    found, read = [], set[str]()
    for digests, (image, original) in wanted.items():
        has_room = len(read) * side**2 < pixels
        if original or (has_room and digests[0] not in paired):
            found.append(Request(image, original, side * has_room))
            read.update(digests)
    return found


def page(
    items: Sequence[Item],
    records: Mapping[File, Record],
    enlarged: Sequence[tuple[Request, Enlargement]],
    exported: Mapping[File, Decision],
    groups: Sequence[Item],
    room: Room,
    whole_page: bool,
    **texts: str,
) -> str:
    """Render the review page.

    `records` also have size and modified. `exported` has a decision on these files or more.

    The `groups` are all of the result's, since a finding's file may be in one on another page.
    The texts are a title, a subtitle, the CSV's name, and a key for the decisions.
    """
    guarded = _guarded(groups, exported)
    keeps = {file: one.keep for file, one in exported.items()}
    keeps |= {one.file: one.keep for group in guarded for one in group}
    numbers = {file: number for number, file in enumerate(keeps)}
    comparisons = {
        (asked.original["content_hash"], asked.image["content_hash"]): found.comparison
        for asked, found in enlarged
        if asked.original
    }
    entries = list(shown(items, room))
    on_page = {entry.file for entry in entries}

    def facts(entry: Entry) -> dict[str, Any]:
        original = entry.original if entry.original in on_page else None
        pair = original and tuple(records[one]["content_hash"] for one in (original, entry.file))
        return {
            "file": numbers[entry.file],
            "kinds": entry.kinds,
            "proved": bool(entry.stand_in),
            "words": "\n".join([*entry.kinds, *entry.words]),
            "original": original and numbers[original],
            "comparison": comparisons.get(pair),  # type: ignore[arg-type]
        }

    previews = {digest: uri for _, found in enlarged for digest, uri in found.previews.items()}
    within = (total <= room.preview_bytes for total in accumulate(map(len, previews.values())))
    data = {
        "key": texts.pop("key"),
        "csvName": texts.pop("csv_name"),
        "screenful": room.screenful,
        "files": [
            {
                "path": file.path,
                "keep": keep,
                **(exported[file].for_page() if file in exported else {}),
                **(_picture(records[file]) if file in on_page else {}),
            }
            for file, keep in keeps.items()
        ],
        "keeps": decisions.KEEPS,
        "exported": len(exported),
        "groups": [[numbers[one.file] for one in group] for group in guarded],
        "items": [list(map(facts, shown([item], room))) for item in items],
        "previews": dict(one for one, fits in zip(previews.items(), within, strict=True) if fits),
    }
    kinds = {kind for entry in entries for kind in entry.kinds}
    return pages.render(
        "review.html",
        whole_page,
        # In a block, since a notebook runs the script once for each cell that shows a page.
        script=f"{{\n{pages.text_of('decisions_csv.js')}{pages.text_of('review.js')}}}",
        items=items,
        room=room,
        card=lambda entry: _card(entry, records[entry.file]),
        keeps=keeps,
        folder=common_folder([file.path for file in on_page]),
        kinds=[kind for kind in KINDS if kind in kinds],
        data=data,
        **texts,
    )


def _guarded(groups: Sequence[Item], exported: Mapping[File, Decision]) -> list[list[Entry]]:
    """Return, for each group with an exported file, those files and the others that are kept."""
    touched = (one for one in groups if any(entry.file in exported for entry in one.entries))
    return [[one for one in group.entries if one.keep or one.file in exported] for group in touched]


def key_of(items: Sequence[Item], *context: object) -> str:
    """Return the key under which the page stores its decisions.

    Decisions belong to one result. In another, a file that they rely on may be gone.
    """
    verdicts = [[(one.file, one.keep) for one in item.entries] for item in items]
    return hashlib.sha256(repr((context, verdicts)).encode()).hexdigest()[:16]


def _card(entry: Entry, record: Record) -> Card:
    from rich.filesize import decimal

    facts = [] if record["thumbnail"] is None else [f"{record['width']} × {record['height']}"]
    facts += [] if pd.isna(record["size"]) else [decimal(int(record["size"]))]
    dates: list[str] = (
        [] if pd.isna(record["modified"]) else [f"{pd.Timestamp(record['modified']):%F %R} UTC"]
    )
    lines = [" · ".join(facts), *dates, *entry.lines]
    return Card(entry.file.path, record, list(filter(None, lines)), "best" * entry.is_best)


def _picture(record: Record) -> dict[str, Any]:
    known = {
        "bytes": 0 if pd.isna(record["size"]) else int(record["size"]),
        "time": 0 if pd.isna(record["modified"]) else pd.Timestamp(record["modified"]).timestamp(),
    }
    if record["thumbnail"] is None:
        return known
    return known | {
        "hash": record["content_hash"],
        "size": [int(record["width"]), int(record["height"])],
        "box": [round(float(edge), 4) for edge in record["content_box"]],
        "border": record["border_colour"],
    }
