"""The rows of a search for copies."""

from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows, take
from cbir_spark.copies.comparison import Comparison
from cbir_spark.copies.confirmation import confirm
from cbir_spark.copies.copy_search import Copy, find_copies
from cbir_spark.copies.inspection import Originals
from cbir_spark.copies.pages.rescans import rough_copies
from cbir_spark.copies.verification.thumbnails import Record
from cbir_spark.engines.scan import Collection
from cbir_spark.errors import Rejection
from cbir_spark.methods.method import Scorer
from cbir_spark.search.index_view import IndexView

_EVIDENCE: dict[str, Any] = {
    "correlation": float,
    "turn": "int64",
    "mirrored": bool,
    "cropped": bool,
    "differences": object,
}


def copy_rows(
    view: IndexView, targets: Collection, scorer: Scorer, queries: Rows, top: int | None
) -> pd.DataFrame:
    """Return the confirmed copies, with the distance and p-value that every search gives."""
    copies = find_copies(targets, queries)
    known = {copy[:2] for copy in copies}
    copies += [one for one in rough_copies(targets, queries, view.progress) if one[:2] not in known]
    rows = pd.DataFrame([copy[:2] for copy in copies], columns=["query", "path"])
    rows = rows.astype({"query": "int64"})
    rows["distance"], rows["p_value"] = _scores(targets, scorer, queries, rows).T
    rows = rows.sort_values(["query", "distance", "path"])

    originals = Originals(view.storage)
    facts: dict[int, tuple[object, ...]] = {}
    for query, positions in rows.groupby("query").groups.items():
        record = take(queries, query)
        outcomes = (
            (position, _confirm(record, copies[position], originals)) for position in positions
        )
        confirmed = (
            (position, _facts(one)) for position, one in outcomes if isinstance(one, Comparison)
        )
        facts |= dict(islice(confirmed, top or None))
    evidence = pd.DataFrame(list(facts.values()), list(facts), list(_EVIDENCE)).astype(_EVIDENCE)
    return rows.join(evidence, how="inner")


def _confirm(query: Record, copy: Copy, originals: Originals) -> Comparison | Rejection | None:
    openers = (
        originals.opener(query),
        partial(originals.open, copy.path, copy.content_hash),
    )
    return confirm(copy.match, query["thumbnail"], *openers)


def _scores(targets: Collection, scorer: Scorer, queries: Rows, pairs: pd.DataFrame) -> np.ndarray:
    scores = np.empty((len(pairs), 2))
    if len(pairs):
        found = scorer.prepare(targets.in_order(pairs["path"], scorer.columns))
        asked = scorer.prepare(queries)
        for query, members in pairs.groupby("query").indices.items():
            scores[members] = scorer.score(take(asked, [query]), take(found, members))
    return scores


def _facts(compared: Comparison) -> tuple[float, int, bool, bool, str]:
    match = compared.match
    cropped = match.cropped or match.reversed().cropped
    differences = compared.differences("query")
    return match.correlation, match.turn, match.mirrored, cropped, differences
