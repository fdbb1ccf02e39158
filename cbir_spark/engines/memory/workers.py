"""The long stages of `duplicates`, on this machine's cores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows, concatenate, count, in_parts, take
from cbir_spark.copies import duplicates, inspection, pairs, screening, verification
from cbir_spark.copies.cells import Cells
from cbir_spark.copies.inspection import FileCheck, IndexedFile
from cbir_spark.copies.pairs import ENDS
from cbir_spark.engines.memory.collection import streamed
from cbir_spark.engines.memory.pool import parallel_map
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Meter
from cbir_spark.search.scan import Collection
from cbir_spark.table import schema
from cbir_spark.table.snapshot import Snapshot

# Each is about half a second's work, for small images.
_SKETCHES, _PAIRS, _FILES, _PICTURES = 4000, 200, 200, 20


@dataclass
class LocalWorkers(duplicates.Workers):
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

    def verify(self, promising: pd.DataFrame, meter: Meter) -> pd.DataFrame:
        hashes = pd.unique(promising[ENDS].to_numpy().ravel()).tolist()
        rows = self._stored("content_hash", hashes, verification.COLUMNS)
        rows = take(rows, ~pd.Index(rows["content_hash"]).duplicated())
        ends = [
            pd.Index(rows["content_hash"]).get_indexer(pd.Index(promising[end])) for end in ENDS
        ]
        starts = range(0, len(promising), _PAIRS)
        work = ([take(rows, end[start : start + _PAIRS]) for end in ends] for start in starts)
        matches: list[bytes | None] = []
        for some in parallel_map(pairs.matches, work):
            matches += some
            meter.add(len(some))
        return promising.assign(match=np.array(matches, object)).dropna()

    def inspect(self, files: Sequence[IndexedFile], meter: Meter) -> list[FileCheck]:
        parts = (files[start : start + _FILES] for start in range(0, len(files), _FILES))
        checks: list[FileCheck] = []
        for some in parallel_map(partial(inspection.inspect, storage=self.storage), parts):
            checks += some
            meter.add(len(some))
        return checks

    def divide(self, pictures: pd.DataFrame, meter: Meter) -> pd.DataFrame:
        stored = self._stored("path", pictures["path"].tolist(), duplicates.COLUMNS)
        keys = pd.DataFrame({name: stored[name] for name in ("path", "content_hash")})
        once = keys.drop_duplicates().reset_index(names="row")  # Two indexes may share a file.
        joined = pictures.merge(once, on=list(keys.columns))
        rows = take(stored, joined.pop("row").to_numpy()) | schema.from_pandas(joined, {})
        found = []
        work = _batches([take(rows, some) for some in joined.groupby("component").indices.values()])
        for members in parallel_map(partial(_divide, storage=self.storage), work):
            found.append(members)
            meter.add(len(members))
        return pd.concat(found, ignore_index=True)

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


def _divide(components: list[Rows], storage: Storage) -> pd.DataFrame:
    members = [member for one in components for member in duplicates.divide(one, storage)]
    return pd.DataFrame(members)
