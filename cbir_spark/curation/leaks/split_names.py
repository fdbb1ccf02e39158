"""Reading a data set's splits from the names of its folders, and putting splits in order."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import pandas as pd

from cbir_spark.files import paths

USUAL = ("train", "val", "test")

_SPELLINGS = {
    "train": r"train(?:ing|val)?",
    "val": r"val(?:id(?:ation|ate)?)?|eval(?:uation)?|dev",
    "test": r"test(?:ing)?|hold_?out",
}
_WORD = re.compile("|".join(f"(?P<{split}>{words})" for split, words in _SPELLINGS.items()))
# What says nothing beside a split's name, as in training_set, val2017 or test-00001-of-00004.
_FILLER = re.compile(r"(?:data)?sets?|data|images?|imgs?|photos?|splits?|shards?|of|dev|[\W\d_]")


class _Name(NamedTuple):
    split: str
    rest: str  # What else it says, such as "seg" of seg_train.
    shorter: str  # The name as it is written, without the split.


@cache
def _parsed(name: str) -> _Name | None:
    name = paths.without_archive_ending(name)
    if (word := _WORD.search(lower := name.lower())) is None or len(lower) != len(name):
        return None
    start, end = word.span()
    rest = "|".join(_FILLER.sub("", part) for part in (lower[:start], lower[end:])).strip("|")
    return _Name(str(word.lastgroup), rest, (name[:start] + name[end:]).strip("-_ ."))


def rank(split: str) -> tuple[int, str]:
    """Sort train, val and test in that order, in any spelling, and others after them by name."""
    name = _parsed(split)
    return USUAL.index(name.split) if name and not name.rest else len(USUAL), split


class SplitFolders:
    """The folders that name a split, below the one that holds all of some files.

    A name counts only beside one that differs in nothing but the split. So seg_train counts beside
    seg_test, and the classes train, train_station and test_tube do not.
    """

    def __init__(self, files: Iterable[str]) -> None:
        folders = {path.rpartition("/")[0] for path in files}
        self.root = paths.common_folder([f"{folder}/" for folder in folders])
        self._children: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for parts in map(self.parts, folders):
            for depth, name in enumerate(parts):
                self._children[parts[:depth]].add(name)
        splits = defaultdict(set)
        for found in filter(None, map(_parsed, set().union(*self._children.values()))):
            splits[found.rest].add(found.split)
        self._patterns = {rest for rest, some in splits.items() if len(some) > 1}
        self.find = cache(self._find)

    def splits(self, files: Iterable[str]) -> pd.Series:
        """Return the split of those files that lie in one, by path."""
        found = ((path, self.find(path.rpartition("/")[0])) for path in files)
        return pd.Series({path: one[1].split for path, one in found if one}, dtype=object)

    def within_split(self, folder: str, beside: str) -> tuple[str, ...]:
        """Return a folder's path from the root, without the name of its split.

        `beside` is the folder of the image that its files belong to. If the two lie in different
        folders of one split, as train and trainannot are, the rest of the name is kept.
        """
        parts = self.parts(folder)
        if (found := self.find(folder)) is None:
            return parts
        depth, name = found
        above, own, below = parts[:depth], parts[depth], parts[depth + 1 :]
        if self._children[*above, own] == {own}:  # Unpacking has doubled the folder.
            below = below[1:]
        is_apart = name.rest and own not in self.parts(beside)
        return (*above, name.shorter, *below) if is_apart else (*above, *below)

    def parts(self, folder: str) -> tuple[str, ...]:
        """Return a folder's path from the root."""
        return tuple(filter(None, f"{folder}/"[len(self.root) :].split("/")))

    def _find(self, folder: str) -> tuple[int, _Name] | None:
        """Return the outermost name that says only the split, or else the outermost of any."""
        names = enumerate(map(_parsed, self.parts(folder)))
        found = [(depth, name) for depth, name in names if name and name.rest in self._patterns]
        return min(found, key=lambda one: bool(one[1].rest), default=None)
