"""Which indexed images belong to others, and which other names links give to indexed files."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from cbir_spark.files import paths
from cbir_spark.files.companions import links, naming
from cbir_spark.files.companions.samples import Sample
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.search.index_view import IndexView
from cbir_spark.table import properties


class Belonging(NamedTuple):
    """An indexed image that is part of another's sample."""

    image: str
    is_mask: bool  # Otherwise it is a picture too, such as the second half of a stereo pair.
    is_named: bool  # Whether the names say that it belongs, and not just that it has a namesake.


def belongings(samples: Mapping[str, Sample], files: pd.DataFrame) -> dict[str, Belonging]:
    """Return, by path, those of the `indexed_files` that belong to another of them.

    A mask's path says that it is one, or else it is flat and its image is not.
    """
    with_parts = {sample for sample in samples.values() if sample.companions}
    is_flat = dict(zip(files["path"], files["is_flat"], strict=True)) if with_parts else {}

    def is_mask(path: str, image: str, role: str) -> bool:
        is_said = naming.names_an_annotation(role) and naming.LOSSLESS_NAME.search(path)
        return bool(is_said or (is_flat[path] and not is_flat[image]))

    return {
        one.path: Belonging(image, is_mask(one.path, image, one.role), not one.may_be_a_copy)
        for sample in with_parts
        if (image := sample.image) in is_flat
        for one in sample.companions
        if one.path in is_flat and not one.is_doubtful
    }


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
