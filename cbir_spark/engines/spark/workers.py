"""The long stages of `duplicates`, on Spark's workers."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import pandas as pd
import pyarrow as pa

from cbir_spark.arrays import Rows
from cbir_spark.copies.candidates import screening
from cbir_spark.copies.candidates.cells import Cells
from cbir_spark.copies.pairs import COLUMNS, ENDS
from cbir_spark.copies.workers import COMPONENT_COLUMNS, Item, PairWork, Result, Workers
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.spark import frames, transfer
from cbir_spark.engines.spark.collection import SparkCollection
from cbir_spark.engines.spark.types import DataFrame, SparkSession
from cbir_spark.engines.spark.watching import watched
from cbir_spark.features import registry
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Meter
from cbir_spark.table import schema

_BLOCKS_IN_A_TASK = 4  # They are hashed to tasks, so some get more.


@dataclass
class SparkWorkers(Workers):
    images: DataFrame
    storage: Storage

    def screen(self, distinct: Collection, cells: Cells, meter: Meter) -> list[pd.DataFrame]:
        def divide(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                for block in cells.blocks(screening.described(schema.from_arrow(batch))):
                    part = {"block": [block.number], "item": [pickle.dumps(block)]}
                    yield pa.RecordBatch.from_pydict(part)

        def screen(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for _, parts in groupby(frames.items(batches), attrgetter("number")):
                found = screening.screen(screening.Block.of(list(parts)))
                yield pa.RecordBatch.from_pydict({"item": [pickle.dumps(found)]})

        if isinstance(distinct, SparkCollection):
            images = distinct.images
        else:  # A filter has left so few that the driver holds them.
            images = frames.keep(self.images, "path", distinct.rows(["path"])["path"])
        spark = self.images.sparkSession
        parts = images.select(*screening.COLUMNS).mapInArrow(divide, f"block long, {transfer.ITEM}")
        # Ranges would spread them more evenly, but run `divide` twice to sample it.
        tasks = max(len(cells) // _BLOCKS_IN_A_TASK, min(len(cells), 2 * frames.parallelism(spark)))
        spread = parts.repartition(tasks, "block").sortWithinPartitions("block")
        with watched(spark, tasks, meter):
            return transfer.to_objects(spread.mapInArrow(screen, transfer.ITEM))

    def map_pairs(self, work: PairWork, pairs: pd.DataFrame, meter: Meter) -> pd.DataFrame:
        def match(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                sides = [
                    schema.from_arrow(pa.RecordBatch.from_struct_array(side))
                    for side in batch.columns
                ]
                columns = [side["content_hash"] for side in sides]
                found = pa.array(work(sides), pa.binary())
                yield pa.record_batch([*columns, found], names=[*ENDS, "match"]).drop_null()

        spark = self.images.sparkSession
        joined = transfer.to_spark(spark, pairs)
        for side in ENDS:
            rows = frames.keep(self.images, "content_hash", pairs[side].unique())
            record = f"struct({', '.join(COLUMNS)}) AS {side}_row"
            rows = rows.dropDuplicates(["content_hash"]).selectExpr(
                f"content_hash AS {side}", record
            )
            joined = joined.join(rows, side, "inner")
        tasks = frames.task_count(spark, len(pairs))
        spread = joined.select("first_row", "second_row").repartition(tasks)
        with watched(spark, tasks, meter):
            found = spread.mapInArrow(match, "first string, second string, match binary")
            return transfer.to_pandas(found)

    def map_files(
        self,
        work: Callable[[Sequence[Item], Storage], list[Result]],
        items: Sequence[Item],
        meter: Meter,
    ) -> list[Result]:
        return map_files(self.images.sparkSession, self.storage, work, items, meter)

    def map_components(
        self, work: Callable[[Rows, Storage], list[Result]], pictures: pd.DataFrame, meter: Meter
    ) -> list[Result]:
        storage, spark = self.storage, self.images.sparkSession

        def apply(component: pd.DataFrame) -> pd.DataFrame:
            rows = schema.from_pandas(component, registry.layouts())
            return pd.DataFrame({"item": [pickle.dumps(work(rows, storage))]})

        rows = self.images.select(*COMPONENT_COLUMNS).join(
            transfer.to_spark(spark, pictures).hint("broadcast"), ["path", "content_hash"], "inner"
        )
        # A stated number of partitions, because Spark would merge these small but slow ones.
        tasks = frames.task_count(spark, len(pictures))
        spread = rows.repartition(tasks, "component").groupBy("component")
        with watched(spark, tasks, meter):
            found = transfer.to_objects(spread.applyInPandas(apply, transfer.ITEM))
        return [result for results in found for result in results]


def map_files(
    spark: SparkSession,
    storage: Storage,
    work: Callable[[Sequence[Item], Storage], list[Result]],
    items: Sequence[Item],
    meter: Meter | None = None,
) -> list[Result]:
    if not items:
        return []
    size = -(-len(items) // frames.task_count(spark, len(items)))
    parts = [items[start : start + size] for start in range(0, len(items), size)]
    with watched(spark, len(parts), meter):
        found = frames.parallel_map(spark, lambda part: work(part, storage), parts)
    return [result for part in found for result in part]
