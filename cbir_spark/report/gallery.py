"""Galleries of stored thumbnails."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cbir_spark.report import pages

COLUMNS = ("thumbnail", "width", "height", "content_box", "border_colour")

# A card takes about 7 KB, and 14 KB at the very most. A notebook cell may hold 10 MB.
CARDS_IN_A_CELL, CARDS_IN_A_FILE = 400, 5000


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


def gallery(title: str, subtitle: str, sections: Sequence[Section], whole_page: bool) -> str:
    return pages.render(
        "gallery.html", whole_page, title=title, subtitle=subtitle, sections=sections
    )
