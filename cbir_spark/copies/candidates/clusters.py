"""Dividing a collection into clusters by each signature, which screening takes one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count as count_from

from cbir_spark.arrays import Floats, Rows, take
from cbir_spark.copies.candidates import signatures
from cbir_spark.copies.candidates.inverted_file import (
    POINTS_IN_A_CLUSTER,
    PROBES,
    SAMPLE_PER_CLUSTER,
    InvertedFile,
)
from cbir_spark.copies.candidates.screening import SIGNATURES, Block
from cbir_spark.engines.scan import Collection

IMAGES_IN_A_CLUSTER = POINTS_IN_A_CLUSTER
_FEWEST_IMAGES = 200  # In a cluster of a small collection, which is divided only to share the work.


@dataclass(frozen=True)
class Clusters:
    centroids: dict[str, Floats]  # By signature: (cluster, value).

    @classmethod
    def of(cls, distinct: Collection, size: int) -> "Clusters":
        """Cluster the lowest content hashes, so that the table's order makes no difference."""
        clusters = max(size // IMAGES_IN_A_CLUSTER, min(size // _FEWEST_IMAGES, PROBES), 1)
        sample = signatures.signatures(distinct.sample(["packed"], SAMPLE_PER_CLUSTER * clusters))
        names = SIGNATURES
        return cls({name: InvertedFile.of(sample[name], clusters).centroids for name in names})

    def __len__(self) -> int:
        """Return the number of blocks."""
        return sum(map(len, self.centroids.values()))

    def blocks(self, rows: Rows) -> Iterator[Block]:
        """Yield what these rows, from `screening.described`, add to the block of each cluster."""
        numbers = count_from()
        for name, centroids in self.centroids.items():
            targets = {
                column: rows[column] for column in (name, "order", "perceptual_hash", "spectrum")
            }
            own = {column: rows[column] for column in (name, "order", "sketch", "spectrum")}
            members = InvertedFile(centroids).members(rows[name])
            for (at_home, nearby), number in zip(members, numbers, strict=False):
                if len(nearby):
                    yield Block(number, name, take(own, at_home), take(targets, nearby))
