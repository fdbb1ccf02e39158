"""Listing and reading archives. A member's path is its archive's, a slash, and its name there."""

import io
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from cbir_spark.errors import BadImageError, Cause, RefusedReadError
from cbir_spark.files import listing, reading
from cbir_spark.files.archives.parquet_reader import ParquetReader
from cbir_spark.files.archives.reader import MOST_MEMBERS, ArchiveError, Entry, Reader, check_count
from cbir_spark.files.archives.tar_reader import TarReader
from cbir_spark.files.archives.zip_reader import ZipReader
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.listing import File
from cbir_spark.files.paths import is_uri
from cbir_spark.files.reading import Fetched

_CHANGED = "the archive changed while it was being read"

_READERS: dict[str, type[Reader]] = {"zip": ZipReader, "parquet": ParquetReader}
_REQUEST_BYTES = 4 * 2**20  # From a store. Smaller requests would leave a core waiting.
_ENTRIES_KEPT = 500_000  # Some 100 MB.


class Member(NamedTuple):
    """A file to read, in the archive as that was when it was listed."""

    path: str
    modified: int
    archive: File
    entry: Entry


def has_guessed_size(job: object) -> bool:
    return isinstance(job, Member) and not _reader_for(job.archive[0]).knows_sizes


def find_archive(candidates: Iterable[str], storage: Storage) -> File | None:
    """Return the first candidate that is a file. Spark, for one, names folders x.parquet."""
    for path in candidates:
        with suppress(OSError):
            if (file := listing.describe(path, storage)) and file[1]:
                return file
    return None


def list_entries(archive: File, storage: Storage) -> dict[str, Entry]:
    """Return an archive's entries by name.

    Of two with one name the later counts, as it would in unpacking.

    Raises ArchiveError, or the storage's OSError.
    """
    try:
        with _open(archive, storage) as file, _reading(file):
            found = list(
                islice(_reader_for(archive[0])(file, archive[1]).entries(), MOST_MEMBERS + 1)
            )
    except RefusedReadError as error:
        if error.cause == Cause.BAD_ARCHIVE:
            raise ArchiveError() from error
        raise
    check_count(len(found))
    named = ((_plain(entry.name), entry) for entry in found)
    return {name: Entry(name, entry.size, entry.place) for name, entry in named if name}


def refused(error: BadImageError) -> RefusedReadError:
    """Turn an archive's error into its member's, whose own row is kept and tried again."""
    return RefusedReadError(str(error), error.cause)


def fetch(members: Iterable[Member], storage: Storage) -> Iterator[Fetched]:
    """Read the members, in the order that is quickest."""
    for member in sorted(members, key=lambda one: (one.archive, one.entry.place)):
        content = reading.attempt(lambda member=member: _read(member, storage))  # type: ignore[misc]
        size = len(content) if isinstance(content, bytes) else member.entry.size
        yield Fetched(member.path, size, member.modified, content, member.archive[0])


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
    yield from fetch(members, storage)


_lock = threading.RLock()  # Over what is kept between calls, which a program's threads share.
_listed: OrderedDict[File, dict[str, Entry]] = OrderedDict()


def entries_of(archive: File, storage: Storage) -> dict[str, Entry]:
    """Return `list_entries` from a cache, since a proof comes back to an archive for each file."""
    with _lock:
        if archive not in _listed:
            while sum(map(len, _listed.values())) > _ENTRIES_KEPT:
                _listed.popitem(last=False)
            _listed[archive] = list_entries(archive, storage)
        _listed.move_to_end(archive)
        return _listed[archive]


def _read(member: Member, storage: Storage) -> bytes:
    with _lock:
        file, reader = _opened(member.archive, storage)
        try:
            with _reading(file):
                return reader.read(member.entry)
        except OSError as error:
            if reading.may_pass(error):
                _opened.cache_clear()
            raise


@lru_cache(maxsize=4)
def _opened(archive: File, storage: Storage) -> tuple[Any, Reader]:
    file = _open(archive, storage)
    with _reading(file):
        return file, _reader_for(archive[0])(file, archive[1])


def _reader_for(archive: str) -> type[Reader]:
    return _READERS.get(archive.rpartition(".")[2].lower(), TarReader)


def _open(archive: File, storage: Storage) -> Any:
    path = archive[0]
    if listing.describe(path, storage) != archive:  # Its members would lie at other places.
        raise RefusedReadError(_CHANGED)
    if not is_uri(path):
        return io.BufferedReader(_Watched(open(path, "rb", buffering=0)), 2**16)
    filesystem, inner = storage.open(path)
    return io.BufferedReader(_Watched(filesystem.open_input_file(inner)), _REQUEST_BYTES)


class _Watched(io.RawIOBase):
    """A file that records the storage's errors, which libraries would pass off as damage."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.error: OSError | None = None

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._file.readinto(buffer))
        except OSError as error:
            self.error = error
            raise

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def tell(self) -> int:
        return int(self._file.tell())

    def close(self) -> None:
        self._file.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextmanager
def _reading(file: Any) -> Iterator[None]:
    watched = file.raw
    watched.error = None
    try:
        yield
    except (BadImageError, MemoryError):
        raise
    except Exception as error:  # The libraries raise a dozen unrelated types on damaged input.
        raise watched.error or RefusedReadError(cause=Cause.BAD_ARCHIVE) from error


def _plain(name: str) -> str:
    """Clean a member's name, so that no path leads out of its archive to some other file."""
    parts = (part for part in name.split("/") if part not in ("", "."))
    return "/".join("%2E%2E" if part == ".." else part for part in parts)
