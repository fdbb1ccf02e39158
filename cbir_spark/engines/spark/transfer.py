"""Rows between the driver and Spark, by calls that Spark 3.5, Spark 4 and Connect all have.

None of them depends on the session's Arrow setting, which is not ours to change.
"""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from cbir_spark.engines.spark.types import DataFrame, SparkSession, StructType

ITEM = "item binary"  # The schema of a frame of pickled objects.
_PIECE_BYTES = 4 * 2**20  # Far below the size that Connect allows a row.


def to_arrow(frame: DataFrame) -> pa.Table:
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


def to_pandas(frame: DataFrame) -> pd.DataFrame:
    rows: pd.DataFrame = to_arrow(frame).to_pandas()
    return rows


def to_objects(frame: DataFrame) -> list[Any]:
    """Of a frame of ITEM."""
    return [pickle.loads(row[0]) for row in frame.collect()]


def count_by(frame: DataFrame, columns: list[str]) -> pd.DataFrame:
    """Each combination of values, and its `count`. They are few, so no Python worker is needed."""
    counts = pd.DataFrame(frame.groupBy(*columns).count().collect(), columns=[*columns, "count"])
    return counts.astype({"count": "int64"})


def to_spark(
    spark: SparkSession, rows: pd.DataFrame, types: Mapping[str, pa.DataType] = {}
) -> DataFrame:
    """A column of objects with no value to show its type is text, unless `types` says otherwise."""
    seen = pa.Schema.from_pandas(
        rows.drop(columns=list(types), errors="ignore"), preserve_index=False
    )
    kinds = {name: types[name] if name in types else seen.field(name).type for name in rows.columns}
    fields = {name: pa.string() if kind == pa.null() else kind for name, kind in kinds.items()}
    # Column by column, since pandas would turn datetimes into a type of its own.
    # As objects first, or pandas 1.5 gives NumPy's integers for a nullable column.
    columns = (column.astype(object) for _, column in rows.items())
    cells = (zip(column.tolist(), column.isna(), strict=True) for column in columns)
    values = list(
        zip(*([None if gap else cell for cell, gap in some] for some in cells), strict=True)
    )
    return spark.createDataFrame(values, spark_schema(pa.schema(fields)))


def spark_schema(schema: pa.Schema) -> StructType:
    from pyspark.sql.pandas.types import from_arrow_schema

    return from_arrow_schema(schema, prefer_timestamp_ntz=True)
