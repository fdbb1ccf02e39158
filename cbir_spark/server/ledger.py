"""The decisions of a served review. They live in their CSV file, and in no browser."""

import fcntl
import os
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from cbir_spark.curation import decisions
from cbir_spark.errors import CbirError
from cbir_spark.files import csv_files, listing, paths
from cbir_spark.server import pictures
from cbir_spark.server.refusals import Cause, RefusedError
from cbir_spark.server.versions import Served


class Seen(BaseModel):
    model_config = ConfigDict(extra="forbid")
    path: str
    content_hash: str | None = Field(None, description="If given, the file must still have it.")


class Change(Seen):
    """What is left out stays as it is, and null takes a decision back."""

    keep: bool | None = None
    label: str | None = Field(None, pattern=r"\S", max_length=1000)
    copy_of: str | None = Field(None, description="It marks a false `keep` as a proof's result.")
    if_indexed: bool = Field(False, description="Pass it over if the file has left or changed.")


class Changes(BaseModel):
    model_config = ConfigDict(extra="forbid")
    changes: list[Change]
    revision: str | None = Field(None, description="If given, it must still be the current one.")
    keepers: list[Seen] = Field([], description="Files that must still be there.")


class _Row(NamedTuple):
    path: str
    keep: bool | None = None
    content_hash: str | None = None
    label: str | None = None
    copy_of: str | None = None


class Ledger:
    def __init__(self, file: Path) -> None:
        self.file, self._lock = Path(os.path.abspath(file)), threading.Lock()
        if self.file.suffix.lower() != ".csv":
            raise CbirError(f"{file} has the wrong ending: use .csv.")
        if not os.access(self.file.parent, os.W_OK):
            raise CbirError(
                f"No file can be written in {self.file.parent}: give --decisions a file elsewhere."
            )
        self._rows: dict[str, _Row] = {}  # By the path that the index has now.
        self._others: list[_Row] = []  # They have lapsed or are about other files, and are kept.
        self._known: dict[str, str | None] = {}  # Each indexed or failed file's content hash.
        self._lost: dict[str, Seen] = {}
        self._read_at: object = None
        self._revision = ""

    def state(self, served: Served, unless: str | None = None) -> dict[str, Any]:
        """Return the decisions, or only their revision if the caller has that one."""
        with self._current(served):
            if back := [path for path, one in self._lost.items() if self._is_there(served, one)]:
                self._lost = {path: one for path, one in self._lost.items() if path not in back}
                self._revision = secrets.token_hex(8)
            return {"revision": unless} if unless == self._revision else self._state()

    def decide(self, served: Served, given: Changes) -> dict[str, Any]:
        """Make all of the changes or none, and return once they are on the disk."""
        with self._current(served):
            if given.revision not in (None, self._revision):
                raise RefusedError(Cause.CONFLICT, "The decisions have changed: read them again.")
            if lost := [one for one in given.keepers if not self._is_there(served, one)]:
                self._lost |= {one.path: one for one in lost}
                self._revision = secrets.token_hex(8)
                raise RefusedError(Cause.CONFLICT, f"{lost[0].path} has gone: keep another file.")
            rows = self._changed(given.changes)
            others = [row for row in self._others if row.path not in rows]
            try:
                decisions.write(
                    self.file, pd.DataFrame([*rows.values(), *others], None, _Row._fields)
                )
            except CbirError as error:
                raise RefusedError(Cause.NOT_SAVED, str(error)) from error
            self._rows, self._others, self._revision = rows, others, secrets.token_hex(8)
            self._read_at = served.opened_at, self._stamp()
            return self._state()

    def _changed(self, changes: Sequence[Change]) -> dict[str, _Row]:
        rows = dict(self._rows)
        for change in changes:
            if not self._is_indexed(change):
                if change.if_indexed:
                    continue
                raise pictures.not_indexed(change.path)
            given = change.model_dump(include={"keep", "label"}, exclude_unset=True)
            if "keep" in given:
                given["copy_of"] = change.copy_of if change.keep is False else None
            row = rows.pop(change.path, _Row(change.path))._replace(**given)
            if row.keep is not None or row.label is not None:
                rows[change.path] = row._replace(content_hash=self._known[change.path])
        return rows

    def _state(self) -> dict[str, Any]:
        own = (row._replace(keep=None) if row.copy_of else row for row in self._rows.values())
        return {
            "revision": self._revision,
            "rows": [
                {"path": row.path, "keep": row.keep, "label": row.label}
                for row in own
                if row.keep is not None or row.label is not None
            ],
            "lost": [one.model_dump() for one in self._lost.values()],
            "applies": bool(self._rows),
        }

    def _is_indexed(self, file: Seen) -> bool:
        return file.path in self._known and file.content_hash in (None, self._known[file.path])

    def _is_there(self, served: Served, file: Seen) -> bool:
        if not self._is_indexed(file) or (at := served.catalogue.position(file.path)) is None:
            return False
        places = (file.path, *paths.archives_above(file.path))
        found = (listing.describe(place, served.view.storage) for place in places)
        return bool(served.catalogue.is_row[at]) or any(found)

    @contextmanager
    def _current(self, served: Served) -> Iterator[None]:
        """Take a turn among threads and other servers, and read what anyone else has written."""
        folder = os.open(self.file.parent, os.O_RDONLY)
        try:
            with self._lock:
                fcntl.flock(folder, fcntl.LOCK_EX)
                if (now := (served.opened_at, self._stamp())) != self._read_at:
                    self._read(served)
                    self._read_at, self._revision = now, secrets.token_hex(8)
                yield
        finally:
            os.close(folder)

    def _stamp(self) -> object:
        if not self.file.exists():
            return None
        status = self.file.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _read(self, served: Served) -> None:
        failed = served.view.failed_files(None)
        known = dict(zip(failed["path"], failed["content_hash"], strict=True))
        known |= zip(served.catalogue.paths, served.catalogue.hashes, strict=True)
        rows, others = dict[str, _Row](), []
        if self.file.exists():
            self._check_columns()
            decided = decisions.read(self.file)
            placed = decisions.as_indexed(decided, known, self.file)
            each = (map(_Row._make, one.itertuples(index=False)) for one in (decided, placed))
            for given, row in zip(*each, strict=True):
                if (path := row.path) is None:
                    others.append(given)
                    continue
                row = row._replace(content_hash=known[path])
                if rows.setdefault(path, row) != row:
                    raise CbirError(f"{self.file} decides about {path} in two ways: keep one row.")
        self._known, self._rows, self._others = known, rows, others

    def _check_columns(self) -> None:
        """The file is written anew for each decision, which would lose a user's own columns."""
        header = csv_files.read(self.file, {**csv_files.PATH, "keep": ["keep"]}).header
        wanted = {**csv_files.PATH, **{name: [name] for name in decisions.COLUMNS[1:]}}
        for name in filter(None, header):
            if not any(csv_files.find_columns([name], {key: wanted[key]}) for key in wanted):
                raise CbirError(
                    f"{self.file} has the column {name!r}, which a review would not keep: give "
                    "--decisions a copy without it."
                )
