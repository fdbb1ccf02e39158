"""Erasing what the table's old files hold of excluded images, without waiting for the retention."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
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
from cbir_spark.indexing.inventory import among
from cbir_spark.indexing.plan import Plan
from cbir_spark.indexing.upkeep import HISTORY, vacuum_safely
from cbir_spark.progress import Progress
from cbir_spark.table import damage, folder, properties, schema, stored_pairs
from cbir_spark.table.history import OPTIMIZE

_COLUMNS = ["path", "content_hash", "status"]


def erase(
    commits: Commits, plan: Plan, after: pd.DataFrame, began: float, progress: Progress
) -> list[str]:
    """Do what is due, and return the problems that stood in the way.

    A property records which exclusions are done, so the next run finishes for one that was killed.
    """
    exclusions, table = Exclusions.stored(plan.properties), commits.table
    digest = hashlib.sha256(json.dumps(exclusions.properties()).encode()).hexdigest()[:16]
    is_done = plan.properties.get(properties.ERASED) == digest
    remaining = among(plan.excluded, after.index)
    if not exclusions.anchors or (is_done and remaining.all()):
        return []

    detail = table.index_detail()
    versions: Collection[int] | None
    if folder.has_deletion_vectors(detail.properties):
        commits.writer.purge()
    if place := table.listable_folder(detail):
        stored_pairs.delete(place, table.storage)
        old = _old_files(table, place, detail)
        parts = (_rows_of(table, place, entry, began) for entry in old.values())
        names = list(compress(old, _hold_excluded(parts, plan, after)))
        versions = _versions_with(table, place, names) if names else None
        for name in names:
            folder.delete(place, table.storage, name)
    elif any(_hold_excluded(_old_versions(table), plan, after)):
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


def _hold_excluded(
    parts: Iterable[pd.DataFrame | None], plan: Plan, after: pd.DataFrame
) -> list[bool]:
    """Say of each part of the old rows whether it holds an excluded image. None cannot be read.

    An image is followed by its hash to its earlier paths, and by those to its earlier contents.
    """
    held_hashes, old, holds = pd.Index(after["content_hash"].unique()), [], []
    for number, rows in enumerate(parts):
        holds.append(rows is None)
        if rows is not None:
            rows = rows[rows["status"] == schema.INDEXED].assign(part=number)
            rows["path_left"] = after.index.get_indexer(pd.Index(rows["path"])) < 0
            rows["hash_left"] = held_hashes.get_indexer(pd.Index(rows["content_hash"])) < 0
            old.append(rows[rows["path_left"] | rows["hash_left"]])
    if not old:
        return holds
    rows = pd.concat(old, ignore_index=True)
    named = Exclusions.stored(plan.properties).names(
        rows["path"].tolist(), plan.source.roots or None
    )
    found, before = rows["path_left"] & (named | rows["path"].isin(plan.excluded)), 0
    while found.sum() > before:
        before = found.sum()
        found |= rows["hash_left"] & rows["content_hash"].isin(rows["content_hash"][found])
        found |= rows["path_left"] & rows["path"].isin(rows["path"][found])
    parts_found = set(rows["part"][found])
    return [is_unread or number in parts_found for number, is_unread in enumerate(holds)]


def _old_files(table: Table, place: str, detail: Detail) -> dict[str, fs.FileInfo]:
    """Return Delta's Parquet files that the latest version does not need."""
    entries = folder.entries(place, table.storage, detail.properties)
    # After the listing, in case an OPTIMIZE commits meanwhile.
    needed = {name.rpartition("/")[2] for name in table.data_files()}
    return {
        name: entry
        for name, entry in entries.items()
        if entry.base_name not in needed and name.endswith(".parquet")
        if folder.is_deltas(name, detail.properties)
    }


def _rows_of(table: Table, place: str, entry: fs.FileInfo, began: float) -> pd.DataFrame | None:
    """Return None for a file that is damaged or half written, and so may hold any image."""
    try:
        with table.storage.open(place)[0].open_input_file(entry.path) as file:
            checked = pq.ParquetFile(file, page_checksum_verification=True)
            rows: pd.DataFrame = checked.read(_COLUMNS).to_pandas()
            return rows.reindex(columns=_COLUMNS)
    except FileNotFoundError:
        pass
    except (OSError, ValueError) as error:
        damage.check_reachable(place, error)
        if entry.mtime_ns / 1e9 < began:  # Another program may still be writing a later one.
            return None
    return pd.DataFrame(columns=_COLUMNS)


def _versions_with(table: Table, place: str, names: list[str]) -> set[int]:
    """Return the versions that need any of these files, by when each was added and removed."""
    filesystem, root = table.storage.open(place)
    commits = sorted(damage.check_log(table.location, place, table.storage))
    wanted, added, versions = set(names), dict[str, int](), set[int]()
    for version in commits:
        actions, name = [], f"{root}/_delta_log/{version:020}.json"
        with filesystem.open_input_stream(name) as commit, suppress(ValueError):  # It may be cut.
            actions = list(map(json.loads, filter(None, commit.read().splitlines())))
        for kind, action in (pair for one in actions for pair in one.items()):
            if kind == "add":
                added.setdefault(action["path"], version)
            elif kind == "remove" and action["path"] in wanted:  # Its addition may have expired.
                versions.update(range(added.pop(action["path"], commits[0]), version))
    return versions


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


def _in_words(versions: Collection[int]) -> str:
    firsts = sorted(one for one in versions if one - 1 not in versions)
    lasts = sorted(one for one in versions if one + 1 not in versions)
    spans = (
        f"{one} to {last}" if one < last else f"{one}"
        for one, last in zip(firsts, lasts, strict=True)
    )
    words = ("versions {} have" if len(versions) > 1 else "version {} has").format(", ".join(spans))
    return f", so {words} gone" if versions else ""
