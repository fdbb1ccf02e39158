"""Where images come from: listed files, files that Spark reads, or a DataFrame."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cbir_spark.advice import option
from cbir_spark.arrays import in_runs
from cbir_spark.engines.dataframes import Contents, RowBuilder
from cbir_spark.engines.frame import PandasFrame, bad_columns, each_path_once
from cbir_spark.engines.interface import Engine
from cbir_spark.engines.writer import Pending
from cbir_spark.errors import CbirError
from cbir_spark.files import fetching, listing, paths, reading
from cbir_spark.files.archives.opened import is_compressed_tar
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.files.fetching import Job
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.paths import is_archive
from cbir_spark.indexing import archive_members, named_files, row_builder
from cbir_spark.indexing.chunks import Chunk
from cbir_spark.indexing.inventory import Inventory, under

_BYTES_LISTED_HERE = 2**30
_BYTES_IN_A_TASK = 32 * 2**20  # Of a pandas frame's contents. Spark Connect limits a row's size.


class Source(Inventory, ABC):
    largest_chunk: int | None = None

    @abstractmethod
    def rows(self, chunk: Chunk, build: RowBuilder, schema: pa.Schema) -> Pending:
        """Return the table's rows for some of the files, as `build` will make them."""

    def add_members(self, stored: pd.DataFrame, exclusions: Exclusions, retry_failed: bool) -> None:
        """Add the members of its archives, for an index that opens those."""
        for path in filter(is_archive, self.files.index[~self.excluded(exclusions)]):
            raise CbirError(
                f"The archive {path} can be opened only where it lies: name it by its path, with "
                f"no `content` and no {option('read_with_spark')}."
            )


class _ReadByWorkers(Source):
    """Files that the workers read themselves, and so only if they have changed."""

    reads_any_path = True
    _engine: Engine

    def rows(self, chunk: Chunk, build: RowBuilder, schema: pa.Schema) -> Pending:
        listing.wait_out_clock_tick(int(chunk.files["modified"].max()))
        work = partial(_fetch_and_build, build, self._engine.storage)
        return self._engine.map_to_rows(work, chunk.tasks(self._engine.task_size), schema)

    def add_members(self, stored: pd.DataFrame, exclusions: Exclusions, retry_failed: bool) -> None:
        archive_members.add_members(self, stored, exclusions, retry_failed, self._list_archives)

    def _list_archives(self, archives: list[str]) -> list[archive_members.Listed]:
        work = partial(archive_members.list_contents, storage=self._engine.storage)
        return self._engine.map(work, archives)


class ListedFiles(_ReadByWorkers):
    """Files under some roots, which the driver lists."""

    def __init__(
        self,
        engine: Engine,
        roots: Sequence[str],
        index_folder: str | None,
        news_from: float = math.inf,
    ) -> None:
        """The first file that is later than `news_from` starts the workers, during the listing."""

        def watch(files: list[listing.File]) -> None:
            nonlocal news_from
            if max(map(itemgetter(2), files), default=-math.inf) > news_from:
                news_from = math.inf
                engine.start_workers(row_builder.rehearse)

        found = listing.list_files(roots, engine.storage, index_folder, watch)
        self._engine, self.roots = engine, roots
        self.missing, self.unseen, self.links = found.missing, found.unseen, found.links
        self.linking = found.linking
        files = pd.DataFrame(found.files, columns=["path", "size", "modified"])
        self.files = files.set_index("path")

    def _list_archives(self, archives: list[str]) -> list[archive_members.Listed]:
        """A job takes longer to start than the headers of a few local archives take to read."""
        is_few = self.files["size"][archives].sum() <= _BYTES_LISTED_HERE
        if is_few and all(
            path.startswith("/") and not is_compressed_tar(path) for path in archives
        ):
            return archive_members.list_contents(archives, self._engine.storage)
        return super()._list_archives(archives)


class NamedFiles(_ReadByWorkers):
    """Files that a DataFrame names. The workers look them up, and no row is ever removed."""

    def __init__(self, engine: Engine, names: Iterable[str]) -> None:
        self._engine, spelt = engine, sorted(set(map(named_files.spelt, names)))
        rows = engine.map(partial(named_files.look_up, storage=engine.storage), spelt)
        files = pd.DataFrame(rows, columns=["path", "size", "modified", "job"])
        self.files = files.set_index("path")


class PandasContents(Source):
    """A pandas frame of `path` and `content`. It adds and updates, and never removes."""

    def __init__(self, engine: Engine, frame: pd.DataFrame) -> None:
        self._engine, contents = engine, list(map(_as_bytes, frame["content"]))
        seen = {
            "given": PandasFrame(frame).paths(),
            "size": np.array(list(map(len, contents)), int),
            "content_hash": list(map(reading.content_hash, contents)),
            "content": contents,
        }
        self.files = each_path_once(pd.DataFrame(seen).astype({"content_hash": object}))

    def rows(self, chunk: Chunk, build: RowBuilder, schema: pa.Schema) -> Pending:
        files = chunk.files
        jobs = [
            reading.Fetched(f"{path}", len(one), None, one)
            for path, one in files["content"].items()
        ]
        size = len(files) * _BYTES_IN_A_TASK // max(int(files["size"].sum()), 1)
        size = max(min(size, self._engine.task_size, -(-len(files) // chunk.cores)), 1)
        return self._engine.map_to_rows(build, in_runs(jobs, size), schema)


class SparkContents(Source):
    """A Spark DataFrame of `path` and `content`. It adds and updates, and never removes."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self.files = contents, contents.files
        self.missing, self.largest_chunk = contents.missing, contents.largest_chunk

    def rows(self, chunk: Chunk, build: RowBuilder, schema: pa.Schema) -> Pending:
        return self._contents.map_to_rows(build, chunk.files, schema)


class ReadBySpark(SparkContents):
    """Files under some roots, which Spark lists and reads with its own credentials."""

    def __init__(self, engine: Engine, roots: Sequence[str], index_folder: str | None) -> None:
        dataframes = engine.dataframes(option("read_with_spark"))
        super().__init__(dataframes.binary_files(listing.outermost(roots)))
        self.roots = roots
        self.files = self.files[~under(self.files, [index_folder] if index_folder else [])]

    def covers(self, stored: pd.DataFrame) -> pd.Series:
        """Spark's listing passes over empty files, and names that start with _ or a dot."""
        prefixes = [paths.as_prefix(root) for root in self.roots]
        name = re.compile(f"(?:{'|'.join(map(re.escape, prefixes))})(?:.*/)?[_.]", re.DOTALL)
        hidden = [bool(name.match(path)) for path in stored.index]
        return super().covers(stored) & ~np.array(hidden, bool) & (stored["size"] > 0)

    def rows(self, chunk: Chunk, build: RowBuilder, schema: pa.Schema) -> Pending:
        listing.wait_out_clock_tick(int(chunk.files["modified"].max()))
        return super().rows(chunk, build, schema)


def _fetch_and_build(
    build: RowBuilder, storage: Storage, jobs: list[Job]
) -> Iterable[pa.RecordBatch]:
    return build(fetching.fetch(jobs, storage))


def _as_bytes(content: Any) -> bytes:
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if pd.isna(content) is not True:
        raise bad_columns()
    return b""
