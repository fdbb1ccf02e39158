"""The searcher that answers from memory."""

from __future__ import annotations

import time

from cbir_spark.api.index_view import IndexView
from cbir_spark.api.options import Place, checked_version
from cbir_spark.api.reader import Surveyable
from cbir_spark.engines.embedded.collection import MemoryCollection
from cbir_spark.engines.embedded.snapshot import LocalSnapshot
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.engines.spark.collection import SparkSnapshot
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.engines.spark.types import SparkSession
from cbir_spark.files.filesystems import Storage
from cbir_spark.progress import Progress, to_standard_error
from cbir_spark.table.location import Location

_SECONDS_BETWEEN_CHECKS = 10  # Asking Spark for a remote table's version outlasts a search.


class Searcher(Surveyable):
    """Loads a table version's statistics once, and again when there is a newer version.

    Its other methods, such as `duplicates` and `audit`, run on this machine's cores.

    Args:
        location: The index: a folder, a URI or a catalog name.
        spark: Without it, the index must be a local folder, no JVM is started, a filter cannot be
            SQL, and labels cannot be a table.
        version: Stay at this table version.
        progress: Called with each line that reports on long work.

    Example:
        >>> searcher = Searcher("photo-index")
        >>> hits = searcher.search("query.jpg", top=20)
    """

    def __init__(
        self,
        location: Place,
        spark: SparkSession | None = None,
        *,
        version: int | None = None,
        progress: Progress = to_standard_error,
    ) -> None:
        self._location, self._spark = Location.parse(location), spark
        self._pinned, self._progress = checked_version(version), progress
        self._loaded, self._checked = self._open(self._location, self._pinned), time.monotonic()

    @property
    def version(self) -> int:
        """The table version that is in memory."""
        return self._loaded.snapshot.version

    def refresh(self) -> None:
        """Look for a newer version now. A search does so itself, if not always at once.

        Example:
            >>> Searcher("photo-index").refresh()
        """
        self._checked = time.monotonic()
        if self._pinned is None and not self._loaded.snapshot.is_latest():
            self._loaded = self._open(self._location, self._pinned)

    @property
    def _view(self) -> IndexView:
        if self._location.is_local or time.monotonic() - self._checked > _SECONDS_BETWEEN_CHECKS:
            self.refresh()
        return self._loaded

    def _open(self, location: Location, version: int | None) -> IndexView:
        snapshot: Snapshot
        if self._spark is None:
            snapshot, storage = LocalSnapshot(location, version), Storage.configured()
        else:
            table = Table(self._spark, location)
            snapshot, storage = SparkSnapshot(table, version), table.storage
        images = MemoryCollection.of(snapshot)
        return IndexView(snapshot, images, storage, self._spark, self._progress)
