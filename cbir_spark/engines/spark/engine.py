"""The Spark engine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from cbir_spark.arrays import in_runs
from cbir_spark.engines.dataframes import DataFrames, SparkSession
from cbir_spark.engines.interface import Engine, Grouping, Item, Result
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.snapshot import Scope
from cbir_spark.engines.spark import frames, snapshot, transfer
from cbir_spark.engines.spark.collection import WholeVersion
from cbir_spark.engines.spark.dataframes import SparkDataFrames
from cbir_spark.engines.spark.delta_table import SparkTable
from cbir_spark.engines.spark.grouping import SparkGrouping
from cbir_spark.engines.spark.session import check_session, storage_of
from cbir_spark.engines.spark.watching import watched
from cbir_spark.engines.writer import Pending
from cbir_spark.errors import CbirError
from cbir_spark.progress import Meter
from cbir_spark.table import migrations, schema
from cbir_spark.table.location import Location

# Beyond this, which is about a million images, a cluster draws the sample sooner than its driver.
MOST_BYTES_ON_DRIVER = 8 * 2**30


class SparkEngine(Engine):
    def __init__(self, spark: SparkSession, driver: Engine) -> None:
        """`driver` is an engine that reads in this process, for work too small to be a job."""
        check_session(spark)
        self._spark, self._driver, self.storage = spark, driver, storage_of(spark)
        driver.storage = self.storage  # It mends a log on the store that the session names.

    def table(self, location: Location) -> SparkTable:
        return SparkTable(self._spark, location, self.storage, self._driver)

    def images(self, location: Location, version: int | None) -> Collection:
        table = self.table(location)
        on_driver = table.on_driver(version)
        if on_driver is None or (files := on_driver.snapshot.parquet_files()) is None:
            opened = table.through_delta(version)
            return WholeVersion(opened.rows(Scope.IMAGES), opened)
        # The driver has read the log, so Spark scans the files that it names.
        fields = transfer.spark_schema(schema.whole())
        if files:
            stored = self._spark.read.schema(fields).parquet(*map(frames.unglobbed, files))
        else:
            stored = self._spark.createDataFrame([], fields)
        steps = migrations.steps(on_driver.snapshot.format, with_marks=False).values()
        images = snapshot.assigned(stored.where(snapshot.SCOPES[Scope.IMAGES]), steps)
        is_small = on_driver.snapshot.detail.size <= MOST_BYTES_ON_DRIVER
        return WholeVersion(images, on_driver.snapshot, on_driver if is_small else None)

    def count_cores(self) -> int:
        return frames.parallelism(self._spark)

    def map(
        self,
        work: Callable[[Sequence[Item]], list[Result]],
        items: Sequence[Item],
        meter: Meter | None = None,
    ) -> list[Result]:
        if not len(items):
            return []
        runs = in_runs(items, -(-len(items) // frames.task_count(self._spark, len(items))))
        with watched(self._spark, len(runs), meter):
            found = frames.parallel_map(self._spark, work, runs)
        return [result for results in found for result in results]

    def map_to_rows(
        self,
        work: Callable[[Item], Iterable[pa.RecordBatch]],
        tasks: Sequence[Item],
        schema: pa.Schema,
    ) -> Pending:
        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for task in frames.items(batches):
                yield from work(task)

        return frames.tasks(self._spark, tasks).mapInArrow(run, transfer.spark_schema(schema))

    def ship(self, file: Path) -> None:
        try:
            if frames.is_connect(self._spark):
                self._spark.addArtifacts(file.as_uri(), file=True)
            elif not str(self._spark.sparkContext.master).startswith("local["):
                self._spark.sparkContext.addFile(file.as_uri())
        except Exception as error:  # Each platform refuses in its own way.
            raise CbirError(f"Spark does not take {file} ({type(error).__name__})") from error

    def grouping(self, collections: Sequence[Collection]) -> Grouping:
        return SparkGrouping(collections)

    def dataframes(self, purpose: str) -> DataFrames:
        return SparkDataFrames(self._spark, self.table)
