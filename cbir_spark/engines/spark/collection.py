"""One version of the index, scanned by Spark's workers."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

import pandas as pd

from cbir_spark.arrays import Rows, count
from cbir_spark.engines.dataframes import Column, DataFrame
from cbir_spark.engines.scan import ALL_HASHES, Collection, Scan, joined, likely_bound
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.engines.spark import caching, frames, transfer
from cbir_spark.engines.spark.watching import watched
from cbir_spark.features import registry
from cbir_spark.progress import Meter
from cbir_spark.table import schema

_RESULTS_IN_A_PIECE = 10_000
_ROW_BYTES = {False: 1300, True: 8000}  # By whether a scan is large.
_KEYS = "path", "content_hash"


class SparkCollection(Collection):
    def __init__(self, images: DataFrame, snapshot: Snapshot, is_few: bool = False) -> None:
        """`is_few` says that brief work on these images takes less time than a job's Python."""
        self.images, self.snapshot, self._is_few = images, snapshot, is_few

    def _with(self, images: DataFrame) -> "SparkCollection":
        return SparkCollection(images, self.snapshot, self._is_few)

    @cached_property
    def _cores(self) -> int:
        return frames.parallelism(self.images.sparkSession)

    def _briefly(self, columns: Sequence[str]) -> DataFrame:
        return frames.in_few_tasks(self.images.select(*columns), self.snapshot.size, self._cores)

    def _scanned(self, scan: Scan) -> DataFrame:
        return self._briefly(scan.columns) if scan.is_brief else self.images.select(*scan.columns)

    def scan(self, scan: Scan) -> pd.DataFrame:
        if self._is_few and scan.is_brief:
            rows = self.rows(scan.columns)
            return scan.run([scan.prepare(rows)] if count(rows) else [])
        return self._run(scan, self._scanned(scan))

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
            transfer.forget_archives()

        pieces = transfer.to_objects(rows.mapInPandas(scan_partition, transfer.ITEM))
        return joined(pieces or [scan.run([])])

    def rows(self, columns: Sequence[str]) -> Rows:
        return schema.from_arrow(transfer.to_arrow(self._briefly(columns)))

    def only(self, column: str, values: Iterable[str]) -> Collection:
        wanted = set(values)
        if column != "path" and len(wanted) <= frames.FEW_VALUES:
            # Rows lie in the order of their paths, so by those most thumbnails need not be read.
            rows = frames.keep(self._keys(), column, wanted).select("path").collect()
            column, wanted = "path", {row.path for row in rows}
        is_few = self._is_few or len(wanted) <= frames.FEW_VALUES
        return SparkCollection(frames.keep(self.images, column, wanted), self.snapshot, is_few)

    def _keys(self) -> DataFrame:
        return self._briefly(_KEYS)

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
        # Two passes, so that only the hashes are shuffled.
        hashes = self.images.select("content_hash").distinct().orderBy("content_hash").limit(size)
        highest = hashes.selectExpr("coalesce(max(content_hash), '')").collect()[0][0]
        return self._lowest(f"content_hash <= {frames.literal(highest)}", columns, size)

    def _lowest(self, condition: str, columns: Sequence[str], size: int) -> Rows:
        rows = self.images.where(condition).select("content_hash", *columns)
        found = transfer.to_arrow(rows.dropDuplicates(["content_hash"])).sort_by("content_hash")
        return schema.from_arrow(found[:size])


class WholeVersion(SparkCollection):
    """All images of a version, which a session is likely to search many times."""

    def __init__(
        self, images: DataFrame, snapshot: Snapshot, on_driver: Collection | None = None
    ) -> None:
        """`on_driver` holds the same images, and does what is too small to be worth a job."""
        super().__init__(images, snapshot)
        self._on_driver, self._cache = on_driver, caching.ColumnCache()

    def _cached(self, columns: Sequence[str], is_large: bool = False) -> DataFrame:
        if self.snapshot.size * _ROW_BYTES[is_large] > self._cores * caching.MOST_BYTES_PER_CORE:
            return self._briefly(columns)
        return self._cache.of(columns, partial(self._stamped, columns))

    def _stamped(self, columns: Sequence[str]) -> DataFrame:
        """Spark finds a cached frame by its plan, which a rebuilt table would otherwise share."""
        stamp = frames.literal(f"{self.snapshot.detail.table_id} {self.snapshot.detail.written}")
        return self._briefly(columns).where(f"{stamp} IS NOT NULL")

    def _scanned(self, scan: Scan) -> DataFrame:
        if scan.is_brief and "thumbnail" not in scan.columns:
            return self._cached(scan.columns, scan.is_large)
        return super()._scanned(scan)

    def _keys(self) -> DataFrame:
        return self._cached(_KEYS)

    def only(self, column: str, values: Iterable[str]) -> Collection:
        wanted = set(values)
        if self._on_driver and len(wanted) <= frames.FEW_VALUES:
            return self._on_driver.only(column, wanted)
        return super().only(column, wanted)

    def sample(self, columns: Sequence[str], size: int) -> Rows:
        if self._on_driver:
            return self._on_driver.sample(columns, size)
        bound = likely_bound(size, self.snapshot.size)
        rows = self._lowest(f"content_hash < '{bound}'", columns, size)
        return rows if count(rows) == size or bound == ALL_HASHES else super().sample(columns, size)
