"""Files near an image that may annotate it, although no usual layout says so.

They are never given up, and so neither is an image that has one.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from cbir_spark.files import paths
from cbir_spark.files.companions import naming
from cbir_spark.files.companions.folders import Folders
from cbir_spark.files.companions.naming import names_an_annotation

_LEVELS = 4  # Up from an image, and down from a folder of annotations.
_SERIAL_NUMBER = re.compile(r"[0-9]{3}")  # Shorter numbers agree by chance.
FEW_FOLDERS = 16  # More siblings than this are classes or albums, so only their names can tell.


class Strays:
    """`is_owned` says whether a folder's file belongs to some image by a usual layout."""

    def __init__(self, folders: Folders, is_owned: Callable[[str, str], bool]) -> None:
        self._folders, self._is_owned = folders, is_owned
        self._places = cache(lambda folder: dict(self._find_places(folder)))
        self._by_clue = cache(self._index)
        self._named = cache(
            lambda path: sorted(filter(naming.is_for_annotations, self._below(path)))
        )

    def of(self, image: str) -> dict[str, int]:
        """Return the sizes, by path, of the ownerless files that are numbered or named like it."""
        folder, _, file = image.rpartition("/")
        if (name := self._folders[folder].names.get(file)) is None:
            return {}
        whole, *shorter = name.clues()
        wanted = [
            (name.key, True),
            (whole, True),
            (whole, False),
            *((clue, True) for clue in shorter),
        ]
        found: dict[str, int] = {}
        for place, is_named in self._places(folder).items():
            by_clue, sizes = self._by_clue(place, is_named), self._folders[place].sizes
            files = (one for key in wanted for one in by_clue.get(key, ()))
            found |= {f"{place}/{one}": sizes[one] for one in files}
            # A folder may be named after the image, and hold a mask for each object in it.
            if is_named and (stem := file.rpartition(".")[0]) in self._below(place):
                objects = self._folders[f"{place}/{stem}"].sizes
                found |= {f"{place}/{stem}/{one}": size for one, size in objects.items()}
        found.pop(image, None)
        return found

    def _index(self, folder: str, is_named: bool) -> dict[tuple[str, bool], list[str]]:
        """Return the ownerless annotations by each of their clues, and whether that is whole."""
        found = defaultdict(list)
        for file, name in self._folders[folder].names.items():
            is_annotation = is_named or names_an_annotation(name.key)
            if (name.is_image and not (name.is_lossless and is_annotation)) or self._is_owned(
                folder, file
            ):
                continue
            found[name.key, True].append(file)
            if is_annotation or _SERIAL_NUMBER.search(name.key):
                for place, clue in enumerate(name.clues()):
                    found[clue, place == 0].append(file)
        return found

    def _find_places(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Yield the folders to look in, and whether each is under one for annotations."""
        own = set(folder.split("/")[-_LEVELS:])
        yield from ((place, False) for place in self._tree(folder, own, 2))
        for level, above in enumerate(_and_above(folder)):
            # Further up, a folder of any other name is one data set among others.
            branch = folder.removeprefix(f"{above}/").partition("/")[0]
            for name in self._named(above) if level < 2 or naming.is_for_pictures(branch) else ():
                if name != branch or not level:
                    yield from ((one, True) for one in self._tree(f"{above}/{name}", own, _LEVELS))

    def _tree(self, folder: str, own: set[str], depth: int) -> Iterator[str]:
        """Where a subfolder repeats a name of the image's path, the others are other splits."""
        yield folder
        below = self._below(folder) if depth else set()
        for name in sorted(below & own or (below if len(below) <= FEW_FOLDERS else ())):
            yield from self._tree(f"{folder}/{name}", own, depth - 1)

    def _below(self, folder: str) -> set[str]:
        return {name for name in self._folders[folder].subfolders if name[:1] not in "._"}


def _and_above(folder: str) -> Iterator[str]:
    """Yield a folder and the nearest of those that hold it, short of the root."""
    for _ in range(_LEVELS + 1):
        yield folder
        above = folder.rpartition("/")[0]
        if not above or (paths.is_uri(folder) and not paths.is_uri(above)):
            return
        folder = above
