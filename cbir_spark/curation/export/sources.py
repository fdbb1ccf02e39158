"""The folders that an index was built from. An export lies outside them, and takes from within."""

import os
from collections.abc import Iterable

from cbir_spark.errors import CbirError
from cbir_spark.files import paths
from cbir_spark.files.companions.links import every_link
from cbir_spark.search.index_view import IndexView
from cbir_spark.table import backup, properties


class Sources:
    def __init__(self, view: IndexView, files: Iterable[str]) -> None:
        snapshot = view.snapshot
        table = view.engine.table(snapshot.location)
        self._index, listable = (
            table.folder(snapshot.detail),
            table.listable_folder(snapshot.detail),
        )
        saved = backup.read(listable, view.storage) if listable else None
        self._roots = set(saved.sources if saved else ())
        linking = properties.linking_sources(snapshot.detail.properties)
        typed = list(filter(os.path.islink, linking))
        self._as_typed = {os.path.realpath(link): link for link in typed}
        holding = [one for one in linking if one not in typed]
        self._roots |= {os.path.realpath(link) for _, link in every_link(holding)}
        folders = {one.rpartition("/")[0] for one in files if one not in self._roots}
        self._roots |= self._likely({one for one in folders if not self.around(one)})

    def around(self, path: str) -> str | None:
        """Return the source that a path lies in."""
        while path and path not in self._roots:
            path = path.rpartition("/")[0]
        return path or None

    def as_typed(self, path: str) -> str:
        """Return a file's path through the link that its source was named by, if there was one."""
        for real, link in self._as_typed.items():
            if paths.is_within(path, real):
                return link + path.removeprefix(real)
        return path

    def check_outside(self, place: str) -> None:
        """Refuse a place that the next run would index, or that lies in the index itself."""
        if self._index and paths.is_within(place, self._index):
            raise CbirError(f"{place} lies in the index's own folder: export somewhere else.")
        if source := self.around(place):
            raise CbirError(f"{place} lies inside the source {source}: export somewhere else.")
        # An earlier export may have become a source, which must never be overwritten.
        if held := sorted(root for root in self._roots if paths.is_within(root, place)):
            raise CbirError(
                f"{place} holds other files, in the source {held[0]}: name a new folder."
            )

    def _likely(self, folders: set[str]) -> set[str]:
        """Return the folders of images whose source no run has recorded, and the one above them.

        That one is no source if it holds the index, or is a whole disk or bucket.
        """
        folders = set(filter(paths.names_a_file, folders))
        common = paths.common_folder([f"{folder}/" for folder in folders]).rstrip("/")
        is_wide = "/" not in common.split("://")[-1] or paths.is_within(self._index or "", common)
        return folders if is_wide else folders | {common}
