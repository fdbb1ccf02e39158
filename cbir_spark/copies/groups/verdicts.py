"""The verdict on each file: which of identical files stays, and how its row describes it.

`files` has a row for each: path, content_hash, size, is_flat, preference, label, supported_label,
the `parts` of its sample, and what inspection found, which is its state, identity, is_indirect and
freed.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cbir_spark.arrays import Integers
from cbir_spark.copies.groups.replacement import Candidate, KeptFor, Replacements
from cbir_spark.copies.inspection import State
from cbir_spark.copies.proof.relation import Relation
from cbir_spark.files import globs
from cbir_spark.files.companions.samples import Sample
from cbir_spark.progress import Progress

LOST = (State.CHANGED, State.GONE)
_OWN_WORDS = {
    State.UNREADABLE: "could not be read",
    State.CHANGED: "changed since it was indexed",
    State.GONE: "gone since it was indexed",
}
_KEPT_WORDS = {
    KeptFor.COMPANIONS: ", kept for its companions",
    KeptFor.LABEL: ", kept since their labels conflict",
}
_RANKS = {State.INTACT: 0, State.ROW: 0, State.UNREADABLE: 1, State.CHANGED: 2, State.GONE: 2}


def preference(files: pd.DataFrame, prefer: Sequence[str], progress: Progress) -> Integers:
    """Rank files by the first glob that names them, and then old before new. Lower wins."""
    named = [globs.matching(files["path"], None, [glob]) for glob in prefer]
    for glob, matches in zip(prefer, named, strict=True):
        if not any(matches):
            progress(f"No indexed file matches the preferred {glob}")
    first = np.array([*named, [True] * len(files)], bool).argmax(axis=0)
    return np.asarray(2 * first + files["is_new"])


def in_order(files: pd.DataFrame) -> pd.DataFrame:
    """Sort the files so that, of identical ones, the first has the best claim to stay."""
    keys = pd.DataFrame(
        {
            "state": files["state"].map(_RANKS),
            "preference": files["preference"],
            "is_row": files["state"] == State.ROW,
            "has_one_name": ~_has_other_names(files),  # One with several stays anyway.
            "is_unsupported": files["label"] != files["supported_label"].fillna(""),
            "is_unlabelled": files["label"].isna(),
            "parts": -files["parts"],  # A sample with more may hold all that one with fewer does.
            "is_indirect": files["is_indirect"],
            "length": files["path"].map(len),  # "a.jpg" rather than "a copy.jpg".
            "path": files["path"],
        }
    )
    order = keys.sort_values(list(keys.columns), kind="stable").index
    return files.assign(has_other_names=~keys["has_one_name"]).loc[order]


def pictures(files: pd.DataFrame) -> pd.DataFrame:
    """Choose the file to read for each content hash, from `files` that are in order."""
    intact_first = files.sort_values(
        "state", key=lambda state: state != State.INTACT, kind="stable"
    )
    first = intact_first.drop_duplicates("content_hash").set_index("content_hash")
    return first[["path", "size", "preference", "state"]].assign(is_lost=first["state"].isin(LOST))


def with_members(files: pd.DataFrame, members: pd.DataFrame) -> pd.DataFrame:
    """Add what was found of each file's picture, with its `group` and its `source_hash`."""
    rows = files.merge(members.rename(columns={"best": "group"}), "left", "content_hash")
    digest, redundant = rows["content_hash"], rows["redundant"].eq(True)
    filled = {name: rows[name].where(rows[name].notna(), digest) for name in ("group", "copy_of")}
    source = rows["copy_of"].where(redundant, digest)
    return rows.assign(**filled, redundant=redundant, source_hash=source)


def decide(
    rows: pd.DataFrame, samples: Mapping[str, Sample], hashes: Mapping[str, str]
) -> pd.DataFrame:
    """Add keep, best, companions and kept_for to rows that are in order and `with_members`.

    From here on, `copy_of` is a path. `hashes` are those of the companions.
    """
    facts = rows[list(Candidate._fields)].astype(object)
    candidates = map(Candidate._make, facts.where(facts.notna(), None).values)
    replacements = Replacements(candidates, samples, hashes)
    path, digest = rows["path"], rows["content_hash"]
    keeper = path.map(replacements.goes_for.get)
    rows = rows.assign(keep=keeper.isna())

    # A kept file is described beside the first kept one of its own bytes, or of its original.
    first = rows.sort_values("keep", ascending=False, kind="stable").drop_duplicates("content_hash")
    firsts = first.set_index("content_hash")["path"]
    rows["best"] = path == rows["group"].map(firsts)
    is_repeat = (path != digest.map(firsts)) & ~rows["redundant"]
    beside = digest.where(is_repeat, rows["copy_of"]).map(firsts)
    rows["copy_of"] = keeper.where(keeper.notna(), beside).astype(object)

    hash_of = dict(zip(path, digest, strict=True))
    identical = is_repeat | (keeper.map(hash_of.get) == digest)
    _describe(rows, identical, Relation.IDENTICAL, "identical file")
    rows.loc[identical | rows["best"], "correlation"] = 1.0
    aliased = rows["has_other_names"] & (rows["redundant"] | identical)
    rows.loc[aliased, "differences"] += ", and a file with several names"
    _describe(rows, rows["best"], None, "")
    rows.loc[rows["best"], "copy_of"] = None

    reasons = [replacements.kept_for.get(one) for one in path.where(~rows["best"])]
    rows["kept_for"] = pd.Series([one and one.value for one in reasons], rows.index, object)
    for reason, words in _KEPT_WORDS.items():
        rows.loc[rows["kept_for"] == reason, "differences"] += words
    for trouble, words in _OWN_WORDS.items():
        _describe(rows, rows["state"] == trouble, Relation.UNVERIFIED, words)
    # What a row that goes names can be deleted with it, so a mere conversion names nothing.
    is_alone = replacements.leaves_sample
    companions = [
        _companions(one, samples[one]) if one in samples and one not in is_alone else []
        for one in path
    ]
    rows["companions"] = pd.Series(companions, rows.index, object)
    return rows.astype({"correlation": float})


def _companions(path: str, sample: Sample) -> list[str]:
    """Return the files that go with an image, or for one of those, the image."""
    return [one.path for one in sample.companions] if path == sample.image else [sample.image]


def _describe(rows: pd.DataFrame, chosen: pd.Series, relation: Relation | None, words: str) -> None:
    for column, value in (("relation", relation and relation.value), ("differences", words)):
        rows[column] = pd.Series(
            np.where(chosen, np.array(value, object), rows[column]), rows.index
        )


def _has_other_names(files: pd.DataFrame) -> pd.Series:
    """Say which files could take another indexed one with them if they were deleted."""
    intact = files[files["state"] == State.INTACT]
    linked = intact["identity"].duplicated(keep=False)
    # A bucket that is also mounted shows each object with its own name and time.
    names = intact["path"].map(lambda path: path.rpartition("/")[2])
    is_local = intact["path"].map(lambda path: path.startswith("/"))
    mounted = (
        is_local.groupby([intact["content_hash"], names, intact["second"]]).transform("nunique") > 1
    )
    return (linked | mounted).reindex(files.index, fill_value=False).astype(bool)
