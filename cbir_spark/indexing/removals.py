"""Which rows of vanished files go. A source that has lost most of its images keeps them."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import pandas as pd

from cbir_spark.advice import command, option
from cbir_spark.errors import Cause, CbirError
from cbir_spark.indexing.inventory import under
from cbir_spark.indexing.plan import Plan
from cbir_spark.table import schema


class Removals(NamedTuple):
    paths: pd.Index
    markers: list[str]  # One lost image of each source whose rows must stay.
    problems: list[str]


def guarded(plan: Plan, allow_mass_removal: bool, renamed: Callable[[], pd.Series]) -> Removals:
    """Decide the removals. `renamed` flags gone rows, and is asked only of an emptied source."""
    if not len(plan.gone):
        return Removals(plan.gone.index, [], [])
    held, gone = (
        rows[(rows["status"] == schema.INDEXED) & ~rows.index.isin(plan.closed)]
        for rows in (plan.stored, plan.gone)
    )
    renamed, emptied, markers, problems = cache(renamed), [], set(), []
    for root in () if allow_mass_removal else dict.fromkeys(plan.source.roots):
        lost = gone[under(gone, [root])]
        total = under(held, [root]).sum() if len(lost) else 0
        if len(plan.new) and _is_most(lost, total):
            lost = lost[~renamed().loc[lost.index]]
        if _is_most(lost, total):
            emptied.append(root)
            markers.add(lost.index.min())
            problems.append(
                f"{len(lost):,} of the {total:,} images under {root} are gone or excluded, so none "
                "was removed: check the source, or confirm with "
                f"{option('allow_mass_removal', True)}."
            )
    return Removals(plan.gone.index[~under(plan.gone, emptied)], sorted(markers), problems)


def seem_renamed(plan: Plan) -> pd.Series:
    """Guess renames by size, for a dry run, which reads no file."""
    return plan.gone["size"].isin(plan.new["size"])


def _is_most(lost: pd.DataFrame, total: int) -> bool:
    return bool(2 * len(lost) > total or (lost["cause"] == Cause.REMOVAL_HELD_BACK).any())


def missing_source(source: str) -> CbirError:
    return CbirError(
        f"The source {source} does not exist: check the path and its mount. If it is gone for "
        f"good, {command('drop')} removes its images."
    )
