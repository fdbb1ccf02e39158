"""A remote file system whose every request outlasts throttling, also inside Arrow's own scans.

Arrow's retries cannot do that. They treat throttling and an outage alike, and they miss a 503 that
is longer than the range that was asked for.
"""

import atexit
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import IO, Any
from weakref import WeakValueDictionary

import pyarrow as pa
from pyarrow import fs

from cbir_spark.files.throttling import Found, patiently
from cbir_spark.unpacking import Seekable

PARALLEL_READS = 64  # Enough to keep a core busy at 100 ms a file.
_ANSWER_BYTES = 2**14  # More than a store takes to explain an error.
_EXIT_WAITS, _EXIT_PAUSE = 40, 0.05


@fs.FileSystemHandler.register
class Store:
    """The handler of a `PyFileSystem`. It connects at its first request."""

    def __init__(self, scheme: str, connect: Callable[[], fs.FileSystem]) -> None:
        self._scheme = scheme
        # Arrow's own file system, which gives up within seconds. On Python 3.11 a cached property
        # would make threads take turns at failing to connect.
        self._native = cache(connect)
        self.filesystem = fs.PyFileSystem(self)

    @contextmanager
    def download(self, path: str) -> Iterator[tuple[IO[bytes], int]]:
        """Give a file that is to be read from its start, and its size."""
        with self.open_input_file(path) as file:
            yield file, file.size()

    def upload(self, path: str, content: bytes) -> None:
        """Write an object, which appears whole or not at all."""
        with self.open_output_stream(path, None) as stream:
            stream.write(content)

    def open_listed(self, path: str, size: int, modified: int) -> Seekable | None:
        """Open a file of a known size and time, if each read can check those by itself."""
        return None

    def get_type_name(self) -> str:
        return self._scheme

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: list[str]) -> Any:
        return self._call("get_file_info", paths)

    def get_file_info_selector(self, selector: fs.FileSelector) -> Any:
        return self._call("get_file_info", selector)

    def open_input_file(self, path: str) -> pa.NativeFile:
        file = self._call("open_input_file", path)
        # Arrow could not tell why a request for less than the store's answer failed.
        whole = request(partial(self._whole, path)) if file.size() < _ANSWER_BYTES else None
        return pa.PythonFile(_RemoteFile(file), "r") if whole is None else pa.BufferReader(whole)

    open_input_stream = open_input_file

    def open_output_stream(self, path: str, metadata: object) -> pa.NativeFile:
        return self._call("open_output_stream", path, None, None, metadata)

    def delete_file(self, path: str) -> None:
        self._call("delete_file", path)

    def _whole(self, path: str) -> bytes | None:
        """Return a file's bytes, if there is another way to them than Arrow's."""
        return None

    def _call(self, method: str, *arguments: object) -> Any:
        return request(lambda: getattr(self._native(), method)(*arguments))


def request(work: Callable[[], Found]) -> Found:
    """Make a request patiently, and raise any failure of the store as an OSError."""
    try:
        return patiently(work)
    except ValueError:  # The path is at fault.
        raise
    except pa.ArrowException as error:  # Such as GCS's 429, or Azure's missing credentials.
        raise OSError(str(error)) from error


class _Buffer(bytearray):
    """Unlike a plain bytearray, this can be referred to weakly."""


@cache
def _lent() -> WeakValueDictionary[int, _Buffer]:
    """Return the buffers that are still in use, which the process waits for before it ends.

    Arrow's threads let go of Python's objects a moment after a scan has returned. If Python is
    shutting down by then, the process aborts.
    """
    buffers = WeakValueDictionary[int, _Buffer]()

    @atexit.register
    def wait() -> None:
        for _ in range(_EXIT_WAITS):
            were_returned = not buffers
            time.sleep(_EXIT_PAUSE)  # Their files follow them.
            if were_returned and not buffers:
                return

    return buffers


class _RemoteFile(Seekable):
    def __init__(self, file: pa.NativeFile) -> None:
        self._file, self._size = file, file.size()

    def read(self, size: int = -1) -> Any:
        left = self._size - self._position
        size = left if size < 0 else min(size, left)
        if size <= 0:
            return b""
        # S3's account of an error lands in our buffer, and is legible only in a large, clean one.
        start = max(0, min(self._position, self._size - _ANSWER_BYTES))
        window = request(partial(self._window, start, max(size, _ANSWER_BYTES)))
        found = window[self._position - start :][:size]
        self._position += len(found)
        return found

    def _window(self, start: int, size: int) -> memoryview:
        buffer = _Buffer(size)
        _lent()[id(buffer)] = buffer
        self._file.seek(start)
        return memoryview(buffer)[: self._file.readinto(buffer)]
