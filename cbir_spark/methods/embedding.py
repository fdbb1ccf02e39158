"""Find the same kind of thing, by the cosine distance between a neural network's embeddings."""

from dataclasses import replace
from typing import Self

import numpy as np

from cbir_spark.arrays import Floats, Rows, count
from cbir_spark.features.embedding import vectors
from cbir_spark.features.embedding.vectors import EMBEDDING_SET
from cbir_spark.methods.method import Method, Sample, Scorer
from cbir_spark.stats.null_distribution import SMALLEST_SAMPLE, NullDistribution

_ORTHOGONAL = 1


class Embedding(Scorer):
    columns = ("embedding",)

    def prepare(self, rows: Rows) -> Rows:
        return {"vector": vectors.decode(rows["embedding"].tolist())}

    def vectors(self, prepared: Rows) -> Floats:
        return np.asarray(prepared["vector"] / np.float32(vectors.LENGTH))

    def distances(self, query: Rows, targets: Rows) -> Floats:
        return np.asarray(self.distance_matrix(query, targets)[0])

    def distance_matrix(self, queries: Rows, targets: Rows) -> Floats:
        """Return half of the squared distances, which is zero for equal vectors."""
        from cbir_spark.methods.embedding_kernel import squared_distances

        found = np.empty((count(queries), count(targets)), np.float32)
        both = (np.ascontiguousarray(rows["vector"]) for rows in (queries, targets))
        squared_distances(*both, 2 * vectors.LENGTH**2, found)
        return found

    def calibrated(self, sample: Sample) -> Self:
        """Return a calibrated copy.

        No distance is usual for every model, so a small index goes by its own few pairs.
        """
        if count(sample.rows) >= SMALLEST_SAMPLE:
            return super().calibrated(sample)
        pairs = self.all_pairs(self.prepare(sample.rows))[np.triu_indices(count(sample.rows), 1)]
        return replace(self, null=NullDistribution.from_few(pairs, _ORTHOGONAL))


def _fit_examples(examples: Rows, sample: Sample) -> tuple[Scorer, Rows]:
    """Return a scorer that measures from the examples' mean direction, and that direction."""
    scorer = Embedding()
    mean = scorer.prepare(examples)["vector"].mean(axis=0, keepdims=True)
    centre: Rows = {"embedding": np.fromiter(vectors.encode(mean), object)}
    distances: Floats = np.empty(0)
    if count(sample.rows):
        distances = scorer.distances(scorer.prepare(centre), scorer.prepare(sample.rows))
    if len(distances) < SMALLEST_SAMPLE:
        return replace(scorer, null=NullDistribution.from_few(distances, _ORTHOGONAL)), centre
    return replace(scorer, null=NullDistribution.from_distances(distances)), centre


METHOD = Method("embedding", (EMBEDDING_SET,), Embedding().calibrated, _fit_examples)
