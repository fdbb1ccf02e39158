"""A version's images in the order of their paths, and the filters that narrow them."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from cbir_spark.arrays import Flags, Integers
from cbir_spark.curation.leaks.split_names import SplitFolders, rank
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.errors import CbirError
from cbir_spark.evaluation.labels import folder_label
from cbir_spark.files import paths

MOST_CHOICES = 500  # Of a filter: those with the most images.
# Each size's longer side is below this many pixels.
SIZES = {"tiny": 64, "small": 256, "medium": 1024, "large": 3000, "huge": np.inf}
_FIRST_NAME = re.compile(r"(\w+://|/)?[^/]+")  # With no common root, it starts a whole path.

Marks = Mapping[str, Flags]  # For each finding, which images have it.


class Filters(BaseModel):
    folder: str | None = Field(None, description="Only the images in this folder, at any depth.")
    label: str | None = Field(None, description="Only those with this label.")
    split: str | None = Field(None, description="Only those in this split.")
    size: str | None = Field(
        None,
        description="Only those of this size: tiny, small, medium, large or huge. The longer side "
        "is then below 64, 256, 1,024 or 3,000 pixels, or longer still.",
    )
    finding: str | None = Field(None, description="Only those with this finding of a review.")


class Catalogue:
    def __init__(
        self, snapshot: Snapshot, labels: pd.Series | None, splits: pd.Series | None
    ) -> None:
        """Where no `labels` or `splits` are given, the folders say."""
        stored = snapshot.read(["path", "content_hash", "width", "height", "modified"])
        stored = stored.sort_by("path")
        self.paths = pd.Index(stored["path"].to_pylist(), dtype=object)
        self.hashes = np.asarray(stored["content_hash"])
        self.is_row: Flags = np.asarray(stored["modified"].is_null())  # Its path names no file.
        self._sides = [np.asarray(stored[side]) for side in ("width", "height")]
        self._folders = pd.Categorical([path.rpartition("/")[0] for path in self.paths])
        folders = [f"{folder}/" for folder in self._folders.categories]
        self.has_files = all(map(paths.names_a_file, folders))  # A DataFrame's keys may name none.
        self.root = paths.common_folder(folders)
        by_folder = {
            "label": list(map(folder_label, folders)),
            "split": SplitFolders(folders).splits(folders).reindex(folders).tolist(),
        }
        self._facets = {
            name: pd.Categorical(by_folder[name]).take(self._folders.codes)
            if given is None
            else pd.Categorical(given.reindex(self.paths))
            for name, given in {"label": labels, "split": splits}.items()
        }
        sizes = np.searchsorted(list(SIZES.values()), np.maximum(*self._sides), "right")
        self._facets["size"] = pd.Categorical.from_codes(sizes, pd.Index(list(SIZES)))

    def position(self, path: str) -> int | None:
        return int(self.paths.get_indexer(pd.Index([path]))[0]) if path in self.paths else None

    def chosen(self, filters: Filters, marks: Marks) -> Integers | None:
        """Return the positions of the images that pass, or None if nothing is filtered."""
        passes = self._passes(filters, marks)
        return np.flatnonzero(self._all(passes)) if passes else None

    def page(self, filters: Filters, marks: Marks, start: int, size: int) -> tuple[Integers, int]:
        """Return some positions of the images that pass, and how many pass in all."""
        every = np.flatnonzero(self._all(self._passes(filters, marks)))
        return every[start : start + size], len(every)

    def rows(self, positions: Integers) -> pd.DataFrame:
        sides = dict(zip(("width", "height"), self._sides, strict=True))
        facets = {name: self._facets[name] for name in ("label", "split")}
        columns: dict[str, Any] = {"path": self.paths, "content_hash": self.hashes} | sides | facets
        return pd.DataFrame({name: column[positions] for name, column in columns.items()})

    def counts(self, filters: Filters, marks: Marks) -> dict[str, list[tuple[str, int]]]:
        """Return, for each filter, how many images each choice gives under the other filters."""
        passes = self._passes(filters, marks)
        found = {name: _counted(one, self._all(passes, name)) for name, one in self._facets.items()}
        found["split"] = dict(sorted(found["split"].items(), key=lambda one: rank(one[0])))
        others = self._all(passes, "finding")
        found["finding"] = {
            name: int((one & others).sum()) for name, one in marks.items() if one.any()
        }
        above, below = (
            paths.as_prefix(filters.folder) if filters.folder else self.root,
            Counter[str](),
        )
        for folder, size in _counted(self._folders, self._all(passes)).items():
            if folder.startswith(above) and (name := _FIRST_NAME.match(folder, len(above))):
                below[folder[: name.end()]] += size
        found["folder"] = below
        return {name: _largest(some) for name, some in found.items()}

    def _passes(self, filters: Filters, marks: Marks) -> dict[str, Flags]:
        if filters.size not in (None, *SIZES):
            raise CbirError(f"There is no size {filters.size!r}: choose from {', '.join(SIZES)}.")
        wanted = {name: getattr(filters, name) for name in self._facets}
        found = {
            name: np.asarray(self._facets[name] == value)
            for name, value in wanted.items()
            if value is not None
        }
        if filters.folder is not None:
            folders = self._folders.categories
            is_within = [paths.is_within(one, filters.folder.rstrip("/")) for one in folders]
            found["folder"] = np.array(is_within, bool)[self._folders.codes]
        if filters.finding is not None:
            if filters.finding not in marks:
                raise CbirError(
                    f"No finished review has the finding {filters.finding!r}: run its review first."
                )
            found["finding"] = marks[filters.finding]
        return found

    def _all(self, passes: Mapping[str, Flags], but: str = "") -> Flags:
        every = np.ones(len(self.paths), bool)
        for name in passes.keys() - {but}:
            every &= passes[name]
        return every


def _counted(values: Any, is_counted: Flags) -> dict[str, int]:
    sizes = np.bincount(
        values.codes[is_counted].astype(int) + 1, minlength=len(values.categories) + 1
    )
    held = np.flatnonzero(sizes[1:])
    return dict(zip(values.categories[held], sizes[1:][held].tolist(), strict=True))


def _largest(sizes: Mapping[str, int]) -> list[tuple[str, int]]:
    """Keep the MOST_CHOICES largest, in their order."""
    kept = dict(Counter(sizes).most_common(MOST_CHOICES))
    return [(name, size) for name, size in sizes.items() if name in kept]
