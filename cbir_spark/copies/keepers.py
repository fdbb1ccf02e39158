"""Every choice of which file to keep: by preference, by picture, and among identical files.

`files` has a row for each: path, content_hash, size, preference and what inspection found, which
is its state, identity, is_indirect and freed.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cbir_spark.arrays import Integers
from cbir_spark.copies.component import Component
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.inspection import State
from cbir_spark.copies.proof import Relation
from cbir_spark.files import globs
from cbir_spark.progress import Progress

LOST = (State.CHANGED, State.GONE)
_OWN_WORDS = {
    State.UNREADABLE: "could not be read",
    State.CHANGED: "changed since it was indexed",
    State.GONE: "gone since it was indexed",
}
_RANKS = {State.INTACT: 0, State.ROW: 0, State.UNREADABLE: 1, State.CHANGED: 2, State.GONE: 2}
_LIKE_AREA = 0.03  # Two crops that differ by less of the picture show as much as each other.


def preference(files: pd.DataFrame, prefer: Sequence[str], progress: Progress) -> Integers:
    """Lower wins: by the first glob that names a file, and then the file that is not `is_new`."""
    named = [globs.matching(files["path"], None, [glob]) for glob in prefer]
    for glob, matches in zip(prefer, named, strict=True):
        if not any(matches):
            progress(f"No indexed file matches the preferred {glob}")
    first = np.array([*named, [True] * len(files)], bool).argmax(axis=0)
    return np.asarray(2 * first + files["is_new"])


def is_better(component: Component, first: str, second: str) -> bool:
    """By the first thing that tells them apart."""
    compared = component.compare(first, second)
    if compared is None:
        return False
    ours, theirs = prior_rank(component, first), prior_rank(component, second)
    if ours[:2] != theirs[:2]:
        return ours < theirs
    if compared.proof.equally_good and compared.proof.order == 0:
        return _precedence(component, first) < _precedence(component, second)
    match, back = compared.match, compared.match.reversed()
    lead = (
        _sign(_lost(match) - _lost(back), _LIKE_AREA)
        or match.greyed - back.greyed
        or (match.bordered or match.framed[1]) - (back.bordered or back.framed[1])
        or component.likely_order(first, second)
        or match.marked - back.marked
    )
    return lead > 0 if lead else ours < theirs


def prior_rank(component: Component, digest: str) -> tuple[bool, int, int, int, int, str]:
    """What is known without comparing. Lower is better, and the first two outrank a comparison."""
    record = component.records[digest]
    outranking = bool(record["is_lost"]), -record["frames"]
    area, size = component.area(digest), record["size"]
    return *outranking, -area, record["preference"], -size, record["path"]


def _lost(match: CopyMatch) -> float:
    return 1 - match.shown if match.cropped else 0


def _sign(value: float, tolerance: float) -> int:
    return (value > tolerance) - (value < -tolerance)


def replaces(component: Component, keeper: str, spare: str) -> bool:
    """Whether the proof allows it, and where it allows both ways, whether this way is wanted."""
    compared = component.compare(keeper, spare)
    if compared is None or not compared.proof.first_replaces_second:
        return False
    ours, theirs = (_precedence(component, digest) for digest in (keeper, spare))
    if compared.proof.reversed().first_replaces_second:
        return ours < theirs
    if compared.proof.order == 0:
        return ours[:2] <= theirs[:2]
    return not compared.proof.equally_good or ours[0] <= theirs[0]


def _precedence(component: Component, digest: str) -> tuple[int, bool, int, str]:
    """Among files with the very same pixels. Those of a JPEG were decoded from it."""
    record = component.records[digest]
    return record["preference"], record["format"] != "JPEG", record["size"], record["path"]


def in_order(files: pd.DataFrame) -> pd.DataFrame:
    """Of identical files, the first has the best claim to stay."""
    keys = pd.DataFrame(
        {
            "state": files["state"].map(_RANKS),
            "preference": files["preference"],
            "is_row": files["state"] == State.ROW,
            "has_one_name": ~_has_other_names(files),  # One with several stays anyway.
            "is_indirect": files["is_indirect"],
            "length": files["path"].map(len),  # "a.jpg" rather than "a copy.jpg".
            "path": files["path"],
        }
    )
    order = keys.sort_values(list(keys.columns), kind="stable").index
    return files.assign(has_other_names=~keys["has_one_name"]).loc[order]


def pictures(files: pd.DataFrame) -> pd.DataFrame:
    """By content hash, the file to read for it. `files` are in order."""
    intact_first = files.sort_values(
        "state", key=lambda state: state != State.INTACT, kind="stable"
    )
    first = intact_first.drop_duplicates("content_hash").set_index("content_hash")
    return first[["path", "size", "preference", "state"]].assign(is_lost=first["state"].isin(LOST))


def decide(files: pd.DataFrame, members: pd.DataFrame) -> pd.DataFrame:
    """Adds group, keep, best, relation, copy_of, differences and correlation. `files` are in order.

    A file goes only for one that was read in this run. A row may also go for an identical row.
    """
    rows = files.merge(members.rename(columns={"best": "group"}), "left", "content_hash")
    digest, state = rows["content_hash"], rows["state"]
    rows["group"] = rows["group"].where(rows["group"].notna(), digest)
    intact, redundant = state == State.INTACT, rows["redundant"].eq(True)
    first = rows.drop_duplicates("content_hash").set_index("content_hash")["path"]
    first_intact = rows[intact].drop_duplicates("content_hash").set_index("content_hash")["path"]

    # An identical file that this one can be given up for, or else its own path.
    twin = digest.map(first_intact).where(intact, digest.map(first))
    is_repeat = (twin != rows["path"]) & ~redundant
    verified = state.isin([State.INTACT, State.ROW])
    rows["keep"] = ~(verified & ~rows["has_other_names"] & (redundant | is_repeat))
    rows["best"] = (digest == rows["group"]) & ~digest.duplicated()

    original = rows["copy_of"].map(first_intact).where(redundant, rows["group"].map(first))
    rows["copy_of"] = twin.where(is_repeat, original)
    # A file that follows a row of its own content is identical to the best, and must stay.
    identical = is_repeat | (~redundant & (digest == rows["group"]))
    _describe(rows, identical, Relation.IDENTICAL, "identical file")
    rows.loc[identical, "correlation"] = 1.0
    aliased = rows["has_other_names"] & (redundant | identical)
    rows.loc[aliased, "differences"] += ", and a file with several names"
    _describe(rows, rows["best"], None, "")
    rows.loc[rows["best"], "copy_of"] = None
    for trouble, words in _OWN_WORDS.items():
        _describe(rows, state == trouble, Relation.UNVERIFIED, words)
    return rows.astype({"correlation": float})


def _describe(rows: pd.DataFrame, chosen: pd.Series, relation: Relation | None, words: str) -> None:
    for column, value in (("relation", relation and relation.value), ("differences", words)):
        rows[column] = pd.Series(
            np.where(chosen, np.array(value, object), rows[column]), rows.index
        )


def _has_other_names(files: pd.DataFrame) -> pd.Series:
    """Deleting such a file could take another indexed one with it."""
    intact = files[files["state"] == State.INTACT]
    linked = intact["identity"].duplicated(keep=False)
    # A bucket that is also mounted shows each object with its own name and time.
    names = intact["path"].map(lambda path: path.rpartition("/")[2])
    is_local = intact["path"].map(lambda path: path.startswith("/"))
    mounted = (
        is_local.groupby([intact["content_hash"], names, intact["second"]]).transform("nunique") > 1
    )
    return (linked | mounted).reindex(files.index, fill_value=False).astype(bool)
