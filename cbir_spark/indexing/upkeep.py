"""Keeping the table compact, and deleting files that are past their retention."""

import time

from cbir_spark.engines.snapshot import Detail
from cbir_spark.engines.writer import FILE_BYTES
from cbir_spark.indexing.commits import Commits
from cbir_spark.progress import Progress
from cbir_spark.table.history import Note, vacuum_is_due
from cbir_spark.table.properties import Properties, retention_hours

SPARE_FILES = 24  # Beyond what the table's bytes need. Each run that adds images leaves a few.
_HISTORY = 2000  # Commits.


def compact(commits: Commits, detail: Detail, progress: Progress) -> None:
    if detail.files > SPARE_FILES + detail.size / FILE_BYTES:
        progress("Compacting the table")
        commits.writer.compact()


def vacuum(commits: Commits, properties: Properties, progress: Progress) -> list[str]:
    """Delete what is due, and return the problems that stood in the way."""
    table = commits.table
    history = table.history(_HISTORY)
    if not vacuum_is_due(history, retention_hours(properties), time.time()):
        return []
    if foreign := table.foreign_files(table.index_detail()):
        return [
            f"Old versions were not deleted, because that would delete {foreign[0]} too: move it "
            "out of the index's folder."
        ]
    progress("Deleting files that are past their retention")
    commits.writer.vacuum()
    if table.history(1)[0].version == history[0].version:  # It does not always leave a commit.
        commits.note(Note.VACUUMED)
    return []
