"""The best targets for each query: the one scoring path of Spark and the in-memory searcher."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbir_spark.arrays import Floats, Rows, count, ranks, take
from cbir_spark.engines.scan import FEW_QUERIES, Collection, Scan
from cbir_spark.methods.method import Scorer
from cbir_spark.search import expansion

_PAIRS_AT_ONCE = 2**20  # Of a query and a target.


def rank(
    collection: Collection,
    scorer: Scorer,
    queries: Rows,
    top: int | None,
    alpha: float | None,
    expand: bool = False,
) -> pd.DataFrame:
    """Return rows of query (its position), path, distance and p_value, each query's best first."""
    prepared = scorer.prepare(queries)
    wanted = max(top, expansion.POOL) if top and expand else top
    hits = _best(collection.scan(Ranking(scorer, prepared, wanted, alpha)), wanted)
    return _first(_expanded(collection, scorer, hits), top) if expand and len(hits) else hits


def _best(hits: pd.DataFrame, top: int | None) -> pd.DataFrame:
    keys = [hits[name].to_numpy() for name in ("path", "distance", "query")]
    order = np.lexsort(keys)
    return hits.take(order[ranks(keys[-1][order]) < top] if top else order)


def _first(hits: pd.DataFrame, top: int | None) -> pd.DataFrame:
    """Keep the first of each query's rows, which lie together."""
    return hits[ranks(hits["query"].to_numpy()) < top] if top else hits


def _expanded(collection: Collection, scorer: Scorer, hits: pd.DataFrame) -> pd.DataFrame:
    pool = hits.groupby("query").head(expansion.POOL)
    rows = collection.only("path", pool["path"]).rows(["path", *scorer.columns])
    positions, prepared = pd.Index(rows["path"]), scorer.prepare(rows)
    reordered = []
    for _, found in hits.groupby("query"):
        candidates = take(
            prepared, positions.get_indexer(pd.Index(found["path"][: expansion.POOL]))
        )
        reordered.append(
            found.iloc[expansion.reorder(scorer, candidates, found["distance"].to_numpy())]
        )
    return pd.concat(reordered)


@dataclass
class Ranking(Scan):
    scorer: Scorer
    queries: Rows
    top: int | None
    alpha: float | None

    def __post_init__(self) -> None:
        self.columns = ("path", *self.scorer.columns)

    @property
    def is_brief(self) -> bool:
        return count(self.queries) <= (FEW_QUERIES if self.scorer.is_quick else 1)

    @property
    def is_large(self) -> bool:
        return self.scorer.is_large

    @property
    def preparation(self) -> object:
        return self.scorer.preparation

    def prepare(self, rows: Rows) -> Rows:
        return self.scorer.prepare(rows) | {"path": rows["path"]}

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        max_distance = np.inf if self.alpha is None else self.scorer.max_distance(self.alpha)
        top_k = [_TopK(self.top, max_distance) for _ in range(count(self.queries))]
        for targets in batches:
            step = max(1, _PAIRS_AT_ONCE // count(targets))
            for first in range(0, len(top_k), step):
                some = take(self.queries, slice(first, first + step))
                cutoffs = np.array([best.cutoff for best in top_k[first : first + step]])
                matrix = self.scorer.distances_within(some, targets, cutoffs)
                for offset, distances in enumerate(matrix):
                    one = take(some, slice(offset, offset + 1))
                    self._offer(one, targets, distances, top_k[first + offset])
        found = [best.columns() for best in top_k]
        path, distance, p_value = (np.concatenate(column) for column in zip(*found, strict=True))
        query = np.repeat(np.arange(len(found)), [len(columns[0]) for columns in found])
        return pd.DataFrame(
            {"query": query, "path": path, "distance": distance, "p_value": p_value}
        )

    def _offer(self, query: Rows, targets: Rows, distances: Floats, top_k: "_TopK") -> None:
        cutoff = top_k.cutoff
        if self.top and self.alpha is None and len(distances) > self.top:
            cutoff = min(cutoff, np.partition(distances, self.top - 1)[self.top - 1])
        near = np.flatnonzero(distances <= cutoff)
        if not len(near):
            return
        # Distribution functions are slow, so only the survivors get p-values.
        found = distances[near].astype(np.float64)
        p_values = self.scorer.p_values(query, take(targets, near), found)
        passed = slice(None) if self.alpha is None else self.scorer.passes(p_values, self.alpha)
        top_k.add(targets["path"][near][passed], found[passed], p_values[passed])


class _TopK:
    """One query's best results so far. Nothing further than `cutoff` can join them."""

    def __init__(self, top: int | None, cutoff: float) -> None:
        self.top, self.cutoff = top, np.float64(cutoff)
        self._parts: list[tuple[np.ndarray, ...]] = [
            (np.empty(0, object), np.empty(0), np.empty(0))
        ]

    def add(self, paths: np.ndarray, distances: Floats, p_values: Floats) -> None:
        self._parts.append((paths, distances, p_values))
        if self.top:
            paths, distances, p_values = self.columns()
            best = np.lexsort((paths.astype(str), distances))[: self.top]
            self._parts = [(paths[best], distances[best], p_values[best])]
            if len(best) == self.top:
                self.cutoff = distances[best[-1]]

    def columns(self) -> list[np.ndarray]:
        return [np.concatenate(column) for column in zip(*self._parts, strict=True)]
