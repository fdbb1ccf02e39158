"""Keeping the columns that a session scans again and again on its executors' own disks.

A scan then needs no planning by Delta, no Parquet and no object store.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from cbir_spark.engines.dataframes import DataFrame
from cbir_spark.engines.spark.frames import is_connect
from cbir_spark.files.paths import on_databricks

_IDLE_SECONDS = 600  # Then they are dropped, since a cluster keeps an executor that holds any.
MOST_BYTES_PER_CORE = 2**30


class ColumnCache:
    """Columns are cached from their second scan on, so a job that scans once pays nothing."""

    def __init__(self) -> None:
        self._frames: dict[tuple[str, ...], DataFrame] = {}
        self._timers: dict[tuple[str, ...], threading.Timer] = {}

    def of(self, columns: Sequence[str], select: Callable[[], DataFrame]) -> DataFrame:
        """Return the frame that `select` gives for these columns."""
        from pyspark.storagelevel import StorageLevel

        if (key := tuple(columns)) not in self._frames:
            return self._frames.setdefault(key, select())
        frame = self._frames[key]
        if on_databricks() and is_connect(frame.sparkSession):  # It may be serverless compute.
            return frame
        with suppress(Exception):  # A remote one refuses too, and the scan then reads the table.
            if not frame.storageLevel.useDisk:
                frame.persist(StorageLevel.DISK_ONLY)
            self._drop_later(key)
        return frame

    def _drop_later(self, key: tuple[str, ...]) -> None:
        timer = threading.Timer(_IDLE_SECONDS, _drop, [self._frames[key]])
        timer.daemon = True
        timer.start()
        earlier, self._timers[key] = self._timers.get(key), timer
        if earlier:
            earlier.cancel()


def _drop(frame: DataFrame) -> None:
    with suppress(Exception):  # The session may have ended.
        frame.unpersist()
