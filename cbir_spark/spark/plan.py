"""Comparing a source with the table: what to read, and what to remove."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbir_spark.imaging import formats
from cbir_spark.imaging.statistics import RECIPE
from cbir_spark.spark.sources import Source
from cbir_spark.storage import globs, schema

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
    failed_before: pd.Index  # And unchanged since.


def make_plan(
    source: Source, known: pd.DataFrame, exclude: Sequence[str], retry_failed: bool
) -> Plan:
    files = source.files
    if exclude and source.roots:
        files = files[~np.array(globs.matching(files.index, source.roots, exclude), bool)]
    has_row = files.index.isin(known.index)
    rows = known.loc[files.index[has_row]]
    again = (
        needs_upgrade(rows)
        | rows["retry"]
        | (rows["recipe"] < RECIPE)
        | ~agrees(files[has_row], rows)
    )
    repeats = rows.index[~again & (rows["status"] == schema.FAILED)]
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
        failed_before=repeats,
    )


def needs_upgrade(rows: pd.DataFrame) -> pd.Series:
    return (rows["status"] == schema.INDEXED) & ((rows["recipe"] < RECIPE) | rows["lacks_features"])


def agrees(files: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """Whether each row was made from the file as it is now."""
    mark = "modified" if "modified" in files else "content_hash"
    return (files["size"] == rows["size"]) & (files[mark] == rows[mark])
