"""Reading and checking a table of a user's own vectors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cbir_spark.arrays import Floats, Integers
from cbir_spark.engines.interface import Engine
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import vectors
from cbir_spark.files import csv_files
from cbir_spark.search import user_tables

LONGEST = 8192  # Values in a vector. Rounding would blur longer ones.
_COLUMNS = {
    **csv_files.PATH,
    "vector": ("vector", "vectors", "embedding", "embeddings", "features"),
}


class Supplied(NamedTuple):
    names: list[str]  # As the user has spelt the paths.
    vectors: Integers  # (row, dimension), as they are stored.
    base: Path | None  # Where relative paths may start from.


def read(source: Any, engine: Engine) -> Supplied:
    """Read and check all of them, before anything is written."""
    if isinstance(source, pd.DataFrame) and source.index.name not in (None, *source.columns):
        source = source.reset_index()
    frame, base = user_tables.opened_with_arrays(source, engine)
    if (columns := csv_files.find_columns(frame.columns, _COLUMNS)) is None:
        raise CbirError(
            "The table of vectors needs the columns `path` and `vector`, and has "
            f"{', '.join(frame.columns)}."
        )
    names, lengths, found = list[str](), list[int](), list[bytes]()
    for keys, column in frame.columns_at(columns):
        keys = keys.to_pylist() if isinstance(keys, pa.Array) else keys
        # Hugging Face's column of images holds a path and bytes.
        names += (str(key.get("path") if isinstance(key, dict) else key) for key in keys)
        for name, values in zip(names[len(found) :], _each(column), strict=True):
            found += vectors.encode((checked := _checked(name, values))[None])
            lengths.append(len(checked))
    usual = np.bincount(lengths or [0]).argmax()
    for row in np.flatnonzero(lengths != usual)[:1]:
        raise CbirError(
            f"The vector of {names[row]} has {lengths[row]} values, and most have {usual}: give "
            "vectors of one model."
        )
    return Supplied(names, vectors.decode(found), base)


def _each(column: Any) -> Iterator[Any]:
    if not isinstance(column, pa.Array):
        yield from (one.toArray() if hasattr(one, "toArray") else one for one in column)
    elif isinstance(column, pa.ExtensionArray):
        yield from _each(column.storage)
    elif pa.types.is_struct(column.type) and column.type.get_field_index("indices") >= 0:
        yield from map(_of_spark_ml, column.to_pylist())
    elif hasattr(column.type, "value_field") and not pa.types.is_nested(column.type.value_type):
        ends = pc.list_value_length(column).fill_null(0).to_numpy().cumsum()
        yield from np.split(column.flatten().to_numpy(zero_copy_only=False), ends)[:-1]
    else:
        yield from column.to_pylist()


def _of_spark_ml(vector: dict[str, Any] | None) -> Any:
    if not vector or vector["indices"] is None:
        return vector and vector["values"]
    dense = np.zeros(min(vector["size"], LONGEST + 1))
    dense[np.minimum(vector["indices"], LONGEST).astype(int)] = vector["values"]
    return dense


def _checked(name: str, given: Any) -> Floats:
    try:
        values = np.asarray(given, np.float64)
        values = values[0] if values.ndim == 2 and len(values) == 1 else values  # A batch of one.
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values):
        fault = "is no list of numbers"
    elif len(values) > LONGEST:
        fault = f"has more than {LONGEST:,} values"
    elif not np.isfinite(values).all():
        fault = "holds a NaN, a null or an infinity"
    elif not values.any():
        fault = "is all zeros, and so has no direction"
    else:
        return np.asarray(values / abs(values).max())
    raise CbirError(f"The vector of {name} {fault}: mend it, or leave the row out.")
