"""A table version's statistics, held in memory where they fit, and otherwise streamed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from cbir_spark.arrays import Integers, Rows, count, in_parts, take
from cbir_spark.engines.pool import count_threads, in_threads, parallel_map, release_memory
from cbir_spark.engines.scan import Collection, Scan, joined, likely_bound
from cbir_spark.engines.snapshot import Scope, Snapshot
from cbir_spark.engines.table import Table
from cbir_spark.progress import Meter
from cbir_spark.table import schema

# A scan takes a millisecond for each thumbnail and query, so even a few are worth sharing out.
_THUMBNAIL_PARTS, _THUMBNAILS_AT_ONCE = 16, (100, 2000)
_SWEPT_AT_ONCE = 500
_FEW = 2000  # Rows that are read by themselves, where their columns are not yet in memory.
_BYTES_PER_IMAGE = 4000  # Statistics in memory, with the copies made while they load.
_STREAMED_AT_ONCE, _LARGE_AT_ONCE = 20_000, 8192
_WORTH_A_THREAD = 20_000  # Rows.
_KEYS = {"path", "content_hash"}


@dataclass
class _Memory:
    """Columns are loaded when first needed, and lined up by path."""

    table: Table
    snapshot: Snapshot
    columns: Rows = field(default_factory=dict)
    indexes: dict[str, pd.Index] = field(default_factory=dict)
    prepared: dict[object, list[Rows]] = field(default_factory=dict)

    @cached_property
    def fits(self) -> bool:
        return fits_in_memory(self.snapshot.size * _BYTES_PER_IMAGE)

    def fits_with(self, scan: Scan) -> bool:
        return fits_in_memory(self.snapshot.detail.size) if scan.is_large else self.fits

    def prepared_for(self, scan: Scan) -> list[Rows]:
        """Return every image's prepared rows, in batches, and keep them for the next scan."""
        if scan.preparation not in self.prepared:
            if scan.is_large:
                stored = map(schema.from_arrow, self.snapshot.batches(scan.columns))
                batches = list(map(scan.prepare, in_parts(stored, _LARGE_AT_ONCE)))
            else:
                batches = in_threads(scan.prepare, _shares(self.load(scan.columns)))
            self.prepared[scan.preparation] = batches
            release_memory()
        return self.prepared[scan.preparation]

    def load(self, names: Sequence[str]) -> Rows:
        if missing := [name for name in names if name not in self.columns]:
            loaded = schema.from_arrow(self.snapshot.read(list(dict.fromkeys(["path", *missing]))))
            if self.columns and not np.array_equal(loaded["path"], self.columns["path"]):
                loaded = take(loaded, pd.Index(loaded["path"]).get_indexer(self.index("path")))
            self.columns = loaded | self.columns
            release_memory()
        return {name: self.columns[name] for name in names}

    def index(self, name: str) -> pd.Index:
        if name not in self.indexes:
            self.indexes[name] = pd.Index(self.load([name])[name])
        return self.indexes[name]


