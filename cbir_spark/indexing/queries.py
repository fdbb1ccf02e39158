"""Turning every kind of query into the statistics that the index stores, as indexing does."""

import io
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import ExifTags, Image

from cbir_spark.advice import option
from cbir_spark.arrays import Rows, concatenate, count, take
from cbir_spark.engines.choice import as_frame, collect_rows, is_spark_frame
from cbir_spark.engines.dataframes import DataFrame
from cbir_spark.engines.frame import PandasFrame
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import towers
from cbir_spark.features.embedding.cache import Tower
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.features.registry import ALWAYS_READ
from cbir_spark.files import fetching, listing, paths, reading
from cbir_spark.files.archives import members
from cbir_spark.files.archives.reader import ArchiveError
from cbir_spark.files.filesystems import Storage
from cbir_spark.indexing import row_builder
from cbir_spark.progress import Progress, metered, to_standard_error
from cbir_spark.search.index_view import IndexView, Sets
from cbir_spark.table import schema

MOST_QUERIES = 20_000  # The driver holds them all.


@dataclass(frozen=True)
class Indexed:
    """A query that is in the index. Its stored statistics are used, and its file is not read.

    Args:
        path: As the index holds it, or any path to the same file.

    Example:
        >>> hits = index.search(Indexed("photos/cat/original.jpg"))
    """

    path: str


@dataclass(frozen=True)
class Loaded:
    """Queries that have been read already."""

    rows: Rows


OneQuery: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Indexed"
Query: TypeAlias = "OneQuery | Iterable[OneQuery] | DataFrame | pd.DataFrame | Loaded"


def load(
    query: Query,
    storage: Storage,
    feature_sets: Sequence[FeatureSet] = (),
    snapshot: Snapshot | None = None,
    progress: Progress = to_standard_error,
) -> Rows:
    """Return one row per image, in which `path` is the query's name.

    An image that came from memory keeps its `content`, since no file holds that.
    """
    if isinstance(query, Loaded):
        return query.rows
    sets = list(dict.fromkeys([*ALWAYS_READ, *feature_sets]))
    columns = ["path", "content_hash", *(name for one in sets for name in one.fields)]
    contents: dict[str, bytes] = {}
    given: Any = query
    if (frame := as_frame(given)) and "content" not in frame.columns:
        given = frame.paths(MOST_QUERIES + 1)
        given = sorted(given) if is_spark_frame(query) else given  # Spark's rows have no order.
    if frame and is_spark_frame(given):
        check_count(len(frame.paths(MOST_QUERIES + 1)))
        build = partial(row_builder.to_batches, feature_sets=sets)
        parts = [_usable(collect_rows(given, build, schema.of(sets)).sort_by("path"), columns)]
    else:
        parts = []
        for is_indexed, run in groupby(
            enumerate(_items(given), 1), lambda item: isinstance(item[1], Indexed)
        ):
            if is_indexed:
                parts.append(_stored([item.path for _, item in run], snapshot, columns))
            else:
                parts.append(_described(list(run), storage, sets, columns, contents, progress))
    if not sum(map(count, parts)):
        raise CbirError("The query holds no image: name an image file, or a folder with some.")
    rows = concatenate(parts)
    firsts: dict[str, int] = {}
    for row, (path, digest) in enumerate(zip(rows["path"], rows["content_hash"], strict=True)):
        if rows["content_hash"][firsts.setdefault(path, row)] != digest:
            raise CbirError(f"Two different queries are both called {path}: rename one.")
    rows = take(rows, list(firsts.values()))
    return rows | {"content": np.array([contents.get(path) for path in rows["path"]], object)}


def load_for(view: IndexView, query: Query, needed: Sets, for_queries: Sets = ()) -> Rows:
    """Describe the queries of an index, which must hold the `needed` sets but not the others."""
    view.snapshot.check_holds(needed)
    sets = [*map(view.snapshot.as_stored, needed), *for_queries]
    computed = [one for one in sets if not one.is_supplied]
    rows = load(query, view.storage, computed, view.snapshot, view.progress)
    for one in (one for one in sets if one.is_supplied):
        rows |= _supplied(rows, list(one.fields), view)
    return rows


def _supplied(queries: Rows, columns: list[str], view: IndexView) -> Rows:
    """Return a user's own values: those of the same path, or else those of an identical file."""
    alike = view.collection.only("content_hash", queries["content_hash"])
    stored = alike.rows(["path", "content_hash", *columns])
    keys = sorted(zip(stored["path"], stored["content_hash"], range(count(stored)), strict=True))
    own = {(path, digest): row for path, digest, row in keys}
    identical, found = {digest: row for _, digest, row in reversed(keys)}, []
    for path, digest in zip(queries["path"], queries["content_hash"], strict=True):
        if digest not in identical:
            raise CbirError(
                f"The index holds your own vectors, and none for {path}: index it with its vector."
            )
        found.append(own.get((path, digest), identical[digest]))
    return {name: stored[name][found] for name in columns}


def _items(query: Any) -> Sequence[Any]:
    if isinstance(query, pd.DataFrame):
        if not {"path", "content"} <= set(query.columns):
            raise CbirError(
                "A DataFrame of images needs a `path` in each row, and may have `content`."
            )
        cells = zip(query["content"], query["content"].isna(), strict=True)
        contents = [b"" if is_null else _as_bytes(data) for data, is_null in cells]
        named = query.assign(path=query["path"].map(str, na_action="ignore"))  # Numbers will do.
        return [
            reading.Fetched(paths.respell(path), len(data), None, data)
            for path, data in zip(PandasFrame(named).paths(), contents, strict=True)
        ]
    is_one = isinstance(query, str | bytes | bytearray | np.ndarray) or not isinstance(
        query, Iterable
    )
    return [query] if is_one else list(query)


