"""One version of the index, scanned by Spark's workers."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import pandas as pd
import pyarrow as pa

from cbir_spark.arrays import Rows
from cbir_spark.engines.scan import Collection, Scan
from cbir_spark.engines.snapshot import Only, Snapshot
from cbir_spark.engines.spark import frames, packing, transfer
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.engines.spark.types import Column, DataFrame
from cbir_spark.engines.spark.watching import watched
from cbir_spark.errors import CbirError, DamagedIndexError
from cbir_spark.features import registry
from cbir_spark.progress import Meter
from cbir_spark.table import damage, migrations, schema

_RESULTS_IN_A_PIECE = 10_000


class SparkSnapshot(Snapshot):
    def __init__(self, table: Table, version: int | None) -> None:
        with table.translating_errors():
            properties = table.index_detail()["properties"]
            (latest,) = table.history(1)
            number = latest["version"] if version is None else version
            super().__init__(table.location, number, properties)
            self._table, self._latest = table, latest
            self.readable_version = self.version if version is None else table.readable(version)
            self.stored = table.rows(self.readable_version).where(f"status = '{schema.INDEXED}'")
            self._is_migrated = version is None and not migrations.steps(properties)

    @cached_property
    def images(self) -> DataFrame:
        """The `stored` rows, which have `packed` here whichever release wrote them."""
        with self._reading():
            if self._is_migrated or self.stored.where("packed IS NULL").isEmpty():
                return self.stored
        return packing.with_packed(self.stored)

    def is_latest(self) -> bool:
        if super().is_latest():
            return True
        return self._table.detail() is not None and self._table.history(1) == [self._latest]

    def read(self, columns: Sequence[str], only: Only | None = None) -> pa.Table:
        images = frames.keep(self.images, *only) if only else self.images
        with self._reading():
            return transfer.to_arrow(frames.in_few_tasks(images.select(*columns), self.size))

    @property
    def failed(self) -> DataFrame:
        return self._table.rows(self.readable_version).where(f"status = '{schema.FAILED}'")

    def read_failed(self, columns: Sequence[str]) -> pa.Table:
        with self._reading():
            return transfer.to_arrow(frames.in_few_tasks(self.failed.select(*columns)))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """A file that only an earlier version needs is missing because it has been vacuumed."""
        try:
            with self._table.translating_errors():
                yield
        except DamagedIndexError as error:
            if error.is_missing and self.version < self._latest["version"]:
                raise damage.no_version(self.location, self.version) from error
            raise

    def _count_by(self, columns: list[str]) -> pd.DataFrame:
        with self._reading():
            return transfer.count_by(self.images, columns)


class SparkCollection(Collection):
    """`snapshot` is the version that holds the images. If the driver can read them too, `nearby`
    does that for what is too small to be worth a job."""

    def __init__(
        self, images: DataFrame, snapshot: Snapshot, nearby: Collection | None = None
    ) -> None:
        self.images, self._snapshot, self._nearby = images, snapshot, nearby

    def _with(self, images: DataFrame) -> "SparkCollection":
        return SparkCollection(images, self._snapshot)

    def _briefly(self, columns: Sequence[str]) -> DataFrame:
        return frames.in_few_tasks(self.images.select(*columns), self._snapshot.size)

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
        if self._nearby and len(wanted) <= frames.FEW_VALUES:
            return self._nearby.only(column, wanted)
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
        """By a condition on the table's columns."""
        from pyspark.errors import AnalysisException

        try:
            images = self.images.where(condition)
            images.schema  # noqa: B018 - Connect checks a plan only when asked.
        except AnalysisException as error:
            reason = str(error).strip().splitlines()[0]
            raise CbirError(
                f"The filter is not valid ({reason}): docs/table.md lists the columns."
            ) from error
        return self._with(images)

    def sample(self, columns: Sequence[str], size: int) -> Rows:
        if self._nearby:
            return self._nearby.sample(columns, size)
        # Two passes, so that only the hashes are shuffled.
        hashes = self.images.select("content_hash").distinct().orderBy("content_hash").limit(size)
        highest = hashes.selectExpr("coalesce(max(content_hash), '')").collect()[0][0]
        lowest = self.images.where(f"content_hash <= {frames.literal(highest)}")
        rows = lowest.select("content_hash", *columns).dropDuplicates(["content_hash"])
        return schema.from_arrow(transfer.to_arrow(rows).sort_by("content_hash"))
