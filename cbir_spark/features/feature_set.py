"""Define what a feature set provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cbir_spark.arrays import Rows, concatenate
from cbir_spark.features.embedding.model import OWN, Model
from cbir_spark.imaging.decode import Picture, View
from cbir_spark.imaging.filters import one_thread

Pictures = tuple[Picture, ...]
Shape = tuple[int, ...]
Layout = Shape | np.dtype[np.void]  # Of an array: floats, or a NumPy type that holds its shape.


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """A feature set is a group of columns that are computed, stored and updated together.

    Attributes:
        version: Raised with any change to the values. Two versions are never compared.
        fields: Each column's Arrow type, or the layout of an array. One of floats is stored flat,
            and any other as its bytes.
        compute: Each column, with an entry for each picture that depends on that picture alone.
            It travels to Spark's workers.
        view: What it needs of each picture's `views`, if the working image will not do.
        is_default: Whether every index holds it. The others are added on request.
        work: Its time for a picture, over that of the default sets. It decides a chunk's size.
        batch: The most pictures that `compute` gets. Their working arrays should fit the cache.
        by_model: For a set whose values depend on a model: the set as one model computes it.
        model: That model. Two models' values are never compared.
    """

    name: str
    version: int
    fields: Mapping[str, pa.DataType | Layout]
    compute: Callable[[Pictures], Mapping[str, Any]]
    view: View | None = None
    is_default: bool = False
    work: float = 0
    batch: int = 8
    by_model: "Callable[[Model], FeatureSet] | None" = None
    model: Model | None = None

    @property
    def is_supplied(self) -> bool:
        """Say whether the user gives its values, which nothing here can compute."""
        return self.model is not None and self.model.name == OWN

    @property
    def version_column(self) -> str:
        """Return the name of the version's column, which is null in a row that lacks the set."""
        return "recipe" if self.name == "regions" else f"{self.name}_version"

    @property
    def model_column(self) -> str | None:
        return f"{self.name}_model" if self.by_model else None

    @property
    def stamp(self) -> dict[str, object]:
        """Return the values that mark a row as holding this very set."""
        model = {self.model_column: self.model and self.model.digest} if self.model_column else {}
        return {self.version_column: self.version, **model}

    def marks(self, rows: pd.DataFrame) -> pd.Series:
        """Tell which rows have the `stamp`."""
        each = [(rows[name] == value).to_numpy(bool) for name, value in self.stamp.items()]
        return pd.Series(np.logical_and.reduce(each), rows.index)

    @property
    def arrow_fields(self) -> list[pa.Field]:
        stamps = dict.fromkeys(self.stamp, pa.string()) | {self.version_column: pa.int32()}
        kinds = {**stamps, **self.fields}
        return [pa.field(name, _arrow_type(kind)) for name, kind in kinds.items()]


def _arrow_type(kind: pa.DataType | Layout) -> pa.DataType:
    if isinstance(kind, np.dtype):
        return pa.binary()
    return pa.list_(pa.float32()) if isinstance(kind, tuple) else kind


@one_thread()
def compute(feature_sets: Sequence[FeatureSet], pictures: Sequence[Picture]) -> Rows:
    """Return the columns of all of the sets, with their stamps."""
    rows: Rows = {}
    for size in {one.batch for one in feature_sets}:
        parts = []
        for start in range(0, len(pictures), size):
            # Sets take one batch in turn, since they share what they measure of it.
            batch, columns = tuple(pictures[start : start + size]), dict[str, Any]()
            for one in (one for one in feature_sets if one.batch == size):
                columns |= {name: np.full(len(batch), value) for name, value in one.stamp.items()}
                columns |= one.compute(batch)
            parts.append({name: _as_array(column) for name, column in columns.items()})
        rows |= concatenate(parts)
    return rows


def _as_array(column: Any) -> Any:
    """Return a column as an array, with a list's entries kept whole.

    NumPy would trim zero bytes, and stack arrays of one length.
    """
    return column if isinstance(column, np.ndarray) else np.fromiter(column, object)
