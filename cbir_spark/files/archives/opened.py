"""An open archive, with the archives inside it. Each member has exactly one entry and one name."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from cbir_spark.errors import (
    BadImageError,
    Cause,
    FileChangedError,
    NotAnImageError,
    OverLimitError,
    RefusedReadError,
)
from cbir_spark.files import listing
from cbir_spark.files.archives import scratch
from cbir_spark.files.archives.arrow_reader import ArrowReader
from cbir_spark.files.archives.parquet_reader import ParquetReader
from cbir_spark.files.archives.reader import ArchiveError, Budget, Entry, Place, Reader
from cbir_spark.files.archives.table_reader import TableReader
from cbir_spark.files.archives.tar_reader import TarReader
from cbir_spark.files.archives.zip_reader import ZipReader
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.listing import File
from cbir_spark.files.paths import is_archive, is_uri
from cbir_spark.imaging import formats
from cbir_spark.unpacking import Seekable

DEEPEST = 4  # Archives within each other. A zip can be made to hold itself.

_READERS: dict[str, type[Reader]] = {
    "zip": ZipReader,
    "parquet": ParquetReader,
    "arrow": ArrowReader,
    "feather": ArrowReader,
}
_REQUEST_BYTES = 4 * 2**20  # From a store. Smaller requests would leave a core waiting.
_TOO_DEEP = NotAnImageError(f"archives are opened only {DEEPEST} deep: unpack the outer ones")
_ENDINGS = re.compile(r"(?:(?<=[^/])\.[^/]*)?\Z")


class Contents(NamedTuple):
    entries: dict[str, Entry]  # By name.
    # How the names start of any members that may be missing, and which keep their rows.
    unfinished: tuple[str, ...] = ()

    @property
    def is_whole(self) -> bool:
        return "" not in self.unfinished

    @property
    def outcome(self) -> NotAnImageError:
        """What the archive's own row says."""
        found = Cause.ARCHIVE_OPENED if self.entries else Cause.ARCHIVE_EMPTY
        return NotAnImageError(cause=found if self.is_whole else Cause.ARCHIVE_UNFINISHED)


def is_table(archive: str) -> bool:
    return issubclass(_reader_for(archive), TableReader)


def is_tar(archive: str) -> bool:
    return _reader_for(archive) is TarReader


def is_compressed_tar(archive: str) -> bool:
    return is_tar(archive) and not archive.lower().endswith(".tar")


