"""The results that someone reviews."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from cbir_spark.api.index_view import IndexView
from cbir_spark.api.results import Images, Result
from cbir_spark.report.gallery import Card, Section, short


class Duplicates(Result):
    """group, path, keep, best, and how each relates to `copy_of`. With `against`, also `index`."""

    _types = dict.fromkeys(("relation", "copy_of", "differences"), pa.string())

    def __init__(self, rows: pd.DataFrame, freed: int, views: Sequence[IndexView]) -> None:
        super().__init__("Duplicate groups", rows, views)
        self.freed_bytes = freed

    @property
    def summary(self) -> str:
        """How many files can go, the bytes that frees, and how many are kept beside a best."""
        from rich.filesize import decimal

        spare = int((~self._rows["keep"]).sum())
        doubtful = int((self._rows["keep"] & ~self._rows["best"]).sum())
        files, want = "file" if spare == 1 else "files", "wants" if doubtful == 1 else "want"
        freed = decimal(self.freed_bytes)
        return f"{spare:,} {files} can go, which frees {freed}; {doubtful:,} {want} a look"

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.summary}"

    def _subtitle(self, shown: int) -> str:
        return f"{super()._subtitle(shown)}. {self.summary}."

    def _sections(self, rows: pd.DataFrame, images: Sequence[Images], room: int) -> list[Section]:
        by_index = {
            str(snapshot.location): found
            for snapshot, found in zip(self._snapshots, images, strict=True)
        }

        def card(member: Mapping[Any, Any]) -> Card:
            image = by_index.get(member.get("index", ""), images[0])[member["path"]]
            lines = [f"{image['width']} × {image['height']}", member["differences"]]
            lines += [f"in {member['index'].rpartition('/')[2]}"] if "index" in member else []
            if member["keep"]:
                return Card(member["path"], image, lines, "best" if member["best"] else "keep")
            return Card(member["path"], image, [*lines, f"can go, for {short(member['copy_of'])}"])

        return [
            Section(f"Group {group}", [card(member) for member in members.to_dict("records")])
            for group, members in rows.groupby("group")
        ]
