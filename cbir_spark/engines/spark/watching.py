"""Following a Spark job's tasks, for a progress bar."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cbir_spark.engines.dataframes import SparkSession
from cbir_spark.engines.spark.frames import is_connect
from cbir_spark.files.paths import on_databricks
from cbir_spark.progress import Meter

_SECONDS_BETWEEN_LOOKS = 1


@contextmanager
def watched(spark: SparkSession, tasks: int, meter: Meter | None) -> Iterator[None]:
    """Move the meter along with the stage that has so many `tasks`.

    Connect shows no stages, and Databricks draws its own bar.
    """
    if meter is None or is_connect(spark) or on_databricks():
        yield
        return
    ended = threading.Event()
    watcher = threading.Thread(
        target=_watch, args=(spark.sparkContext.statusTracker(), tasks, meter, ended), daemon=True
    )
    watcher.start()
    try:
        yield
    finally:
        ended.set()
    watcher.join()


def _watch(tracker: Any, tasks: int, meter: Meter, ended: threading.Event) -> None:
    with suppress(Exception):  # A session that has stopped is the job's to report.
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
            finished = [stage.numCompletedTasks for stage in stages if stage.numTasks == tasks]
            if (done := meter.total * min(max(finished, default=0), tasks) // tasks) > meter.done:
                meter.add(done - meter.done)
