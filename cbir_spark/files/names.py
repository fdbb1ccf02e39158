"""Matching the names that users give their images to indexed paths."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from cbir_spark.files import paths


class Names:
    """A name is a whole path, a path from the folder `base`, or the end of a path."""

    def __init__(self, indexed: Iterable[str], base: Path | None = None) -> None:
        self._whole, self._base = dict.fromkeys(indexed), base
        self._by_file_name = defaultdict(list)
        for path in self._whole:
            self._by_file_name[file_name(path)].append(path)

    def paths_for(self, name: str) -> list[str]:
        """Return every path that a name may mean."""
        for spelt in paths.readings(name):
            if spelt in self._whole:
                return [spelt]
        slashed = spelt.replace("\\", "/")
        beside = os.path.join(self._base or "", slashed)
        for path in (os.path.abspath(beside), os.path.realpath(beside)):
            if path in self._whole:
                return [path]
        end = "/" + composed(slashed).removeprefix("./").lstrip("/")
        alike = self._by_file_name.get(file_name(end), [])
        return [path for path in alike if composed("/" + path).endswith(end)]


def file_name(path: str) -> str:
    return composed(path).replace("\\", "/").rpartition("/")[2]


def composed(text: str) -> str:
    """Normalise text to NFC, since macOS and Windows spell accents differently."""
    return unicodedata.normalize("NFC", text)
