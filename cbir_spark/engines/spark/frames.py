"""Small DataFrame helpers that work on Spark Connect too."""

import pickle
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from cbir_spark.arrays import in_runs
from cbir_spark.engines.dataframes import Column, DataFrame, SparkSession, StructType
from cbir_spark.engines.spark import faults, transfer
from cbir_spark.engines.table import invalid_filter
from cbir_spark.files import paths

_TASKS_PER_CORE = 3  # Tasks differ in their cost, and those that wait make a cluster grow.
_ITEMS_WORTH_A_TASK = 20  # Starting one takes as long as comparing some ten pairs.
_MOST_ROWS = 250_000  # In a task that only scans them. Starting one costs as much as 20,000.
FEW_VALUES = 200  # More paths than this lie in most of a table's row groups.
_VALUES_IN_A_LIST = 10  # Parquet tests a longer list only by its least and greatest value.

Item = TypeVar("Item")
Result = TypeVar("Result")


def literal(text: str) -> str:
    """Quote text as a SQL string. Spark would expand ${...} even inside quotes."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("$", "\\u0024") + "'"


def of_strings(spark: SparkSession, column: str, values: Iterable[str]) -> DataFrame:
    return transfer.to_spark(spark, pd.DataFrame({column: list(values)}, dtype=object))


def keep(frame: DataFrame, column: str, values: Iterable[str]) -> DataFrame:
    """Return the rows with one of `values`, which are sent to the rows to spare them a shuffle."""
    wanted = sorted(values)
    if len(wanted) > FEW_VALUES:
        sent = of_strings(frame.sparkSession, column, wanted).hint("broadcast")
        return frame.join(sent, column, "left_semi")
    # Literals let the reader pass over files and row groups.
    lists = (", ".join(map(literal, some)) for some in in_runs(wanted, _VALUES_IN_A_LIST))
    return frame.where(" OR ".join(f"{column} IN ({some})" for some in lists) or "false")


def filtered(frame: DataFrame, condition: str | Column) -> DataFrame:
    """Return the rows that meet a user's condition."""
    from pyspark.errors import AnalysisException

    if isinstance(condition, str):  # Spark would expand ${...} even inside quotes.
        condition = condition.replace("${", "\\u0024{")
    try:
        chosen = frame.where(condition)
        chosen.schema  # noqa: B018 - Connect checks a plan only when asked.
    except AnalysisException as error:
        raise invalid_filter(error) from error
    return chosen


def ending_in(frame: DataFrame, column: str, file_names: Iterable[str]) -> DataFrame:
    """Return the rows whose path has one of these names. That column becomes text."""
    rows = frame.withColumn(column, frame[column].cast("string"))
    last = f"substring_index(replace({column}, {literal(chr(92))}, '/'), '/', -1) AS file_name"
    return keep(rows.selectExpr("*", last), "file_name", file_names).select(*rows.columns)


def with_null_columns(frame: DataFrame, wanted: StructType) -> DataFrame:
    """Add those of the wanted columns that it lacks."""
    from pyspark.sql.functions import lit

    present = frame.columns
    absent = (one for one in wanted if one.name not in present)
    return frame.select("*", *(lit(None).cast(one.dataType).alias(one.name) for one in absent))


def unglobbed(path: str) -> str:
    """Escape a canonical path, so that Spark's readers take it literally."""
    return paths.for_spark(re.sub(r"[][{}*?\\]", r"\\\g<0>", path))


def binary_files(spark: SparkSession, root: str) -> DataFrame | None:
    """Return Spark's own view of all files under a canonical path, or None if that is absent."""
    from pyspark.errors import AnalysisException

    reader = spark.read.format("binaryFile").options(
        recursiveFileLookup=True, ignoreMissingFiles=True
    )
    try:
        files = reader.load(unglobbed(root))
        files.schema  # noqa: B018 - Connect looks only when asked.
    except AnalysisException as error:
        if faults.error_class(error) == "PATH_NOT_FOUND":
            return None
        raise
    return files


def parallelism(spark: SparkSession) -> int:
    """Count the cores now. Where Spark will not say, a range is split that many ways."""
    if not (is_connect(spark) or paths.on_databricks()):
        return int(spark.sparkContext.defaultParallelism)
    ids = spark.range(4096).selectExpr("spark_partition_id() AS id")
    return int(ids.selectExpr("max(id)").collect()[0][0]) + 1


def in_few_tasks(frame: DataFrame, rows: int, cores: int) -> DataFrame:
    """Make one task for each core, or more if there may be many `rows`. Each row is brief work."""
    return frame.coalesce(cores * (1 + rows // (cores * _MOST_ROWS)))


def task_count(spark: SparkSession, items: int) -> int:
    """Choose the number of tasks for work on so many files or pairs."""
    cores = parallelism(spark)
    wanted = max(min(cores, items), items // _ITEMS_WORTH_A_TASK, 1)
    return min(wanted, _TASKS_PER_CORE * cores)


def tasks(spark: SparkSession, items: Sequence[object]) -> DataFrame:
    """Make one partition for each item, which the JVM handles as a single opaque value."""
    numbered = [(task, pickle.dumps(item)) for task, item in enumerate(items)]
    frame = spark.createDataFrame(numbered, f"task bigint, {transfer.ITEM}")
    return frame.repartitionByRange(len(items), "task")


def items(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    for batch in batches:
        for cell in batch["item"]:
            yield pickle.loads(cell.as_buffer())
    transfer.forget_archives()


def parallel_map(
    spark: SparkSession, function: Callable[[Item], Result], work: Sequence[Item]
) -> list[Result]:
    def apply(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for position, item in items(batches):
            yield pa.RecordBatch.from_pydict({"item": [pickle.dumps((position, function(item)))]})

    done = tasks(spark, list(enumerate(work))).mapInArrow(apply, transfer.ITEM)
    by_position = dict(transfer.to_objects(done))
    return [by_position[position] for position in range(len(work))]


def is_connect(spark: SparkSession) -> bool:
    return "connect" in type(spark).__module__


@contextmanager
def cancellable(spark: SparkSession, tag: str) -> Iterator[Callable[[], object]]:
    """Give what cancels the jobs within. Spark 3.5 has session tags only on Connect."""
    if is_connect(spark):
        add, remove, cancel = spark.addTag, spark.removeTag, spark.interruptTag
    else:
        context: Any = spark.sparkContext
        add, remove, cancel = context.addJobTag, context.removeJobTag, context.cancelJobsWithTag
    add(tag)
    try:
        yield lambda: cancel(tag)
    finally:
        remove(tag)


@contextmanager
def temporary_view(frame: DataFrame) -> Iterator[str]:
    name = f"cbir_{uuid.uuid4().hex}"
    frame.createTempView(name)
    try:
        yield name
    finally:
        frame.sparkSession.catalog.dropTempView(name)


@contextmanager
def temporary_function(spark: SparkSession, function: Any) -> Iterator[str]:
    name = f"cbir_{uuid.uuid4().hex}"
    spark.udf.register(name, function)
    try:
        yield name
    finally:
        spark.sql(f"DROP TEMPORARY FUNCTION IF EXISTS {name}")
