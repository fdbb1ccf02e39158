"""What a reader of one kind of archive provides, and the limits on all of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from cbir_spark.errors import BadImageError, Cause

MOST_MEMBERS = 2_000_000  # One process lists them.
# An archive may unpack to this many times its size, or to so many bytes if that is more.
MOST_EXPANSION, BYTES_ALWAYS_ALLOWED = 100, 2**30


class ArchiveError(BadImageError):
    """An archive whose members cannot be listed."""

    cause = Cause.BAD_ARCHIVE


class Entry(NamedTuple):
    name: str
    size: int  # In Parquet, the mean of its neighbours: only reading it would tell.
    place: int  # Entries are quickest to read in the order of their places.


class Reader(ABC):
    """A reader of one kind of archive. Its methods raise whatever their library makes of damage."""

    knows_sizes = True

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._size = size

    @abstractmethod
    def entries(self) -> Iterator[Entry]:
        """Yield an entry for each regular file."""

    @abstractmethod
    def read(self, entry: Entry) -> bytes:
        """Return a member's bytes, on the terms of reading.read."""

    def _check_expansion(self, unpacked: int) -> None:
        if unpacked > max(BYTES_ALWAYS_ALLOWED, MOST_EXPANSION * self._size):
            raise ArchiveError(
                f"the archive unpacks to over the limit of {MOST_EXPANSION} times its size"
            )


def check_count(members: int) -> None:
    if members > MOST_MEMBERS:
        raise ArchiveError(f"the archive is over the limit of {MOST_MEMBERS:,} members")
