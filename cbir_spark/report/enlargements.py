"""What a page shows of a file when it is enlarged, alone or beside its copy."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, compress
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
from cbir_spark.imaging import frames, thumbnail
from cbir_spark.imaging.decode import SIDE, View, decode
from cbir_spark.imaging.filters import one_thread
from cbir_spark.report import pages

COLUMNS = ("border_colour", "frames", *thumbnails.COLUMNS)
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
    previews: dict[str, str]  # Data URIs, by content hash, with # and the number of a later frame.
    # `alignment`: an SVG matrix from the original's pixels to the image's. `place`: in the former.
    # `closeUps`: of that place in each, if both files were read. `frame`: the one that is compared.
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
        frame, later = _later_frame(both.values(), storage) if original and side else (0, [])
        for digest, picture in zip(both, later, strict=False):
            previews[f"{digest}#{frame}"] = _preview(picture, side)
        comparison = _compared(original, image, *(later or held.values())) if original else None
        found.append(Enlargement(previews, comparison and comparison | {"frame": frame}))
        pictures = held if original else {}  # The next is likely to share its original.
    return found


def within(found: Iterable[Enlargement], most_bytes: int) -> dict[str, str]:
    """Return as many of the first previews as fit."""
    previews = {key: uri for one in found for key, uri in one.previews.items()}
    fits = (total <= most_bytes for total in accumulate(map(len, previews.values())))
    return dict(compress(previews.items(), fits))


def _content(record: Record, storage: Storage) -> bytes:
    """A query that came from memory has its own."""
    known: bytes | None = record.get("content")
    return known or inspection.read_intact(record["path"], record["content_hash"], storage)


def _read(record: Record, side: int, storage: Storage) -> Integers | None:
    with suppress(BadImageError, UnreadableError):
        view = View(min(side, round(Shape.of(record).area ** 0.5)))
        return np.asarray(decode(_content(record, storage), record["path"], [view]).views[view])
    return None


def _later_frame(pair: Collection[Record], storage: Storage) -> tuple[int, list[Integers]]:
    """Return the frame in which two files differ most, and unless it is the first, both of them."""
    if all(one["frames"] > 1 for one in pair):
        with suppress(BadImageError, UnreadableError):
            number, both = frames.most_different(*(_content(one, storage) for one in pair))
            for one in both:
                one.thumbnail((_COMPARED_SIDE, _COMPARED_SIDE))
            return number, list(map(np.asarray, both)) if number else []
    return 0, []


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
