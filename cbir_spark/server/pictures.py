"""Serving indexed images. Nothing is opened but an indexed path, nor sent but its indexed bytes."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from cbir_spark.copies import inspection
from cbir_spark.errors import BadImageError, UnreadableError
from cbir_spark.imaging import thumbnail
from cbir_spark.imaging.decode import View, decode
from cbir_spark.imaging.formats import decoding, open_image
from cbir_spark.server.refusals import Cause, RefusedError
from cbir_spark.server.versions import Served

LARGEST_SIDE = 4096  # Of a square with the same area.
_QUALITY = 95

Record = dict[str, Any]


def record(served: Served, path: str, columns: Sequence[str]) -> Record:
    """Go by the latest version, so that an excluded image is refused at once."""
    if (found := served.latest().records([path], columns).get(path)) is None:
        raise not_indexed(path)
    return found


def not_indexed(path: str) -> RefusedError:
    return RefusedError(
        Cause.NOT_INDEXED, f"{path} is not in the index: give a path that it holds."
    )


def content(served: Served, path: str) -> tuple[bytes, str]:
    """Return an image's file, and its media type."""
    stored = record(served, path, ["content_hash", "format"])
    try:
        data = inspection.read_intact(path, stored["content_hash"], served.view.storage)
    except UnreadableError as error:
        raise RefusedError(Cause.FILE_UNAVAILABLE, f"{path} cannot be shown: {error}.") from error
    Image.init()
    kind = Image.MIME.get("JPEG" if stored["format"] == "MPO" else stored["format"], "")
    return data, kind if kind.startswith("image/") else "application/octet-stream"


def area_of(data: bytes) -> int:
    """Return the pixels that a file's header states."""
    with decoding():
        width, height = open_image(data, "").size
    return width * height


def upright(data: bytes, side: int) -> tuple[Image.Image, int]:
    """Return a picture in sRGB, of at most `side`² pixels, and its original width."""
    view = View(min(side, round(area_of(data) ** 0.5)))
    picture = decode(data, "", [view])
    return picture.views[view], picture.width


def as_jpeg(data: bytes, side: int) -> bytes:
    """Return a picture as any browser shows it, whatever its format."""
    try:
        return thumbnail.encode(upright(data, side)[0], _QUALITY)
    except BadImageError as error:
        raise RefusedError(
            Cause.FILE_UNAVAILABLE, f"It cannot be decoded here: {error}."
        ) from error
