"""Where images come from: listed files, files that Spark reads, or a DataFrame."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from cbir_spark.advice import option
from cbir_spark.engines.spark import frames, transfer
from cbir_spark.engines.spark.types import DataFrame, SparkSession
from cbir_spark.errors import CbirError
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.files import fetching, listing, paths, reading
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.paths import is_archive
from cbir_spark.imaging import formats
from cbir_spark.indexing import archive_members, chunks, named_files, row_builder
from cbir_spark.indexing.inventory import Inventory, under
from cbir_spark.table import schema

Sets = Sequence[FeatureSet]
Found = TypeVar("Found")

_LITERALS_AT_ONCE = 5000
_BYTES_LISTED_HERE, _SEEKABLE = 2**30, (".tar", ".zip", ".parquet")


class Source(Inventory, ABC):
    largest_chunk: int | None = None

    @abstractmethod
    def rows(self, files: pd.DataFrame, sets: Sets, cores: int, isolated: bool) -> DataFrame:
        """Table rows for some of the files. Each action on the result decodes them again."""

    def add_members(self, stored: pd.DataFrame, exclusions: Exclusions, retry_failed: bool) -> None:
        """For an index that opens archives."""
        for path in filter(is_archive, self.files.index[~self.excluded(exclusions)]):
            raise CbirError(
                f"The archive {path} can be opened only where it lies: name it by its path, with "
                f"no `content` and no {option('read_with_spark')}."
            )


class _ReadByWorkers(Source):
    """They read only what has changed."""

    reads_any_path = True
    _spark: SparkSession
    _storage: Storage

    def rows(self, files: pd.DataFrame, sets: Sets, cores: int, isolated: bool) -> DataFrame:
        listing.wait_out_clock_tick(int(files["modified"].max()))
        storage = self._storage

        def index_files(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for task in frames.items(batches):
                yield from row_builder.to_batches(fetching.fetch(task, storage), sets, isolated)

        tasks = frames.tasks(self._spark, chunks.tasks(files, cores, sum(one.work for one in sets)))
        return tasks.mapInArrow(index_files, transfer.spark_schema(schema.of(sets)))

    def add_members(self, stored: pd.DataFrame, exclusions: Exclusions, retry_failed: bool) -> None:
        archive_members.add_members(self, stored, exclusions, retry_failed, self._list_archives)

    def _list_archives(self, archives: list[str]) -> list[archive_members.Listed]:
        return self._on_workers(archive_members.list_contents, archives)

    def _on_workers(self, function: Callable[..., list[Found]], names: list[str]) -> list[Found]:
        if not names:
            return []
        size = -(-len(names) // frames.task_count(self._spark, len(names)))
        parts = [names[start : start + size] for start in range(0, len(names), size)]
        done = frames.parallel_map(self._spark, partial(function, storage=self._storage), parts)
        return [found for part in done for found in part]


class ListedFiles(_ReadByWorkers):
    """The driver lists."""

    def __init__(
        self, spark: SparkSession, roots: Sequence[str], storage: Storage, index_folder: str | None
    ) -> None:
        found = listing.list_files(roots, storage, index_folder)
        self._spark, self._storage = spark, storage
        self.roots, self.missing, self.unseen = roots, found.missing, found.unseen
        self.links = found.links
        files = pd.DataFrame(found.files, columns=["path", "size", "modified"])
        self.files = files.set_index("path")

    def _list_archives(self, archives: list[str]) -> list[archive_members.Listed]:
        """A job takes longer to start than the headers of a few local archives take to read."""
        is_few = self.files["size"][archives].sum() <= _BYTES_LISTED_HERE
        if is_few and all(path.startswith("/") and path.endswith(_SEEKABLE) for path in archives):
            return archive_members.list_contents(archives, self._storage)
        return super()._list_archives(archives)


class PathFrame(_ReadByWorkers):
    """Rows of `path`, whose sizes and times the workers look up. It never removes a file's row."""

    def __init__(self, frame: DataFrame, storage: Storage) -> None:
        self._spark, self._storage = frame.sparkSession, storage
        names = sorted(set(map(named_files.spelt, named_paths(frame))))
        rows = self._on_workers(named_files.look_up, names)
        self.files = pd.DataFrame(rows, columns=["path", "size", "modified", "job"]).set_index(
            "path"
        )