class OpenArchive:
    """Its methods raise BadImageError, RefusedReadError for damage, or the storage's OSError."""

    def __init__(self, archive: File, storage: Storage, in_any_order: bool) -> None:
        """`in_any_order` keeps an unpacked copy of whatever could be read only from its start."""
        self._archive, self._in_any_order = archive, in_any_order
        self._raw = _Watched(_unchanged(archive, storage), archive[1])
        file = io.BufferedReader(self._raw, _REQUEST_BYTES if is_uri(archive[0]) else 2**16)
        # The archive's own reader, and those of the inner archives that were last read.
        self._readers: dict[tuple[Place, ...], Reader] = {}
        self._readers[()] = self._new_reader(file, archive[0], archive[1], ())

    def contents(self) -> Contents:
        try:
            with self._reading():
                return self._contents((), Budget(self._archive[1]))
        except OverLimitError as error:
            raise ArchiveError(str(error)) from error
        except FileChangedError:
            raise
        except RefusedReadError as error:
            raise ArchiveError() from error

    def read(self, entry: Entry) -> bytes:
        with self._reading():
            return self._reader(entry.within).read(entry)

    def read_any(self, entry: Entry) -> bytes:
        """Return a member's bytes, whatever they are."""
        formats.check_file_size(entry.size)
        with self._reading():
            return self._reader(entry.within).open(entry).read(entry.size)

    def _contents(self, within: tuple[Entry, ...], budget: Budget) -> Contents:
        reader, listed = self._reader(within), []
        for entry in reader.entries(budget):
            budget.spend(members=1)
            listed.append(entry._replace(within=within) if within else entry)
        entries, unfinished = _by_name(listed), [""] * (not reader.is_whole)
        inner = [one for one in entries.values() if is_archive(one.name) and not one.problem]
        deeper = []
        for archive in sorted(inner, key=lambda entry: entry.place):
            contents, outcome = self._inner_contents(archive, budget)
            entries[archive.name] = archive._replace(problem=outcome)
            found = contents.entries.items()
            deeper += [one._replace(name=f"{archive.name}/{name}") for name, one in found]
            unfinished += [f"{archive.name}/{start}" for start in contents.unfinished]
        entries = _by_name([*deeper, *entries.values()]) if deeper else entries
        return Contents(entries, tuple(unfinished))

    def _inner_contents(self, archive: Entry, budget: Budget) -> tuple[Contents, BadImageError]:
        """Return an inner archive's members, and what its own row says."""
        if len(archive.within) + 1 >= DEEPEST:
            return Contents({}), _TOO_DEEP
        try:
            with self._reading():
                contents = self._contents((*archive.within, archive), budget)
        except FileChangedError:
            raise
        except RefusedReadError:
            return Contents({}, ("",)), ArchiveError()
        return contents, contents.outcome

    def _reader(self, within: tuple[Entry, ...]) -> Reader:
        key = within[-1].order if within else ()
        if key not in self._readers:
            outer, entry = self._reader(within[:-1]), within[-1]
            file = outer.open(entry)
            # A tar is read forwards, and the others begin at their end.
            if not outer.is_plain(entry) and (self._in_any_order or not is_tar(entry.name)):
                file = scratch.copy_of(file, (self._archive, key) if self._in_any_order else None)
            self._readers = {
                one: kept for one, kept in self._readers.items() if one == key[: len(one)]
            }
            self._readers[key] = self._new_reader(file, entry.name, entry.size, key)
        return self._readers[key]

    def _new_reader(self, file: IO[bytes], name: str, size: int, key: object) -> Reader:
        archive, in_any_order = self._archive, self._in_any_order

        def rewindable(stream: IO[bytes], number: int) -> IO[bytes]:
            return scratch.copy_of(stream, (archive, key, number)) if in_any_order else stream

        return _reader_for(name)(file, size, Budget(archive[1]).limit, rewindable)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._raw.error = None
        try:
            yield
        except (BadImageError, MemoryError):
            raise
        except Exception as error:  # The libraries raise a dozen unrelated types on damaged input.
            raise self._raw.error or RefusedReadError(cause=Cause.BAD_ARCHIVE) from error


class _Watched(Seekable):
    """A file that records the storage's errors, which libraries would pass off as damage."""

    def __init__(self, file: Any, size: int) -> None:
        self._file, self._size = file, size
        self.error: OSError | None = None

    def readinto(self, buffer: Any) -> int:
        try:
            self._file.seek(min(self._position, self._size))
            read = int(self._file.readinto(buffer))
        except OSError as error:
            self.error = error
            raise
        self._position += read
        return read

    def close(self) -> None:
        self._file.close()
        super().close()


def _unchanged(archive: File, storage: Storage) -> Any:
    """Open an archive as it was listed. In a changed one the members would lie elsewhere."""
    path, size, modified = archive
    if is_uri(path):
        store, key = storage.store(path)
        if (listed := store.open_listed(key, size, modified)) is not None:
            return listed
    if listing.describe(path, storage) != archive:
        raise FileChangedError
    filesystem, inner = storage.open(path)
    return filesystem.open_input_file(inner)


def _reader_for(archive: str) -> type[Reader]:
    return _READERS.get(archive.rpartition(".")[2].lower(), TarReader)


def _by_name(entries: Iterable[Entry]) -> dict[str, Entry]:
    """Name each entry. Of several with one name the last has it, as it would in unpacking.

    The others become a~1.jpg, a~2.jpg and so on, which keeps the parts of a sample together.
    """
    named: dict[str, Entry] = {}
    displaced = []
    for entry in entries:
        name = _plain(entry.name)
        displaced += [named[name]] if name in named else []
        named[name] = entry if entry.name == name else entry._replace(name=name)
    numbers: dict[str, int] = {}
    for entry in displaced:
        name = entry.name
        while name in named:
            numbers[entry.name] = number = numbers.get(entry.name, 0) + 1
            name = _ENDINGS.sub(rf"~{number}\g<0>", entry.name, count=1)
        named[name] = entry._replace(name=name)
    return named


def _plain(name: str) -> str:
    """Clean a member's name, so that no path leads out of its archive to some other file."""
    parts = (part for part in name.split("/") if part not in ("", "."))
    return "/".join("%2E%2E" if part == ".." else part for part in parts) or "%2E"
