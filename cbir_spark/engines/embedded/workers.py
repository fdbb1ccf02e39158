"""The long stages of `duplicates`, on this machine's cores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows, concatenate, count, in_parts, take
from cbir_spark.copies.candidates import screening
from cbir_spark.copies.candidates.cells import Cells
from cbir_spark.copies.pairs import COLUMNS, ENDS
from cbir_spark.copies.workers import COMPONENT_COLUMNS, Item, PairWork, Result, Workers
from cbir_spark.engines.embedded.collection import streamed
from cbir_spark.engines.embedded.pool import parallel_map
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Meter
from cbir_spark.table import schema

# Each is about half a second's work, for small images.
_SKETCHES, _PAIRS, _FILES, _PICTURES = 4000, 200, 200, 20
_FEWEST_PARTS = 32  # Few files may still be slow ones, and the first part runs alone.


@dataclass
class LocalWorkers(Workers):
    snapshots: Sequence[Snapshot]
    storage: Storage

    def screen(self, distinct: Collection, cells: Cells, meter: Meter) -> list[pd.DataFrame]:
        chosen = streamed(distinct, self.snapshots[0], ["path", *screening.COLUMNS])
        rows = concatenate(list(parallel_map(screening.described, in_parts(chosen, _SKETCHES))))
        found, visits = [], 0
        for promising, size in parallel_map(_screen, cells.blocks(rows)):
            found.append(promising)
            visits += size  # Each image is at home in one block of each signature.
            meter.add(meter.total * visits // (count(rows) * len(cells.centroids)) - meter.done)
        return found

    def map_pairs(self, work: PairWork, pairs: pd.DataFrame, meter: Meter) -> pd.DataFrame:
        hashes = pd.unique(pairs[ENDS].to_numpy().ravel()).tolist()
        rows = self._stored("content_hash", hashes, COLUMNS)
        rows = take(rows, ~pd.Index(rows["content_hash"]).duplicated())
        ends = [pd.Index(rows["content_hash"]).get_indexer(pd.Index(pairs[end])) for end in ENDS]
        starts = range(0, len(pairs), _PAIRS)
        parts = ([take(rows, end[start : start + _PAIRS]) for end in ends] for start in starts)
        matches: list[bytes | None] = []
        for some in parallel_map(work, parts):
            matches += some
            meter.add(len(some))
        return pairs.assign(match=np.array(matches, object)).dropna()

    def map_files(
        self,
        work: Callable[[Sequence[Item], Storage], list[Result]],
        items: Sequence[Item],
        meter: Meter,
    ) -> list[Result]:
        size = min(len(items) // _FEWEST_PARTS + 1, _FILES)
        parts = [items[start : start + size] for start in range(0, len(items), size)]
        return _joined(partial(_call, work, self.storage), [[part] for part in parts], len, meter)

    def map_components(
        self, work: Callable[[Rows, Storage], list[Result]], pictures: pd.DataFrame, meter: Meter
    ) -> list[Result]:
        stored = self._stored("path", pictures["path"].tolist(), COMPONENT_COLUMNS)
        keys = pd.DataFrame({name: stored[name] for name in ("path", "content_hash")})
        once = keys.drop_duplicates().reset_index(names="row")  # Two indexes may share a file.
        joined = pictures.merge(once, on=list(keys.columns))
        rows = take(stored, joined.pop("row").to_numpy()) | schema.from_pandas(joined, {})
        components = [take(rows, some) for some in joined.groupby("component").indices.values()]
        return _joined(partial(_call, work, self.storage), list(_batches(components)), count, meter)

    def _stored(self, column: str, values: Sequence[str], columns: Sequence[str]) -> Rows:
        parts = (one.read(columns, (column, values)) for one in self.snapshots)
        return concatenate(list(map(schema.from_arrow, parts)))


def _screen(block: screening.Block) -> tuple[pd.DataFrame, int]:
    return screening.screen(block), count(block.own)


def _batches(components: list[Rows]) -> Iterator[list[Rows]]:
    """The largest last, so that the workers have started by then."""
    batch: list[Rows] = []
    for component in sorted(components, key=count):
        batch.append(component)
        if sum(map(count, batch)) >= _PICTURES:
            yield batch
            batch = []
    yield from filter(None, [batch])


def _call(
    work: Callable[[Item, Storage], list[Result]], storage: Storage, batch: list[Item]
) -> list[Result]:
    return [result for item in batch for result in work(item, storage)]


def _joined(
    work: Callable[[list[Item]], list[Result]],
    batches: list[list[Item]],
    size: Callable[[Item], int],
    meter: Meter,
) -> list[Result]:
    found: list[Result] = []
    for batch, results in zip(batches, parallel_map(work, batches), strict=True):
        found += results
        meter.add(sum(map(size, batch)))
    return found
