"""The other names that symbolic links give to indexed files."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Mapping

import pandas as pd

from cbir_spark.files import paths
from cbir_spark.files.companions import links
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.search.index_view import IndexView
from cbir_spark.table import properties


def aliases(view: IndexView, files: pd.DataFrame) -> pd.DataFrame:
    """Return rows like the `files`, for the names by which links reach them again.

    An index holds such a file once, although its names may lie in two splits.
    """
    stored = view.snapshot.detail.properties
    if not (sources := properties.linking_sources(stored)):
        return files.head(0)
    rows = {os.path.realpath(path): row for row, path in enumerate(files["path"])}
    found = dict(_reached(sources, rows))
    named = files.iloc[list(found.values())].assign(path=list(found))
    is_excluded = Exclusions.stored(stored).names(list(found))
    return named[~(named["path"].isin(files["path"]) | is_excluded)].sort_values("path")


def _reached(sources: list[str], rows: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    in_order = sorted(rows)
    for _, link in links.every_link(sources):
        if (target := os.path.realpath(link)) in rows:
            yield link, rows[target]
        for place in range(bisect_left(in_order, paths.as_prefix(target)), len(in_order)):
            if not paths.is_within(real := in_order[place], target) or paths.is_within(
                link, target
            ):
                break
            yield link + real.removeprefix(target), rows[real]
