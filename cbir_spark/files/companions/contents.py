"""Hash the contents of companions, which may be of any kind and size."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cbir_spark.errors import BadImageError, CbirError
from cbir_spark.files import fetching, paths, reading
from cbir_spark.files.filesystems import Storage


class Content(NamedTuple):
    path: str
    content_hash: str
    real_path: str  # The same for all symbolic links to one file.


def hash_files(files: Sequence[tuple[str, int]], storage: Storage) -> list[Content]:
    """Hash those of the files, given with their sizes, that can be read."""
    found = []
    with suppress(CbirError):  # The store is down.
        for file in fetching.fetch(((path, size, 0) for path, size in files), storage):
            real_path = file.path if paths.is_uri(file.path) else os.path.realpath(file.path)
            if isinstance(file.content, bytes):
                found.append(Content(file.path, reading.content_hash(file.content), real_path))
            elif isinstance(file.content, BadImageError):  # It is too large to hold, as a video is.
                with suppress(OSError):
                    found.append(Content(file.path, _streamed_hash(file.path, storage), real_path))
    return found


def _streamed_hash(path: str, storage: Storage) -> str:
    filesystem, inner = storage.open(path)
    with filesystem.open_input_stream(inner, compression=None) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
