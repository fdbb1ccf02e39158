"""The embedded engine, which works on this machine's cores."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa

from cbir_spark.arrays import in_runs
from cbir_spark.engines import pool
from cbir_spark.engines.dataframes import DataFrames
from cbir_spark.engines.embedded.collection import MemoryCollection
from cbir_spark.engines.embedded.grouping import LocalGrouping
from cbir_spark.engines.embedded.table import ArrowTable
from cbir_spark.engines.interface import Engine, Grouping, Item, Result
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.table import Table
from cbir_spark.engines.writer import Pending
from cbir_spark.errors import NeedsSparkError
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Meter
from cbir_spark.table.location import Location

_LONGEST_RUN = 200  # Of items. That is about half a second's work, for small images.
_FEWEST_RUNS = 32  # Few items may still be slow ones, and the first run is made alone.


class EmbeddedEngine(Engine):
    task_size = 512  # Its rows come back in one piece, of about 4 MB.

    def __init__(self, tables: Engine | None = None) -> None:
        """With `tables`, that engine reads the tables for this one."""
        self._tables, self.storage = tables, tables.storage if tables else Storage.configured()

    def table(self, location: Location) -> Table:
        return self._tables.table(location) if self._tables else ArrowTable(location, self.storage)

    def images(self, location: Location, version: int | None) -> Collection:
        return MemoryCollection.of(self.table(location), version)

    def count_cores(self) -> int:
        return pool.count_cores()

    def map(
        self,
        work: Callable[[Sequence[Item]], list[Result]],
        items: Sequence[Item],
        meter: Meter | None = None,
    ) -> list[Result]:
        runs = in_runs(items, min(len(items) // _FEWEST_RUNS + 1, _LONGEST_RUN))
        found: list[Result] = []
        for run, results in zip(runs, pool.parallel_map(work, runs), strict=True):
            found += results
            if meter:
                meter.add(len(run))
        return found

    def map_to_rows(
        self,
        work: Callable[[Item], Iterable[pa.RecordBatch]],
        tasks: Sequence[Item],
        schema: pa.Schema,
    ) -> Pending:
        # Never in this process, which must outlive a file that kills its decoder.
        done = pool.in_workers(partial(_as_list, work), tasks)
        return chain([pa.RecordBatch.from_pylist([], schema)], chain.from_iterable(done))

    def start_workers(self, rehearsal: Callable[[], None]) -> None:
        pool.start_workers(rehearsal)

    def ship(self, file: Path) -> None:
        """The workers are on this machine."""

    def grouping(self, collections: Sequence[Collection]) -> Grouping:
        return LocalGrouping([collection.snapshot for collection in collections])

    def dataframes(self, purpose: str) -> DataFrames:
        if self._tables is None:
            raise NeedsSparkError(f"{purpose} needs Spark")
        return self._tables.dataframes(purpose)


def _as_list(work: Callable[[Item], Iterable[Result]], task: Item) -> list[Result]:
    return list(work(task))
