"""The long stages of the search for duplicates, spread over an engine's workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pandas as pd

from cbir_spark.arrays import Rows
from cbir_spark.copies import pairs
from cbir_spark.copies.candidates import screening
from cbir_spark.copies.candidates.clusters import Clusters
from cbir_spark.copies.verification import thumbnails
from cbir_spark.engines.interface import Engine, Item, Result
from cbir_spark.engines.scan import Collection
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Meter

COMPONENT_COLUMNS = ("path", "format", "frames", *thumbnails.COLUMNS)

# From the pairs.COLUMNS of the first and of the second ends, a packed match for each pair.
PairWork = Callable[[Sequence[Rows]], list[bytes | None]]


class Workers:
    """Each stage counts what it has done on its meter."""

    def __init__(self, engine: Engine, collections: Sequence[Collection]) -> None:
        self._engine, self._grouping = engine, engine.grouping(collections)

    def screen(self, distinct: Collection, clusters: Clusters, meter: Meter) -> list[pd.DataFrame]:
        """Call screening.screen on each of the clusters' blocks."""
        stages = screening.described, partial(_numbered_blocks, clusters), _screen
        return self._grouping.map_blocks(distinct, screening.COLUMNS, *stages, len(clusters), meter)

    def map_pairs(self, work: PairWork, found: pd.DataFrame, meter: Meter) -> pd.DataFrame:
        """Return those of the pairs for which `work` finds a `match`, with that."""
        return self._grouping.map_pairs(pairs.COLUMNS, work, found[pairs.ENDS], meter)

    def map_files(
        self,
        work: Callable[[Sequence[Item], Storage], list[Result]],
        items: Sequence[Item],
        meter: Meter,
    ) -> list[Result]:
        """Call `work` on runs of the items, and join its results in order."""
        storage = self._engine.storage
        return self._engine.map(lambda some: work(some, storage), items, meter)

    def map_components(
        self, work: Callable[[Rows, Storage], list[Result]], pictures: pd.DataFrame, meter: Meter
    ) -> list[Result]:
        """Call `work` on each `component` of the pictures, joined to their COMPONENT_COLUMNS."""
        storage = self._engine.storage
        return self._grouping.map_groups(
            COMPONENT_COLUMNS, lambda rows: work(rows, storage), pictures, "component", meter
        )


def _numbered_blocks(clusters: Clusters, rows: Rows) -> Iterator[tuple[int, screening.Block]]:
    return ((block.number, block) for block in clusters.blocks(rows))


def _screen(parts: list[screening.Block]) -> pd.DataFrame:
    return screening.screen(screening.Block.of(parts))
