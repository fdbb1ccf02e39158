"""Storing a user's own vectors as an index's embeddings."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from cbir_spark.advice import command, option
from cbir_spark.arrays import Flags, Integers, in_runs
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import vectors
from cbir_spark.features.embedding.model import DIGEST_LENGTH, OWN, Model
from cbir_spark.features.embedding.pooling import FIRST_VERSION
from cbir_spark.features.embedding.vectors import EMBEDDING_SET
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.files.names import Names
from cbir_spark.indexing import identical_files, stored_rows
from cbir_spark.indexing.commits import Commits
from cbir_spark.indexing.vector_tables import Supplied
from cbir_spark.progress import Progress, metered
from cbir_spark.stats.null_distribution import SAMPLE_SIZE
from cbir_spark.table import properties, schema
from cbir_spark.table.properties import Properties

# A share of the usual distance between two images. Two runs of one model differ by far less.
_SAME_MODEL = 0.1
_NAMED = 5


def count_fitting(supplied: Supplied, paths: pd.Index) -> int:
    """Count the vectors of these files. What cannot be matched is refused before any writing."""
    return len(_by_path(supplied, paths, lambda line: None))


def share(commits: Commits, earlier: Snapshot | None = None) -> bool:
    """Give a copied or renamed image the vector of its content. Say whether any got one."""
    if not ((held := _embeddings(commits.properties)) and held.is_supplied):
        return False
    lacking = _lacking(held, stored_rows.read(commits.table.snapshot()))
    return len(identical_files.copy(commits, lacking, [held], earlier)) < len(lacking)


def store(commits: Commits, supplied: Supplied, progress: Progress) -> bool:
    """Write the vectors that the table lacks, and say whether there were any."""
    snapshot, held = commits.table.snapshot(), _embeddings(commits.properties)
    stored = snapshot.read(["path", "content_hash", *EMBEDDING_SET.stamp, "embedding"])
    rows = stored.to_pandas().set_index("path").sort_index()
    given = _without_outdated(_by_path(supplied, rows.index, progress), supplied, rows, progress)
    if given.empty:
        return False
    new = supplied.vectors[given.to_numpy()]
    before = rows["embedding"][held.marks(rows)] if held else rows["embedding"].head(0)
    is_shared = given.index.isin(before.index)
    old = vectors.decode(before[given.index[is_shared]].tolist())
    digest = hashlib.sha256(new.tobytes()).hexdigest()[:DIGEST_LENGTH]
    model, is_written = Model(OWN, None, digest, FIRST_VERSION), np.ones(len(new), bool)
    if held and held.model and held.is_supplied and _is_one_model(old, new[is_shared], before):
        model, is_written[is_shared] = held.model, (old != new[is_shared]).any(axis=1)
    elif len(before):
        _check_replaces(before.index.difference(given.index), bool(is_shared.any()))
        progress("They are not of the index's model, so they replace all of its embeddings")

    features = " ".join(sorted({*properties.features(commits.properties), EMBEDDING_SET.name}))
    wanted = {properties.FEATURES: features, **properties.for_model(commits.properties, model)}
    commits.set_properties(dict(wanted.items() - commits.properties.items()))
    _write(commits, rows["content_hash"][given.index], new, is_written, progress)
    return share(commits) | bool(is_written.any())


def _without_outdated(
    given: pd.Series, supplied: Supplied, rows: pd.DataFrame, progress: Progress
) -> pd.Series:
    """Leave out the vectors that their paths had before their pictures changed."""
    unstamped = rows["embedding"][rows["embedding_model"].isna()].reindex(given.index).dropna()
    both = zip(unstamped.index, unstamped, given[unstamped.index], strict=True)
    outdated = [path for path, old, row in both if supplied.vectors[row].tobytes() == old]
    if outdated:
        progress(
            f"{len(outdated):,} vectors are those from before their pictures changed, and are not "
            f"stored: {_some(outdated)}. Compute them again, or if they are right, first use "
            f"{command('drop')} on those paths."
        )
    return given.drop(outdated)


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
    if unknown and not rows:
        raise CbirError(
            f"No vector is that of an indexed image, and the first is for {unknown[0]}: give whole "
            "paths, or their ends."
        )
    if unknown:
        progress(f"{len(unknown):,} vectors match no indexed image: {_some(unknown)}")
    return pd.Series(rows, dtype=int).sort_index()


def _is_one_model(old: Integers, new: Integers, stored: pd.Series) -> bool:
    """Go by how far apart the stored vectors are, since some models' all point one way."""
    if not len(old) or old.shape != new.shape:
        return False
    others = vectors.decode(stored.iloc[:: 1 + len(stored) // SAMPLE_SIZE].tolist())
    usual = _usual_distance(others, np.roll(others, len(others) // 2, axis=0))
    return _usual_distance(old, new) <= _SAME_MODEL * usual


def _usual_distance(first: Integers, second: Integers) -> float:
    some = slice(None, None, 1 + len(first) // SAMPLE_SIZE)
    return float(np.median(np.square(first[some].astype(np.float32) - second[some]).sum(axis=1)))


def _check_replaces(uncovered: pd.Index, are_some_shared: bool) -> None:
    if len(uncovered):
        why = "differ from the index's" if are_some_shared else "may be of another model"
        raise CbirError(
            f"These vectors {why}, and {len(uncovered):,} images would lose theirs, such as "
            f"{uncovered[0]}: give a vector for every image. To add to your own or correct them, "
            "include more that the index has unchanged."
        )


def _write(
    commits: Commits, hashes: pd.Series, new: Integers, is_written: Flags, progress: Progress
) -> None:
    held = _embeddings(commits.properties)
    assert held
    with metered(progress, "Stored", int(is_written.sum()), "vectors") as meter:
        for run in in_runs(np.flatnonzero(is_written).tolist(), identical_files.ROWS_IN_A_COMMIT):
            some = hashes.iloc[list(run)]
            stamps = {**held.stamp, "status": schema.INDEXED}
            rows = {name: [value] * len(run) for name, value in stamps.items()}
            rows |= {"path": list(some.index), "content_hash": list(some)}
            rows["embedding"] = [new[row].tobytes() for row in run]
            fields = pa.schema(one for one in schema.of([held]) if one.name in rows)
            commits.fill_in([held], pa.table(rows, fields), some.index)
            meter.add(len(run), always_say=True)


def warn_of_gaps(stored: Properties, rows: pd.DataFrame, progress: Progress) -> None:
    held = _embeddings(stored)
    if held and held.is_supplied and len(lacking := _lacking(held, rows)):
        progress(
            f"Searches by embedding wait until {option('vectors')} gives those of "
            f"{len(lacking):,} more images: {_some(sorted(lacking))}"
        )


def _lacking(held: FeatureSet, rows: pd.DataFrame) -> pd.Index:
    return rows.index[(rows["status"] == schema.INDEXED) & ~held.marks(rows)]


def _embeddings(stored: Properties) -> FeatureSet | None:
    return next((one for one in properties.feature_sets(stored) if one.model), None)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + ", and others" * (len(names) > _NAMED)
