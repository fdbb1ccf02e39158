"""Galleries of stored thumbnails."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from cbir_spark.engines.pool import in_threads
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.paths import is_uri
from cbir_spark.report import enlargements, pages
from cbir_spark.report.enlargements import Request

COLUMNS = ("content_hash", "thumbnail", "width", "height", "content_box", "border_colour")

# A card takes about 7 KB, and 14 KB at the very most. A notebook cell may hold 10 MB.
CARDS_IN_A_CELL, CARDS_IN_A_FILE = 400, 5000
_ENLARGED = 24  # The others enlarge their thumbnails.
_PREVIEW_SIDE, _PREVIEW_BYTES = 700, 2_000_000
_THREADS = 2  # Each may hold a whole picture.


@dataclass(frozen=True)
class Card:
    path: str
    image: Mapping[str, Any]  # Its COLUMNS.
    lines: Sequence[str] = ()
    badge: str = ""
    outline: str = ""  # SVG points, in shares of its sides.
    words: str = ""  # What a query by text shows in the place of a picture.

    @property
    def name(self) -> str:
        return short(self.path)

    @property
    def has_picture(self) -> bool:
        return self.image.get("thumbnail") is not None

    @property
    def facts(self) -> dict[str, Any]:
        """What a script needs to enlarge it."""
        return {
            "path": self.path,
            "hash": self.image["content_hash"],
            "size": [int(self.image["width"]), int(self.image["height"])],
            "box": [round(float(edge), 4) for edge in self.image["content_box"]],
            "border": self.image["border_colour"],
        }

    @property
    def source(self) -> str:
        return pages.data_uri(self.image["thumbnail"], "jpeg")

    @property
    def frame_style(self) -> str:
        """The thumbnail is squashed and has lost its border, so the page puts both back."""
        longer = max(self.image["width"], self.image["height"])
        width, height = (max(100 * self.image[side] / longer, 3) for side in ("width", "height"))
        border = self.image["border_colour"] or "none"
        return f"width:{width:.1f}%;height:{height:.1f}%;background:{border}"

    @property
    def picture_style(self) -> str:
        left, top, right, bottom = (100 * edge for edge in self.image["content_box"])
        return (
            f"left:{left:.1f}%;top:{top:.1f}%;width:{right - left:.1f}%;height:{bottom - top:.1f}%"
        )


@dataclass(frozen=True)
class Section:
    heading: str
    cards: Sequence[Card]
    in_pairs: bool = False

    def captioned(self, lines: Mapping[str, Sequence[str]]) -> "Section":
        """Add more lines under the cards of some paths."""
        cards = [replace(one, lines=[*one.lines, *lines.get(one.path, ())]) for one in self.cards]
        return replace(self, cards=cards)


def short(path: str) -> str:
    return "/".join(path.split("/")[-2:])


def in_words(p_value: float, verb: str = "come", rest: str = "this near") -> str:
    """Say how often chance gives a result, as in "1 in 4,000 unrelated images comes this near"."""
    if p_value > 0.5:
        return f"Most unrelated images {verb} {rest}"
    odds = "over a million" if p_value < 1e-6 else f"{float(f'{1 / p_value:.2g}'):,.0f}"
    return f"1 in {odds} unrelated images {verb}s {rest}"


def gallery(
    title: str, subtitle: str, sections: Sequence[Section], storage: Storage, whole_page: bool
) -> str:
    """Render a gallery. Only local files are read for it, since a store may be slow to refuse."""
    cards = (card for section in sections for card in section.cards if card.has_picture)
    local = (card for card in cards if card.image.get("content") or not is_uri(card.path))
    records = {card.image["content_hash"]: {**card.image, "path": card.path} for card in local}
    requests = [Request(one, None, _PREVIEW_SIDE) for one in islice(records.values(), _ENLARGED)]
    found = in_threads(lambda one: enlargements.enlarge([one], storage)[0], requests, _THREADS)
    previews = enlargements.within(found, _PREVIEW_BYTES)
    parts = {"title": title, "subtitle": subtitle, "sections": sections, "previews": previews}
    return pages.render(
        "gallery.html", whole_page, pages.script("viewer.js", "gallery.js"), **parts
    )
