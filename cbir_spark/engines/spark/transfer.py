"""Rows between the driver and Spark, on Spark 3.5, Spark 4 and Connect alike.

No call here depends on the session's Arrow setting, which is not ours to change.
"""

import pickle
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from cbir_spark.engines import frame as frames
from cbir_spark.engines.dataframes import DataFrame, SparkSession, StructType

ITEM = "item binary"  # The schema of a frame of pickled objects.
_PIECE_BYTES = 4 * 2**20  # Far below the size that Connect allows a row.


def to_arrow(frame: DataFrame) -> pa.Table:
    if hasattr(type(frame), "toArrow"):  # From Spark 4. It starts no Python worker.
        return frame.toArrow()
    piece_bytes = _PIECE_BYTES

    # It refers to nothing of ours, so reading a table needs no more on the workers than Arrow.
    def serialise(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            step = max(1, len(batch) * piece_bytes // max(batch.nbytes, 1))
            for start in range(0, len(batch), step):
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, batch.schema) as stream:
                    stream.write_batch(batch.slice(start, step))
                yield pa.RecordBatch.from_pydict({"item": [sink.getvalue().to_pybytes()]})

    pieces = frame.mapInArrow(serialise, ITEM).collect()
    if not pieces:
        from pyspark.sql.pandas.types import to_arrow_schema

        return to_arrow_schema(frame.schema).empty_table()
    return pa.concat_tables(pa.ipc.open_stream(pa.py_buffer(row[0])).read_all() for row in pieces)


def forget_archives() -> None:
    """Spare a worker's next task the tenth of a second that it takes to list Spark's zip files.

    Before each task, a worker has every importer in this cache read its archive again. Python makes
    an importer anew when one is needed.
    """
    sys.path_importer_cache.clear()


def to_pandas(frame: DataFrame) -> pd.DataFrame:
    rows: pd.DataFrame = to_arrow(frame).to_pandas()
    return rows


def to_objects(frame: DataFrame) -> list[Any]:
    """Collect a frame of ITEM."""
    return [pickle.loads(row[0]) for row in frame.collect()]


def count_by(frame: DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return each combination of values, and its `count`. They are few, so no UDF is needed."""
    counts = pd.DataFrame(frame.groupBy(*columns).count().collect(), columns=[*columns, "count"])
    return counts.astype({"count": "int64"})


def to_spark(spark: SparkSession, rows: pa.Table | pd.DataFrame) -> DataFrame:
    table = frames.to_arrow(rows, {}) if isinstance(rows, pd.DataFrame) else rows
    values = zip(*map(frames.python_values, table.columns), strict=True)
    return spark.createDataFrame(list(values), spark_schema(table.schema))


def spark_schema(schema: pa.Schema) -> StructType:
    from pyspark.sql.pandas.types import from_arrow_schema

    return from_arrow_schema(schema, prefer_timestamp_ntz=True)
