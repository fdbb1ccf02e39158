"""The long stages of the search for duplicates, which each engine spreads in its own way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

import pandas as pd

from cbir_spark.arrays import Rows
from cbir_spark.copies.candidates.cells import Cells
from cbir_spark.copies.verification import thumbnails as verification
from cbir_spark.engines.scan import Collection
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Meter

COMPONENT_COLUMNS = ("path", "format", "frames", *verification.COLUMNS)

# From the pairs.COLUMNS of the first and of the second ends, a packed match for each pair.
PairWork = Callable[[Sequence[Rows]], list[bytes | None]]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers(ABC):
    """Each stage counts what it has done on its meter."""

    @abstractmethod
    def screen(self, distinct: Collection, cells: Cells, meter: Meter) -> list[pd.DataFrame]:
        """Call screening.screen on each of the cells' blocks."""

    @abstractmethod
    def map_pairs(self, work: PairWork, pairs: pd.DataFrame, meter: Meter) -> pd.DataFrame:
        """Return those of the pairs for which `work` finds a `match`, with that."""

    @abstractmethod
    def map_files(
        self,
        work: Callable[[Sequence[Item], Storage], list[Result]],
        items: Sequence[Item],
        meter: Meter,
    ) -> list[Result]:
        """Call `work` on runs of the items, and join its results in order."""

    @abstractmethod
    def map_components(
        self, work: Callable[[Rows, Storage], list[Result]], pictures: pd.DataFrame, meter: Meter
    ) -> list[Result]:
        """Call `work` on each `component` of the pictures, joined to their COMPONENT_COLUMNS."""
