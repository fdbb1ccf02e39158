"""Drawing the area that two pictures share, and their matched keypoints."""

from collections.abc import Mapping, Sequence
from typing import Any

from cbir_spark.parts.shared_area import Outline, SharedArea
from cbir_spark.report import pages
from cbir_spark.report.gallery import Card

_HEIGHT, _GAP = 300, 20  # Of the drawing's pictures, and between them.
_WIDEST = 3 * _HEIGHT
_MOST_LINES = 60  # More would hide the pictures.


def in_shares(outline: Outline, image: Mapping[str, Any]) -> str:
    """Return an outline as SVG points, in shares of the image's sides."""
    return " ".join(f"{x / image['width']:.3f},{y / image['height']:.3f}" for x, y in outline)


def side_by_side(images: Sequence[Mapping[str, Any]], shared: SharedArea) -> dict[str, Any]:
    """Return what the template draws: each picture with its outline, and a line for each match."""
    pictures, ends, left = [], [], 0.0
    sides = (shared.query_outline, shared.query_points), (shared.outline, shared.points)
    for image, (outline, points) in zip(images, sides, strict=True):
        scale = min(_HEIGHT / image["height"], _WIDEST / image["width"])
        # A view holds the whole picture, and a thumbnail only what lies within its border.
        x, y, right, bottom = (0, 0, 1, 1) if image["view"] else image["content_box"]
        width, height = image["width"] * scale, image["height"] * scale
        placed = [
            [(round(left + x * scale), round(y * scale)) for x, y in one]
            for one in (outline, points)
        ]
        pictures.append(
            {
                "source": pages.data_uri(image["view"], "jpeg")
                if image["view"]
                else Card("", image).source,
                "box": [
                    round(side)
                    for side in (
                        left + x * width,
                        y * height,
                        (right - x) * width,
                        (bottom - y) * height,
                    )
                ],
                "outline": " ".join(f"{x},{y}" for x, y in placed[0]),
            }
        )
        ends.append(placed[1][:: 1 + len(points) // _MOST_LINES])
        left += width + _GAP
    lines = list(zip(*ends, strict=True))
    return {"size": (round(left - _GAP), _HEIGHT), "pictures": pictures, "lines": lines}
