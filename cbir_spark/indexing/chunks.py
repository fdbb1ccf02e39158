"""Cutting a run into chunks, which are each one commit, and a chunk into tasks of equal work."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.arrays import Floats
from cbir_spark.engines.interface import LARGEST_TASK
from cbir_spark.files.archives.members import Member
from cbir_spark.files.fetching import Job
from cbir_spark.files.reading import Fetched
from cbir_spark.imaging import formats
from cbir_spark.progress import Meter

# A unit is the work of one tiny image. This many bytes take about as long again.
_BYTES_PER_UNIT = 100_000
_UNITS_PER_CORE = 60_000  # In a chunk: about a minute's work, against seconds for its commit.
_FIRST_CHUNK = 1 / 24  # Of the others, so that a fault shows, and progress is saved, early.
_SECONDS = 60


class Chunk(NamedTuple):
    """The files of one commit."""

    files: pd.DataFrame
    cores: int
    work: float  # Of the feature sets, beyond that of the default ones.

    def tasks(self, size: int) -> list[list[Job]]:
        """Cut the files into tasks of equal work, of up to `size` units each."""
        files = self.files
        facts = (files[name].astype(int).tolist() for name in ("size", "modified"))
        jobs: list[Job] = list(zip(files.index, *facts, strict=True))
        for position, job in enumerate(files.get("job", ())):
            jobs[position] = job if isinstance(job, Member | Fetched) else jobs[position]
        edges = self._edges(size)
        if any(isinstance(job, Member) for job in jobs):
            # Each task may have to read its archive from the start, so those are cut less often.
            edges = [edge for edge in edges if not _share_an_archive(jobs[edge - 1], jobs[edge])]
            edges += self._edges(LARGEST_TASK)
        return [jobs[start:end] for start, end in pairwise(sorted({0, *edges, len(jobs)}))]

    def _edges(self, size: int) -> list[int]:
        units = _cumulative_units(self.files, self.work)
        count = min(len(units), self.cores * int(np.ceil(units[-1] / self.cores / size)))
        return [*map(int, np.searchsorted(units, units[-1] * np.arange(1, count) / count))]


@dataclass
class Chunks:
    size: int | None  # Files, if the user has chosen.
    largest: int | None
    count_cores: Callable[[], int]
    meter: Meter
    work: float
    is_timed: bool  # Whether the work is only a guess, as that of any model on any machine is.

    def of(self, files: pd.DataFrame, largest: int | None = None) -> Iterator[Chunk]:
        """Yield the chunks. Each is reported as committed when the next is asked for."""
        units, start = np.append(0, _cumulative_units(files, self.work)), 0
        speed = _UNITS_PER_CORE
        while start < len(files):
            cores = self.count_cores()  # A cluster may have grown.
            began = time.monotonic()
            budget = speed * cores * (1 if self.meter.done else _FIRST_CHUNK)
            fitting = int(np.searchsorted(units, units[start] + budget)) - start
            size = min(filter(None, [self.size or max(fitting, cores), self.largest, largest]))
            yield (chunk := Chunk(files.iloc[start : start + size], cores, self.work))
            if self.is_timed:
                done = (units[start + len(chunk.files)] - units[start]) / cores
                speed = done * _SECONDS / (time.monotonic() - began)
            start += size
            self.meter.add(len(chunk.files), always_say=True)


def _share_an_archive(one: Job, other: Job) -> bool:
    return isinstance(one, Member) and isinstance(other, Member) and one.archive == other.archive


def _cumulative_units(files: pd.DataFrame, work: float) -> Floats:
    size = files["size"].to_numpy(float).clip(max=formats.MAX_FILE_BYTES)
    units = 1 + work + size / _BYTES_PER_UNIT
    if "job" in files:
        units[[isinstance(job, Fetched) for job in files["job"]]] = 1
    return np.cumsum(units)
