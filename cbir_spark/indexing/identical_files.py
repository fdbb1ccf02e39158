"""Giving identical files one embedding, so that the model sees each content once."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from cbir_spark.arrays import in_runs
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.indexing import stored_rows
from cbir_spark.indexing.commits import Commits

ROWS_IN_A_COMMIT = 20_000


def repeats(paths: pd.Index, rows: pd.DataFrame, sets: Sequence[FeatureSet]) -> pd.Index:
    """Return the paths whose content has the sets already, or is that of an earlier path."""
    held, own = _holding(rows, sets), rows["content_hash"].reindex(paths)
    return paths[(own.isin(held) | own.duplicated()).to_numpy()]


def copy(
    commits: Commits, paths: pd.Index, sets: Sequence[FeatureSet], earlier: Snapshot | None = None
) -> pd.Index:
    """Give these rows the values of an identical file, in this version or an `earlier` one.

    Return those for which there is none.
    """
    if paths.empty:
        return paths
    rows = stored_rows.read(now := commits.table.snapshot())
    held = _holding(stored_rows.read(earlier) if earlier else rows, sets).drop_duplicates()
    own = rows["content_hash"].reindex(paths)
    givers = own.map(pd.Series(held.index, held.to_numpy())).dropna().sort_index()
    names = [field.name for one in sets for field in one.arrow_fields]
    for some in in_runs(givers.index.tolist(), ROWS_IN_A_COMMIT):
        wanted = givers[list(some)]
        only = "path", wanted.unique().tolist()
        found = (earlier or now).read(["path", "content_hash", "status", *names], only)
        found = found.take(pd.Index(found["path"].to_pylist()).get_indexer(pd.Index(wanted)))
        found = found.set_column(found.column_names.index("path"), "path", pa.array(some))
        commits.fill_in(sets, found, wanted.index)
    return paths[~paths.isin(givers.index)]


def _holding(rows: pd.DataFrame, sets: Sequence[FeatureSet]) -> pd.Series:
    """Return the content hashes of the images that have the sets, by path."""
    return rows["content_hash"][pd.concat([one.marks(rows) for one in sets], axis=1).all(axis=1)]
