"""Reading any indexed path, whether it names a file or a member of an archive."""

import io
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from typing import IO, Any

from cbir_spark.files import paths, reading
from cbir_spark.files.archives import members
from cbir_spark.files.archives.members import Member
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.listing import File
from cbir_spark.files.reading import Fetched

Job = File | Member | Fetched  # The last is known with no reading.


def fetch(jobs: Iterable[Job], storage: Storage) -> Iterator[Fetched]:
    """Yield each job's bytes or error, in no order."""
    find = cache(lambda *candidates: members.find_archive(candidates, storage))

    def kind(job: Job) -> Any:
        if isinstance(job, Member | Fetched):
            return type(job)
        return find(*paths.archives_above(job[0]))

    runs: Any = groupby(jobs, kind)
    for found, run in runs:
        if found is Fetched:
            yield from run
        elif found is Member:
            yield from reading.until_an_outage(members.fetch(run, storage))
        elif found:
            yield from members.fetch_named(found, list(run), storage)
        else:
            yield from reading.fetch_all(run, storage)


def open_any(path: str, storage: Storage) -> tuple[IO[bytes], int]:
    """Open a file of any kind, and return it with its size. One in an archive is read whole."""
    if archive := members.find_archive(paths.archives_above(path), storage):
        content = members.read_any(archive, path.removeprefix(f"{archive[0]}/"), storage)
        return io.BytesIO(content), len(content)
    filesystem, inner = storage.open(path)
    file = filesystem.open_input_file(inner)
    return file, file.size()
