"""Reading indexed files again, to see that they are still what the index says."""

import os
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from cbir_spark.errors import BadImageError, CbirError, UnreadableError
from cbir_spark.files import fetching, paths, reading
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging.image_file import ImageFile

_CACHED_BYTES = 100 * 2**20  # Beyond the two files in use.


class State(StrEnum):
    """What a run found of an indexed file. Each value says why it could not be compared."""

    INTACT = ""  # Read, and with the indexed hash.
    ROW = "only its row is known"  # From a DataFrame, and no file has its path.
    UNREADABLE = "a file could not be read"
    CHANGED = "a file has changed since it was indexed"
    GONE = "a file is gone"


class IndexedFile(NamedTuple):
    """What the index says of a file."""

    path: str
    size: int
    content_hash: str
    is_row: bool  # From a DataFrame, so the path need not name a file.


class FileCheck(NamedTuple):
    state: str
    identity: str = ""  # The same for all names of one file.
    is_indirect: bool = False  # Reached by a link, or inside an archive.
    freed: int = 0  # Bytes, by deleting it.


def inspect(files: Sequence[IndexedFile], storage: Storage) -> list[FileCheck]:
    """Read each file again, and return their checks in order."""
    by_store = groupby(files, lambda indexed: _store(indexed.path))
    return [found for _, some in by_store for found in _inspect_store(list(some), storage)]


def _store(path: str) -> list[str]:
    return path.split("/")[:3] if paths.is_uri(path) else []


def _inspect_store(files: list[IndexedFile], storage: Storage) -> list[FileCheck]:
    by_path = defaultdict(list)
    checks: dict[IndexedFile, FileCheck] = {}
    for indexed in files:
        by_path[indexed.path].append(indexed)
    with suppress(CbirError):  # The store is down, or cannot be opened.
        jobs = ((path, same[0].size, 0) for path, same in by_path.items())
        for file in fetching.fetch(jobs, storage):
            checks |= {one: _check(one, file.content, file.archive) for one in by_path[file.path]}
    return [checks.get(indexed) or _check(indexed, OSError()) for indexed in files]


def _check(
    indexed: IndexedFile, content: bytes | Exception, archive: str | None = None
) -> FileCheck:
    state, file = _state(content, indexed.content_hash), archive or indexed.path
    if state == State.INTACT and not paths.is_uri(file):
        try:
            status, is_symlink = os.stat(file), os.path.islink(file)
        except OSError as error:
            return _check(indexed, error)
        # Times stand in for the device, whose number differs between two mounts of one share.
        stamp = f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns} {indexed.content_hash}"
        identity = stamp + indexed.path.removeprefix(file)
        is_indirect = bool(archive) or os.path.realpath(file) != file
        return FileCheck(
            state, identity, is_indirect, indexed.size * (status.st_nlink < 2 and not is_symlink)
        )
    if indexed.is_row and state in (State.GONE, State.UNREADABLE):
        state = State.ROW
    return FileCheck(state, indexed.path, bool(archive), indexed.size)


def _state(content: bytes | Exception, digest: str) -> State:
    if isinstance(content, FileNotFoundError | NotADirectoryError):
        return State.GONE
    if isinstance(content, OSError):
        return State.UNREADABLE
    is_same = isinstance(content, bytes) and reading.content_hash(content) == digest
    return State.INTACT if is_same else State.CHANGED


class Originals:
    """A cache of the files that were last opened and decoded for comparison."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._open: OrderedDict[tuple[str, str], ImageFile] = OrderedDict()
        self._troubles: dict[tuple[str, str], str] = {}

    def opener(self, query: Mapping[str, Any]) -> Callable[[], ImageFile]:
        """Return what opens a query's file, or the `content` that it came with."""
        return partial(self.open, query["path"], query["content_hash"], query["content"])

    def has_failed(self, file: tuple[str, str]) -> bool:
        """Say whether a path with a content hash could not be opened."""
        return file in self._troubles

    def open(self, path: str, digest: str, content: bytes | None = None) -> ImageFile:
        """Open a file, or its `content` if that is given. Raise UnreadableError if that fails."""
        key = path, digest
        if key not in self._open and key not in self._troubles:
            try:
                self._open[key] = ImageFile(content or read_intact(path, digest, self._storage))
            except (BadImageError, UnreadableError) as error:
                self._troubles[key] = str(error)
        if key in self._troubles:
            raise UnreadableError(self._troubles[key])
        self._open.move_to_end(key)
        # Nothing is decoded until it is compared, so this makes room in time.
        while len(self._open) > 2 and sum(map(_bytes_held, self._open.values())) > _CACHED_BYTES:
            self._open.popitem(last=False)
        return self._open[key]


def read_intact(path: str, digest: str, storage: Storage) -> bytes:
    """Return a file's bytes. Raise UnreadableError unless it still has this content hash."""
    if not paths.names_a_file(path):
        raise UnreadableError(State.ROW)
    try:
        (file,) = fetching.fetch([(path, 0, 0)], storage)
    except CbirError as error:
        raise UnreadableError(State.UNREADABLE) from error
    if (state := _state(file.content, digest)) != State.INTACT:
        raise UnreadableError(state)
    assert isinstance(file.content, bytes)
    return file.content


def _bytes_held(file: ImageFile) -> int:
    overhead = 2**20  # Also bounds how many small files are held, and the time to add them up.
    return int(overhead + len(file.data) + 4 * file.area)
