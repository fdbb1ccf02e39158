"""Files that a DataFrame names, one by one."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cbir_spark.errors import BadImageError, Cause, RefusedReadError
from cbir_spark.files import listing, paths, reading
from cbir_spark.files.archives import members
from cbir_spark.files.archives.members import Member
from cbir_spark.files.filesystems import PARALLEL_READS, Storage
from cbir_spark.files.reading import Fetched
from cbir_spark.indexing.inventory import Row

# What lists gain on their way through editors and spreadsheets. A real name may have any of these.
_MISSPELLINGS = {
    r"\s\Z|/\s": "which starts or ends with a space or a line break",
    r"[\ufeff\u200b-\u200f\u202a-\u202e]": "which holds an invisible character",
    r"[\"'\u201d\u2019]\Z": "which is in quotes",
    r"\\": "which has backslashes",
    r"%[0-9A-Fa-f]{2}": "which is percent-encoded",
}


def spelt(name: str) -> str:
    """Spell a name as it is stored. Links are kept, so that the user's rows can be joined to it."""
    if not name or (name.startswith("file:") and "%" in name):
        return paths.canonical(name)
    path = paths.respell(name)
    return path if paths.is_uri(path) else os.path.abspath(os.path.expanduser(path))


def look_up(names: Sequence[str], storage: Storage) -> list[Row]:
    """Find the files' sizes and times. A file that cannot be seen gets its failure at once."""
    pool, outage = ThreadPoolExecutor(PARALLEL_READS), reading.Outage()
    try:
        run = pool.map if any(map(paths.is_uri, names)) else map
        rows = []
        for row in run(partial(_row, storage=storage), names):
            outage.check(row[3].content if isinstance(row[3], Fetched) else None)
            rows.append(row)
        return rows
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _row(path: str, storage: Storage) -> Row:
    found = reading.attempt(partial(_find, path, storage))
    if isinstance(found, BadImageError):  # Of its archive. The member's own row is kept.
        found = members.refused(found)
    return (path, 0, 0, Fetched(path, 0, 0, found)) if isinstance(found, OSError) else found


def _find(path: str, storage: Storage) -> Row:
    if archive := members.find_archive(paths.archives_above(path), storage):
        entries = members.entries_of(archive, storage)
        if entry := entries.get(path.removeprefix(f"{archive[0]}/")):
            return path, entry.size, archive[2], Member(path, archive[2], archive, entry)
    elif file := listing.describe(path, storage):
        return *file, None
    hints = (hint for sign, hint in _MISSPELLINGS.items() if re.search(sign, path))
    raise RefusedReadError(", ".join([Cause.NO_FILE.reason, *hints]), Cause.NO_FILE)
