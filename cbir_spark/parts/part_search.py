"""Search by part in two scans. Each target is judged alone.

The first votes and fits, on the keypoints. The second confirms, on the few thumbnails that need it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from cbir_spark.arrays import Rows, take
from cbir_spark.engines.scan import Collection, Scan
from cbir_spark.errors import Rejection
from cbir_spark.imaging.filters import one_thread
from cbir_spark.parts import canvas, leads, shared_area, strips, thresholds
from cbir_spark.parts.leads import Finder, Fitted, Lead, Sign
from cbir_spark.parts.query import PartQuery
from cbir_spark.parts.shared_area import SharedArea

QUERIES_AT_ONCE = 250  # A scan's queries travel to every task, at up to 200 KB each.
FACTS = ("p_value", "relation", "agreement", "query_outline", "outline")
_TYPES: dict[str, Any] = {"query": "int64", "log_p": float, "p_value": float, "agreement": float}
_TOO_FEW = Rejection("keypoints: too few match")


@one_thread()
def between(first: Rows, second: Rows) -> SharedArea | Rejection:
    """Find the area that two images share.

    Both are tried as the query, since either may be the easier to find in the other.
    """
    forward, backward = _all_outcomes(first, second), _all_outcomes(second, first)
    turned = (one.reversed() if isinstance(one, SharedArea) else one for one in backward)
    too_few = _TOO_FEW
    for name, rows in zip("AB", (first, second), strict=True):
        if not rows["keypoints"][0]:
            too_few = Rejection(
                f"keypoints: {name} has none, being blank or tiny, or indexed without them"
            )
    return _best([*forward, *turned, too_few])


def _all_outcomes(asked: Rows, target: Rows) -> Iterator[SharedArea | Rejection]:
    query = PartQuery.of(take(asked, 0))
    found = [lead for _, _, lead in Finder([query]).leads(leads.prepared(target))]
    return _outcomes(query, found, take(target, 0))


def default_alpha(images: int) -> float:
    return thresholds.FALSE_MATCHES_PER_QUERY / max(images, 1)


def find_parts(targets: Collection, queries: Sequence[PartQuery], alpha: float) -> pd.DataFrame:
    """Return rows of `query` (a position), `path` and the FACTS, with the surest match first."""
    by_path: dict[str, dict[int, list[Lead]]] = defaultdict(lambda: defaultdict(list))
    for query, path, lead in targets.scan(_VoteScan(queries)).to_numpy() if queries else ():
        by_path[path][query].append(lead)
    scan = _ConfirmationScan(queries, dict(by_path), alpha)
    found = targets.only("path", by_path).scan(scan) if by_path else scan.run([])
    return found.sort_values(["query", "log_p", "path"]).drop(columns="log_p")


@dataclass
class _VoteScan(Scan):
    queries: Sequence[PartQuery]
    columns = leads.COLUMNS
    is_large = True

    @property
    def is_brief(self) -> bool:
        return len(self.queries) == 1

    @property
    def preparation(self) -> object:
        return _VoteScan

    def prepare(self, rows: Rows) -> Rows:
        return leads.prepared(rows)

    @one_thread()
    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        found = [
            (query, targets["path"][row], lead)
            for targets in batches
            for query, row, lead in self._finder.leads(targets)
            if not isinstance(lead, Rejection)
        ]
        return pd.DataFrame(found, columns=["query", "path", "lead"], dtype=object)

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.queries)


@dataclass
class _ConfirmationScan(Scan):
    queries: Sequence[PartQuery]
    leads: Mapping[str, Mapping[int, Sequence[Lead]]]  # By path, and by the query's position.
    alpha: float
    columns = ("path", *canvas.COLUMNS)

    @property
    def is_brief(self) -> bool:
        return len(self.queries) == 1

    @one_thread()
    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        found = [hit for targets in batches for hit in self._hits(targets)]
        return pd.DataFrame(found, columns=["query", "path", "log_p", *FACTS]).astype(_TYPES)

    def _hits(self, targets: Rows) -> Iterator[tuple[Any, ...]]:
        for row, path in enumerate(targets["path"]):
            for position, some in self.leads[path].items():
                found = _best(
                    [*_outcomes(self.queries[position], some, take(targets, row)), _TOO_FEW]
                )
                if isinstance(found, SharedArea) and found.p_value <= self.alpha:
                    yield position, path, found.log_p, *(getattr(found, name) for name in FACTS)


def _outcomes(
    query: PartQuery, found: Sequence[Lead | Rejection], row: Mapping[str, Any]
) -> Iterator[SharedArea | Rejection]:
    """Follow each lead on the target's thumbnail."""
    if any(lead is Sign.IDENTICAL for lead in found):
        yield shared_area.identical(query)
        return
    for lead in found:
        if isinstance(lead, Fitted):
            yield shared_area.find(query, query.sides[lead.side], lead.fit, row)
        elif isinstance(lead, Rejection):
            yield lead
        elif panel := strips.find(query, row):
            yield panel


def _best(outcomes: Iterable[SharedArea | Rejection]) -> SharedArea | Rejection:
    return min(outcomes, key=lambda one: one.log_p if isinstance(one, SharedArea) else 1)
