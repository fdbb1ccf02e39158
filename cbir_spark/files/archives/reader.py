"""What a reader of one kind of archive provides, and the limits on all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

from cbir_spark.errors import BadImageError, Cause, OverLimitError
from cbir_spark.files.reading import read_image

MOST_MEMBERS = 2_000_000  # One process lists them.
# An archive may unpack to this many times its size, or to so many bytes if that is more.
MOST_EXPANSION, BYTES_ALWAYS_ALLOWED = 100, 2**30

Place = tuple[int, ...]  # Where a member lies, in its reader's terms. Rising places read quickest.
# It makes a stream that is slow to seek back in quick, if that is needed. The number names it.
Rewindable = Callable[[IO[bytes], int], IO[bytes]]


class ArchiveError(BadImageError):
    """An archive whose members cannot be listed."""

    cause = Cause.BAD_ARCHIVE


class Entry(NamedTuple):
    name: str
    size: int
    place: Place
    problem: BadImageError | None = None  # Why it is skipped or fails, if that needs no reading.
    within: tuple["Entry", ...] = ()  # The inner archives that it lies in, the outermost first.

    @property
    def order(self) -> tuple[Place, ...]:
        return *(outer.place for outer in self.within), self.place


@dataclass
class Budget:
    """What an archive may unpack to, together with the archives inside it."""

    archive_size: int
    spent: int = 0
    members: int = 0

    @property
    def limit(self) -> int:
        return max(BYTES_ALWAYS_ALLOWED, MOST_EXPANSION * self.archive_size)

    def check(self, size: int = 0, members: int = 0) -> None:
        """Refuse the archive unless so much more would fit."""
        if self.spent + size > self.limit:
            raise OverLimitError(
                f"the archive unpacks to over the limit of {MOST_EXPANSION} times its size"
            )
        if self.members + members > MOST_MEMBERS:
            raise OverLimitError(f"the archive is over the limit of {MOST_MEMBERS:,} members")

    def spend(self, size: int = 0, members: int = 0) -> None:
        self.check(size, members)
        self.spent, self.members = self.spent + size, self.members + members


class Reader(ABC):
    """A reader of one kind of archive. Its methods raise whatever their library makes of damage."""

    is_whole = True  # `entries` clears this if the archive may have lost members from its end.

    def __init__(self, file: IO[bytes], size: int, limit: int, rewindable: Rewindable) -> None:
        """`limit` bounds the bytes of anything that it unpacks."""
        self._file, self._size, self._limit, self._rewindable = file, size, limit, rewindable

    @abstractmethod
    def entries(self, budget: Budget) -> Iterator[Entry]:
        """Yield an entry for everything but folders, and spend their bytes before unpacking any."""

    @abstractmethod
    def open(self, entry: Entry) -> IO[bytes]:
        """Return a member as a file."""

    def is_plain(self, entry: Entry) -> bool:
        """Say whether seeking back in a member's file is quick."""
        return False

    def read(self, entry: Entry) -> bytes:
        """Return a member's bytes, on the terms of reading.read."""
        return read_image(self.open(entry), entry.size, entry.name)
