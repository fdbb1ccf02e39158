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

_LINKS_IN_A_PATH = 3  # Two folders that link to each other give names without end.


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


def _reached(sources: list[str], real: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """A link to a folder leads to the links in that too, so each round goes on from the last."""
    targets = {link: os.path.realpath(link) for _, link in links.every_link(sources)}
    names = {link: real[target] for link, target in targets.items() if target in real}
    yield from names.items()
    names |= real
    for _ in range(_LINKS_IN_A_PATH):
        in_order, rows, names = sorted(names), names, {}
        for link, target in targets.items():
            first = bisect_left(in_order, paths.as_prefix(target))
            for place in () if paths.is_within(link, target) else range(first, len(in_order)):
                if not paths.is_within(name := in_order[place], target):
                    break
                names[link + name.removeprefix(target)] = rows[name]
        yield from names.items()
