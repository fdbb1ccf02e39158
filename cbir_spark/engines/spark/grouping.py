"""Bringing stored rows together by Spark's shuffles."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby
from operator import itemgetter
from typing import Any

import pandas as pd
import pyarrow as pa

from cbir_spark.arrays import Rows
from cbir_spark.engines.interface import Grouping, Item, Result
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.spark import frames, transfer
from cbir_spark.engines.spark.collection import SparkCollection
from cbir_spark.engines.spark.watching import watched
from cbir_spark.features import registry
from cbir_spark.progress import Meter
from cbir_spark.table import schema

_BLOCKS_IN_A_TASK = 4  # They are hashed to tasks, so some get more.


class SparkGrouping(Grouping):
    def __init__(self, collections: Sequence[Collection]) -> None:
        names = schema.whole().names  # A table may have columns of its own.
        each = [
            one.images.select(*names) for one in collections if isinstance(one, SparkCollection)
        ]
        self._images = reduce(lambda one, other: one.union(other), each)
        self._spark = self._images.sparkSession

    def map_blocks(
        self,
        images: Collection,
        columns: Sequence[str],
        describe: Callable[[Rows], Rows],
        divide: Callable[[Rows], Iterator[tuple[int, Item]]],
        work: Callable[[list[Item]], Result],
        blocks: int,
        meter: Meter,
    ) -> list[Result]:
        def to_parts(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                for numbered in divide(describe(schema.from_arrow(batch))):
                    part = {"block": [numbered[0]], "item": [pickle.dumps(numbered)]}
                    yield pa.RecordBatch.from_pydict(part)

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for _, parts in groupby(frames.items(batches), itemgetter(0)):
                found = work([part for _, part in parts])
                yield pa.RecordBatch.from_pydict({"item": [pickle.dumps(found)]})

        if isinstance(images, SparkCollection):
            rows = images.images
        else:  # A filter has left so few that the driver holds them.
            rows = frames.keep(self._images, "path", images.rows(["path"])["path"])
        parts = rows.select(*columns).mapInArrow(to_parts, f"block long, {transfer.ITEM}")
        # Ranges would spread them more evenly, but run `to_parts` twice to sample it.
        tasks = max(blocks // _BLOCKS_IN_A_TASK, min(blocks, 2 * frames.parallelism(self._spark)))
        spread = parts.repartition(tasks, "block").sortWithinPartitions("block")
        with watched(self._spark, tasks, meter):
            return transfer.to_objects(spread.mapInArrow(run, transfer.ITEM))

    def map_pairs(
        self,
        columns: Sequence[str],
        work: Callable[[Sequence[Rows]], list[Any]],
        pairs: pd.DataFrame,
        meter: Meter,
    ) -> pd.DataFrame:
        ends = list(pairs.columns)

        def match(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                structs = map(pa.RecordBatch.from_struct_array, batch.columns)
                sides = list(map(schema.from_arrow, structs))
                hashes = [side["content_hash"] for side in sides]
                found = pa.array(work(sides), pa.binary())
                yield pa.record_batch([*hashes, found], names=[*ends, "match"]).drop_null()

        joined = transfer.to_spark(self._spark, pairs)
        for end in ends:
            rows = frames.keep(self._images, "content_hash", pairs[end].unique())
            record = f"struct({', '.join(columns)}) AS {end}_row"
            rows = rows.dropDuplicates(["content_hash"]).selectExpr(
                f"content_hash AS {end}", record
            )
            joined = joined.join(rows, end, "inner")
        tasks = frames.task_count(self._spark, len(pairs))
        spread = joined.select(*(f"{end}_row" for end in ends)).repartition(tasks)
        fields = "".join(f"{end} string, " for end in ends) + "match binary"
        with watched(self._spark, tasks, meter):
            return transfer.to_pandas(spread.mapInArrow(match, fields))

    def map_groups(
        self,
        columns: Sequence[str],
        work: Callable[[Rows], list[Result]],
        members: pd.DataFrame,
        key: str,
        meter: Meter,
    ) -> list[Result]:
        def apply(group: pd.DataFrame) -> pd.DataFrame:
            rows = schema.from_pandas(group, registry.layouts())
            return pd.DataFrame({"item": [pickle.dumps(work(rows))]})

        wanted = transfer.to_spark(self._spark, members).hint("broadcast")
        rows = self._images.select(*columns).join(wanted, ["path", "content_hash"], "inner")
        # The number of partitions is stated, because Spark would merge these small but slow ones.
        tasks = frames.task_count(self._spark, len(members))
        spread = rows.repartition(tasks, key).groupBy(key)
        with watched(self._spark, tasks, meter):
            found = transfer.to_objects(spread.applyInPandas(apply, transfer.ITEM))
        return [result for results in found for result in results]
