"""Opening a table version for searches on Spark."""

from contextlib import suppress

from cbir_spark.api.index_view import IndexView
from cbir_spark.engines.embedded.collection import MemoryCollection
from cbir_spark.engines.embedded.snapshot import LocalSnapshot
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.engines.spark import frames, packing
from cbir_spark.engines.spark.collection import SparkCollection, SparkSnapshot
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.errors import NeedsSparkError
from cbir_spark.files.paths import on_databricks
from cbir_spark.progress import Progress
from cbir_spark.table import schema

MOST_FILES_NEARBY = 1_000_000  # Beyond this, a cluster draws the sample sooner than its driver.


def open_view(table: Table, version: int | None, progress: Progress) -> IndexView:
    """Where the driver can read the table, it does all but the scans, and names their files.

    Delta takes some ten seconds of jobs to open its first table, and a further job for each scan.
    """
    snapshot: Snapshot
    if local := _nearby(table, version):
        images = table.rows_in(local.log.files).where(f"status = '{schema.INDEXED}'")
        images = images if local.is_migrated else packing.with_packed(images)
        snapshot, collection = local, SparkCollection(images, local, MemoryCollection.of(local))
    else:
        snapshot = SparkSnapshot(table, version)
        collection = SparkCollection(snapshot.images, snapshot)
    return IndexView(snapshot, collection, table.storage, table.spark, progress)


def _nearby(table: Table, version: int | None) -> LocalSnapshot | None:
    """A Connect server has its own disk, and Databricks reads a table's files only as a table."""
    if not (frames.is_connect(table.spark) or on_databricks()):
        with suppress(NeedsSparkError):
            local = LocalSnapshot(table.location, version)
            return local if 0 < local.files <= MOST_FILES_NEARBY else None
    return None
