"""The page on which duplicate groups and findings are looked at, and files are kept or left out."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from cbir_spark.curation import decisions
from cbir_spark.files.paths import common_folder
from cbir_spark.imaging import thumbnail
from cbir_spark.report import enlargements, pages
from cbir_spark.report.enlargements import Enlargement, Record, Request
from cbir_spark.report.gallery import Card
from cbir_spark.report.items import KINDS, Contents, Entry, File, Item

SCRIPTS = "viewer.js", "decisions.js", "review.js"
_STATIC_SCRIPTS = *SCRIPTS, "decisions_csv.js", "browser_store.js", "static_review.js"
_SMALLEST_PREVIEW, _LARGEST_PREVIEW = 300, 900  # The side of a square with the same area.
_PIXELS_IN_A_BYTE = 4  # Of a usual preview, as a data URI.
_VOTER_SIDE, _VOTER_QUALITY = 48, 60  # Ten of them then take about as many bytes as a card.


class Room(NamedTuple):
    files: int
    screenful: int  # Files shown at once.
    preview_bytes: int


# A notebook cell may hold 10 MB, and a card takes up to 14 KB.
IN_A_CELL, IN_A_FILE = Room(400, 24, 3_000_000), Room(20_000, 120, 60_000_000)


def in_pages(items: Sequence[Item], room: Room) -> list[list[Item]]:
    """Divide the items into pages. No item is split between two."""
    found: list[list[Item]] = [[]]
    used = 0
    for item in items:
        size = sum(entry.width for entry in item.entries)
        if used and used + size > room.files:
            found.append([])
            used = 0
        found[-1].append(item)
        used += size
    return found


def shown(items: Iterable[Item], room: Room) -> Iterator[Entry]:
    """Yield the entries that a page shows. A group that is larger than a page fills one."""
    return (entry for item in items for entry in item.entries[: room.files])


def pictured(items: Iterable[Item], room: Room) -> set[File]:
    """Return the files whose thumbnails these items show."""
    entries = list(shown(items, room))
    voters = {File(0, path) for entry in entries for path, _ in entry.voters}
    return {entry.file for entry in entries} | voters


@dataclass(frozen=True)
class Drawn:
    """Some items, with all that their cards show."""

    contents: Contents
    items: Sequence[Item]
    records: Mapping[File, Record]  # The enlargements' COLUMNS, for the `pictured`.
    room: Room
    folder: str  # Paths are shown from here.

    def keeps(self, entry: Entry) -> bool:
        return self.contents.verdicts[entry.file].keep

    def card(self, entry: Entry) -> Card:
        lines = [*_described(self.contents.facts[entry.file]), *filter(None, entry.lines)]
        return Card(entry.file.path, self.records[entry.file], lines, "best" * entry.is_best)

    def voters(self, entry: Entry) -> Iterator[tuple[str, str, str]]:
        """Yield each one's path, label and small picture."""
        for path, label in entry.voters:
            if stored := self.records[File(0, path)]["thumbnail"]:
                small = thumbnail.load(stored).resize((_VOTER_SIDE, _VOTER_SIDE))
                yield path, label, pages.data_uri(thumbnail.encode(small, _VOTER_QUALITY), "jpeg")

    def requests(self) -> list[Request]:
        """Ask for a preview of each distinct picture or pair. The fewer they are, the larger."""
        wanted: dict[tuple[str, ...], tuple[Record, Record | None]] = {}
        for entry in shown(self.items, self.room):
            image, original = (
                self.records[entry.file],
                self.records.get(entry.original or entry.file),
            )
            if image["thumbnail"] is not None:
                both = (one for one in (original, image) if one and one["thumbnail"] is not None)
                digests = tuple({one["content_hash"]: 0 for one in both})
                wanted.setdefault(digests, (image, original if len(digests) > 1 else None))
        paired = {digest for digests in wanted if len(digests) > 1 for digest in digests}
        pictures = {digest for digests in wanted for digest in digests}
        pixels = self.room.preview_bytes * _PIXELS_IN_A_BYTE
        side = round((pixels / max(len(pictures), 1)) ** 0.5)
        side = min(max(side, _SMALLEST_PREVIEW), _LARGEST_PREVIEW)
        found, read = [], set[str]()
        for digests, (image, original) in wanted.items():
            has_room = len(read) * side**2 < pixels
            if original or (has_room and digests[0] not in paired):
                found.append(Request(image, original, side * has_room))
                read.update(digests)
        return found


