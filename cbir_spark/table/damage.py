"""Noticing that an index's own files are absent or damaged, and saying how to recover."""

import json
import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from glob import escape, glob
from typing import Any

from pyarrow import fs

from cbir_spark.advice import command, either
from cbir_spark.errors import CbirError, DamagedIndexError, VersionGoneError
from cbir_spark.files.filesystems import Storage
from cbir_spark.table.folder import DATA_FILE
from cbir_spark.table.location import Location

# A commit, its checksums or a checkpoint. Each shows that the version was once there.
_LOG_FILE = re.compile(r"\.?(\d{20})\.(json|crc|json\.crc|checkpoint[\w.-]*\.parquet)")
_COMMIT = re.compile(r"\d{20}\.json")
# A commit's first line counts the actions that follow.
_STATED = {
    "numTargetFilesAdded": "add",
    "numTargetFilesRemoved": "remove",
    "numAddedFiles": "add",
    "numRemovedFiles": "remove",
}
_COUNTING = ("MERGE", "OPTIMIZE", "UPDATE", "WRITE")
_SETTING_METADATA = ("CREATE TABLE", "SET TBLPROPERTIES", "ADD COLUMNS", "ADD COLUMN")


def advice() -> str:
    return f"Restore it from a backup, or run {command('update', repair=True)}."


def absent(location: Location, storage: Storage | None) -> CbirError:
    """Explain why Delta finds no table. With `storage`, the folder can be looked into."""
    if storage:
        filesystem, root = storage.open(location.text)
        with suppress(OSError):
            entries = filesystem.get_file_info(fs.FileSelector(root))
            if any(DATA_FILE.fullmatch(entry.base_name) for entry in entries):
                return damaged(location, "_delta_log", is_missing=True)
    build = either("`update(sources)`", f"`cbir index SOURCE --index {location}`")
    return CbirError(
        f"There is no index at {location}: check the location, or build one with {build}."
    )


def unreachable(folder: str, error: Exception) -> CbirError:
    return CbirError(f"Cannot look into {folder} ({error}): check the location and credentials.")


def check_reachable(folder: str, error: Exception) -> None:
    """Report a read that the storage failed or refused, which says nothing of the file."""
    is_from_storage = "AWS Error" in str(error) or getattr(error, "errno", None)
    if is_from_storage and not isinstance(error, FileNotFoundError):
        raise unreachable(folder, error) from error


def no_version(location: object, version: int) -> VersionGoneError:
    return VersionGoneError(
        f"Version {version} of {location} does not exist, is past its retention, or held excluded "
        "images: "
        f"{command('status')} shows recent ones."
    )


def check_present(location: Location) -> None:
    """Refuse a local folder that holds no sound index, before an engine starts."""
    if location.is_local:
        if not glob(f"{escape(location.text)}/_delta_log/[0-9]*"):
            raise absent(location, Storage())
        check_log(location, location.text, Storage())


def damaged(location: object, file: str, is_missing: bool) -> DamagedIndexError:
    error = DamagedIndexError(
        f"The index {location} is damaged: its file {file} "
        f"{'is missing' if is_missing else 'is cut short or overwritten'}. {advice()}"
    )
    error.file, error.is_missing = file, is_missing
    return error


def beyond_repair(location: object, file: str) -> CbirError:
    return CbirError(
        f"Without {file}, the options of {location} are not known, so a repair could index what "
        "was excluded. Restore that file, or delete the index and build it with every option."
    )


def check_log(
    location: object, folder: str, storage: Storage, from_start: bool = False
) -> dict[int, int]:
    """Return the time of each commit's file in nanoseconds, once the log is seen to be whole.

    Delta takes a log that lacks its end for an older table, and one with no start for none. The
    commits before the last checkpoint are not needed, and are checked only `from_start`.
    """
    filesystem, root = storage.open(folder)
    log = filesystem.get_file_info(fs.FileSelector(f"{root}/_delta_log", allow_not_found=True))
    found = [(_LOG_FILE.fullmatch(entry.base_name), entry) for entry in log]
    versions = [(int(name[1]), name[2], entry) for name, entry in found if name]
    start = max((version for version, kind, _ in versions if "checkpoint" in kind), default=0)
    commits = {version: entry for version, kind, entry in versions if kind == "json"}
    for version in range(
        0 if from_start else start, max((version for version, _, _ in versions), default=-1) + 1
    ):
        name = f"_delta_log/{version:020}.json"
        # Looked for again, since it may have been committed during the listing.
        entry = commits.get(version) or filesystem.get_file_info(f"{root}/{name}")
        if not entry.is_file or not _is_whole(
            f"{folder}/{name}", storage, entry.size, entry.mtime_ns
        ):
            raise damaged(location, name, is_missing=not entry.is_file)
    return {version: entry.mtime_ns for version, entry in commits.items()}


def broken_commits(folder: str, storage: Storage) -> list[str]:
    """Return those that are cut short, even if a checkpoint stands in for them."""
    filesystem, root = storage.open(folder)
    log = filesystem.get_file_info(fs.FileSelector(f"{root}/_delta_log"))
    commits = {
        f"_delta_log/{one.base_name}": one for one in log if _COMMIT.fullmatch(one.base_name)
    }
    return [
        name
        for name, entry in sorted(commits.items())
        if not _is_whole(f"{folder}/{name}", storage, entry.size, entry.mtime_ns)
    ]


@lru_cache(maxsize=1024)
def _is_whole(commit: str, storage: Storage, *stamp: int) -> bool:
    """Say whether a commit has all of its lines.

    Delta takes a commit cut at a line's end for a smaller one. `stamp` keys the cache.
    """
    filesystem, path = storage.open(commit)
    with filesystem.open_input_stream(path) as stream:
        lines = stream.read().splitlines()
    try:
        actions = [json.loads(line) for line in lines if line]
        facts: dict[str, Any] = next(
            (action["commitInfo"] for action in actions if "commitInfo" in action), {}
        )
    except (ValueError, TypeError):
        return False
    present = Counter(kind for action in actions for kind in action)
    metrics = facts.get("operationMetrics", {}) if facts.get("operation") in _COUNTING else {}
    stated = Counter(
        {kind: int(metrics.get(metric, 0)) for metric, kind in _STATED.items() if metric in metrics}
    )
    stated["metaData"] = facts.get("operation") in _SETTING_METADATA
    return bool(actions) and present >= stated
