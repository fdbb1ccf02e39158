"""Bringing stored rows together in this process, and working on them in others."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows, concatenate, count, in_parts, joined_as_they_come, take
from cbir_spark.engines.embedded.collection import fits_in_memory, streamed
from cbir_spark.engines.interface import Grouping, Item, Result
from cbir_spark.engines.pool import parallel_map, release_memory
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.errors import NeedsSparkError
from cbir_spark.progress import Meter
from cbir_spark.table import schema

# Each is about half a second's work, for small images.
_DESCRIBED_AT_ONCE, _PAIRS_AT_ONCE, _MEMBERS_AT_ONCE = 4000, 200, 20


class LocalGrouping(Grouping):
    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        self._snapshots = snapshots
        for one in snapshots:  # At worst, every image is in some pair.
            if not fits_in_memory(one.detail.size):
                raise NeedsSparkError(f"{one.location} is too large for this machine's memory")

    def map_blocks(
        self,
        images: Collection,
        columns: Sequence[str],
        describe: Callable[[Rows], Rows],
        divide: Callable[[Rows], Iterator[tuple[int, Item]]],
        work: Callable[[list[Item]], Result],
        blocks: int,
        meter: Meter,
    ) -> list[Result]:
        stored = in_parts(streamed(images, columns), _DESCRIBED_AT_ONCE)
        rows = joined_as_they_come(parallel_map(describe, stored), images.snapshot.size)
        release_memory()
        found = []
        for result in parallel_map(work, ([whole] for _, whole in divide(rows))):
            found.append(result)
            meter.add(meter.total * len(found) // blocks - meter.done)
        return found

    def map_pairs(
        self,
        columns: Sequence[str],
        work: Callable[[Sequence[Rows]], list[Any]],
        pairs: pd.DataFrame,
        meter: Meter,
    ) -> pd.DataFrame:
        rows = self._stored("content_hash", pd.unique(pairs.to_numpy().ravel()).tolist(), columns)
        rows = take(rows, ~pd.Index(rows["content_hash"]).duplicated())
        ends = [pd.Index(rows["content_hash"]).get_indexer(pd.Index(pairs[end])) for end in pairs]
        starts = range(0, len(pairs), _PAIRS_AT_ONCE)
        parts = ([take(rows, end[start:][:_PAIRS_AT_ONCE]) for end in ends] for start in starts)
        matches = []
        for some in parallel_map(work, parts):
            matches += some
            meter.add(len(some))
        return pairs.assign(match=np.array(matches, object)).dropna()

    def map_groups(
        self,
        columns: Sequence[str],
        work: Callable[[Rows], list[Result]],
        members: pd.DataFrame,
        key: str,
        meter: Meter,
    ) -> list[Result]:
        stored = self._stored("path", members["path"].tolist(), columns)
        keys = pd.DataFrame({name: stored[name] for name in ("path", "content_hash")})
        once = keys.drop_duplicates().reset_index(names="row")  # Two indexes may share a file.
        joined = members.merge(once, on=list(keys.columns))
        rows = take(stored, joined.pop("row").to_numpy()) | schema.from_pandas(joined, {})
        batches = list(_batches([take(rows, one) for one in joined.groupby(key).indices.values()]))
        found: list[Result] = []
        for batch, results in zip(
            batches, parallel_map(partial(_each, work), batches), strict=True
        ):
            found += results
            meter.add(sum(map(count, batch)))
        return found

    def _stored(self, column: str, values: Sequence[str], columns: Sequence[str]) -> Rows:
        parts = (one.read(columns, (column, values)) for one in self._snapshots)
        rows = concatenate(list(map(schema.from_arrow, parts)))
        release_memory()
        return rows


def _batches(groups: list[Rows]) -> Iterator[list[Rows]]:
    """Join small groups. The largest come last, so that the workers have started by then."""
    batch: list[Rows] = []
    for group in sorted(groups, key=count):
        batch.append(group)
        if sum(map(count, batch)) >= _MEMBERS_AT_ONCE:
            yield batch
            batch = []
    yield from filter(None, [batch])


def _each(work: Callable[[Rows], list[Result]], batch: list[Rows]) -> list[Result]:
    return [result for group in batch for result in work(group)]
