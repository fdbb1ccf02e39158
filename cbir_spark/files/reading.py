"""Reading files on a worker: overlapped where the storage is slow, and retried where it fails."""

import hashlib
import os
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import IO, TypeVar

from cbir_spark.errors import BadImageError, Cause, CbirError, RefusedReadError
from cbir_spark.files.filesystems import PARALLEL_READS, Storage
from cbir_spark.files.listing import File
from cbir_spark.files.paths import is_uri
from cbir_spark.files.throttling import is_throttled, patiently
from cbir_spark.imaging import formats

_PEEK_FROM = 2**20  # From this size, the first bytes decide whether the rest is worth reading.
_BYTES_AHEAD = 48 * 2**20
# Reads overlap once they have taken this share of the time, and enough of it to tell. Threads cost
# a fifth of a small image's work. Counting slow reads would mistake a busy core for a slow disk.
_SHARE_WORTH_THREADS, _TELLING_SECONDS = 0.3, 0.05
_FILES_ANNOUNCED = 4
_PAUSES = (0.3, 1.5)  # Seconds before each further attempt.
_OUTAGE = 32  # Passing errors in a row that show the storage to be down.
_ODD_KEY = "its key holds //, /./ or /../: copy the object to a plain key"
# The key, which may hold any word, comes before this.
_ANSWER_STARTS = re.compile(r"(?:AWS|Azure) Error")
# What the storage answers of one file, which no further attempt in this run would change.
_REFUSALS = {
    re.compile(
        r"InvalidObjectState|BlobArchived|object's (storage class|access tier)"
    ): "the object is archived: restore it",
    re.compile(r"\bKMS\.|\bkms:|KMS key"): "the object's KMS key is denied or disabled",
    re.compile(r"ACCESS_DENIED|HTTP status 403|] 40[13] "): Cause.READ_REFUSED.reason,
    # Where the object is shorter than the answer, none of it arrives.
    re.compile(r"Failed to flush response stream"): (
        "the store refused the read: the object may be archived or its KMS key denied"
    ),
}


Found = TypeVar("Found")


@dataclass(frozen=True)
class Fetched:
    path: str
    size: int
    modified: int | None
    content: bytes | BadImageError | OSError
    archive: str | None = None  # That it lies in.
    digest: str | None = None  # For a row with no content to hash.


def content_hash(data: bytes) -> str:
    """Return the same as Spark SQL's sha2(content, 256)."""
    return hashlib.sha256(data).hexdigest()


def read(path: str, storage: Storage) -> bytes:
    """Return a file's bytes, unless it is too large or its first bytes show that it is no image."""
    if is_uri(path):
        if {"", ".", ".."} & set(path.split("/")[3:]):  # Clients refuse or rewrite such a key.
            raise formats.unopened(path, _ODD_KEY)
        return patiently(lambda: _download(path, storage))
    with open(path, "rb") as local:
        return read_image(local, os.fstat(local.fileno()).st_size, path)


def _download(uri: str, storage: Storage) -> bytes:
    store, inner = storage.store(uri)
    with store.download(inner) as (remote, size):
        data = read_image(remote, size, uri, can_rewind=False)
    if len(data) < size:
        raise OSError("the download was cut short")
    return data


def read_image(file: IO[bytes], size: int, path: str, can_rewind: bool = True) -> bytes:
    """Return the next `size` bytes, on the terms of `read`. Rewinding saves a copy of them."""
    if size >= _PEEK_FROM:
        head = file.read(formats.HEAD_BYTES)
        formats.identify(head, path)
        formats.check_file_size(size)
        if not can_rewind:
            return head + file.read(size - len(head))
        file.seek(file.tell() - len(head))
    return file.read(size)


def refusal(error: OSError) -> str | None:
    """Return the reason, if the storage has answered and said no."""
    if isinstance(error, RefusedReadError):
        return str(error)
    if isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError):
        return Cause.READ_REFUSED.reason
    answer = _ANSWER_STARTS.split(str(error))[-1] if error.filename is None else ""
    return next((words for sign, words in _REFUSALS.items() if sign.search(answer)), None)


def may_pass(error: OSError) -> bool:
    """Say whether trying again in a moment could help."""
    return not isinstance(error, FileNotFoundError) and refusal(error) is None


def fetch_all(files: Iterable[File], storage: Storage) -> Iterator[Fetched]:
    """Yield each file's bytes or error, in order. Give up if the storage seems to be down."""
    return until_an_outage(_fetch_in_order(iter(files), storage))


class Outage:
    """This counts passing errors in a row, and gives up once they show the storage to be down."""

    _errors = 0

    def check(self, outcome: object) -> None:
        self._errors = self._errors + 1 if isinstance(outcome, OSError) and may_pass(outcome) else 0
        if self._errors >= _OUTAGE:
            raise CbirError(
                f"The storage stopped answering ({outcome!s}): run again when it is back."
            )


def until_an_outage(files: Iterable[Fetched]) -> Iterator[Fetched]:
    outage = Outage()
    for fetched in files:
        outage.check(fetched.content)
        yield fetched
        del fetched


def _fetch_in_order(files: Iterator[File], storage: Storage) -> Iterator[Fetched]:
    # Threads cost more than they save on a fast local disk, so they start only when needed.
    waiting: deque[File] = deque()
    began, reading = time.perf_counter(), 0.0
    for file in _announced(files, waiting):
        started = time.perf_counter()
        fetched = _fetch(file, storage)
        reading += time.perf_counter() - started
        yield fetched
        del fetched  # A large file must not stay in memory while the next is read.
        elapsed = time.perf_counter() - began
        if is_uri(file[0]) or reading > max(_TELLING_SECONDS, _SHARE_WORTH_THREADS * elapsed):
            break

    ahead: deque[tuple[Future[Fetched], int]] = deque()
    bytes_ahead = 0
    pool = ThreadPoolExecutor(PARALLEL_READS)
    try:
        for file in chain(waiting, files):
            while ahead and (
                len(ahead) >= 4 * PARALLEL_READS or bytes_ahead + file[1] > _BYTES_AHEAD
            ):
                bytes_ahead -= ahead[0][1]
                yield ahead.popleft()[0].result()
            ahead.append((pool.submit(_fetch, file, storage), file[1]))
            bytes_ahead += file[1]
        while ahead:
            yield ahead.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _announced(files: Iterator[File], waiting: deque[File]) -> Iterator[File]:
    """Tell Linux of the coming files, so that it reads them while earlier ones are decoded."""
    for file in files:
        if sys.platform == "linux" and not is_uri(file[0]):
            with suppress(OSError, ValueError):
                local = os.open(file[0], os.O_RDONLY)
                try:
                    os.posix_fadvise(local, 0, _PEEK_FROM, os.POSIX_FADV_WILLNEED)
                finally:
                    os.close(local)
        waiting.append(file)
        if len(waiting) > _FILES_ANNOUNCED:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def _fetch(file: File, storage: Storage) -> Fetched:
    content = attempt(lambda: read(file[0], storage))
    if isinstance(content, FileNotFoundError) and "\\udc" in file[0]:
        content = BadImageError("the file's name is not UTF-8: rename it")
    return Fetched(*file, content)


def attempt(work: Callable[[], Found]) -> Found | BadImageError | OSError:
    """Return the work's result or its error, after further tries at an error that may pass."""
    pauses = iter(_PAUSES)
    while True:
        try:
            return work()
        except BadImageError as error:
            return error
        except OSError as error:
            pause = next(pauses, None)
            # Throttling has been waited for already.
            if pause is None or is_throttled(error) or not may_pass(error):
                return error
            time.sleep(pause)