@dataclass(frozen=True)
class Script:
    """What the page's script is told of some items. It decides about the `exported` files."""

    contents: Contents
    items: Sequence[Item]
    exported: Iterable[File]
    room: Room

    @cached_property
    def _entries(self) -> list[Entry]:
        return list(shown(self.items, self.room))

    @cached_property
    def folder(self) -> str:
        return common_folder([entry.file.path for entry in self._entries])

    @property
    def kinds(self) -> list[str]:
        """Those of the filter, which has "changed" in any case."""
        held = {kind for entry in self._entries for kind in entry.kinds} - {"changed"}
        return [kind for kind in KINDS if kind in held]

    def data(self, comparisons: Mapping[tuple[str, str], Any]) -> dict[str, Any]:
        """`comparisons` go by the content hashes of an original and its copy."""
        contents, exported = self.contents, dict.fromkeys(self.exported)
        # A finding's file may be in a group on another page.
        every = (group for item in (*contents.items, *contents.beside) for group in item.groups)
        groups = [group for group in every if any(file in exported for file in group)]
        files = exported | dict.fromkeys(file for group in groups for file in group)
        numbers = {file: number for number, file in enumerate(files)}

        def of_entry(entry: Entry, heading: str) -> dict[str, Any]:
            original, facts = entry.original if entry.original in exported else None, contents.facts
            pair = original and (facts[original]["content_hash"], facts[entry.file]["content_hash"])
            return {
                "file": numbers[entry.file],
                "kinds": entry.kinds,
                "proved": bool(entry.stand_in),
                "words": "\n".join([heading, *_described(facts[entry.file]), *entry.words]),
                "original": original and numbers[original],
                "otherLabel": entry.other_label,
                "comparison": pair and comparisons.get(pair),
            }

        return {
            "screenful": self.room.screenful,
            "folder": self.folder,
            "files": list(map(self._of_file, files)),
            "exported": len(exported),
            "groups": [[numbers[file] for file in group] for group in groups],
            "items": [
                [of_entry(entry, item.heading) for entry in shown([item], self.room)]
                for item in self.items
            ],
        }

    def _of_file(self, file: File) -> dict[str, Any]:
        verdict, facts = self.contents.verdicts[file], self.contents.facts[file]
        flags = {
            "isOther": file.source,
            "isLost": verdict.is_lost,
            "needsReview": "needs review" in verdict.kinds,
        }
        return {
            "path": file.path,
            "keep": verdict.keep,
            "content": facts["content_hash"],
            "copyOf": verdict.stand_in,
            "bytes": 0 if pd.isna(facts["size"]) else int(facts["size"]),
            "time": 0
            if pd.isna(facts["modified"])
            else pd.Timestamp(facts["modified"]).timestamp(),
            **{name: True for name, is_set in flags.items() if is_set},
        }


def page(
    script: Script,
    drawn: Drawn,
    enlarged: Sequence[tuple[Request, Enlargement]],
    whole_page: bool,
    **texts: str,
) -> str:
    """Render a static page. The texts are its title, subtitle, CSV's name, and decisions' key."""
    comparisons = {
        (asked.original["content_hash"], asked.image["content_hash"]): found.comparison
        for asked, found in enlarged
        if asked.original
    }
    data = script.data(comparisons) | {
        "key": texts.pop("key"),
        "csvName": texts.pop("csv_name"),
        "keeps": decisions.KEEPS,
        "previews": enlargements.within((one for _, one in enlarged), script.room.preview_bytes),
    }
    parts = {"contents": script.contents, "drawn": drawn, "kinds": script.kinds, "data": data}
    return pages.render("review.html", whole_page, pages.script(*_STATIC_SCRIPTS), **parts, **texts)


def key_of(items: Sequence[Item], *context: object) -> str:
    """Return the key under which a static page stores its decisions.

    Decisions belong to one result. In another, a file that they rely on may be gone.
    """
    verdicts = [[(one.file, one.keep) for one in item.entries] for item in items]
    return hashlib.sha256(repr((context, verdicts)).encode()).hexdigest()[:16]


def _described(facts: Record) -> list[str]:
    """Return a card's first lines: the file's dimensions, size and time."""
    from rich.filesize import decimal

    sizes: list[str] = [] if pd.isna(facts["width"]) else [f"{facts['width']} × {facts['height']}"]
    sizes += [] if pd.isna(facts["size"]) else [decimal(int(facts["size"]))]
    lines: list[str] = [" · ".join(sizes)] if sizes else []
    if not pd.isna(facts["modified"]):
        lines.append(f"{pd.Timestamp(facts['modified']):%F %R} UTC")
    return lines
