"""ImageIndex: the API that the command line and the jobs are fronts for."""

from typing import Self

from cbir_spark.api.reader import Reader, public
from cbir_spark.api.searcher import Searcher
from cbir_spark.engines.choice import engine_for
from cbir_spark.engines.dataframes import SparkSession
from cbir_spark.engines.table import Table
from cbir_spark.errors import CbirError
from cbir_spark.files import paths
from cbir_spark.indexing import drop_move
from cbir_spark.indexing.options import IndexOptions
from cbir_spark.indexing.repair import repaired
from cbir_spark.indexing.run import IndexRun
from cbir_spark.indexing.summary import Summary
from cbir_spark.options import Place, takes
from cbir_spark.progress import Progress, to_standard_error


class ImageIndex(Reader):
    """An index in a Delta table. It never stops the session or changes its settings.

    Args:
        spark: A session that has Delta. With None it works as `ImageIndex.local` does.
        location: A folder, a URI, or a catalog name such as "main.photos.index".
        version: Read this table version, and change nothing.
        progress: Called with each line that reports on long work.

    Example:
        >>> index = ImageIndex(spark, "photo-index")
        >>> index.update("photos").check()
        >>> hits = index.search("query.jpg")
    """

    def __init__(
        self,
        spark: SparkSession | None,
        location: Place,
        *,
        version: int | None = None,
        progress: Progress = to_standard_error,
    ) -> None:
        super().__init__(engine_for(spark), location, version, progress)
        self._spark = spark

    @classmethod
    def local(
        cls, location: Place, *, version: int | None = None, progress: Progress = to_standard_error
    ) -> Self:
        """Open an index on the embedded engine, which needs no Java.

        Args:
            location: A folder, or a place on S3.
            version: Read this table version, and change nothing.
            progress: Called with each line that reports on long work.

        Example:
            >>> index = ImageIndex.local("photo-index")
            >>> index.update("photos").check()
        """
        return cls(None, location, version=version, progress=progress)

    @public
    @takes(IndexOptions)
    def update(self, options: IndexOptions) -> Summary:
        """Bring the index in line with its sources, reading only what has changed.

        Returns:
            The counts, each file's `changes`, and `problems`, for which `check()` raises.

        Example:
            >>> summary = index.update("photos", exclude=["thumbs", "*.gif"]).check()
            >>> print(summary.added, summary.removed)
        """
        if options.repair:
            summary = repaired(self._engine, self._writable, options, self._progress)
        else:
            run = IndexRun(self._engine, self._writable, options, self._progress)
            summary = run.preview() if options.dry_run else run.carry_out()
        for problem in summary.problems:
            self._progress(problem)
        return summary

    @public
    def drop(self, source: Place) -> int:
        """Remove a source's rows, and return how many they were. No image is touched.

        Args:
            source: A folder, file or URI, or the `path` of a DataFrame's row.

        Example:
            >>> removed = index.drop("photos/2019")
        """
        spelt = drop_move.stored_spelling(self._writable, paths.spellings(source))
        return drop_move.drop(self._table, spelt, self._progress)

    @public
    def move(self, old: Place, new: Place) -> int:
        """Follow files to a new prefix without decoding them again, and return how many they are.

        Args:
            old: The prefix that the index knows.
            new: Where the same files are now.

        Example:
            >>> moved = index.move("photos", "archive/photos")
        """
        spelt = drop_move.stored_spelling(self._writable, paths.spellings(old))
        return drop_move.move(self._engine, self._table, spelt, paths.canonical(new))

    @public
    def searcher(self) -> Searcher:
        """Return a searcher that keeps the statistics in memory, for many quick searches.

        Example:
            >>> hits = index.searcher().search("query.jpg")
        """
        location = self._table.location.text
        return Searcher(location, self._spark, version=self._pinned, progress=self._progress)

    @public
    def create_regions_view(self, name: str, *, temporary: bool = False) -> None:
        """Make `regions()` a SQL view that follows the table.

        Args:
            name: The view's name. One that exists is replaced.
            temporary: Whether it ends with the session.

        Example:
            >>> index.create_regions_view("regions", temporary=True)
        """
        dataframes = self._engine.dataframes("A view")
        self._table.index_detail()
        dataframes.create_regions_view(self._table.location, name, temporary)

    @property
    def _writable(self) -> Table:
        if self._pinned is not None:
            raise CbirError("An earlier version cannot be changed: open it without `version`.")
        return self._table
