"""Working on each connected component at full size, unless the same work is remembered."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import pandas as pd

from cbir_spark.arrays import Rows
from cbir_spark.copies.groups.component import Component, with_partners
from cbir_spark.copies.memo import Provisional, digest_of
from cbir_spark.copies.workers import Workers
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging.filters import one_thread
from cbir_spark.progress import Progress, metered

Work = Callable[[Component], Iterable[Sequence[Any]]]  # It yields rows that JSON can hold.


def each_component(
    work: Work, pictures: pd.DataFrame, pairs: pd.DataFrame, workers: Workers, progress: Progress
) -> list[list[Any]]:
    """Return the rows of all components. `pictures` have a `component`, from `components`."""
    if pictures.empty:
        return []
    pictures = pictures.sort_index()
    lowest = pictures["component"]
    facts = pd.concat(
        [
            pd.Series(list(map(repr, pictures.itertuples())), lowest.to_numpy()),
            pd.Series(list(map(repr, pairs.to_numpy().tolist())), pairs["first"].map(lowest)),
        ]
    )
    inputs = facts.groupby(level=0).agg(lambda lines: digest_of(sorted(lines)))
    asked = pd.DataFrame({"first": inputs.index, "second": inputs.index, "inputs": inputs.array})

    def compute(new: pd.DataFrame) -> list[bytes]:
        some = pictures[lowest.isin(new["first"])]
        progress(f"Comparing {len(some):,} pictures at full size")
        with metered(progress, "Compared", len(some), "pictures") as meter:
            found = workers.map_components(partial(_apply, work), with_partners(some, pairs), meter)
        return list(map(dict(found).__getitem__, new["first"]))

    results = workers.memo.each(work.__name__, asked, compute)
    return [row for result in results for row in json.loads(result)]


@one_thread()
def _apply(work: Work, pictures: Rows, storage: Storage) -> list[tuple[str, bytes]]:
    component = Component.of(pictures, storage)
    result = json.dumps(list(work(component))).encode()
    return [(pictures["component"][0], Provisional(result) if component.unread else result)]
