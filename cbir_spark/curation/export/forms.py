"""The forms that write into a folder: files, links and WebDataset's shards."""

import os
import shutil
import tarfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import IO, NamedTuple

from cbir_spark import unpacking
from cbir_spark.curation.export import layout, parcels
from cbir_spark.curation.export.layout import Layout
from cbir_spark.curation.export.parcels import Content, Parcel, Trouble
from cbir_spark.files import paths, writing
from cbir_spark.files.filesystems import Storage

_UPLOADS = 16  # At once, from each worker.
_SHARD_SAMPLES, _SHARD_BYTES = 10_000, 2**28
_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


class Job(NamedTuple):
    """Parcels that are written together, and the size of each file that they make."""

    parcels: Sequence[Parcel]
    sizes: dict[str, int | None]


class Form(ABC):
    """Its `write` runs on the workers."""

    things = "images"  # What its jobs are.

    @abstractmethod
    def jobs(self, some: list[Parcel]) -> list[Job]:
        """Name the parcels' files. A later call never repeats a name."""

    def empty_folders(self, sent: list[Parcel]) -> list[str]:
        """Return the folders that must be there although no file goes to them."""
        return []

    @property
    @abstractmethod
    def write(self) -> Callable[[Sequence[Job], str, Storage], list[Trouble]]:
        """What carries out some jobs in a folder."""


class Files(Form):
    def __init__(self, names: Layout) -> None:
        self._layout = names

    def jobs(self, some: list[Parcel]) -> list[Job]:
        return [Job((one,), self._sizes(one)) for one in map(self._layout.named, some)]

    def empty_folders(self, sent: list[Parcel]) -> list[str]:
        """ImageFolder numbers the folders that it sees, so a missing class would shift others."""
        filled = {parcel.names[0].rpartition("/")[0] + "/" for parcel in sent}
        return sorted(self._layout.class_folders(sent) - filled)

    def _sizes(self, parcel: Parcel) -> dict[str, int | None]:
        return {name: part.size for name, part in zip(parcel.names, parcel.parts, strict=True)}

    @property
    def write(self) -> Callable[[Sequence[Job], str, Storage], list[Trouble]]:
        return _copy


class Links(Files):
    """Symbolic links. What lies in an archive or a store cannot be linked to, and is copied."""

    def _sizes(self, parcel: Parcel) -> dict[str, int | None]:
        return dict.fromkeys(parcel.names) if _can_be_linked(parcel) else super()._sizes(parcel)

    @property
    def write(self) -> Callable[[Sequence[Job], str, Storage], list[Trouble]]:
        return _link


class Shards(Form):
    """Tar files for each split. A sample has its label's number as `cls`, and its name beside."""

    things = "shards"

    def __init__(self, labels: Sequence[str], by_split: bool) -> None:
        self._classes, self._by_split = {label: n for n, label in enumerate(labels)}, by_split
        self._samples, self._shards = 0, defaultdict[str, int](int)

    def jobs(self, some: list[Parcel]) -> list[Job]:
        by_split = defaultdict(list)
        # A loader shuffles only what is near in a shard, so the classes are mixed here.
        for parcel in sorted(some, key=lambda one: (one.parts[0].content_hash, one.path)):
            name = layout.safe(parcel.split, True) if parcel.split else layout.NO_SPLIT
            by_split[name if self._by_split else "shard"].append(parcel)
        return [self._shard(name, one) for name in sorted(by_split) for one in _cut(by_split[name])]

    def _shard(self, prefix: str, samples: list[Parcel]) -> Job:
        shard, named = f"{prefix}-{self._shards[prefix.casefold()]:06}.tar", []
        self._shards[prefix.casefold()] += 1
        for parcel in samples:
            key, self._samples = f"{shard}/{self._samples:09}", self._samples + 1
            own = [".cls", ".label.txt"] * (parcel.label is not None)
            roles = (f".{role.lstrip('-_. ')}" for role in layout.roles(parcel))
            roles = (f".source{role}" if role.lower() in own else role for role in roles)
            endings = layout.numbered([f".{layout.ending_of(parcel.parts[0])}", *roles])
            named.append(parcel._replace(names=tuple(key + one for one in [*endings, *own])))
        size = sum(
            len(_header(name, size)) + size + -size % tarfile.BLOCKSIZE
            for parcel in named
            for name, size in zip(parcel.names, self._member_sizes(parcel), strict=True)
        )
        return Job(named, {shard: size + len(_END_OF_TAR)})

    def _member_sizes(self, parcel: Parcel) -> list[int]:
        return [*(part.size for part in parcel.parts), *map(len, self._label_files(parcel))]

    def _label_files(self, parcel: Parcel) -> list[bytes]:
        label = parcel.label
        return [] if label is None else [b"%d" % self._classes[label], label.encode()]

    @property
    def write(self) -> Callable[[Sequence[Job], str, Storage], list[Trouble]]:
        return self._pack

    def _pack(self, jobs: Sequence[Job], folder: str, storage: Storage) -> list[Trouble]:
        troubles = []
        for some, (shard,) in jobs:
            with _created(f"{folder}/{shard}", storage) as tar:
                for parcel, found in parcels.read(some, storage):
                    if isinstance(found, Trouble):
                        troubles.append(found)
                        continue
                    contents = [*found, *self._label_files(parcel)]
                    for name, content in zip(parcel.names, contents, strict=True):
                        stream, size = parcels.as_stream(content)
                        tar.write(_header(name, size))
                        shutil.copyfileobj(unpacking.window(stream, 0, size), tar)
                        if stream.tell() != size:
                            raise OSError(f"{name} became shorter while it was read")
                        tar.write(bytes(-size % tarfile.BLOCKSIZE))
                tar.write(_END_OF_TAR)
        return troubles


