"""Erasing what the table's old files hold of excluded images, without waiting for the retention."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import compress

import pandas as pd
import pyarrow.parquet as pq
from pyarrow import fs

from cbir_spark.engines.snapshot import Detail
from cbir_spark.engines.table import Table
from cbir_spark.errors import VersionGoneError
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.indexing.commits import Commits
from cbir_spark.indexing.plan import Plan
from cbir_spark.indexing.upkeep import HISTORY, vacuum_safely
from cbir_spark.progress import Progress
from cbir_spark.table import damage, folder, properties, schema
from cbir_spark.table.history import OPTIMIZE

_COLUMNS = ["path", "content_hash", "status"]
_FILE_NAME = re.compile(rb"part-[\w.-]+")


def erase(
    commits: Commits, plan: Plan, after: pd.DataFrame, began: float, progress: Progress
) -> list[str]:
    """Do what is due, and return the problems that stood in the way.

    A property records which exclusions are done, so the next run finishes for one that was killed.
    """
    exclusions, table = Exclusions.stored(plan.properties), commits.table
    digest = hashlib.sha256(json.dumps(exclusions.properties()).encode()).hexdigest()[:16]
    is_done = plan.properties.get(properties.ERASED) == digest
    remaining = plan.excluded.isin(after.index)
    if not exclusions.anchors or (is_done and remaining.all()):
        return []

    detail, traces = table.index_detail(), _Traces(plan, after)
    if folder.has_deletion_vectors(detail.properties):
        commits.writer.purge()
    if place := table.listable_folder(detail):
        old = _old_files(table, place, detail)
        parts = (_rows_of(table, place, entry, began) for entry in old.values())
        names = list(compress(old, traces.are_in(parts)))
        versions = _versions_with(table, place, names) if names else None
        for name in names:
            folder.delete(place, table.storage, name)
    elif any(traces.are_in(_old_versions(table))):
        versions = range(_last_replaced(table) + 1)
        if problems := _vacuum_everything(commits, detail):
            return [f"Excluded images are still in the table's old files. {problems[0]}"]
    else:
        versions = None
    if versions is not None:
        progress(f"Erased the excluded images from the table's old files{_in_words(versions)}")
    if not (is_done or remaining.any()):
        commits.set_properties({properties.ERASED: digest})
    return []


class _Traces:
    """It finds excluded images among old rows, under the names that they had before a move too."""

    def __init__(self, plan: Plan, after: pd.DataFrame) -> None:
        self._plan, self._after = plan, after

    def are_in(self, parts: Iterable[pd.DataFrame | None]) -> list[bool]:
        """Say of each part whether it holds any. None stands for one that cannot be read."""
        left = [rows if rows is None else self._that_left(rows) for rows in parts]
        hashes = {
            one
            for rows in left
            if rows is not None
            for one in rows["content_hash"][rows["is_excluded"]]
        }
        hashes -= set(self._after["content_hash"])
        return [
            rows is None or bool((rows["is_excluded"] | rows["content_hash"].isin(hashes)).any())
            for rows in left
        ]

    def _that_left(self, rows: pd.DataFrame) -> pd.DataFrame:
        plan, is_held = self._plan, self._after.index.get_indexer(pd.Index(rows["path"])) >= 0
        rows = rows[(rows["status"] == schema.INDEXED) & ~is_held]
        exclusions = Exclusions.stored(plan.properties)
        named = exclusions.names(rows["path"].tolist(), plan.source.roots or None)
        return rows.assign(is_excluded=named | rows["path"].isin(plan.excluded))


def _old_files(table: Table, place: str, detail: Detail) -> dict[str, fs.FileInfo]:
    """Return Delta's Parquet files that the latest version does not need."""
    entries = folder.entries(place, table.storage, detail.properties)
    needed = set(table.data_files())  # After the listing, in case an OPTIMIZE commits meanwhile.
    return {
        name: entry
        for name, entry in entries.items()
        if name not in needed and name.endswith(".parquet")
        if folder.is_deltas(name, detail.properties)
    }


def _rows_of(table: Table, place: str, entry: fs.FileInfo, began: float) -> pd.DataFrame | None:
    """Return None for what a killed run left half written, which may hold any image."""
    try:
        with table.storage.open(place)[0].open_input_file(entry.path) as file:
            rows: pd.DataFrame = pq.ParquetFile(file).read(_COLUMNS).to_pandas()
            return rows.reindex(columns=_COLUMNS)
    except FileNotFoundError:
        pass
    except (OSError, ValueError) as error:
        damage.check_reachable(place, error)
        if entry.mtime_ns / 1e9 < began:  # Another program may still be writing a later one.
            return None
    return pd.DataFrame(columns=_COLUMNS)


def _versions_with(table: Table, place: str, names: list[str]) -> range:
    """Return the span of the versions that need any of these files, from the commits' text."""
    filesystem, root = table.storage.open(place)
    wanted, mentions = {name.rpartition("/")[2].encode() for name in names}, []
    for version in sorted(damage.check_log(table.location, place, table.storage)):
        with filesystem.open_input_stream(f"{root}/_delta_log/{version:020}.json") as commit:
            mentions += [version] * (not wanted.isdisjoint(_FILE_NAME.findall(commit.read())))
    return range(min(mentions, default=0), max(mentions, default=0))


def _old_versions(table: Table) -> Iterator[pd.DataFrame]:
    """Yield the rows of each version from which some may then have left, until one has expired."""
    with suppress(VersionGoneError):
        for commit in table.history(HISTORY):
            if commit.removed_files and commit.operation != OPTIMIZE:
                yield table.snapshot(commit.version - 1).read(_COLUMNS).to_pandas()


def _last_replaced(table: Table) -> int:
    return max(commit.version for commit in table.history(HISTORY) if commit.removed_files) - 1


def _vacuum_everything(commits: Commits, detail: Detail) -> list[str]:
    """Where only Spark reaches the files, VACUUM must delete them, and it obeys the retention."""
    suspended = properties.for_no_retention(detail.properties)
    commits.set_properties(suspended)
    try:
        return vacuum_safely(commits, 0)
    finally:
        commits.set_properties(properties.for_resumed_retention(suspended))


def _in_words(versions: range) -> str:
    if len(versions) > 1:
        return f", so versions {versions[0]} to {versions[-1]} have gone"
    return "".join(f", so version {version} has gone" for version in versions)
