"""One version of the index, scanned by Spark's workers."""

import pickle
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from cbir_spark.arrays import Rows
from cbir_spark.engines.dataframes import Column, DataFrame
from cbir_spark.engines.scan import Collection, Scan
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.engines.spark import frames, transfer
from cbir_spark.engines.spark.watching import watched
from cbir_spark.features import registry
from cbir_spark.progress import Meter
from cbir_spark.table import schema

_RESULTS_IN_A_PIECE = 10_000


class SparkCollection(Collection):
    def __init__(
        self, images: DataFrame, snapshot: Snapshot, on_driver: Collection | None = None
    ) -> None:
        """`on_driver` holds the same images, and does what is too small to be worth a job."""
        self.images, self.snapshot, self._on_driver = images, snapshot, on_driver

    def _with(self, images: DataFrame) -> "SparkCollection":
        return SparkCollection(images, self.snapshot)

    def _briefly(self, columns: Sequence[str]) -> DataFrame:
        return frames.in_few_tasks(self.images.select(*columns), self.snapshot.size)

    def scan(self, scan: Scan) -> pd.DataFrame:
        rows = self._briefly(scan.columns) if scan.is_brief else self.images.select(*scan.columns)
        return self._run(scan, rows)

    def sweep(self, scan: Scan, meter: Meter) -> pd.DataFrame:
        # The work outweighs a shuffle, and a table of few files would leave cores idle.
        spark = self.images.sparkSession
        tasks = frames.task_count(spark, meter.total)
        with watched(spark, tasks, meter):
            return self._run(scan, self.images.select(*scan.columns).repartition(tasks))

    @staticmethod
    def _run(scan: Scan, rows: DataFrame) -> pd.DataFrame:
        layouts = registry.layouts()

        # The scan, with its queries, travels in the closure: Connect has no broadcast variables.
        def scan_partition(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
            parts = (schema.from_pandas(batch, layouts) for batch in batches if len(batch))
            found = scan.run(map(scan.prepare, parts))
            for start in range(0, len(found), _RESULTS_IN_A_PIECE):
                yield pd.DataFrame({"item": [pickle.dumps(found[start:][:_RESULTS_IN_A_PIECE])]})

        pieces = rows.mapInPandas(scan_partition, transfer.ITEM)
        found: pd.DataFrame = pd.concat(
            transfer.to_objects(pieces) or [scan.run([])], ignore_index=True
        )
        return found

    def rows(self, columns: Sequence[str]) -> Rows:
        return schema.from_arrow(transfer.to_arrow(self._briefly(columns)))

    def only(self, column: str, values: Iterable[str]) -> Collection:
        wanted = set(values)
        if self._on_driver and len(wanted) <= frames.FEW_VALUES:
            return self._on_driver.only(column, wanted)
        if column != "path" and len(wanted) <= frames.FEW_VALUES:
            # Rows lie in the order of their paths, so by those most thumbnails need not be read.
            rows = frames.keep(self.images, column, wanted).select("path").collect()
            column, wanted = "path", {row.path for row in rows}
        return self._with(frames.keep(self.images, column, wanted))

    def distinct(self) -> "SparkCollection":
        # By their paths, so that the rows' thumbnails are not shuffled.
        ranked = self.images.selectExpr(
            "path", "row_number() OVER (PARTITION BY content_hash ORDER BY path) AS rank"
        )
        repeats = ranked.where("rank > 1").select("path").hint("broadcast")
        return self._with(self.images.join(repeats, "path", "left_anti"))

    def where(self, condition: str | Column) -> "SparkCollection":
        return self._with(frames.filtered(self.images, condition))

    def sample(self, columns: Sequence[str], size: int) -> Rows:
        if self._on_driver:
            return self._on_driver.sample(columns, size)
        # Two passes, so that only the hashes are shuffled.
        hashes = self.images.select("content_hash").distinct().orderBy("content_hash").limit(size)
        highest = hashes.selectExpr("coalesce(max(content_hash), '')").collect()[0][0]
        lowest = self.images.where(f"content_hash <= {frames.literal(highest)}")
        rows = lowest.select("content_hash", *columns).dropDuplicates(["content_hash"])
        return schema.from_arrow(transfer.to_arrow(rows).sort_by("content_hash"))