def _cut(samples: list[Parcel]) -> Iterator[list[Parcel]]:
    start = size = 0
    for end, parcel in enumerate(samples, 1):
        size += sum(part.size for part in parcel.parts)
        if end == len(samples) or end - start >= _SHARD_SAMPLES or size >= _SHARD_BYTES:
            yield samples[start:end]
            start, size = end, 0


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name.partition("/")[2])
    member.size = size
    return member.tobuf()


def _copy(jobs: Sequence[Job], folder: str, storage: Storage) -> list[Trouble]:
    troubles, make_folder = [], cache(_make_folder)

    def put(name: str, content: Content) -> None:
        make_folder((path := f"{folder}/{name}").rpartition("/")[0])
        if isinstance(content, bytes) and paths.is_uri(path):
            writing.put(path, content, storage)
            return
        with _created(path, storage) as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                shutil.copyfileobj(content[0], file)

    with ThreadPoolExecutor(_UPLOADS) as pool:
        for batch in parcels.in_batches(parcel for job in jobs for parcel in job.parcels):
            found = list(parcels.read(batch, storage))
            troubles += [one for _, one in found if isinstance(one, Trouble)]
            whole = [(one.names, files) for one, files in found if not isinstance(files, Trouble)]
            names = [name for some, _ in whole for name in some]
            contents = [content for _, some in whole for content in some]
            list((pool.map if paths.is_uri(folder) else map)(put, names, contents))
    return troubles


def _link(jobs: Sequence[Job], folder: str, storage: Storage) -> list[Trouble]:
    linked = [job.parcels[0] for job in jobs if _can_be_linked(job.parcels[0])]
    troubles, make_folder = parcels.check(linked, storage), cache(_make_folder)
    lost = {trouble.path for trouble in troubles}
    for parcel in (one for one in linked if one.path not in lost):
        for part, name in zip(parcel.parts, parcel.names, strict=True):
            make_folder((path := f"{folder}/{name}").rpartition("/")[0])
            if not os.path.lexists(path):  # Several pictures may share a companion.
                os.symlink(part.path, path)
    others = [job for job in jobs if not _can_be_linked(job.parcels[0])]
    return troubles + _copy(others, folder, storage)


def _can_be_linked(parcel: Parcel) -> bool:
    return all(
        part.path.startswith("/") and not any(map(os.path.isfile, paths.archives_above(part.path)))
        for part in parcel.parts
    )


def _make_folder(folder: str) -> None:
    if not paths.is_uri(folder):
        os.makedirs(folder, exist_ok=True)


def _created(path: str, storage: Storage) -> IO[bytes]:
    """Open a new file. A link in its place is never followed, since it would lead to a source."""
    if not paths.is_uri(path):
        return open(
            path, "wb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o666)
        )
    filesystem, inner = storage.open(path)
    stream: IO[bytes] = filesystem.open_output_stream(inner, None)
    return stream
