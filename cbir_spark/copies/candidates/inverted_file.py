"""An inverted file (IVF): k-means clusters, so that a search need not compare every pair.

A query belongs to the cluster whose centroid is nearest, and a target to several around that.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cbir_spark.arrays import Floats, Integers
from cbir_spark.copies.candidates.nearest_neighbours import nearest
from cbir_spark.imaging.filters import one_thread
from cbir_spark.silence import no_warnings

POINTS_IN_A_CLUSTER = 2500  # Smaller ones would save comparisons, and send each to more tasks.
SAMPLE_PER_CLUSTER = 50
# The clusters in which a point is a target. Among 250,000 images, so many lose about one copy in a
# thousand. They grow by the fifth root of the clusters beyond that, which keeps the loss the same.
PROBES, _PROBES_UP_TO, _PROBES_GROWTH = 10, 100, 0.2
# Further ones find no more neighbours, and let one new point move every centroid. After three, 100
# new images among 250,000 change about 2% of the shortlists, and after twelve 13%.
_ITERATIONS = 3
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class InvertedFile:
    centroids: Floats  # (cluster, value)

    @classmethod
    def of(cls, sample: Floats, clusters: int) -> "InvertedFile":
        """Run k-means from the sample's first points."""
        from scipy.cluster.vq import kmeans2

        points = sample.astype(np.float64)
        # It warns of an empty cluster, which does no harm.
        with one_thread(), no_warnings():
            return cls(kmeans2(points, points[:clusters], _ITERATIONS, minit="matrix")[0])

    def __len__(self) -> int:
        return len(self.centroids)

    def members(self, points: Floats) -> Iterator[tuple[Integers, Integers]]:
        """Yield, for each cluster, the points that are queries in it and those that are targets."""
        probes = min(round(PROBES * max(len(self) / _PROBES_UP_TO, 1) ** _PROBES_GROWTH), len(self))
        clusters = self._nearest_clusters(points, probes).ravel()
        in_order = np.argsort(clusters, kind="stable")
        edges = np.searchsorted(clusters[in_order], np.arange(1, len(self)))
        for entries in np.split(in_order, edges):
            point, rank = np.divmod(entries, probes)
            yield point[rank == 0], point

    def _nearest_clusters(self, points: Floats, probes: int) -> Integers:
        """Return (point, probe). It takes float64, as float32's rounding varies with the batch."""
        found = np.empty((len(points), probes), np.int32)
        lengths = np.square(self.centroids).sum(axis=1)
        for start in range(0, len(points), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            distances = lengths - 2 * points[some] @ self.centroids.T
            found[some] = np.argpartition(distances, (0, probes - 1))[:, :probes]
        return found


def approximately_nearest(
    queries: Floats, targets: Floats, wanted: int
) -> tuple[Integers, Integers, Floats]:
    """Return what `nearest` does, but in no order, and in about linear time for many queries."""
    clusters = len(targets) // POINTS_IN_A_CLUSTER
    if clusters <= PROBES or len(queries) <= POINTS_IN_A_CLUSTER:
        return nearest(queries, targets, wanted)
    sample = np.random.default_rng(0).choice(targets, SAMPLE_PER_CLUSTER * clusters)
    index, found = InvertedFile.of(sample, clusters), []
    for (asked, _), (_, offered) in zip(*map(index.members, (queries, targets)), strict=True):
        if len(asked) and len(offered):
            query, target, distance = nearest(queries[asked], targets[offered], wanted)
            found.append((asked[query], offered[target], distance))
    query, target, distance = map(np.concatenate, zip(*found, strict=True))
    return query, target, distance
