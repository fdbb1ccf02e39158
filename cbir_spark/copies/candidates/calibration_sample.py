"""Drawing the calibration sample, whose pairs must be of unrelated images."""

from collections.abc import Sequence

import numpy as np

from cbir_spark.arrays import Flags, Floats, Rows, count, take
from cbir_spark.copies.candidates import signatures
from cbir_spark.copies.verification import thumbnails
from cbir_spark.engines.scan import Collection
from cbir_spark.features.region_statistics import PACKING
from cbir_spark.imaging.filters import one_thread
from cbir_spark.methods.method import Sample
from cbir_spark.stats.null_distribution import SAMPLE_SIZE

# Squared distances within which a pair is worth confirming. Few unrelated photos come so near.
_SUSPECT_WITHIN = {"by_colour": 0.04, "by_layout": 0.04}
# A smaller share of the pairs moves no p-value that the sample can resolve, and then the
# thumbnails, which are most of the table, need not be read.
_NEGLIGIBLE = 1e-4


def draw(collection: Collection, columns: Sequence[str]) -> Sample:
    # One image more than is used shows whether that is the whole index.
    wanted = sorted({*columns, *signatures.COLUMNS} - {"content_hash"})
    drawn = collection.sample(wanted, SAMPLE_SIZE + 1)
    rows = take(drawn, slice(SAMPLE_SIZE))
    rows |= {name: PACKING.unpack(rows["packed"], name) for name in PACKING.parts}
    return Sample(take(rows, _without_copies(rows, collection)), count(drawn) <= SAMPLE_SIZE)


def _without_copies(sample: Rows, collection: Collection) -> Flags:
    """Flag the images that are no copy of an earlier one."""
    distinct = np.ones(count(sample), bool)
    if count(sample) < 2:
        return distinct
    points = signatures.signatures(sample)
    each = (
        _squared_distances(points[name] / limit**0.5) for name, limit in _SUSPECT_WITHIN.items()
    )
    remoteness = np.minimum(*each)
    suspect = np.tril(remoteness < 1, -1)
    if suspect.sum() <= _NEGLIGIBLE * suspect.size / 2:
        return distinct
    digests = sample["content_hash"]
    involved = collection.only("content_hash", digests[suspect.any(axis=0) | suspect.any(axis=1)])
    stored = involved.rows(thumbnails.COLUMNS)
    records = {digest: take(stored, row) for row, digest in enumerate(stored["content_hash"])}
    for later in np.flatnonzero(suspect.any(axis=1)):
        nearest = remoteness[later, :later].argmin()
        distinct[later] = not thumbnails.verify(records[digests[nearest]], records[digests[later]])
    return distinct


@one_thread()
def _squared_distances(points: Floats) -> Floats:
    """Return them from one product, by way of two more columns."""
    exact = points.astype(np.float64)
    lengths, ones = np.square(exact).sum(axis=1, keepdims=True), np.ones((len(exact), 1))
    return np.asarray(np.hstack([-2 * exact, lengths, ones]) @ np.hstack([exact, ones, lengths]).T)
