"""What the review page shows of a file when it is enlarged, alone or beside its copy."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cbir_spark.arrays import Integers
from cbir_spark.copies import inspection
from cbir_spark.copies.copy_match import CopyMatch, Shape
from cbir_spark.copies.pages import ink_layout
from cbir_spark.copies.verification import thumbnails
from cbir_spark.copies.verification.worst_place import Overlay
from cbir_spark.errors import BadImageError, UnreadableError
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging import thumbnail
from cbir_spark.imaging.decode import SIDE, View, decode
from cbir_spark.imaging.filters import one_thread
from cbir_spark.report import pages

COLUMNS = ("border_colour", *thumbnails.COLUMNS)
Record = Mapping[str, Any]  # The path and the COLUMNS.

# Sides are those of a square with the same area.
_COMPARED_SIDE = 1400  # A scanned page's digits are still some ten pixels high.
_THUMBNAIL_SIDE = 2 * SIDE
_CLOSE_UP, _CLOSE_UP_QUALITY = 80, 85


class Request(NamedTuple):
    image: Record
    original: Record | None  # What to compare it with.
    side: int  # Of the previews. With 0, the files are not read.


class Enlargement(NamedTuple):
    previews: dict[str, str]  # Data URIs, by content hash.
    # `alignment`: an SVG matrix from the original's pixels to the image's. `place`: in the former.
    # `closeUps`: of that place in each, if both files were read.
    comparison: dict[str, Any] | None


@one_thread()
def enlarge(requests: Sequence[Request], storage: Storage) -> list[Enlargement]:
    """Enlarge each file. One that cannot be read, or has changed, is left to its thumbnail."""
    found = []
    pictures: dict[str, Integers | None] = {}
    for image, original, side in requests:
        both = {one["content_hash"]: one for one in (original, image) if one}
        wanted = _COMPARED_SIDE if original else side
        new = {
            digest: _read(record, wanted, storage) if side else None
            for digest, record in both.items()
            if digest not in pictures
        }
        previews = {digest: _preview(one, side) for digest, one in new.items() if one is not None}
        held = {digest: (pictures | new)[digest] for digest in both}
        comparison = _compared(original, image, *held.values()) if original else None
        found.append(Enlargement(previews, comparison))
        pictures = held if original else {}  # The next is likely to share its original.
    return found


def _read(record: Record, side: int, storage: Storage) -> Integers | None:
    with suppress(BadImageError, UnreadableError):
        content = inspection.read_intact(record["path"], record["content_hash"], storage)
        view = View(min(side, round(Shape.of(record).area ** 0.5)))
        return np.asarray(decode(content, record["path"], [view]).views[view])
    return None


def _preview(picture: Integers, side: int) -> str:
    image = Image.fromarray(picture)
    scale = side / (image.width * image.height) ** 0.5
    image.thumbnail((max(image.width * scale, 1), max(image.height * scale, 1)))
    return pages.data_uri(thumbnail.encode(image), "jpeg")


def _compared(
    original: Record, image: Record, first: Integers | None, second: Integers | None
) -> dict[str, Any] | None:
    one, other = dict(original), dict(image)
    if not isinstance(match := thumbnails.verify(one, other), CopyMatch):
        back = thumbnails.verify(other, one) or ink_layout.align(other, one)
        if not isinstance(back, CopyMatch):
            return None
        match = back.reversed()
    if first is None or second is None:
        overlay, is_read = Overlay.of(_restored(original), _restored(image), match), False
    else:
        overlay, is_read = Overlay.of(first, second, match), True
    place = overlay.worst_place()
    return {
        "alignment": overlay.alignment[:2].T.ravel().round(6).tolist(),
        "place": [round(place[0] * original["width"]), round(place[1] * original["height"])],
        "closeUps": [_close_up(one, place) for one in (overlay.first, overlay.second) if is_read],
    }


def _restored(record: Record) -> Integers:
    """Return the thumbnail at its picture's own aspect, and within its border."""
    shape = Shape.of(record)
    scale = _THUMBNAIL_SIDE / shape.area**0.5
    size = max(round(shape.width * scale), 1), max(round(shape.height * scale), 1)
    return np.asarray(thumbnail.with_border(thumbnail.load(record["thumbnail"]), record, size))


def _close_up(picture: Integers, place: tuple[float, float]) -> str:
    left, top = (
        max(min(round(share * side) - _CLOSE_UP // 2, side - _CLOSE_UP), 0)
        for share, side in zip(place, picture.shape[1::-1], strict=True)
    )
    window = np.ascontiguousarray(picture[top : top + _CLOSE_UP, left : left + _CLOSE_UP])
    return pages.data_uri(thumbnail.encode(window, _CLOSE_UP_QUALITY), "jpeg")
