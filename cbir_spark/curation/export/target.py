"""The place that an export is written to, and the marks that say whether it is whole."""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pyarrow import fs

from cbir_spark.advice import option
from cbir_spark.errors import CbirError
from cbir_spark.files import listing, paths, writing
from cbir_spark.files.filesystems import Storage

UNFINISHED, SUCCESS = "_UNFINISHED", "_SUCCESS"
# On a disk the files wait in this folder, where no loader looks, until the last is written.
_WAITING = ".cbir-partial"
OWN_NAMES = (UNFINISHED, SUCCESS, _WAITING)


class _Record(NamedTuple):
    """What either mark holds. It names no source, since an export may be handed on."""

    plan: str  # A digest of what goes where.
    files: list[str]


class Target:
    """A folder or a prefix that is new, or holds nothing but an export."""

    def __init__(self, place: str, storage: Storage, overwrite: bool) -> None:
        self.place, self._storage, self._overwrite = place, storage, overwrite
        self._is_local = not paths.is_uri(place)
        self.folder = f"{place}/{_WAITING}" if self._is_local else place  # For now.
        self._look()

    @property
    def is_settled(self) -> bool:
        """Whether a whole export is here, which is not to be replaced."""
        return self._is_finished and not self._overwrite

    def check_holds(self, plan: str, sizes: dict[str, int | None]) -> None:
        """Refuse a settled place, unless this very export is what it holds."""
        if self.is_settled and (self._record.plan != plan or self.missing(sizes)):
            raise CbirError(
                f"{self.place} holds an export that differs from this one: name a new folder, or "
                f"add {option('overwrite', True)}."
            )

    def missing(self, sizes: dict[str, int | None]) -> set[str]:
        """Return the files that are not here at their full size, if that is known."""
        present = self._present
        absent = sizes.keys() - present.keys()
        return absent | {name for name in present if sizes.get(name) not in (None, present[name])}

    def begin(self, plan: str, names: Collection[str]) -> None:
        """Mark the export as unfinished. What another plan has left is deleted."""
        is_resumed = self._record.plan == plan and not self._is_finished
        earlier = list(self._present)
        self._mark(UNFINISHED, _Record(plan if is_resumed else "", [*{*earlier, *names}]))
        self._delete(self.place, [SUCCESS])
        if self._is_local:
            os.makedirs(self.folder, exist_ok=True)
            _move(self.place, self.folder, earlier)
        if not is_resumed:
            self._clear(earlier)
            self._mark(UNFINISHED, _Record(plan, list(names)))

    def extend(self, names: Iterable[str]) -> None:
        self._mark(UNFINISHED, self._record._replace(files=[*self._record.files, *names]))

    def make_folders(self, names: Iterable[str]) -> None:
        """A store has no folders."""
        for name in names if self._is_local else ():
            os.makedirs(f"{self.folder}/{name}", exist_ok=True)

    def finish(self, plan: str, names: Collection[str]) -> None:
        """Bring these files into sight, and mark the export as whole. Others of its own go."""
        if self._read(UNFINISHED) != self._record:
            raise CbirError(f"Another export has written to {self.place} meanwhile: run again.")
        self._delete(self.folder, set(self._record.files).difference(files := sorted(names)))
        if self._is_local:
            _move(self.folder, self.place, files)
            shutil.rmtree(self.folder)
        self._mark(SUCCESS, _Record(plan, files))
        self._delete(self.place, [UNFINISHED])

    def _look(self) -> None:
        try:
            if listing.describe(self.place, self._storage):
                raise CbirError(f"{self.place} is a file: name a new or empty folder.")
            sizes = self._sizes()
            marks = {name: self._read(name) for name in (UNFINISHED, SUCCESS) if name in sizes}
        except OSError as error:
            raise CbirError(f"Cannot look into {self.place} ({error}): check the path.") from error
        self._record = next(filter(None, marks.values()), _Record("", []))
        self._is_finished = UNFINISHED not in marks and bool(marks)
        self._present = {
            name.removeprefix(f"{_WAITING}/"): size
            for name, size in sizes.items()
            if not (marks.get(name) or writing.is_litter(name))
        }
        if others := self._present.keys() - set(self._record.files):
            raise CbirError(
                f"{self.place} already holds other files, such as {min(others)}: name a new or "
                "empty folder."
            )

    def _sizes(self) -> dict[str, int]:
        if self._is_local:  # Arrow would follow links, and pass over broken ones.
            return dict(_walk(self.place)) if os.path.exists(self.place) else {}
        filesystem, root = self._storage.open(self.place)
        entries = filesystem.get_file_info(fs.FileSelector(root, True, True))
        return {one.path[len(root) + 1 :]: one.size for one in entries if one.is_file}

    def _read(self, mark: str) -> _Record | None:
        filesystem, root = self._storage.open(self.place)
        with (
            suppress(FileNotFoundError, ValueError, TypeError),
            filesystem.open_input_stream(f"{root}/{mark}") as stream,
        ):
            return _Record(**json.loads(stream.read()))
        return None

    def _mark(self, mark: str, record: _Record) -> None:
        writing.put(f"{self.place}/{mark}", json.dumps(record._asdict()).encode(), self._storage)
        self._record = record

    def _clear(self, names: list[str]) -> None:
        if self._is_local:
            shutil.rmtree(self.folder)
            os.mkdir(self.folder)
        else:
            self._delete(self.folder, names)
        self._present = {}

    def _delete(self, folder: str, names: Iterable[str]) -> None:
        filesystem, root = self._storage.open(folder)
        for name in names:
            with suppress(FileNotFoundError):
                filesystem.delete_file(f"{root}/{name}")


def _walk(folder: str, above: str = "") -> Iterator[tuple[str, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, f"{above}{entry.name}/")
            else:
                yield above + entry.name, entry.stat(follow_symlinks=False).st_size


def _move(source: str, destination: str, files: Iterable[str]) -> None:
    """Move the outermost folders of some files, which takes no time on a disk."""
    for name in {file.partition("/")[0] for file in files}:
        with suppress(FileNotFoundError):
            os.rename(f"{source}/{name}", f"{destination}/{name}")