class BinaryFiles(Source):
    """Spark lists and reads, with its own credentials."""

    largest_chunk = _LITERALS_AT_ONCE

    def __init__(
        self, spark: SparkSession, roots: Sequence[str], storage: Storage, index_folder: str | None
    ) -> None:
        found = {root: frames.binary_files(spark, root) for root in listing.outermost(roots)}
        self.roots, self.missing = roots, [root for root, frame in found.items() if frame is None]
        time, uri = "unix_millis(modificationTime) AS modified", "_metadata.file_path AS uri"
        columns = "path", "length AS size", time, uri
        self._frames = [
            frame.selectExpr(*columns, "content") for frame in found.values() if frame is not None
        ]
        tables = [transfer.to_pandas(frame.drop("content")) for frame in self._frames]
        files = pd.concat(tables or [pd.DataFrame(columns=["path", "size", "modified", "uri"])])
        files.index = pd.Index([paths.respell(path) for path in files.pop("path")], name="path")
        self.files = files[~under(files, [index_folder] if index_folder else [])]

    def covers(self, stored: pd.DataFrame) -> pd.Series:
        """Spark's listing passes over empty files, and names that start with _ or a dot."""
        prefixes = [paths.as_prefix(root) for root in self.roots]
        name = re.compile(f"(?:{'|'.join(map(re.escape, prefixes))})(?:.*/)?[_.]", re.DOTALL)
        hidden = [bool(name.match(path)) for path in stored.index]
        return super().covers(stored) & ~np.array(hidden, bool) & (stored["size"] > 0)

    def rows(self, files: pd.DataFrame, sets: Sets, cores: int, isolated: bool) -> DataFrame:
        listing.wait_out_clock_tick(int(files["modified"].max()))
        # Only a filter of literals on the file's URI keeps Spark from reading all the others.
        fits = files["size"] <= formats.MAX_FILE_BYTES
        parts = []
        for chosen, content in ((files[fits], "content"), (files[~fits], "CAST(NULL AS binary)")):
            wanted = f"uri IN ({', '.join(map(frames.literal, chosen['uri']))})"
            columns = "path", "size", "modified", f"{content} AS content"
            parts += [one.where(wanted).selectExpr(*columns) for one in self._frames if len(chosen)]
        return describe_contents(reduce(lambda one, other: one.union(other), parts), sets, isolated)


class ContentFrame(Source):
    """Rows of `path` and `content`. With no listing, it adds and updates, and never removes."""

    def __init__(self, frame: DataFrame) -> None:
        self._frame = contents(frame)
        hashed = "sha2(coalesce(content, X''), 256) AS content_hash"
        seen = transfer.to_pandas(self._frame.selectExpr("path AS given", "size", hashed))
        seen["path"] = pd.Series([paths.respell(path) for path in seen["given"]], dtype=object)
        self._has_repeats = bool(seen["path"].duplicated().any())
        seen = seen.drop_duplicates(["path", "content_hash"])
        if len(clashes := seen["path"][seen["path"].duplicated()]):
            raise CbirError(
                f"The DataFrame holds different contents for {clashes.iloc[0]}: keep one row for "
                "each path."
            )
        self.files = seen.set_index("path")

    def rows(self, files: pd.DataFrame, sets: Sets, cores: int, isolated: bool) -> DataFrame:
        rows = describe_contents(frames.keep(self._frame, "path", files["given"]), sets, isolated)
        return rows.dropDuplicates(["path"]) if self._has_repeats else rows


def has_contents(frame: DataFrame | pd.DataFrame) -> bool:
    return "content" in frame.columns


def named_paths(frame: DataFrame) -> list[str]:
    _check(frame, {"path": "string"})
    return list(transfer.to_arrow(frame.select("path"))["path"].to_pylist())


def _check(frame: DataFrame, types: dict[str, str]) -> None:
    if not types.items() <= dict(frame.dtypes).items():
        raise CbirError(
            "A DataFrame of images needs a string column `path`, and unless that names their "
            "files, a binary column `content`."
        )
    if frame.isStreaming:
        raise CbirError("The DataFrame is a stream: pass each of its batches, with foreachBatch.")
    if not frame.where("path IS NULL").isEmpty():
        raise CbirError("The DataFrame has rows whose `path` is null: give each image a name.")


def contents(frame: DataFrame) -> DataFrame:
    """A user's DataFrame of images as `describe_contents` takes it."""
    _check(frame, {"path": "string", "content": "binary"})
    size = "CAST(coalesce(length(content), 0) AS bigint) AS size"
    return frame.selectExpr("path", size, "CAST(NULL AS bigint) AS modified", "content")


def describe_contents(frame: DataFrame, sets: Sets, isolated: bool = False) -> DataFrame:
    def describe(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield from row_builder.to_batches(_as_fetched(batches), sets, isolated)

    return frame.mapInArrow(describe, transfer.spark_schema(schema.of(sets)))


def _as_fetched(batches: Iterable[pa.RecordBatch]) -> Iterator[reading.Fetched]:
    for batch in batches:
        for cells in zip(*batch.columns, strict=True):
            path, size, modified, content = (cell.as_py() for cell in cells)
            if content is None:
                content = formats.unopened(path) if size else b""
            yield reading.Fetched(paths.respell(path), size, modified, content)
