"""Listing and reading archives. A member's path is its archive's, a slash, and its name there."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple

from cbir_spark.errors import BadImageError, RefusedReadError
from cbir_spark.files import listing, reading
from cbir_spark.files.archives.opened import Contents, OpenArchive
from cbir_spark.files.archives.reader import Entry
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.listing import File
from cbir_spark.files.reading import Fetched

_ENTRIES_KEPT = 500_000  # Some 150 MB.

_lock = threading.RLock()  # Over what is kept between calls, which a program's threads share.
_listed: OrderedDict[File, dict[str, Entry]] = OrderedDict()
_opened = lru_cache(maxsize=4)(OpenArchive)
os.register_at_fork(after_in_child=_opened.cache_clear)  # Else both would move one file's position.


class Member(NamedTuple):
    """A file to read, in the archive as that was when it was listed."""

    path: str
    modified: int
    archive: File
    entry: Entry


def find_archive(candidates: Iterable[str], storage: Storage) -> File | None:
    """Return the first candidate that is a file. Spark, for one, names folders x.parquet."""
    for path in candidates:
        with suppress(OSError):
            if (file := listing.describe(path, storage)) and file[1]:
                return file
    return None


def contents_of(archive: File, storage: Storage, in_any_order: bool = False) -> Contents:
    """List an archive. Raise ArchiveError, or the storage's OSError."""
    with _lock:
        return OpenArchive(archive, storage, in_any_order).contents()


def entries_of(archive: File, storage: Storage) -> dict[str, Entry]:
    """Return the entries from a cache, since a proof comes back to an archive for each file."""
    with _lock:
        if archive not in _listed:
            while sum(map(len, _listed.values())) > _ENTRIES_KEPT:
                _listed.popitem(last=False)
            _listed[archive] = contents_of(archive, storage, in_any_order=True).entries
        _listed.move_to_end(archive)
        return _listed[archive]


def refused(error: BadImageError) -> RefusedReadError:
    """Turn an archive's error into its member's, whose own row is kept and tried again."""
    return RefusedReadError(str(error), error.cause)


def fetch(
    members: Iterable[Member], storage: Storage, in_any_order: bool = False
) -> Iterator[Fetched]:
    """Read the members, in the order that is quickest. Later calls may come `in_any_order`."""

    def where(member: Member) -> tuple[File, object, bool]:
        return member.archive, member.entry.order, member.entry.problem is None

    for _, same in groupby(sorted(members, key=where), where):  # Such as a file's hard links.
        content: bytes | BadImageError | OSError | None = None
        for member in same:
            if content is None:
                content = reading.attempt(partial(_read, member, storage, in_any_order))
            entry = member.entry
            yield Fetched(member.path, entry.size, member.modified, content, member.archive[0])


def fetch_named(archive: File, files: list[File], storage: Storage) -> Iterator[Fetched]:
    """Read members of which only the paths are known."""
    entries, members = reading.attempt(lambda: entries_of(archive, storage)), []
    for path, size, modified in files:
        if isinstance(entries, Exception):
            error = entries if isinstance(entries, OSError) else refused(entries)
            yield Fetched(path, size, modified, error)
        elif entry := entries.get(path.removeprefix(f"{archive[0]}/")):
            members.append(Member(path, modified, archive, entry))
        else:
            yield Fetched(path, size, modified, FileNotFoundError(path))
    yield from fetch(members, storage, in_any_order=True)


def read_any(archive: File, name: str, storage: Storage) -> bytes:
    """Return the bytes of a member that need be no image."""
    if (entry := entries_of(archive, storage).get(name)) is None:
        raise FileNotFoundError(name)
    if entry.problem:
        raise entry.problem
    with _lock:
        return _opened(archive, storage, True).read_any(entry)


def _read(member: Member, storage: Storage, in_any_order: bool) -> bytes | BadImageError:
    if member.entry.problem:
        return member.entry.problem
    with _lock:
        try:
            return _opened(member.archive, storage, in_any_order).read(member.entry)
        except OSError as error:
            if reading.may_pass(error):
                _opened.cache_clear()
            raise
