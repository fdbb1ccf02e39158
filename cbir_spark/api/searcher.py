"""The searcher that answers from memory."""

import time

from cbir_spark.api.reader import Reader
from cbir_spark.engines.choice import engine_for, in_memory
from cbir_spark.engines.dataframes import SparkSession
from cbir_spark.options import Place
from cbir_spark.progress import Progress, to_standard_error
from cbir_spark.search.index_view import IndexView

_SECONDS_BETWEEN_CHECKS = 10  # Asking for a remote table's version outlasts a search.


class Searcher(Reader):
    """Loads a table version's statistics once, and again when there is a newer version.

    It reads all that ImageIndex does. Long work, such as `duplicates`, runs on this machine.

    Args:
        location: The index: a folder, a URI or a catalog name.
        spark: The session that reads the table. Without one, no JVM is started, and the index
            must be in a folder or on S3.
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
        super().__init__(in_memory(engine_for(spark)), location, version, progress)
        self.refresh()

    @property
    def version(self) -> int:
        """The table version that is in memory."""
        return self._loaded.snapshot.version

    def refresh(self) -> None:
        """Look for a newer version now. A search does so itself, if not always at once.

        Example:
            >>> Searcher("photo-index").refresh()
        """
        self._loaded, self._checked = self._refreshed(), time.monotonic()

    @property
    def _view(self) -> IndexView:
        is_due = self._opened is None or self._table.location.is_local
        if is_due or time.monotonic() - self._checked > _SECONDS_BETWEEN_CHECKS:
            self.refresh()
        return self._loaded
