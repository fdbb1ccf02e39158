"""What each kind of commit does to an index's rows, whichever engine makes it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa

from cbir_spark.engines.snapshot import Detail
from cbir_spark.engines.table import Table
from cbir_spark.engines.writer import Pending, Rule, Writer
from cbir_spark.errors import Cause
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.features.registry import FEATURE_SETS
from cbir_spark.progress import Progress
from cbir_spark.table import backup, folder, migrations, properties, schema
from cbir_spark.table.backup import Backup
from cbir_spark.table.history import Command, Note
from cbir_spark.table.properties import Properties

NO_PATHS = pd.Index([], dtype=object)
# Delta refuses to travel to a version whose own commit is past the retention. So a version that has
# stood for this share of it is committed once more, just before it is replaced.
_RENEWED_AFTER = 0.1


class Commits:
    """The table is whole after each of them."""

    def __init__(self, table: Table, writer: Writer, detail: Detail) -> None:
        self.table, self.writer, self.properties = table, writer, detail.properties
        self._retention: float | None = properties.retention_hours(detail.properties)
        self._folder = table.listable_folder(detail)
        self._backup = backup.read(self._folder, table.storage) if self._folder else None
        # A run keeps these up to date, for the backup.
        _, self.sources, _, self.rows = self._backup or Backup({}, [], [], 0)

    def set_properties(self, changed: Properties) -> None:
        if changed:
            self.properties = {**self.properties, **changed}
            self.back_up(self._backup.files if self._backup else None)  # So it lacks no exclusion.
            self.writer.set_properties(changed)

    def back_up(self, files: Sequence[str] | None = None) -> None:
        """Record what a repair needs, if that has changed."""
        if not self._folder:
            return
        if folder.has_deletion_vectors(self.properties):  # Then files hold deleted rows too.
            files = []
        files = self.table.data_files() if files is None else files
        if (now := Backup(self.properties, self.sources, files, self.rows)) != self._backup:
            backup.write(self._folder, self.table.storage, now)
        self._backup = now

    def note(self, note: Note) -> None:
        """Make a commit that changes no row, and stands in the history."""
        self.set_properties({properties.NOTE: f"{note} {time.time():.0f}"})

    def migrate(self, stored_format: int, progress: Progress) -> None:
        """Bring the table to this release's columns and format."""
        self.writer.add_columns(schema.whole())
        for reached, assignment in migrations.steps(stored_format).items():
            progress(f"Upgrading the table to format {reached}")
            self._renewed().update(assignment)
            self.set_properties({migrations.FORMAT_PROPERTY: str(reached)})

    def clear(self, feature_sets: Sequence[str], progress: Progress) -> None:
        """Set their columns to null. Removing a column needs a feature that few readers have."""
        for name in feature_sets:
            progress(f"Clearing the {name} features from every row")
            self._renewed().update({one.name: "NULL" for one in FEATURE_SETS[name].arrow_fields})

    def insert(self, rows: Pending, paths: pd.Index) -> None:
        self._renewed().insert(rows, paths)

    def replace(self, removals: pd.Index, rows: Pending, paths: pd.Index) -> None:
        """Replace rows. A file that could not be read keeps its own, marked to be tried again."""
        is_news = "NOT (t.retry AND t.reason IS NOT DISTINCT FROM s.reason)"
        rules = [Rule("NOT s.retry", copied=None), Rule(is_news, ["retry", "reason", "cause"])]
        for one in (one for one in properties.feature_sets(self.properties) if one.is_supplied):
            rules = [*_keeping(one), *rules]
        self._renewed().merge(rows, rules, paths, removals)

    def fill_in(
        self, feature_sets: Sequence[FeatureSet], rows: Pending | pa.Table, paths: pd.Index
    ) -> None:
        """Set only these sets' columns, and only from the bytes that the rest came from."""
        names = [field.name for one in feature_sets for field in one.arrow_fields]
        is_same = f"s.status = '{schema.INDEXED}' AND s.content_hash = t.content_hash"
        self._renewed().merge(rows, [Rule(is_same, names)], paths, NO_PATHS)

    def mark(self, paths: list[str], cause: Cause) -> None:
        """Mark images to be read again."""
        values = {"retry": "true", "cause": f"'{cause}'", "reason": f"'{cause.reason}'"}
        self._renewed().merge(_of_paths(paths), [Rule(values=values)], pd.Index(paths), NO_PATHS)

    def delete(self, paths: pd.Index) -> None:
        self._renewed().merge(_of_paths([]), [], NO_PATHS, paths)

    def move(self, moves: pd.DataFrame) -> None:
        """Give each `path` its `moved` path, and the time `now` unless that is null."""
        now = pa.array(moves["now"] * 1000, schema.FILE_SCHEMA.field("modified").type)
        rows = pa.table({"path": list(moves["path"]), "moved": list(moves["moved"]), "now": now})
        rule = Rule(values={"path": "s.moved", "modified": "coalesce(s.now, t.modified)"})
        self._renewed().merge(rows, [rule], pd.Index(moves["path"]), NO_PATHS)

    def take_properties(self, latest: Properties) -> None:
        """Take those that were read under the lock, since another run may have come and gone."""
        self.properties = latest

    def _renewed(self) -> Writer:
        """Return the writer, having renewed the version before the run's first change of rows."""
        hours, self._retention = self._retention, None
        if hours:
            age = time.time() - self.table.history(1)[0].time / 1000
            if age > _RENEWED_AFTER * hours * 3600:
                self.note(Note.RENEWED)
        return self.writer


@contextmanager
def committing(table: Table, detail: Detail, command: Command) -> Iterator[Commits]:
    with table.writing(detail, command) as writer:
        yield (commits := Commits(table, writer, detail))
        commits.back_up()


def _keeping(supplied: FeatureSet) -> list[Rule]:
    """Return rules that keep a user's own values, which no run could compute again.

    If the picture has changed they lose their stamp, and stay only to be known if given again.
    """
    is_read = f"NOT s.retry AND s.status = '{schema.INDEXED}'"
    is_same = "(s.content_hash = t.content_hash OR s.thumbnail = t.thumbnail)"
    others = [name for name in schema.whole().names if name not in supplied.fields]
    unstamped = [name for name in others if name not in supplied.stamp]
    return [Rule(f"{is_read} AND {is_same}", unstamped), Rule(is_read, others)]


def _of_paths(paths: list[str]) -> pa.Table:
    return pa.table({"path": pa.array(paths, pa.string())})
