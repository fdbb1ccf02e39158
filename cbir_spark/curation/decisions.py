"""Reading and writing decisions, and finding the images that they are about.

A decision is `path`, `keep`, `content_hash` and `label`. One that leaves a file out because another
makes it redundant also names that, as `copy_of`.
"""

import re
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

import pandas as pd

from cbir_spark.copies.proof.relation import Relation
from cbir_spark.errors import CbirError
from cbir_spark.files import csv_files, writing
from cbir_spark.files.names import Names, composed
from cbir_spark.options import Place
from cbir_spark.progress import Progress

COLUMNS = ["path", "keep", "content_hash", "label", "copy_of"]
# A spreadsheet saves True and False in its user's language.
_TRUE = "true yes y 1 wahr vrai verdadero verdadeiro vero waar sant sand sann tosi prawda pravda"
_FALSE = "false no n 0 falsch faux falso onwaar falskt falsk usann epätosi fałsz nepravda"
KEEPS = dict.fromkeys([*_TRUE.split(), "истина"], True) | dict.fromkeys(
    [*_FALSE.split(), "ложь"], False
)
_HASH = re.compile(r"([0-9a-f]{64})?")


def write(file: Place, decisions: pd.DataFrame) -> None:
    writing.write(file, "".join(csv_files.lines(decisions[COLUMNS])))


def read(file: Place) -> pd.DataFrame:
    """Return the COLUMNS. All but `path` may be None."""
    wanted = {**csv_files.PATH, "keep": ["keep"]}
    sheet = csv_files.read(Path(file), wanted, may_be_empty=["keep"])
    columns = [*sheet.columns]
    for name in (*COLUMNS[len(columns) :], "relation", "kept_for"):
        columns += csv_files.find_columns(sheet.header, {name: [name]}) or [-1]
    decided = []
    for row in sheet.rows:
        path, keep, digest, label, copy_of, relation, kept_for = (
            [*row, ""][place] for place in columns
        )
        if keep and keep.lower() not in KEEPS:
            raise CbirError(f"{file} has the `keep` {keep!r} for {path}: write True or False.")
        if not _HASH.fullmatch(digest := digest.lower()):
            raise CbirError(f"{file} has a spoilt `content_hash` for {path}: export it again.")
        # The rows of `duplicates` also name a `copy_of` where there is no proof.
        if relation in (Relation.EDITED, Relation.UNVERIFIED) or kept_for:
            copy_of = ""
        path, label, copy_of = map(csv_files.unguarded, (path, composed(label), copy_of))
        if keep or label:
            decided.append((path, KEEPS.get(keep.lower()), digest, label, copy_of))
    rows = pd.DataFrame(decided, columns=COLUMNS, dtype=object)
    return rows.where(rows != "", None)


def applied(file: Place, indexed: pd.Series, progress: Progress) -> pd.DataFrame:
    """Return `keep`, `label` and `copy_of`, by the paths that are `indexed` with these hashes now.

    A decision follows a file that has moved, and lapses for one that has changed.
    """
    decided = read(file)
    placed = as_indexed(decided, dict(zip(indexed.index, indexed, strict=True)), Path(file))
    now = placed["path"]
    if len(decided) and now.isna().all():
        raise CbirError(
            f"No decision in {file} is about an image in this index, as it is now: check the "
            "file, or review again."
        )
    if len(lapsed := decided["path"][now.isna()]):
        progress(
            f"{len(lapsed):,} decisions have lapsed, because their files have changed or left the "
            f"index, such as {lapsed.iloc[0]}"
        )
    rows = placed[now.notna()].drop_duplicates(["path", "keep", "label"]).set_index("path")
    if len(twice := rows.index[rows.index.duplicated()]):
        raise CbirError(f"{file} decides about {twice[0]} in two ways: keep one row.")
    return rows[["keep", "label", "copy_of"]]


def as_indexed(decided: pd.DataFrame, hashes: dict[str, str | None], file: Path) -> pd.DataFrame:
    """Return the decisions by today's paths. One that has lapsed has no `path`.

    A path may have one row for its earlier content, and another for its present one.
    """
    keys = list(zip(decided["path"], decided["content_hash"], strict=True))
    names, found, moved = Names(hashes, file.parent), {}, defaultdict(list)
    for path, digest in dict.fromkeys(keys):
        fitting = [one for one in names.paths_for(path) if digest in (None, hashes[one])]
        if len(fitting) > 1:
            raise CbirError(f"{path} in {file} fits both {fitting[0]} and {fitting[1]}: give more.")
        if fitting:
            found[path, digest] = fitting[0]
        elif digest:
            moved[digest].append(path)
    taken, undecided = set(found.values()), defaultdict(list)
    for path, digest in hashes.items():
        if digest and digest in moved and path not in taken:
            undecided[digest].append(path)
    for digest, now in undecided.items():
        found |= {(old, digest): new for old, new in _followed(moved[digest], now).items()}
    renamed = {old: new for (old, _), new in found.items()}
    paths = map(found.get, keys), (renamed.get(path, path) for path in decided["copy_of"])
    own, copy_of = (pd.Series(list(some), decided.index, object) for some in paths)
    return decided.assign(path=own, copy_of=copy_of)


def _followed(before: list[str], now: list[str]) -> dict[str, str]:
    """Pair the old and new paths of identical files, where only one pairing is likeliest."""
    if len(before) == len(now) == 1:
        return {before[0]: now[0]}

    def likeliest(path: str, others: list[str]) -> str | None:
        ends = [_shared_end(path, one) for one in others]
        best = others[ends.index(max(ends))]
        return best if ends.count(max(ends)) == 1 else None

    by_name: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, paths in enumerate((before, now)):
        for path in paths:
            by_name[path.rpartition("/")[2]][side].append(path)
    namesakes = (sides for sides in by_name.values() if all(sides))
    pairs = ((old, likeliest(old, news), olds) for olds, news in namesakes for old in olds)
    return {old: new for old, new, olds in pairs if new and likeliest(new, olds) == old}


def _shared_end(one: str, other: str) -> int:
    """Count the names at the end of two paths that agree."""
    names = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], names)))
