"""Dividing a collection by its signatures, so that screening need not compare every pair.

An image is at home in the cell whose centroid is nearest, and a target in several around that.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cbir_spark.arrays import Floats, Integers, Rows, count, take
from cbir_spark.copies.candidates import signatures as candidates
from cbir_spark.copies.candidates.screening import Block
from cbir_spark.engines.scan import Collection
from cbir_spark.imaging.filters import one_thread

IMAGES_IN_A_CELL = 2500  # Smaller ones would save comparisons, and send each image to more tasks.
# The cells in which an image is a target. Among 250,000 images, so many lose about one copy in a
# thousand. They grow by the fifth root of the cells beyond that, which keeps the loss the same.
_REACH, _REACH_UP_TO, _REACH_GROWTH = 10, 100, 0.2
_FEWEST_IMAGES = 200  # In a cell of a small collection, which is divided only to share the work.
_SAMPLE_PER_CELL, _ITERATIONS = 50, 12
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Cells:
    centroids: dict[str, Floats]  # By signature: (cell, value).
    reach: int

    @classmethod
    def of(cls, distinct: Collection, size: int) -> "Cells":
        """By k-means on the lowest content hashes, so the table's order makes no difference."""
        from scipy.cluster.vq import kmeans2

        cells = max(size // IMAGES_IN_A_CELL, min(size // _FEWEST_IMAGES, _REACH), 1)
        sample = candidates.signatures(distinct.sample(["packed"], _SAMPLE_PER_CELL * cells))
        centroids = {}
        # It warns of an empty cell, which does no harm.
        with one_thread(), warnings.catch_warnings(action="ignore"):
            for name in candidates.CANDIDATES:
                points = sample[name].astype(np.float64)
                centroids[name] = kmeans2(points, points[:cells], _ITERATIONS, minit="matrix")[0]
        reach = round(_REACH * max(cells / _REACH_UP_TO, 1) ** _REACH_GROWTH)
        return cls(centroids, min(reach, cells))

    def __len__(self) -> int:
        """In blocks."""
        return sum(map(len, self.centroids.values()))

    def blocks(self, rows: Rows) -> Iterator[Block]:
        """What these rows, from `screening.described`, add to the block of each cell."""
        first = 0
        for name, centroids in self.centroids.items():
            targets = {column: rows[column] for column in (name, "order", "crowd", "spectrum")}
            own = {column: rows[column] for column in (name, "order", "sketch")}
            nearest = self._nearest(rows[name], centroids).ravel()
            by_cell = np.argsort(nearest, kind="stable")
            edges = np.searchsorted(nearest[by_cell], np.arange(1, len(centroids)))
            for cell, members in enumerate(np.split(by_cell, edges), first):
                image, place = np.divmod(members, self.reach)
                if count(some := take(targets, image)):
                    yield Block(cell, name, take(own, image[place == 0]), some)
            first += len(centroids)

    def _nearest(self, points: Floats, centroids: Floats) -> Integers:
        """(image, reach). In float64, since float32's rounding depends on the batch's shape."""
        found = np.empty((len(points), self.reach), np.int32)
        lengths = np.square(centroids).sum(axis=1)
        for start in range(0, len(points), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            distances = lengths - 2 * points[some] @ centroids.T
            found[some] = np.argpartition(distances, (0, self.reach - 1))[:, : self.reach]
        return found
