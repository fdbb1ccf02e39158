"""Run labelled queries through a scorer, leaving each out of its own results."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbir_spark.arrays import Integers, Rows, take
from cbir_spark.evaluation import measures
from cbir_spark.methods.method import Scorer
from cbir_spark.search import expansion

ALPHAS = (0.0001, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2)


@dataclass(frozen=True)
class QueryScorer:
    """This scores queries. It travels to the workers, which each take some of them."""

    scorer: Scorer
    rows: Rows  # Prepared.
    labels: Integers
    k: int
    expand: bool = False

    def __call__(self, queries: Integers) -> pd.DataFrame:
        """Return a row for each query, with the columns of Evaluation.scores."""
        return pd.DataFrame([self._score(query) for query in queries], queries)

    def _score(self, position: int) -> dict[tuple[str, object], float]:
        scorer, query = self.scorer, take(self.rows, [position])
        distances = scorer.distances(query, self.rows)
        order = np.argsort(distances, kind="stable")
        order = order[order != position]
        if self.expand:
            pool = take(self.rows, order[: expansion.POOL])
            order = order[expansion.reorder(scorer, pool, distances[order])]
        relevant = self.labels[order] == self.labels[position]

        scores: dict[tuple[str, object], float] = {
            ("measure", name): value for name, value in measures.measures(relevant, self.k).items()
        }
        for level, precision in zip(
            measures.RECALL_LEVELS, measures.interpolated_precision(relevant), strict=True
        ):
            scores["precision", level] = precision
        near = distances[order] <= max(
            scorer.max_distance(ALPHAS[0]), scorer.max_distance(ALPHAS[-1])
        )
        p_values = scorer.p_values(query, take(self.rows, order[near]), distances[order[near]])
        for alpha in ALPHAS:
            returned = near.copy()
            returned[near] = scorer.passes(p_values, alpha)
            scores["mAP", alpha] = measures.average_precision(relevant, returned)
            scores["results", alpha] = returned.sum()
            scores["false_matches", alpha] = (returned & ~relevant).sum()
        scores["irrelevant", ""] = (~relevant).sum()
        return scores


def answerable(labels: Integers) -> Integers:
    """Return the images that can be queries, since another image has their label."""
    return np.flatnonzero(np.bincount(labels)[labels] > 1)
