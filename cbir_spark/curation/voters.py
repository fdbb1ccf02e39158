"""Choose the images whose labels serve as evidence, and find each image's nearest voters."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbir_spark.advice import option
from cbir_spark.arrays import Floats, Rows, count, take
from cbir_spark.curation.label_checks import is_disputed
from cbir_spark.curation.label_probe import Probe
from cbir_spark.engines.scan import Scan
from cbir_spark.errors import CbirError
from cbir_spark.methods.method import Scorer

NEIGHBOURS = 50
# Every image is compared with every voter, and every task holds them all, at about 1.5 KB each.
_ENOUGH_VOTERS, _MAX_VOTERS = 20_000, 100_000
_MIN_VOTERS_PER_LABEL = 3
_PAIRS_AT_ONCE = 2**22


def choose_voters(images: pd.DataFrame) -> pd.DataFrame:
    """Return the images that vote. `images` has label, content_hash and copy_set, by path.

    A picture votes once however many copies it has, and not at all if they differ in their label.
    Of a large collection, each label gives the same number, or all that it has.
    """
    agreed = images[~is_disputed(images)]
    voters = agreed.drop_duplicates("copy_set").sort_values("content_hash")
    place = voters.groupby("label").cumcount()
    quota = np.searchsorted(np.bincount(place).cumsum(), _ENOUGH_VOTERS, "right")
    voters = voters[place < max(int(quota), _MIN_VOTERS_PER_LABEL)]
    if len(voters) > _MAX_VOTERS:
        raise CbirError(
            f"{voters['label'].nunique():,} labels are too many to check at once: take some of "
            f"them with {option('where')}."
        )
    return voters


@dataclass
class NeighbourScan(Scan):
    """This scan gives each path the positions and distances of its `nearest` voters.

    With a probe, it gives that one's `scores` too.
    """

    scorer: Scorer
    voters: Rows  # Prepared.
    probe: Probe | None = None

    def __post_init__(self) -> None:
        self.columns = ("path", *self.scorer.columns)

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        found, step = list[tuple[object, ...]](), max(_PAIRS_AT_ONCE // count(self.voters), 1)
        wanted = min(NEIGHBOURS + 1, count(self.voters))  # One may be the image itself.
        for rows in batches:
            for start in range(0, count(rows), step):
                some = take(rows, slice(start, start + step))
                matrix = self.scorer.distance_matrix(own := self.scorer.prepare(some), self.voters)
                nearest = np.array([np.argpartition(one, wanted - 1)[:wanted] for one in matrix])
                distances = np.take_along_axis(matrix, nearest, 1).astype(np.float32)
                scores: Floats = distances[:, :0]
                if self.probe and (vectors := self.scorer.vectors(own)) is not None:
                    scores = self.probe.scores(some["path"].tolist(), vectors)
                found += zip(some["path"], nearest.astype(np.int32), distances, scores, strict=True)
        return pd.DataFrame(found, columns=["path", "nearest", "distances", "scores"])
