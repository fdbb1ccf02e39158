"""Listing the files under sources."""

import os
import stat
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pyarrow import fs

from cbir_spark.errors import CbirError
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.paths import LEASE_SUFFIX, as_prefix, is_uri, is_within, storable

File = tuple[str, int, int]  # Canonical path, bytes, and milliseconds since 1970.
# 1900-01-02 and the end of 9999. Spark 3.5 refuses an earlier time, and Python a later one.
_EARLIEST, _LATEST = -2_208_902_400_000, 253_402_300_799_999


@dataclass
class Listing:
    files: list[File] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # Sources that do not exist.
    unseen: list[str] = field(default_factory=list)  # Places that could not be looked into.
    links: list[str] = field(default_factory=list)  # Those that were followed.
    linking: list[str] = field(default_factory=list)  # Sources that hold any link.


def outermost(sources: Sequence[str]) -> list[str]:
    """Drop the sources that lie inside another, so that each file is listed once."""
    kept: list[str] = []
    for source in sorted(set(sources), key=as_prefix):
        if not kept or not is_within(source, kept[-1]):
            kept.append(source)
    return kept


def list_files(
    sources: Sequence[str],
    storage: Storage,
    leave_out: str | None = None,
    watch: Callable[[list[File]], None] = lambda files: None,
) -> Listing:
    """List every file under the canonical `sources`, except under the folder `leave_out`.

    `watch` is shown the files of each local folder as they are found.
    """
    listing = Listing()
    sources = outermost(sources)
    _Walk(listing, [source for source in sources if not is_uri(source)], leave_out, watch).run()
    for source in filter(is_uri, sources):
        try:
            _list_store(listing, source, storage, leave_out)
        except OSError as error:
            cause = str(error).partition("\n")[0]  # Azure goes on with a request's details.
            raise CbirError(
                f"Cannot list {source} ({cause}): check the endpoint and credentials."
            ) from error
    return listing


def describe(path: str, storage: Storage) -> File | None:
    """Return a file's path, size and time, or None if no file has this path."""
    if is_uri(path):
        filesystem, inner = storage.open(path)
        try:
            entry = filesystem.get_file_info(inner)
        except ValueError:  # A key that holds //.
            return None
        return (path, entry.size, file_time(entry.mtime_ns)) if entry.is_file else None
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return path, status.st_size, file_time(status.st_mtime_ns)
    return None


def file_time(nanoseconds: int | None) -> int:
    """Return a file's time in milliseconds, or the nearest time that every engine can store."""
    milliseconds = (nanoseconds or 0) // 1_000_000
    if _EARLIEST <= milliseconds <= _LATEST:  # It is spared two calls, for every file listed.
        return milliseconds
    return _EARLIEST if milliseconds < 0 else _LATEST


def wait_out_clock_tick(modified: int) -> None:
    """Wait until the second in which a file was written has ended.

    S3 keeps whole seconds. Reading within one could miss an overwrite that keeps the time.
    """
    remaining = modified / 1000 + 1 - time.time()
    if modified % 1000 == 0 and 0 < remaining < 2:
        time.sleep(remaining)


def _list_store(listing: Listing, source: str, storage: Storage, leave_out: str | None) -> None:
    filesystem, root = storage.open(source)
    entries = _entries(filesystem, root)
    if entries is None:
        listing.missing.append(source)
    for entry in entries or ():
        path = source + entry.path.removeprefix(root.rstrip("/"))
        is_index = leave_out and (is_within(path, leave_out) or path == leave_out + LEASE_SUFFIX)
        if entry.is_file and not is_index:
            listing.files.append((path, entry.size, file_time(entry.mtime_ns)))


def _entries(filesystem: fs.FileSystem, root: str) -> list[fs.FileInfo] | None:
    """List what lies under a name, or else the file of that name. Return None for neither.

    Some tools mark a folder with an empty object of its name, and rights on `photos/*` do not
    cover the bare key `photos`.
    """
    own = None
    with suppress(OSError):
        own = filesystem.get_file_info(root)
    # On S3 an object and a folder can share a name.
    if own is not None and own.is_file and own.size and filesystem.type_name != "py::s3":
        return [own]
    below = filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
    if own is not None and own.is_file and (own.size or not below):
        return [own, *below]
    return list(below) if below or (own is not None and own.type == fs.FileType.Directory) else None


class _Walk:
    """A walk that follows links, but reaches each thing once, by its real path if it can."""

    def __init__(
        self,
        listing: Listing,
        sources: list[str],
        leave_out: str | None,
        watch: Callable[[list[File]], None],
    ) -> None:
        self.listing, self.watch = listing, watch
        self.sources = {source: os.path.realpath(source) for source in sources}
        self.covered = {*self.sources.values(), *filter(None, [leave_out])}  # Real paths.
        self.links: deque[str] = deque()

    def run(self) -> None:
        for source, real in self.sources.items():
            if os.path.exists(source):
                links_before = len(self.links)
                self._enter(source, real)
                self.listing.linking += [source] * (len(self.links) > links_before)
            else:
                self.listing.missing.append(source)
        while self.links:
            link = self.links.popleft()
            real = os.path.realpath(link)
            is_loop = any(is_within(source, real) for source in self.sources.values())
            if not is_loop and not self._is_covered(real):
                self.covered.add(real)
                self.listing.links.append(link)
                self._enter(link, real)

    def _is_covered(self, real: str) -> bool:
        while real not in self.covered and real != "/":
            real = os.path.dirname(real)
        return real in self.covered

    def _enter(self, top: str, real_top: str) -> None:
        # It keeps a stack, since folders nest deeper than Python's calls.
        waiting = [(top, real_top, False)]
        while waiting:
            path, real, is_link = waiting.pop()
            if is_link:
                self.links.append(path)
                continue
            try:
                status = os.stat(path)
                if stat.S_ISREG(status.st_mode):
                    modified = file_time(status.st_mtime_ns)
                    self.listing.files.append((storable(path), status.st_size, modified))
                elif stat.S_ISDIR(status.st_mode):
                    waiting += reversed(self._look_into(as_prefix(path), as_prefix(real)))
            except FileNotFoundError:
                if os.path.islink(path):  # Perhaps to a disk that is not mounted, so not deleted.
                    self.listing.unseen.append(path)
            except OSError:
                self.listing.unseen.append(path)

    def _look_into(self, prefix: str, real_prefix: str) -> list[tuple[str, str, bool]]:
        """List a folder's plain files. Return the rest, each as its path, real path and is_link."""
        others, files = [], []
        stored_prefix, covered = storable(prefix), self.covered
        # Through its descriptor, the folder's own path is not looked up again for each file.
        folder = os.open(prefix, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in sorted(os.listdir(folder)):
                try:
                    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                except OSError:
                    others.append((prefix + name, real_prefix + name, False))  # It is tried again.
                    continue
                is_link = stat.S_ISLNK(mode := status.st_mode)
                if not is_link and real_prefix + name in covered:
                    continue
                if stat.S_ISREG(mode):
                    path = stored_prefix + (name if name.isascii() else storable(name))
                    files.append((path, status.st_size, file_time(status.st_mtime_ns)))
                else:
                    others.append((prefix + name, real_prefix + name, is_link))
        finally:
            os.close(folder)
        self.watch(files)
        self.listing.files += files
        return others
