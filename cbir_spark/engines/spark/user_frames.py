"""Users' Spark DataFrames: tables about their images, and the images' own bytes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import pandas as pd
import pyarrow as pa

from cbir_spark.engines.dataframes import Contents, DataFrame, RowBuilder, SparkSession
from cbir_spark.engines.frame import Frame, bad_columns, each_path_once, unnamed_rows
from cbir_spark.engines.spark import frames, transfer
from cbir_spark.errors import CbirError
from cbir_spark.files import paths
from cbir_spark.files.reading import Fetched
from cbir_spark.imaging import formats


def is_spark_frame(value: object) -> bool:
    return hasattr(type(value), "mapInPandas")


class SparkFrame(Frame):
    def __init__(self, frame: DataFrame) -> None:
        if frame.isStreaming:
            raise CbirError("The DataFrame is a stream: pass each of its batches, by foreachBatch.")
        self.columns = frame.columns
        self._numbered = frame.toDF(*(f"c{position}" for position in range(len(self.columns))))

    def rows(self, positions: Sequence[int], limit: int | None = None) -> list[tuple[Any, ...]]:
        chosen = self._numbered.select(*(f"c{position}" for position in positions))
        found = transfer.to_arrow(chosen if limit is None else chosen.limit(limit))
        return list(zip(*(column.to_pylist() for column in found.columns), strict=True))

    def columns_at(self, positions: Sequence[int]) -> Iterator[Sequence[Any]]:
        chosen = self._numbered.select(*(f"c{position}" for position in positions))
        return (batch.columns for batch in transfer.to_arrow(chosen).to_batches())

    def ending_in(self, position: int, file_names: Collection[str]) -> pa.Table:
        matching = frames.ending_in(self._numbered, f"c{position}", file_names)
        return transfer.to_arrow(matching).rename_columns(self.columns)


class FrameContents(Contents):
    """A DataFrame of `path` and `content`."""

    def __init__(self, frame: DataFrame) -> None:
        self._frame = _as_files(frame)
        hashed = "sha2(coalesce(content, X''), 256) AS content_hash"
        seen = transfer.to_pandas(self._frame.selectExpr("path AS given", "size", hashed))
        self.files = each_path_once(seen)
        self._has_repeats = len(self.files) < len(seen)

    def map_to_rows(self, work: RowBuilder, files: pd.DataFrame, schema: pa.Schema) -> DataFrame:
        rows = _mapped(frames.keep(self._frame, "path", files["given"]), work, schema)
        return rows.dropDuplicates(["path"]) if self._has_repeats else rows


class BinaryFiles(Contents):
    """Files that Spark lists and reads, with its own credentials."""

    largest_chunk = 5000  # Each file is a literal in the plan.

    def __init__(self, spark: SparkSession, roots: Sequence[str]) -> None:
        found = {root: frames.binary_files(spark, root) for root in roots}
        self.missing = [root for root, frame in found.items() if frame is None]
        time, uri = "unix_millis(modificationTime) AS modified", "_metadata.file_path AS uri"
        columns = "path", "length AS size", time, uri, "content"
        self._frames = [one.selectExpr(*columns) for one in found.values() if one is not None]
        tables = [transfer.to_pandas(frame.drop("content")) for frame in self._frames]
        files = pd.concat(tables or [pd.DataFrame(columns=["path", "size", "modified", "uri"])])
        files.index = pd.Index([paths.respell(path) for path in files.pop("path")], name="path")
        self.files = files

    def map_to_rows(self, work: RowBuilder, files: pd.DataFrame, schema: pa.Schema) -> DataFrame:
        # Only a filter of literals on the file's URI keeps Spark from reading all the others.
        fits = files["size"] <= formats.MAX_FILE_BYTES
        parts = []
        for chosen, content in ((files[fits], "content"), (files[~fits], "CAST(NULL AS binary)")):
            wanted = f"uri IN ({', '.join(map(frames.literal, chosen['uri']))})"
            columns = "path", "size", "modified", f"{content} AS content"
            parts += [one.where(wanted).selectExpr(*columns) for one in self._frames if len(chosen)]
        return _mapped(reduce(lambda one, other: one.union(other), parts), work, schema)


def collect_rows(frame: DataFrame, work: RowBuilder, schema: pa.Schema) -> pa.Table:
    """Return the rows that `work` makes of a DataFrame of `path` and `content`, on its session."""
    return transfer.to_arrow(_mapped(_as_files(frame), work, schema))


def _as_files(frame: DataFrame) -> DataFrame:
    if not {"path": "string", "content": "binary"}.items() <= dict(frame.dtypes).items():
        raise bad_columns()
    if not frame.where("path IS NULL").isEmpty():
        raise unnamed_rows()
    size = "CAST(coalesce(length(content), 0) AS bigint) AS size"
    return frame.selectExpr("path", size, "CAST(NULL AS bigint) AS modified", "content")


def _mapped(files: DataFrame, work: RowBuilder, schema: pa.Schema) -> DataFrame:
    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield from work(_as_fetched(batches))

    return files.mapInArrow(run, transfer.spark_schema(schema))


def _as_fetched(batches: Iterable[pa.RecordBatch]) -> Iterator[Fetched]:
    for batch in batches:
        for cells in zip(*batch.columns, strict=True):
            path, size, modified, content = (cell.as_py() for cell in cells)
            if content is None:
                content = formats.unopened(path) if size else b""
            yield Fetched(paths.respell(path), size, modified, content)
