"""Keeping the table compact, and deleting files that are past their retention."""

import time

from cbir_spark.engines.spark.writer import Writer
from cbir_spark.progress import Progress
from cbir_spark.table.history import VACUUMED, vacuum_is_due
from cbir_spark.table.properties import retention_hours

SPARE_FILES = 24  # Beyond what the table's bytes need. Each run that adds images leaves a few.
_BYTES_PER_FILE = 64 * 2**20
_HISTORY = 2000  # Commits.


def compact_and_vacuum(writer: Writer, wrote: bool, progress: Progress) -> list[str]:
    """Returns the problems that it met."""
    table = writer.table
    detail = table.index_detail()
    if wrote and detail["numFiles"] > SPARE_FILES + detail["sizeInBytes"] / _BYTES_PER_FILE:
        progress("Compacting the table")
        writer.execute(f"OPTIMIZE {table.location.sql}")
    if not vacuum_is_due(
        table.history(_HISTORY), retention_hours(detail["properties"]), time.time()
    ):
        return []
    if foreign := table.foreign_files(detail):
        return [
            f"Old versions were not deleted, because that would delete {foreign[0]} too: move it "
            "out of the index's folder."
        ]
    started = table.history(1)[0]["version"]
    progress("Deleting files that are past their retention")
    writer.execute(f"VACUUM {table.location.sql}")
    if table.history(1)[0]["version"] == started:  # On S3 it leaves no commit of its own.
        writer.note(VACUUMED)
    return []
