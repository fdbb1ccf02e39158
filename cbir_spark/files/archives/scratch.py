"""Unpacked copies of compressed streams, for reading them in any order in linear time.

A copy is in memory, or in a temporary file that has no name and ends with its process.
"""

import os
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Hashable
from typing import IO

from cbir_spark import unpacking

_IN_MEMORY, _MOST_KEPT = 2**20, 100  # Bytes of a copy, and copies. Each takes a file descriptor.

# Each copy and its size. One that did not fit is None, so that it is not tried again.
_kept: OrderedDict[Hashable, tuple[IO[bytes] | None, int]] = OrderedDict()
os.register_at_fork(after_in_child=_kept.clear)  # Else both would move one file's position.


def copy_of(stream: IO[bytes], key: Hashable | None = None) -> IO[bytes]:
    """Return a copy, or the stream itself if there is no room. With a `key`, the copy is kept."""
    copy, size = _kept.pop(key) if key in _kept else _copied(stream)
    if key is not None:
        _kept[key] = copy, size
        room = _room()
        while len(_kept) > _MOST_KEPT or sum(held for _, held in _kept.values()) > max(room, size):
            _kept.popitem(last=False)
    return stream if copy is None else unpacking.window(copy, 0, size)


def _copied(stream: IO[bytes]) -> tuple[IO[bytes] | None, int]:
    copy, room = tempfile.SpooledTemporaryFile(_IN_MEMORY), _room()  # noqa: SIM115
    while piece := stream.read(_IN_MEMORY):
        if copy.tell() + len(piece) > room:
            stream.seek(0)
            return None, 0
        copy.write(piece)
    return copy, copy.tell()


def _room() -> int:
    """Each core may have a worker that copies too, and together they leave half of the disk."""
    return shutil.disk_usage(tempfile.gettempdir()).free // (2 * (os.cpu_count() or 1))
