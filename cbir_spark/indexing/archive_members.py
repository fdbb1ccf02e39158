"""Adding the members of archives to what a run has listed, opening only those that it must.

An archive has a row of its own, whose `content_hash` is a digest of the rows that its members
should have. While those rows give that digest, the archive is not opened. So a killed run, a
dropped member or a removal that was held back all mend themselves.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import pandas as pd

from cbir_spark.errors import BadImageError
from cbir_spark.files import listing, paths, reading
from cbir_spark.files.archives import members
from cbir_spark.files.archives.members import Member
from cbir_spark.files.archives.opened import Contents
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.listing import File
from cbir_spark.files.reading import Fetched
from cbir_spark.indexing.inventory import Inventory, Row
from cbir_spark.table import schema

_LISTING = "2"  # Raised when readers find more than they did, so that each archive is opened again.

# An archive as it was when it was opened, with its contents. Or else the error.
Listed = tuple[File, Contents] | BadImageError | OSError


def list_contents(archives: Sequence[str], storage: Storage) -> list[Listed]:
    def contents(path: str) -> tuple[File, Contents]:
        if (archive := listing.describe(path, storage)) is None:
            raise FileNotFoundError(path)
        return archive, members.contents_of(archive, storage)

    return [reading.attempt(partial(contents, path)) for path in archives]


def add_members(
    source: Inventory,
    stored: pd.DataFrame,
    exclusions: Exclusions,
    retry_failed: bool,
    list_all: Callable[[list[str]], list[Listed]],
) -> None:
    """Add them to `source.files`. `list_all` is `list_contents`, spread over the workers."""
    is_archive = source.files.index.map(paths.is_archive).to_numpy(bool)
    archives = source.files[is_archive & ~source.excluded(exclusions)]
    if "job" in archives:  # Not those that are missing, or lie in another archive.
        archives = archives[archives["job"].isna()]
    if not len(archives):
        return
    held = _stored_members(stored, set(archives.index))
    own = stored.reindex(archives.index).to_dict("index")
    rows: list[Row] = []
    waiting: list[File] = []
    for archive in zip(archives.index, archives["size"], archives["modified"], strict=True):
        path, row = archive[0], own[archive[0]]
        is_same = (row["size"], row["modified"]) == archive[1:] and not row["retry"]
        if row["status"] == schema.FAILED:
            is_settled = not retry_failed and row["content_hash"] == _digest(path, [], None)
        else:
            digests = (_digest(path, held[path], some) for some in (None, exclusions))
            is_settled = row["content_hash"] in digests
        if is_same and is_settled:
            rows += [(*file, None) for file in (archive, *held[path])]
        else:
            waiting.append(archive)

    stale, failed = [], set(stored.index[stored["status"] == schema.FAILED])
    if waiting:
        listing.wait_out_clock_tick(max(archive[2] for archive in waiting))
    for archive, listed in zip(waiting, list_all([one[0] for one in waiting]), strict=True):
        path, row = archive[0], own[archive[0]]
        if isinstance(listed, Exception):
            digest = None if isinstance(listed, OSError) else _digest(path, [], None)
            rows.append((*archive, Fetched(*archive, listed, digest=digest)))
            rows += [(*file, None) for file in held[path]]
            stale.append(path)
            continue
        found, contents = list(_member_rows(archive, *listed)), listed[1]
        stale += [member[0] for member in found if member[0] in failed]  # This reader may succeed.
        unfinished = tuple(f"{path}/{start}" for start in contents.unfinished)
        kept: list[Row] = [
            (*file, None)
            for file in held[path]
            if file[0].startswith(unfinished) and file[0][len(path) + 1 :] not in contents.entries
        ]
        names = [member[0] for member in (*found, *kept)]
        excluded = exclusions.names(names, source.roots or None)
        wanted = [one[:3] for one, is_out in zip(found + kept, excluded, strict=True) if not is_out]
        digest = _digest(path, wanted, exclusions if excluded.any() else None)
        rows += [(*archive, Fetched(*archive, contents.outcome, digest=digest)), *found, *kept]
        stale += [path] * (digest != row["content_hash"])
        if row["modified"] == archive[2] and row["size"] != archive[1]:
            stale += [member[0] for member in found]  # They have its time, which hides the change.
        source.opened = [*source.opened, path]

    added = pd.DataFrame(rows, columns=["path", "size", "modified", "job"]).set_index("path")
    others = source.files[~source.files.index.isin(added.index)]
    source.files = pd.concat([others, added]) if len(others) else added
    source.files = source.files[~source.files.index.duplicated()]
    source.stale = stale


def _stored_members(stored: pd.DataFrame, archives: set[str]) -> dict[str, list[File]]:
    held = defaultdict(list)
    listed = stored[stored["modified"].notna()]
    for path, size, modified in zip(listed.index, listed["size"], listed["modified"], strict=True):
        if archive := next((one for one in paths.archives_above(path) if one in archives), None):
            held[archive].append((path, int(size), int(modified)))
    return held


def _member_rows(archive: File, opened: File, contents: Contents) -> Iterable[Row]:
    """Yield the members with their archive's time, so that all are read again when it changes."""
    modified = archive[2]
    for entry in contents.entries.values():
        path = f"{archive[0]}/{entry.name}"
        yield path, entry.size, modified, Member(path, modified, opened, entry)


def _digest(archive: str, files: Iterable[File], exclusions: Exclusions | None) -> str:
    """Include the `exclusions` if they keep members out, so that lifting one opens the archive."""
    lines = sorted(f"{path[len(archive) :]}\0{modified}" for path, _, modified in files)
    lines += sorted(exclusions.anchors) if exclusions else []
    return hashlib.sha256("\0".join([_LISTING, *lines]).encode()).hexdigest()
