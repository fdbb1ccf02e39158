"""Reading a data set's splits from the names of its folders, and putting splits in order."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import pandas as pd

from cbir_spark.curation.leaks.aliases import aliases
from cbir_spark.files import paths
from cbir_spark.search.index_view import IndexView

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


def with_splits(view: IndexView, files: pd.DataFrame, given: pd.Series | None) -> pd.DataFrame:
    """Add each file's `split`, which is `given` or else that of its folder.

    A file that links put in other splits too gets a row for each, which `is_alias`.
    """
    files = files.assign(is_alias=False)
    if given is not None:
        return files.assign(split=files["path"].map(given))
    files = pd.concat([files, aliases(view, files).assign(is_alias=True)])
    files["split"] = files["path"].map(SplitFolders(files["path"]).splits(files["path"]))
    is_repeat = files.duplicated(["content_hash", "split"]) | files["split"].isna()
    return files[~(files["is_alias"] & is_repeat)].reset_index(drop=True)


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

    def within_split(self, folder: str) -> tuple[str, ...]:
        """Return a folder's path from the root, without the name of its split.

        The rest of that name is kept where it tells folders apart, as in trainA and trainB.
        """
        parts = self.parts(folder)
        if (found := self.find(folder)) is None:
            return parts
        depth, name = found
        above, own, below = parts[:depth], parts[depth], parts[depth + 1 :]
        if self._children[*above, own] == {own}:  # Unpacking has doubled the folder.
            below = below[1:]
        is_telling = name.rest and len(self._patterns) > 1
        return (*above, name.shorter, *below) if is_telling else (*above, *below)

    def is_split(self, folder: str) -> bool:
        """Say whether a folder's own name is only that of a split, and so is no label."""
        return self.within_split(folder)[-1:] != self.parts(folder)[-1:]

    def parts(self, folder: str) -> tuple[str, ...]:
        """Return a folder's path from the root."""
        return tuple(filter(None, f"{folder}/"[len(self.root) :].split("/")))

    def _find(self, folder: str) -> tuple[int, _Name] | None:
        """Return the outermost name that says only the split, or else the outermost of any."""
        names = enumerate(map(_parsed, self.parts(folder)))
        found = [(depth, name) for depth, name in names if name and name.rest in self._patterns]
        return min(found, key=lambda one: bool(one[1].rest), default=None)
