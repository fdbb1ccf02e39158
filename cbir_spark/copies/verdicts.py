"""The verdict on each file: which of identical files stays, and how its row describes it.

`files` has a row for each: path, content_hash, size, preference and what inspection found, which
is its state, identity, is_indirect and freed.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cbir_spark.arrays import Integers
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


def preference(files: pd.DataFrame, prefer: Sequence[str], progress: Progress) -> Integers:
    """Lower wins: by the first glob that names a file, and then the file that is not `is_new`."""
    named = [globs.matching(files["path"], None, [glob]) for glob in prefer]
    for glob, matches in zip(prefer, named, strict=True):
        if not any(matches):
            progress(f"No indexed file matches the preferred {glob}")
    first = np.array([*named, [True] * len(files)], bool).argmax(axis=0)
    return np.asarray(2 * first + files["is_new"])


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
