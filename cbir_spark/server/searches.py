"""Turning a request into a search."""

from contextlib import suppress
from dataclasses import fields
from typing import Any

from pydantic import ConfigDict, Field, create_model

from cbir_spark.api.hits import Hits
from cbir_spark.api.options import SearchOptions
from cbir_spark.errors import BadImageError, CbirError
from cbir_spark.features.keypoints.records import KEYPOINT_SET
from cbir_spark.files.reading import Fetched
from cbir_spark.indexing.queries import Indexed
from cbir_spark.methods import registry
from cbir_spark.parts.part_rows import corners_of
from cbir_spark.server import pictures
from cbir_spark.server.catalogue import Filters, Marks
from cbir_spark.server.refusals import Cause, RefusedError
from cbir_spark.server.versions import Served, Use

MOST_MEGAPIXELS, MOST_QUERIES = 50, 100
_CROPPED_FROM = 2048  # The side of a square. A box of a tenth of that still fills a working image.

# A profile is a file on this machine, which no request may name.
_OPTIONS = {
    one.name: one
    for one in fields(SearchOptions)
    if one.metadata["about"].kind.flag_type and one.name != "profile"
}
_HELP = {name: one.metadata["about"].help for name, one in _OPTIONS.items()} | {
    "box": "Only this area of the query: its left, top, right and bottom, in pixels."
}


class _Asked(Filters):
    model_config = ConfigDict(extra="forbid")  # A misspelt option must not go unnoticed.
    path: list[str] = Field([], description="Look for this indexed image. Repeatable.")


def _declared(name: str) -> Any:
    kind = _OPTIONS[name].metadata["about"].kind.flag_type
    return kind | None, Field(None, description=_HELP[name])


Parameters: Any = create_model(
    "Search", __base__=_Asked, **{one: _declared(one) for one in _OPTIONS}
)


def methods_of(served: Served) -> list[str]:
    """Return the ways in which this version can be searched by a picture."""
    ranking = [name for name, one in registry.METHODS.items() if served.holds(one.feature_sets)]
    return [*ranking, "copies", *["parts"] * served.holds([KEYPOINT_SET])]


def search(served: Served, asked: Any, upload: bytes, marks: Marks) -> Hits:
    options = {name: value for name in _OPTIONS if (value := getattr(asked, name)) is not None}
    if max(len(asked.path), 1) * max(len(asked.text or ()), 1) > MOST_QUERIES:
        raise RefusedError(Cause.TOO_LARGE, f"A request may hold {MOST_QUERIES} queries: split it.")
    if not (upload or asked.path or asked.text):
        raise CbirError("There is nothing to look for: send an image, or give `text` or `path`.")
    images = images_of(served, asked.path, upload, needs_pixels=asked.box is not None)
    if asked.box is not None and not asked.parts:
        images = [cropped(one, options["box"]) for one in images]
        del options["box"]
    if (chosen := served.catalogue.chosen(asked, marks)) is not None:
        targets = served.view.narrowed(options.get("where"))
        options["where"] = targets.only("path", served.catalogue.paths[chosen])
    return served.search(images or None, **options)


def use_of(asked: Any) -> Use:
    """Return the options that decide what a search needs in memory."""
    if asked.text:
        return (("text", "a"),)
    names = ("method", "copies", "parts")
    return tuple((name, value) for name in names if (value := getattr(asked, name)))


def images_of(served: Served, paths: list[str], upload: bytes, needs_pixels: bool) -> list[Any]:
    """A path stands for its stored row, unless its own pixels are needed and can be read."""
    images: list[Any] = [_checked(upload)] if upload else []
    for path in paths:
        if path not in served.catalogue.paths:
            raise pictures.not_indexed(path)
        images.append(Indexed(path))
        if needs_pixels:
            with suppress(RefusedError):
                content = pictures.content(served, path)[0]
                images[-1] = Fetched(path, len(content), None, content)
    return images


def _checked(upload: bytes) -> bytes:
    try:
        area = pictures.area_of(upload)
    except BadImageError as error:
        raise CbirError(
            f"The body cannot be used ({error}): send an image file's own bytes, with no form or "
            "JSON around them."
        ) from error
    if area > MOST_MEGAPIXELS * 1e6:
        raise RefusedError(
            Cause.TOO_LARGE, f"A query may have {MOST_MEGAPIXELS} megapixels: reduce it."
        )
    return upload


def cropped(image: bytes | Fetched | Indexed, box: str) -> Any:
    corners = corners_of(box)
    if isinstance(image, Indexed):
        raise RefusedError(
            Cause.FILE_UNAVAILABLE, f"A box needs {image.path}, which cannot be read."
        )
    content = image.content if isinstance(image, Fetched) else image
    assert isinstance(content, bytes)
    picture, width = pictures.upright(content, _CROPPED_FROM)
    left, top, right, bottom = (round(edge * picture.width / width) for edge in corners)
    if left >= picture.width or top >= picture.height:
        raise CbirError(f"The box {box} lies outside the picture: give its own pixels.")
    ends = min(max(right, left + 1), picture.width), min(max(bottom, top + 1), picture.height)
    return picture.crop((left, top, *ends))
