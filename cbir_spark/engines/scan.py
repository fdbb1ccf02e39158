"""What a search needs from an engine: a collection of images, and scans over it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pandas as pd

from cbir_spark.arrays import Rows, take
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.progress import Meter

QUERIES_AT_ONCE = 4000  # In one scan. They travel to every task, at up to 7 KB each.
FEW_QUERIES = 100  # Scoring so many takes about as long as reading the rows.
ALL_HASHES = "g"  # It sorts after every content hash.


class Scan(ABC):
    """Work done on every part of an index. Instances travel to the workers."""

    columns: tuple[str, ...]

    @property
    def is_brief(self) -> bool:
        """Whether reading the rows takes longer than the work on them."""
        return False

    @property
    def is_large(self) -> bool:
        """Whether its columns are too large to hold twice.

        Only its prepared rows are then kept, and those must have a `path`.
        """
        return False

    @property
    def preparation(self) -> object:
        """Scans with the same value here can share prepared rows. None shares nothing."""
        return None

    def prepare(self, rows: Rows) -> Any:
        return rows

    @abstractmethod
    def run(self, batches: Iterable[Any]) -> pd.DataFrame:
        """Return the result for one part, from its batches of prepared rows. There may be none."""


def joined(results: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join the results of one or more parts. An empty one's types do not count."""
    found = [some for some in results if len(some)] or [results[0]]
    return pd.concat(found, ignore_index=True) if len(found) > 1 else found[0]


def likely_bound(size: int, images: int) -> str:
    """Return what the lowest `size` hashes lie below, unless many of the images are identical."""
    share = (1.5 * size + 100) / max(images, 1)
    return f"{int(share * 16**8):08x}" if share < 1 else ALL_HASHES


class Collection(ABC):
    """The searchable images of one table version."""

    snapshot: Snapshot

    @abstractmethod
    def scan(self, scan: Scan) -> pd.DataFrame:
        """Return the results of all parts, in no order."""

    @abstractmethod
    def sweep(self, scan: Scan, meter: Meter) -> pd.DataFrame:
        """Run a long scan that reads `path`, and gives a row for each image."""

    @abstractmethod
    def rows(self, columns: Sequence[str]) -> Rows:
        """Return these columns, with the rows in no order."""

    def reading_ahead(self, columns: Sequence[str]) -> AbstractContextManager[object]:
        """Within this, columns that a search is about to need may be read by another thread."""
        return nullcontext()

    def in_order(self, paths: Iterable[str], columns: Sequence[str]) -> Rows:
        """Return a row for each of `paths`, all of which it must hold."""
        wanted = pd.Index(list(paths))
        rows = self.only("path", wanted).rows(["path", *columns])
        return take(rows, pd.Index(rows["path"]).get_indexer(wanted))

    @abstractmethod
    def only(self, column: str, values: Iterable[str]) -> "Collection":
        """Return the images whose `path` or `content_hash` is one of `values`."""

    @abstractmethod
    def where(self, condition: Any) -> "Collection":
        """Return the images that meet a user's condition, in Spark's SQL or as a Spark column."""

    @abstractmethod
    def distinct(self) -> "Collection":
        """Keep only the first path of the images with one content hash."""

    @abstractmethod
    def sample(self, columns: Sequence[str], size: int) -> Rows:
        """Return one image for each of the lowest distinct content hashes, in their order."""