def _described(
    items: list[tuple[int, Any]],
    storage: Storage,
    sets: Sequence[FeatureSet],
    columns: list[str],
    contents: dict[str, bytes],
    progress: Progress,
) -> Rows:
    """Describe files and images. Add to `contents`, by name, those that came from memory."""
    jobs: list[fetching.Job] = []
    named = set()
    for number, item in items:
        if isinstance(item, str | os.PathLike):
            named.add(path := paths.canonical(item))
            jobs += _files_at(path, storage)
        else:
            fetched = item
            if not isinstance(item, reading.Fetched):
                fetched = reading.Fetched(f"image {number}", 0, None, _as_bytes(item))
            named.add(fetched.path)
            if isinstance(fetched.content, bytes):
                contents[fetched.path] = fetched.content
            jobs.append(fetched)
    check_count(len(jobs))
    for model in filter(None, (one.model for one in sets)):
        towers.convert(model, Tower.IMAGES, progress)  # As for the rows that it is compared with.
    batches = []
    with metered(progress, "Read", len(jobs), "queries") as meter:
        for batch in row_builder.to_batches(fetching.fetch(jobs, storage), sets):
            batches.append(batch)
            meter.add(len(batch))
    return _usable(pa.Table.from_batches(batches, schema.of(sets)), columns, named)


def _files_at(path: str, storage: Storage) -> list[listing.File]:
    """List a file, or a folder's files. An archive that is named counts as a folder."""
    candidates = [*paths.archives_above(path), *filter(paths.is_archive, [path])]
    if archive := members.find_archive(candidates, storage):
        try:
            entries = members.entries_of(archive, storage)
        except ArchiveError as error:
            raise CbirError(f"The query {path} cannot be used ({error}): replace it.") from error
        name = path.removeprefix(f"{archive[0]}/")
        inside = (f"{archive[0]}/{one}" for one in ([name] if name in entries else entries))
        files = [(member, 0, 0) for member in inside if paths.is_within(member, path)]
        is_there = bool(files)
    else:
        found = listing.list_files([path], storage)
        files, is_there = found.files, not (found.missing or found.unseen)
        path = next(iter(found.unseen), path)
    if not is_there:
        raise CbirError(f"The query {path} does not exist or cannot be opened: check the path.")
    return sorted(files)


def _usable(table: pa.Table, columns: list[str], named: Collection[str] = ()) -> Rows:
    """Return the images, passing over other files in a folder. A bad image is an error."""
    is_image = np.array(table["status"].to_pylist(), object) == schema.INDEXED
    if is_image.all():
        return schema.from_arrow(table.select(columns))
    for row in table.select(["path", "status", "reason"]).filter(~is_image).to_pylist():
        if row["status"] == schema.FAILED or row["path"] in named:
            raise CbirError(
                f"The query {row['path']} cannot be used ({row['reason']}): replace it or leave it "
                "out."
            )
    return schema.from_arrow(table.filter(is_image).select(columns))


def _stored(names: list[str], snapshot: Snapshot | None, columns: list[str]) -> Rows:
    if snapshot is None:
        raise CbirError("An indexed image can be named only together with its index.")
    check_count(len(names))
    wanted = [paths.spellings(name) for name in names]
    stored = [name for name in columns if name in schema.whole().names]
    rows = schema.from_arrow(snapshot.read(stored, ("path", [*chain(*wanted)])))
    rows |= {name: np.full(count(rows), None) for name in columns if name not in stored}
    position = {path: row for row, path in enumerate(rows["path"])}
    found = [next((position[path] for path in each if path in position), None) for each in wanted]
    if None in found:
        raise CbirError(
            f"{names[found.index(None)]} is not in the index: check the path, or query with the "
            "file itself."
        )
    return take(rows, found)


def _as_bytes(image: object) -> bytes:
    """Save an image as a lossless file, so that pixels in memory take the path that files do."""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, np.ndarray):
        image = _from_array(image)
    if not isinstance(image, Image.Image):
        raise CbirError(
            f"A query cannot be a {type(image).__name__}: give a path, bytes, a PIL image, an "
            "array or a DataFrame."
        )
    buffer, exif = io.BytesIO(), Image.Exif()
    try:
        image.load()
        exif[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
        kind = "TIFF" if image.mode in ("CMYK", "F", "I", "LAB", "YCbCr", "PA") else "PNG"
        image.copy().save(buffer, kind, exif=exif.tobytes(), compress_level=0)
    except (AssertionError, AttributeError, ValueError) as error:
        raise CbirError("The query image's file is closed: search while it is open.") from error
    except OSError as error:
        raise CbirError(f"The query image cannot be used ({error}): replace it.") from error
    return buffer.getvalue()


def _from_array(pixels: np.ndarray) -> Image.Image:
    if not (
        pixels.size
        and pixels.dtype.kind in "buif"
        and (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4)))
    ):
        raise CbirError(
            f"A query array of shape {pixels.shape} is not an image: use (height, width), with 3 "
            "or 4 channels last for colour."
        )
    is_fraction = pixels.dtype.kind in "bf" and pixels.max() <= 1
    white = 1 if is_fraction else 65535 if pixels.dtype == np.uint16 else 255
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise CbirError("A query array has values outside 0..1 and 0..255: scale it first.")
    levels = np.rint(pixels * np.float32(255 / white)).astype(np.uint8)
    return Image.fromarray(levels[..., 0] if levels.shape[2:] == (1,) else levels)


def check_count(queries: int) -> None:
    if queries > MOST_QUERIES:
        raise CbirError(
            f"A search takes at most {MOST_QUERIES:,} queries: split them, or index them and use "
            f"duplicates with {option('against')}."
        )
