"""Comparing a source with the table: what to read, and what to remove."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbir_spark.imaging import formats
from cbir_spark.imaging.statistics import RECIPE
from cbir_spark.spark.sources import Source, under
from cbir_spark.storage import paths, schema

# What the plan needs to know of each row.
KNOWN = (
    "path",
    "size",
    "modified",
    "content_hash",
    "status",
    "reason",
    "retry",
    "recipe",
    "lacks_features",
)


@dataclass(frozen=True)
class Plan:
    """Frames by path."""

    files: pd.DataFrame  # Listed, and not excluded.
    excluded: int
    new: pd.DataFrame
    changed: pd.DataFrame  # Listed, with a row that is out of date.
    upgrades: pd.DataFrame  # Outside the listing, with statistics that are out of date.
    gone: pd.DataFrame  # Rows.


def make_plan(
    source: Source, known: pd.DataFrame, exclude: Sequence[str], retry_failed: bool
) -> Plan:
    files = source.files[~_excluded(source.files.index, source.roots, exclude)]
    has_row = files.index.isin(known.index)
    rows = known.loc[files.index[has_row]]
    again = (
        needs_upgrade(rows)
        | rows["retry"]
        | (rows["recipe"] < RECIPE)
        | ~agrees(files[has_row], rows)
    )
    if retry_failed:
        again |= rows["status"] == schema.FAILED
    if formats.heic_installed():
        again |= rows["reason"] == formats.NEEDS_HEIC

    unlisted = known[~known.index.isin(files.index)]
    gone = source.could_see(unlisted)
    # A row from a DataFrame has no time, and its path need not name a file.
    readable = unlisted["modified"].notna() & source.reads_any_path
    return Plan(
        files=files,
        excluded=len(source.files) - len(files),
        new=files[~has_row].sort_index(),
        changed=files[has_row][again].sort_index(),
        upgrades=unlisted[needs_upgrade(unlisted) & ~gone & readable].sort_index(),
        gone=unlisted[gone],
    )


def needs_upgrade(rows: pd.DataFrame) -> pd.Series:
    return (rows["status"] == schema.INDEXED) & ((rows["recipe"] < RECIPE) | rows["lacks_features"])


def agrees(files: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """Whether each row was made from the file as it is now."""
    mark = "modified" if "modified" in files else "content_hash"
    return (files["size"] == rows["size"]) & (files[mark] == rows[mark])


def emptied_sources(
    roots: Sequence[str], known: pd.DataFrame, lost: pd.DataFrame
) -> dict[str, tuple[int, int]]:
    """The sources that have lost more than half of their images: how many, and of how many."""
    before, lost = (rows[rows["status"] == schema.INDEXED] for rows in (known, lost))
    counts = {
        root: (losses, int(under(before, [root]).sum()))
        for root in roots
        if (losses := int(under(lost, [root]).sum()))
    }
    return {root: (losses, total) for root, (losses, total) in counts.items() if 2 * losses > total}


def _excluded(listed: pd.Index, roots: Sequence[str], globs: Sequence[str]) -> np.ndarray:
    """A glob matches a whole path, or any run of names in the part of it below the source."""
    if not globs:
        return np.zeros(len(listed), bool)
    patterns = [paths.respell(glob).removeprefix("./").strip("/") for glob in globs]
    patterns += [glob.removeprefix("**/") for glob in patterns]
    below = re.compile("|".join(fnmatch.translate(f"*/{glob}/*") for glob in patterns))
    whole = re.compile(
        "|".join(
            fnmatch.translate(paths.respell(glob).rstrip("/") + "/*")
            for glob in globs
            if glob.startswith("/") or paths.is_uri(glob)
        )
        or "$^"
    )
    root = re.compile("|".join(re.escape(paths.as_prefix(root)) for root in sorted(roots, key=len)))
    return np.array(
        [
            bool(whole.match(f"{path}/") or below.match(f"/{root.sub('', path, 1)}/"))
            for path in listed
        ],
        bool,
    )
