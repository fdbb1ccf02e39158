"""Assemble the rows of a search by part."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from cbir_spark.advice import option
from cbir_spark.arrays import Rows, count, take
from cbir_spark.engines.scan import Collection
from cbir_spark.errors import CbirError
from cbir_spark.imaging.filters import one_thread
from cbir_spark.parts import part_search
from cbir_spark.parts.query import Corners, PartQuery
from cbir_spark.search.index_view import IndexView

Box: TypeAlias = str | Iterable[float]


def corners_of(box: Any) -> Corners:
    try:
        left, top, right, bottom = map(
            float, box.strip("()[] ").split(",") if isinstance(box, str) else box
        )
    except (TypeError, ValueError):
        left = top = right = bottom = math.nan
    if not (0 <= left <= right - 1 < math.inf and 0 <= top <= bottom - 1 < math.inf):
        raise CbirError(
            f"{option('box')} cannot be {box!r}: give left, top, right and bottom in pixels, such "
            "as 0,0,300,200."
        )
    return left, top, right, bottom


def part_rows(
    view: IndexView,
    targets: Collection,
    rows: Rows,
    top: int | None,
    alpha: float | None,
    box: Corners | None,
) -> pd.DataFrame:
    with one_thread():
        queries = [PartQuery.of(take(rows, row), box) for row in range(count(rows))]
    usable = np.flatnonzero([query.has_keypoints for query in queries])
    for path in np.delete(rows["path"], usable):
        where = " in that box" if box else ""
        view.progress(f"{path} has no keypoints{where}: it is blank, tiny or too plain to be found")
    level = part_search.default_alpha(view.snapshot.size) if alpha is None else alpha
    found = part_search.find_parts(targets, [queries[row] for row in usable], level)
    found["query"] = usable[found["query"]]
    return found.groupby("query").head(top) if top else found
