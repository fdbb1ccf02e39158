"""Read labels, and match them to indexed images."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cbir_spark.errors import CbirError
from cbir_spark.files import csv_files
from cbir_spark.files.names import Names, composed

# The headers of each kind of label. An image's split is read just as its label is.
_HEADERS = {
    "label": ("label", "class", "category"),
    "split": ("split", "subset", "partition", "set"),
}


def columns(kind: str) -> csv_files.Wanted:
    return {**csv_files.PATH, kind: _HEADERS[kind]}


@dataclass(frozen=True)
class Labels:
    by_path: pd.Series
    unmatched: tuple[str, ...] = ()  # Labelled names that match no indexed image.

    @property
    def lookalikes(self) -> list[list[str]]:
        """Return the labels that differ only in case or punctuation, and so may be typos."""
        spellings = defaultdict(list)
        for label in sorted(self.by_path.unique()):
            spellings[unicodedata.normalize("NFKC", label).casefold().strip(" .\0")].append(label)
        return [alike for alike in spellings.values() if len(alike) > 1]


def folder_label(path: str) -> str | None:
    """Return the name of the folder that holds an image. A DataFrame's key may name none."""
    return ("/" + path).rsplit("/", 2)[-2] or None


def from_folders(indexed: Sequence[str]) -> Labels:
    return Labels(pd.Series(list(map(folder_label, indexed)), list(indexed), object).dropna())


def read_csv(file: Path, kind: str = "label") -> list[tuple[str, str]]:
    """Read the pairs of name and label in a CSV file."""
    _, (name, label), rows = csv_files.read(file, columns(kind))
    return [(row[name], row[label]) for row in rows]


def as_text(pairs: Iterable[tuple[object, object]]) -> list[tuple[str, str]]:
    """Return the pairs that have a label, as text.

    One gap turns a column of whole numbers into floats, which is undone here.
    """
    return [
        (str(name), str(int(label) if isinstance(label, float) and label.is_integer() else label))
        for name, label in pairs
        if label is not None and label == label
    ]


def match(
    pairs: Iterable[tuple[str, str]],
    indexed: Sequence[str],
    base: Path | None = None,
    kind: str = "label",
) -> Labels:
    """Match labelled names to indexed paths.

    A name is a whole path, a path from the folder `base`, or the end of exactly one path.
    """
    names = Names(indexed, base)
    labels: dict[str, str] = {}
    unmatched = []
    for name, label in pairs:
        candidates = names.paths_for(name)
        if len(candidates) > 1:
            raise CbirError(
                f"The {kind} for {name} fits both {candidates[0]} and {candidates[1]}: give more "
                "of the path."
            )
        if not candidates:
            unmatched.append(name)
        elif labels.setdefault(candidates[0], composed(label)) != composed(label):
            has = "is labelled" if kind == "label" else "is in"
            raise CbirError(f"{name} {has} both {labels[candidates[0]]!r} and {label!r}: keep one.")
    return Labels(pd.Series(labels, dtype=object), tuple(unmatched))
