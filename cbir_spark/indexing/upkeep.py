"""Keeping the table compact, and deleting files that are past their retention."""

import time

from cbir_spark.engines.snapshot import Detail
from cbir_spark.engines.writer import FILE_BYTES
from cbir_spark.indexing.commits import Commits
from cbir_spark.progress import Progress
from cbir_spark.table.history import Note, vacuum_is_due
from cbir_spark.table.properties import Properties, retention_hours

SPARE_FILES = 24  # Beyond what the table's bytes need. Each run that adds images leaves a few.
HISTORY = 2000  # Commits.


def compact(commits: Commits, detail: Detail, progress: Progress) -> None:
    if detail.files > SPARE_FILES + detail.size / FILE_BYTES:
        progress("Compacting the table")
        commits.writer.compact()


def vacuum(commits: Commits, properties: Properties, progress: Progress) -> list[str]:
    """Delete what is due, and return the problems that stood in the way."""
    table, hours = commits.table, retention_hours(properties)
    history = table.history(HISTORY)
    if not vacuum_is_due(history, hours, time.time()):
        return []
    progress("Deleting files that are past their retention")
    problems = vacuum_safely(commits, hours)
    if not problems and table.history(1)[0].version == history[0].version:
        commits.note(Note.VACUUMED)  # VACUUM does not always leave a commit.
    return problems


def vacuum_safely(commits: Commits, hours: float) -> list[str]:
    """Delete what is past a retention of so many hours, unless another's file would go too."""
    table = commits.table
    if foreign := table.foreign_files(table.index_detail()):
        return [
            f"Old versions were not deleted, because that would delete {foreign[0]} too: move it "
            "out of the index's folder."
        ]
    commits.writer.vacuum(hours)
    return []