class MemoryCollection(Collection):
    def __init__(self, memory: _Memory, positions: Integers | None) -> None:
        self._memory, self._positions, self.snapshot = memory, positions, memory.snapshot

    @classmethod
    def of(cls, table: Table, version: int | None) -> "MemoryCollection":
        return cls(_Memory(table, table.snapshot(version)), None)

    def scan(self, scan: Scan) -> pd.DataFrame:
        if "thumbnail" in scan.columns:
            images = self.snapshot.size if self._positions is None else len(self._positions)
            size = int(np.clip(images // _THUMBNAIL_PARTS, *_THUMBNAILS_AT_ONCE))
            parts = in_parts(self._batches(scan.columns), size)
            return _joined(scan, parallel_map(partial(_run, scan), parts))
        is_kept = scan.preparation in self._memory.prepared
        if self._is_few and not (scan.is_large and is_kept):
            rows = self.rows(scan.columns)
            return _run(scan, rows) if count(rows) else scan.run([])
        if not (is_kept or self._memory.fits_with(scan)):
            size = _LARGE_AT_ONCE if scan.is_large else _STREAMED_AT_ONCE
            return scan.run(map(scan.prepare, in_parts(streamed(self, scan.columns), size)))
        if scan.preparation is None or not (self._positions is None or scan.is_large):
            return _joined(scan, in_threads(partial(_run, scan), _shares(self.rows(scan.columns))))
        # Each thread takes the next batch that is free.
        batches = self._memory.prepared_for(scan)
        waiting = iter(batches)
        wanted = None if self._positions is None else pd.Index(self.rows(["path"])["path"])
        shares = [waiting if wanted is None else _among(waiting, wanted) for _ in batches]
        return _joined(scan, in_threads(scan.run, shares[: count_threads()]))

    @contextmanager
    def reading_ahead(self, columns: Sequence[str]) -> Iterator[None]:
        with ThreadPoolExecutor(1) as thread:
            if not (self._memory.columns.keys() >= set(columns)) and self._memory.fits:
                thread.submit(self._memory.load, columns)  # An error will come again.
            yield

    def sweep(self, scan: Scan, meter: Meter) -> pd.DataFrame:
        batches, results = self._batches(scan.columns), []
        for some in parallel_map(partial(_run, scan), in_parts(batches, _SWEPT_AT_ONCE)):
            results.append(some)
            meter.add(len(some))
        return pd.concat(results or [scan.run([])], ignore_index=True)

    def _batches(self, columns: Sequence[str]) -> Iterable[Rows]:
        return [self.rows(columns)] if self._is_few else streamed(self, columns)

    @property
    def _is_few(self) -> bool:
        return self._positions is not None and len(self._positions) <= _FEW

    def rows(self, columns: Sequence[str]) -> Rows:
        absent = set(columns) - _KEYS - self._memory.columns.keys()
        # Thumbnails are most of the table's bytes, and only a few are ever wanted.
        if "thumbnail" in absent or (absent and (self._is_few or not self._memory.fits)):
            paths = self.rows(["path"])["path"].tolist()
            return schema.from_arrow(self.snapshot.read(columns, ("path", paths)))
        rows = self._memory.load(columns)
        return rows if self._positions is None else take(rows, self._positions)

    def only(self, column: str, values: Iterable[str]) -> "MemoryCollection":
        found = self._memory.index(column).get_indexer_for(
            pd.Index(list(set(values)), dtype=object)
        )
        positions = np.sort(found[found >= 0])
        if self._positions is not None:
            positions = np.intersect1d(positions, self._positions)
        return MemoryCollection(self._memory, positions)

    def where(self, condition: Any) -> "MemoryCollection":
        chosen = self._memory.table.paths_where(condition, self.snapshot.version, Scope.IMAGES)
        return self.only("path", chosen)

    def distinct(self) -> "MemoryCollection":
        keys = pd.DataFrame(self.rows(["content_hash", "path"]), self._positions)
        repeated = keys[keys["content_hash"].duplicated(keep=False)].sort_values("path")
        later = repeated.index[repeated["content_hash"].duplicated()]
        if later.empty:
            return self
        return MemoryCollection(self._memory, keys.index.difference(later).to_numpy())

    def sample(self, columns: Sequence[str], size: int) -> Rows:
        keys = self.rows(["content_hash", "path"])
        hashes = keys["content_hash"]
        among = np.flatnonzero(hashes < likely_bound(size, len(hashes)))
        if len(set(hashes[among])) < size:
            among = np.arange(len(hashes))
        # The first 64 bits order hashes as well as all 256, and far more quickly.
        first = among[np.unique(hashes[among].astype("S16"), return_index=True)[1][:size]]
        wanted = ["path", "content_hash", *columns]
        if self._positions is None and self._memory.columns.keys() >= set(wanted):
            return take(self.rows(wanted), first)
        return self.in_order(keys["path"][first], wanted[1:])


def streamed(images: Collection, columns: Sequence[str]) -> Iterator[Rows]:
    """Yield the images' columns and their `path`, without ever holding them all."""
    batches = images.snapshot.batches(list(dict.fromkeys(["path", *columns])))
    rows, paths = map(schema.from_arrow, batches), images.rows(["path"])["path"]
    return rows if len(paths) == images.snapshot.size else _among(rows, pd.Index(paths))


def fits_in_memory(size: int) -> bool:
    """Say whether so many bytes leave half of the machine's memory, or of its container's."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as limit:
        memory = min(memory, int(limit.read()))
    return 2 * size <= memory


def _run(scan: Scan, rows: Rows) -> pd.DataFrame:
    return scan.run([scan.prepare(rows)])


def _joined(scan: Scan, results: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return joined(list(results) or [scan.run([])])


def _shares(rows: Rows) -> list[Rows]:
    """Cut the rows into a share for each thread that they are worth."""
    size = max(-(-count(rows) // count_threads()), _WORTH_A_THREAD)
    return [take(rows, slice(start, start + size)) for start in range(0, count(rows), size)]


def _among(batches: Iterable[Rows], paths: pd.Index) -> Iterator[Rows]:
    some = (take(rows, paths.get_indexer(pd.Index(rows["path"])) >= 0) for rows in batches)
    return filter(count, some)
