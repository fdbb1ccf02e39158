"""The index's columns, and moving them between Arrow and NumPy."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbir_spark.arrays import Rows, count
from cbir_spark.errors import DamagedIndexError
from cbir_spark.features import registry
from cbir_spark.features.feature_set import FeatureSet, Layout
from cbir_spark.table import damage

INDEXED, FAILED, SKIPPED = "indexed", "failed", "skipped"

FILE_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "size": pa.int64(),
        "modified": pa.timestamp("us", "UTC"),
        "content_hash": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),
        "retry": pa.bool_(),
        "cause": pa.string(),
    }
)


def of(feature_sets: Iterable[FeatureSet]) -> pa.Schema:
    return pa.schema([*FILE_SCHEMA, *(field for one in feature_sets for field in one.arrow_fields)])


def whole() -> pa.Schema:
    """Return the schema of an index. Columns that a table lacks are read as null."""
    return of(registry.FEATURE_SETS.values())


def to_batch(rows: Mapping[str, Any], schema: pa.Schema) -> pa.RecordBatch:
    """Convert NumPy columns to Arrow. Those that are not given are null."""
    size = count(dict(rows))
    columns = []
    for field in schema:
        values = rows.get(field.name)
        if values is None:
            columns.append(pa.nulls(size, field.type))
        elif getattr(values, "ndim", 1) > 1:
            columns.append(_arrays(values, field.type))
        else:
            columns.append(pa.array(values, field.type))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _arrays(values: NDArray[Any], kind: pa.DataType) -> pa.Array:
    starts = np.arange(len(values) + 1, dtype=np.int32) * math.prod(values.shape[1:])
    if kind == pa.binary():
        buffers = [None, *map(pa.py_buffer, (starts * values.itemsize, values.ravel()))]
        return pa.Array.from_buffers(kind, len(values), buffers)
    return pa.ListArray.from_arrays(starts, pa.array(values.ravel(), kind.value_type), kind)


def from_arrow(table: pa.Table | pa.RecordBatch) -> Rows:
    rows, layouts = {}, registry.layouts()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in layouts:
            chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
            pieces = list(map(_values, filter(len, chunks)))
            rows[name] = _laid_out(name, pieces, len(column), layouts[name])
        else:
            rows[name] = column.to_numpy(zero_copy_only=False)
    return rows


def _values(chunk: pa.Array) -> Any:
    """Return the values of all of its entries, end to end, with no copy."""
    if chunk.type != pa.binary():
        return chunk.flatten().to_numpy()
    _, offsets, data = chunk.buffers()
    starts = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]


def from_pandas(frame: pd.DataFrame, layouts: Mapping[str, Layout]) -> Rows:
    """Convert a batch on a worker. The `layouts` are the driver's, whose registry may hold more."""
    rows = {name: frame[name].to_numpy() for name in frame.columns}
    for name in rows.keys() & layouts.keys():
        pieces = frame[name].dropna().tolist()
        if not isinstance(layouts[name], tuple):
            pieces = [np.frombuffer(b"".join(pieces), np.uint8)]
        rows[name] = _laid_out(name, pieces, len(frame), layouts[name])
    return rows


def _laid_out(name: str, pieces: list[Any], size: int, layout: Layout) -> Any:
    """Join the pieces' values, or bytes. NumPy takes large pages for that, and `join` does not."""
    kind, shape = (np.float32, layout) if isinstance(layout, tuple) else (layout.base, layout.shape)
    is_whole = len(pieces) == 1 and not isinstance(layout, tuple)
    values = pieces[0] if is_whole else np.concatenate(pieces or [np.empty(0, kind)])
    if not isinstance(layout, tuple):
        values = np.frombuffer(values, kind, values.nbytes // np.dtype(kind).itemsize)
    if len(values) != size * math.prod(shape):
        raise DamagedIndexError(
            f"The index is damaged: rows lack their `{name}`. {damage.advice()}"
        )
    return values.reshape(size, *shape)


def milliseconds(times: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert stored times to the numbers that listings give."""
    return pc.divide(times.cast(pa.int64()), 1000)
