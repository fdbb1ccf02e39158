"""What an engine can do. Every plan, search and check is written once against this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from cbir_spark.arrays import Rows
from cbir_spark.engines.dataframes import DataFrames
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.table import Table
from cbir_spark.engines.writer import Pending
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Meter
from cbir_spark.table.location import Location

LARGEST_TASK = 30_000  # Small images. A task that is lost should not cost minutes.

Item = TypeVar("Item")
Result = TypeVar("Result")


class Engine(ABC):
    """An engine opens tables and spreads work. Functions that it is given must be picklable."""

    storage: Storage
    task_size = LARGEST_TASK  # How many small images are worth one of its tasks.

    @abstractmethod
    def table(self, location: Location) -> Table:
        """Return the table at this location, which need not exist."""

    @abstractmethod
    def images(self, location: Location, version: int | None) -> Collection:
        """Open the searchable images of a version of an index, or of its latest one."""

    @abstractmethod
    def count_cores(self) -> int:
        """Return the number of cores that work can be spread over now."""

    @abstractmethod
    def map(
        self,
        work: Callable[[Sequence[Item]], list[Result]],
        items: Sequence[Item],
        meter: Meter | None = None,
    ) -> list[Result]:
        """Call `work` on runs of the items, and join its results in order."""

    @abstractmethod
    def map_to_rows(
        self,
        work: Callable[[Item], Iterable[pa.RecordBatch]],
        tasks: Sequence[Item],
        schema: pa.Schema,
    ) -> Pending:
        """Return the rows that `work` makes of each task. It runs when a Writer takes them."""

    def start_workers(self, rehearsal: Callable[[], None]) -> None:  # noqa: B027
        """Let workers that have yet to start make this call meanwhile, since work is coming."""

    @abstractmethod
    def ship(self, file: Path) -> None:
        """Make a file reach the workers: by its path, on Python's, or in their working folder."""

    @abstractmethod
    def grouping(self, collections: Sequence[Collection]) -> "Grouping":
        """Return what brings together rows of these collections, which this engine opened."""

    @abstractmethod
    def dataframes(self, purpose: str) -> DataFrames:
        """Return what only Spark offers, or raise NeedsSparkError that names the `purpose`."""


class Grouping(ABC):
    """Work on stored rows that must meet in one place. Each method counts on its meter."""

    @abstractmethod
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
        """Call `work` on the parts of each block, in no order.

        `describe` reduces stored rows to what is needed of them. `divide` takes any of its rows,
        and yields what they add to each block, with the block's number.
        """

    @abstractmethod
    def map_pairs(
        self,
        columns: Sequence[str],
        work: Callable[[Sequence[Rows]], list[Any]],
        pairs: pd.DataFrame,
        meter: Meter,
    ) -> pd.DataFrame:
        """Return those pairs of content hashes for which `work` finds a `match`, with that.

        It gets the stored columns of the first and of the second ends, and returns bytes or None.
        """

    @abstractmethod
    def map_groups(
        self,
        columns: Sequence[str],
        work: Callable[[Rows], list[Result]],
        members: pd.DataFrame,
        key: str,
        meter: Meter,
    ) -> list[Result]:
        """Call `work` on each group of members, joined by path and content hash to the columns."""
