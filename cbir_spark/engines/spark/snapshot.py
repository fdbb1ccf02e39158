"""One version of an index, read through Delta."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from cbir_spark.engines.dataframes import DataFrame
from cbir_spark.engines.snapshot import Only, Scope, Snapshot
from cbir_spark.engines.spark import frames, transfer
from cbir_spark.engines.table import Table
from cbir_spark.errors import DamagedIndexError
from cbir_spark.table import damage, migrations, schema
from cbir_spark.table.history import newest_alike
from cbir_spark.table.migrations import Assignment, Computed

SCOPES = {
    Scope.IMAGES: f"status = '{schema.INDEXED}'",
    Scope.FAULTY: f"status = '{schema.FAILED}' OR retry",
    Scope.ALL: "true",
}


class SparkSnapshot(Snapshot):
    def __init__(self, table: Table, read: Callable[[int], DataFrame], version: int | None) -> None:
        """`read` gives a version's rows as they are stored."""
        self._table, self._read = table, read
        self._looked_for: dict[str, bool] = {}
        with table.translating_errors():
            detail = table.index_detail()
            (self._latest,) = table.history(1)
            number = self._latest.version if version is None else version
            super().__init__(table.location, number, detail)
            is_earlier = number != self._latest.version
            self.readable_version = self._readable() if is_earlier else number
            self._stored = with_every_column(read(self.readable_version))
        # Delta gives only the latest properties. A step that is made again does no harm.
        self._oldest_format = migrations.OLDEST_FORMAT if is_earlier else self.format

    def rows(self, scope: Scope, columns: Sequence[str] | None = None) -> DataFrame:
        """Return the rows in the current format. Only `columns` need be right, if given."""
        steps = migrations.steps(self._oldest_format, with_marks=scope == Scope.ALL).values()
        needed = migrations.needed_for(columns or schema.whole().names, steps)[1]
        return assigned(self._stored.where(SCOPES[scope]), map(self._unfilled, needed))

    def read(
        self, columns: Sequence[str], only: Only | None = None, scope: Scope = Scope.IMAGES
    ) -> pa.Table:
        with self._reading():
            rows = self.rows(scope, columns)
            rows = frames.keep(rows, *only) if only else rows
            size = self.size if scope == Scope.IMAGES else 0
            return transfer.to_arrow(frames.in_few_tasks(rows.select(*columns), size, self._cores))

    def count_by(self, columns: list[str]) -> pd.DataFrame:
        steps = migrations.steps(self._oldest_format, with_marks=False).values()
        with self._reading():
            rows = assigned(self._stored, migrations.needed_for(columns, steps)[1])
            return transfer.count_by(rows, columns)

    def is_latest(self) -> bool:
        if super().is_latest():
            return True
        # Delta describes a table with no job, and needs one for its history.
        return self.version == self._latest.version and self._table.detail() == self.detail

    @cached_property
    def _cores(self) -> int:
        return frames.parallelism(self._stored.sparkSession)

    def _unfilled(self, assignment: Assignment) -> Assignment:
        """Leave out what only Python can compute, if every row has it stored."""
        return {
            name: value
            for name, value in assignment.items()
            if not isinstance(value, Computed) or self._lacks(lacking(name, value))
        }

    def _lacks(self, condition: str) -> bool:
        if condition not in self._looked_for:
            with self._reading():
                self._looked_for[condition] = not self._stored.where(condition).isEmpty()
        return self._looked_for[condition]

    def _readable(self) -> int:
        """Return this version, or a later one with the same rows, as Delta refuses an old one."""
        if self._opens(self.version):
            return self.version
        since = self._table.history(max(self._latest.version - self.version, 1))
        if self._opens(alike := newest_alike(since, self.version)):
            return alike
        raise damage.no_version(self.location, self.version)

    def _opens(self, version: int) -> bool:
        from pyspark.errors import AnalysisException

        with suppress(AnalysisException):
            return bool(self._read(version).schema)  # Connect looks only when asked.
        return False

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """A file that only an earlier version needs is missing because it has been vacuumed."""
        try:
            with self._table.translating_errors():
                yield
        except DamagedIndexError as error:
            if error.is_missing and self.version < self._latest.version:
                raise damage.no_version(self.location, self.version) from error
            raise


def with_every_column(rows: DataFrame) -> DataFrame:
    return frames.with_null_columns(rows, transfer.spark_schema(schema.whole()))


def assigned(rows: DataFrame, assignments: Iterable[Assignment]) -> DataFrame:
    from pyspark.sql.functions import expr, struct

    for assignment in filter(None, assignments):
        rows = rows.withColumns(
            {
                name: expr(one) if isinstance(one, str) else as_udf(name, one)(struct(*one.inputs))
                for name, one in assignment.items()
            }
        )
    return rows


def lacking(name: str, value: Computed) -> str:
    """Return the condition for the rows in which a column has yet to be computed."""
    return f"({name} IS NULL AND {value.inputs[0]} IS NOT NULL)"


def as_udf(name: str, value: Computed) -> Any:
    """Return a UDF that takes a struct of the inputs."""
    from pyspark.sql.pandas.functions import pandas_udf

    inputs = pa.schema(map(schema.whole().field, value.inputs))

    def compute(rows: pd.DataFrame) -> pd.Series:
        column: pd.Series = value.function(pa.Table.from_pandas(rows, inputs, False)).to_pandas()
        return column

    return pandas_udf(compute, transfer.spark_schema(schema.whole())[name].dataType)  # type: ignore[call-overload]
