"""The commits that an engine can make to an index."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import pyarrow as pa

from cbir_spark.errors import IndexBusyError
from cbir_spark.table.migrations import Assignment
from cbir_spark.table.properties import Properties

# Rows that have yet to be computed, in an engine's own form. They can be taken only once.
Pending: TypeAlias = Any

FILE_BYTES = 64 * 2**20  # Of a full table file. A small change rewrites no more than this.
CONFLICT_TRIES = 4  # A background OPTIMIZE changes no row, so a commit that it beat is made again.


class Rule(NamedTuple):
    """How a stored row `t` changes if it meets a condition with the source's row `s`.

    The SQL must suit both Spark and DuckDB. A column that the source lacks is null there.
    """

    condition: str = "true"
    copied: Sequence[str] | None = ()  # The columns that it takes from `s`. None stands for all.
    values: Mapping[str, str] = {}


class Writer(ABC):
    """The only writer of a table. Each method makes one commit at most, but for `vacuum`."""

    largest_merge: int | None = None  # How many source rows one `merge` may be given.

    def __init__(self, run: str) -> None:
        self.run = run  # The history shows this name with each `insert` and `merge`.
        self.check_lease: Callable[[], None] = lambda: None

    @abstractmethod
    def create(self, schema: pa.Schema, properties: Properties) -> None:
        """Create the table, unless another run has just done so."""

    @abstractmethod
    def set_properties(self, properties: Properties) -> None:
        """Set these properties, and leave the others."""

    @abstractmethod
    def add_columns(self, schema: pa.Schema) -> None:
        """Add those of the schema's columns that the table lacks."""

    @abstractmethod
    def insert(self, rows: Pending, paths: pd.Index) -> None:
        """Add the rows of these paths, which the table lacks."""

    @abstractmethod
    def merge(
        self, rows: Pending | pa.Table, rules: Sequence[Rule], paths: pd.Index, removals: pd.Index
    ) -> None:
        """Change the stored row of each path by the first rule that fits, and delete `removals`."""

    @abstractmethod
    def update(self, assignment: Assignment) -> None:
        """Make the assignment in every row that it changes."""

    @abstractmethod
    def compact(self) -> None:
        """Join small files, without changing a row."""

    @abstractmethod
    def vacuum(self, hours: float) -> None:
        """Delete Delta's files that no version needs within the table's retention, of so long."""

    def purge(self) -> None:  # noqa: B027 - Only Spark writes to a table that has any.
        """Write files again without the rows that deletion vectors hide."""


def lost_race(location: object) -> IndexBusyError:
    return IndexBusyError(
        f"Another run wrote to {location} at the same time: nothing is lost, run again when it "
        "has ended."
    )
