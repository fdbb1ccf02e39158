"""Storing a user's own vectors as an index's embeddings."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cbir_spark.advice import option
from cbir_spark.arrays import Flags, Floats, Integers, in_runs
from cbir_spark.engines.interface import Engine
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import vectors
from cbir_spark.features.embedding.model import DIGEST_LENGTH, OWN, Model
from cbir_spark.features.embedding.pooling import FIRST_VERSION
from cbir_spark.features.embedding.vectors import EMBEDDING_SET
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.files import csv_files
from cbir_spark.files.names import Names
from cbir_spark.indexing.commits import Commits
from cbir_spark.indexing.identical_files import ROWS_IN_A_COMMIT
from cbir_spark.progress import Progress, metered
from cbir_spark.search import user_tables
from cbir_spark.table import properties, schema
from cbir_spark.table.properties import Properties

LONGEST = 8192  # Values in a vector. Rounding would blur longer ones.
_COLUMNS = {**csv_files.PATH, "vector": ("vector", "embedding", "features")}
_SAME_MODEL = 0.05  # A cosine distance. Two runs of one model differ by far less.
_NAMED = 5


class Supplied(NamedTuple):
    names: list[str]  # As the user has spelt the paths.
    vectors: Integers  # (row, dimension), as they are stored.
    base: Path | None  # Where relative paths may start from.


def read(source: Any, engine: Engine) -> Supplied:
    """Read and check all of them, before anything is written."""
    frame, base = user_tables.opened_with_arrays(source, engine)
    if (columns := csv_files.find_columns(frame.columns, _COLUMNS)) is None:
        raise CbirError("The table of vectors needs the columns `path` and `vector`.")
    names, lengths, found = list[str](), list[int](), list[bytes]()
    for keys, column in frame.columns_at(columns):
        names += map(str, keys.to_pylist() if isinstance(keys, pa.Array) else keys)
        for name, values in zip(names[len(found) :], _each(column), strict=True):
            found += vectors.encode(_checked(name, values)[None])
            lengths.append(len(values))
    if not names:
        raise CbirError("The table of vectors has no rows.")
    usual = np.bincount(lengths).argmax()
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
    elif hasattr(column.type, "value_type") and not pa.types.is_dictionary(column.type):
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


def store(commits: Commits, supplied: Supplied, progress: Progress) -> bool:
    """Write the vectors that the table lacks, and say whether there were any."""
    snapshot, held = commits.table.snapshot(), _embeddings(commits.properties)
    stored = snapshot.read(["path", "content_hash", *EMBEDDING_SET.stamp, "embedding"])
    rows = stored.to_pandas().set_index("path").sort_index()
    given = _by_path(supplied, rows.index, progress)
    new = supplied.vectors[given.to_numpy()]
    before = rows["embedding"][held.marks(rows)] if held else rows["embedding"].head(0)
    is_shared = given.index.isin(before.index)
    old = vectors.decode(before[given.index[is_shared]].tolist())
    digest = hashlib.sha256(new.tobytes()).hexdigest()[:DIGEST_LENGTH]
    model, is_written = Model(OWN, None, digest, FIRST_VERSION), np.ones(len(new), bool)
    if held and held.model and held.is_supplied and _is_one_model(old, new[is_shared]):
        model, is_written[is_shared] = held.model, (old != new[is_shared]).any(axis=1)
    elif len(before):
        _check_replaces(before.index.difference(given.index), bool(is_shared.any()))
        progress("They are not of the index's model, so they replace all of its embeddings")

    features = " ".join(sorted({*properties.features(commits.properties), EMBEDDING_SET.name}))
    wanted = {properties.FEATURES: features, **properties.for_model(commits.properties, model)}
    commits.set_properties(dict(wanted.items() - commits.properties.items()))
    _write(commits, rows["content_hash"][given.index], new, is_written, progress)
    return bool(is_written.any())


def _by_path(supplied: Supplied, indexed: pd.Index, progress: Progress) -> pd.Series:
    """Return the row of each indexed image that has one, in the order of their paths."""
    names, rows, unknown = Names(indexed, supplied.base), dict[str, int](), []
    for row, name in enumerate(supplied.names):
        if len(found := names.paths_for(name)) > 1:
            raise CbirError(f"{name} fits both {found[0]} and {found[1]}: give more of the path.")
        if not found:
            unknown.append(name)
        elif (supplied.vectors[rows.setdefault(found[0], row)] != supplied.vectors[row]).any():
            raise CbirError(f"{name} has two different vectors: keep one.")
    if not rows:
        raise CbirError(
            f"No vector is that of an indexed image, and the first is for {unknown[0]}: give whole "
            "paths, or their ends."
        )
    if unknown:
        progress(f"{len(unknown):,} vectors match no indexed image: {_some(unknown)}")
    return pd.Series(rows).sort_index()


def _is_one_model(old: Integers, new: Integers) -> bool:
    if not len(old) or old.shape != new.shape:
        return False
    some = slice(None, None, 1 + len(old) // ROWS_IN_A_COMMIT)
    apart = np.square(old[some].astype(np.float32) - new[some]).sum(axis=1)
    return bool(np.median(apart) <= 2 * vectors.LENGTH**2 * _SAME_MODEL)


def _check_replaces(uncovered: pd.Index, are_some_shared: bool) -> None:
    if len(uncovered):
        why = "differ from the index's" if are_some_shared else "may be of another model"
        raise CbirError(
            f"These vectors {why}, and {len(uncovered):,} images would lose theirs, such as "
            f"{uncovered[0]}: give a vector for every image. To add to your own, include some "
            "that the index has."
        )


def _write(
    commits: Commits, hashes: pd.Series, new: Integers, is_written: Flags, progress: Progress
) -> None:
    held = _embeddings(commits.properties)
    assert held
    with metered(progress, "Stored", int(is_written.sum()), "vectors") as meter:
        for run in in_runs(np.flatnonzero(is_written).tolist(), ROWS_IN_A_COMMIT):
            some = hashes.iloc[list(run)]
            stamps = {**held.stamp, "status": schema.INDEXED}
            rows = {name: [value] * len(run) for name, value in stamps.items()}
            rows |= {"path": list(some.index), "content_hash": list(some)}
            rows["embedding"] = [new[row].tobytes() for row in run]
            fields = pa.schema(one for one in schema.of([held]) if one.name in rows)
            commits.fill_in([held], pa.table(rows, fields), some.index)
            meter.add(len(run))


def warn_of_gaps(stored: Properties, rows: pd.DataFrame, progress: Progress) -> None:
    if (held := _embeddings(stored)) and held.is_supplied:
        lacking = rows.index[(rows["status"] == schema.INDEXED) & ~held.marks(rows)]
        if len(lacking):
            progress(
                f"Searches by embedding wait until {option('vectors')} gives those of "
                f"{len(lacking):,} more images: {_some(sorted(lacking))}"
            )


def _embeddings(stored: Properties) -> FeatureSet | None:
    return next((one for one in properties.feature_sets(stored) if one.model), None)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + ", and others" * (len(names) > _NAMED)
