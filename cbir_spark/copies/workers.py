"""The long stages of the search for duplicates, spread over an engine's workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import pandas as pd

from cbir_spark.arrays import Rows
from cbir_spark.copies import pairs
from cbir_spark.copies.candidates import screening
from cbir_spark.copies.candidates.clusters import Clusters
from cbir_spark.copies.memo import Memo
from cbir_spark.copies.verification import thumbnails
from cbir_spark.engines.interface import Engine, Item, Result
from cbir_spark.engines.scan import Collection
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Meter, Progress, metered
from cbir_spark.search.index_view import IndexView

COMPONENT_COLUMNS = ("path", "format", "frames", *thumbnails.COLUMNS)

# From the pairs.COLUMNS of the first and of the second ends, a packed match for each pair.
PairWork = Callable[[Sequence[Rows]], list[bytes | None]]


class Workers:
    """Each stage counts what it has done on its meter. `memo` holds what earlier runs found."""

    def __init__(self, engine: Engine, collections: Sequence[Collection], memo: Memo) -> None:
        self._engine, self._grouping, self.memo = engine, engine.grouping(collections), memo

    def screen(
        self, distinct: Collection, clusters: Clusters, known: pd.Series, meter: Meter
    ) -> list[pd.DataFrame]:
        """Call screening.screen on each of the clusters' blocks."""
        divide = partial(_numbered_blocks, clusters)
        stages = screening.described, divide, partial(_screen, known)
        return self._grouping.map_blocks(distinct, screening.COLUMNS, *stages, len(clusters), meter)

    def map_pairs(
        self, action: str, work: PairWork, asked: pd.DataFrame, progress: Progress
    ) -> pd.DataFrame:
        """Return those of the pairs for which `work` finds a `match`, with that.

        `action`, such as "Verified", names the stage in the progress and in the memo.
        """

        def compute(new: pd.DataFrame) -> list[bytes]:
            with metered(progress, action, len(new), "pairs") as meter:
                found = self._grouping.map_pairs(pairs.COLUMNS, work, new, meter)
            return new.merge(found, "left", pairs.ENDS)["match"].fillna(b"").tolist()

        asked = asked[pairs.ENDS].reset_index(drop=True)
        matches = pd.Series(self.memo.each(action.lower(), asked, compute), dtype=object)
        return asked.assign(match=matches)[matches.astype(bool)]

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


@contextmanager
def working_on(own: IndexView, against: IndexView | None = None) -> Iterator[Workers]:
    """Give the workers, and then store what they found. Another index's images are never stored."""
    memo = Memo(None if against else own)
    try:
        yield Workers(own.engine, [view.collection for view in (own, against) if view], memo)
    finally:
        memo.save()


def _numbered_blocks(clusters: Clusters, rows: Rows) -> Iterator[tuple[int, screening.Block]]:
    return ((block.number, block) for block in clusters.blocks(rows))


def _screen(known: pd.Series, parts: list[screening.Block]) -> pd.DataFrame:
    return screening.screen(screening.Block.of(parts), known)
