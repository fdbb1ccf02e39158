"""A picture with the files that travel with it, and reading those as they are now."""

import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, NamedTuple

from cbir_spark.curation.export.reasons import Reason
from cbir_spark.errors import BadImageError
from cbir_spark.files import fetching, listing, paths, reading
from cbir_spark.files.filesystems import PARALLEL_READS, Storage
from cbir_spark.imaging.formats import IMAGE_SUFFIXES

_BYTES_AT_ONCE = 32 * 2**20


class Part(NamedTuple):
    path: str
    size: int
    content_hash: str | None = None  # If it is indexed.
    modified: int | None = None
    format: str | None = None  # If it is indexed.


class Parcel(NamedTuple):
    parts: tuple[Part, ...]  # The picture, and then its companions.
    split: str | None
    label: str | None
    names: tuple[str, ...] = ()  # Of the parts, within the export.

    @property
    def path(self) -> str:
        return self.parts[0].path


class Trouble(NamedTuple):
    """Why a parcel was not exported."""

    path: str
    reason: str
    detail: str
    may_pass: bool = False


Content = bytes | tuple[IO[bytes], int]  # What is too large to hold is a stream, with its size.


def is_image(path: str) -> bool:
    start, _, ending = path.rpartition(".")
    return start[-1:] not in ("", "/") and IMAGE_SUFFIXES.fullmatch(ending.casefold()) is not None


def read(
    parcels: Iterable[Parcel], storage: Storage
) -> Iterator[tuple[Parcel, list[Content] | Trouble]]:
    """Yield each parcel with its files. It is exported whole, or not at all."""
    for batch in in_batches(parcels):
        jobs = sorted({(part.path, part.size, 0) for parcel in batch for part in parcel.parts})
        named = (job for job in jobs if paths.names_a_file(job[0]))
        fetched = {file.path: file.content for file in fetching.fetch(named, storage)}
        for parcel in batch:
            contents = []
            for part in parcel.parts:
                content = _checked(part, fetched.get(part.path), storage)
                if isinstance(content, Trouble):
                    yield parcel, _of_parcel(content, parcel)
                    break
                contents.append(content)
            else:
                yield parcel, contents


def check(parcels: Sequence[Parcel], storage: Storage) -> list[Trouble]:
    """Find the troubles of files that are only pointed at. One that looks unchanged is not read."""
    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        run = pool.map if any(paths.is_uri(parcel.path) for parcel in parcels) else map
        unchanged = list(run(partial(_looks_unchanged, storage=storage), parcels))
    doubted = (one for one, is_same in zip(parcels, unchanged, strict=True) if not is_same)
    return [found for _, found in read(doubted, storage) if isinstance(found, Trouble)]


def as_stream(content: Content) -> tuple[IO[bytes], int]:
    return (io.BytesIO(content), len(content)) if isinstance(content, bytes) else content


def _looks_unchanged(parcel: Parcel, storage: Storage) -> bool:
    """A DataFrame's row has no time, and need not be a file."""
    return all(
        reading.attempt(partial(listing.describe, path, storage)) == (path, size, modified)
        for path, size, _, modified, _ in parcel.parts
        if modified is not None
    )


def in_batches(parcels: Iterable[Parcel]) -> Iterator[list[Parcel]]:
    """Yield as many parcels at a time as a worker can hold."""
    batch: list[Parcel] = []
    size = 0
    for parcel in parcels:
        batch.append(parcel)
        if (size := size + sum(part.size for part in parcel.parts)) >= _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    yield batch


def _checked(part: Part, found: bytes | Exception | None, storage: Storage) -> Content | Trouble:
    if isinstance(found, BadImageError) and not part.content_hash:  # It is large, and no image.
        opened = reading.attempt(partial(fetching.open_any, part.path, storage))
        if isinstance(opened, tuple):
            return opened
        found = opened
    if found is None:
        return Trouble(part.path, Reason.UNREADABLE, "came from a DataFrame, and is no file")
    if isinstance(found, FileNotFoundError | NotADirectoryError):
        return Trouble(part.path, Reason.GONE, "has gone since it was indexed")
    if isinstance(found, OSError):
        words = f"cannot be read: {reading.refusal(found) or found}"
        return Trouble(part.path, Reason.UNREADABLE, words, reading.may_pass(found))
    if isinstance(found, bytes):
        if not part.content_hash or reading.content_hash(found) == part.content_hash:
            return found
    elif not part.content_hash:
        return Trouble(part.path, Reason.UNREADABLE, f"cannot be read: {found}")
    return Trouble(part.path, Reason.CHANGED, "has changed since it was indexed")


def _of_parcel(trouble: Trouble, parcel: Parcel) -> Trouble:
    subject = "it" if trouble.path == parcel.path else f"its companion {trouble.path}"
    return trouble._replace(path=parcel.path, detail=f"{subject} {trouble.detail}")
