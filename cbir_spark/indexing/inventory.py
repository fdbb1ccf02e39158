"""What a run has found in its sources."""

import os
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from cbir_spark.arrays import Flags
from cbir_spark.files import paths
from cbir_spark.files.archives.members import Member
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.files.paths import archives_above
from cbir_spark.files.reading import Fetched

Row = tuple[str, int, int, Member | Fetched | None]  # Of `files`: path, size, modified and job.


class Inventory:
    # By path: size and modified, or size and content_hash. Where the path is not enough to fetch a
    # file, also a `job`.
    files: pd.DataFrame
    stale: Sequence[str] = ()  # To be read, whatever their size and time.
    opened: Sequence[str] = ()  # Archives whose members were listed.
    roots: Sequence[str] = ()  # What was listed. Nothing is removed elsewhere.
    missing: Sequence[str] = ()
    unseen: Sequence[str] = ()  # Places that could not be listed.
    links: Sequence[str] = ("/",)  # Where a link may have been followed. Spark does not say.
    linking: Sequence[str] = ()  # The roots that hold any link.
    reads_any_path = False

    def covers(self, stored: pd.DataFrame) -> pd.Series:
        """Say which rows' files would be in `files` if they still existed."""
        covered = under(stored, self.roots) & ~under(stored, self.unseen)
        covered |= inside(stored, self.opened)
        return covered

    def excluded(self, exclusions: Exclusions) -> Flags:
        """Flag the excluded `files`. One that was reached by a link goes by its real path too."""
        if not exclusions.anchors:
            return np.zeros(len(self.files), bool)
        roots = self.roots or None
        named = exclusions.names(self.files.index.tolist(), roots)
        if self.links:
            linked = under(self.files, self.links).to_numpy()
            real = [os.path.realpath(path) for path in self.files.index[linked]]
            named[linked] |= exclusions.names(real, roots)
        return named


def among(paths: pd.Index, others: Sequence[str] | pd.Index) -> Flags:
    """Return `paths.isin(others)`, in a time that goes by the others once the paths are hashed."""
    flags = np.zeros(len(paths), bool)
    if len(others) and len(paths):
        found = paths.get_indexer_for(pd.Index(others, dtype=object))
        flags[found[found >= 0]] = True
    return flags


def inside(rows: pd.DataFrame, archives: Iterable[str]) -> Flags:
    """Flag the members of these archives. Unlike `under`, it is quick for thousands."""
    if not (named := set(archives)):
        return np.zeros(len(rows), bool)
    return np.array([not named.isdisjoint(archives_above(path)) for path in rows.index], bool)


def under(rows: pd.DataFrame, folders: Sequence[str]) -> pd.Series:
    exact, prefixes = set(folders), tuple(map(paths.as_prefix, folders))
    within = [path in exact or path.startswith(prefixes) for path in rows.index.tolist()]
    return pd.Series(within, rows.index, bool)
