"""Find, from the keypoints alone, the images whose thumbnails are worth a look."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Rows
from cbir_spark.errors import Rejection
from cbir_spark.features.keypoints.matching import Asked, Matcher, laid_out
from cbir_spark.features.keypoints.records import frame_of
from cbir_spark.parts import fitting, strips, thresholds, voting
from cbir_spark.parts.fitting import Geometric
from cbir_spark.parts.query import PartQuery

COLUMNS = ("path", "content_hash", "keypoints", "width", "height")


class Fitted(NamedTuple):
    side: int  # Of the query: plain, or mirrored.
    fit: Geometric


class Sign(Enum):
    """A lead that needs no keypoints."""

    IDENTICAL = auto()
    STRIP = auto()


Lead = Fitted | Sign


def prepared(rows: Rows) -> Rows:
    """Return the images' COLUMNS in the form that `Finder.leads` takes."""
    frames = frame_of(rows["width"].astype(float), rows["height"].astype(float))
    facts = {"path": rows["path"], "content_hash": rows["content_hash"].astype("S64")}
    return (
        laid_out(rows["keypoints"]) | facts | {"frame": frames, "is_long": strips.are_long(frames)}
    )


class Finder:
    def __init__(self, queries: Sequence[PartQuery]) -> None:
        self._queries = queries
        sides = (side for query in queries for side in query.sides)
        asked = [Asked(side.probes, side.geometry.axis) for side in sides]
        self._matcher = Matcher(asked, thresholds.MAX_HAMMING_DISTANCE)

    def leads(self, targets: Rows) -> Iterator[tuple[int, int, Lead | Rejection]]:
        """Yield a query's position and a target's row, with a lead or why its votes give none."""
        frames, long = targets["frame"], np.flatnonzero(targets["is_long"])
        for matches in self._matcher.match(targets, thresholds.MIN_SUPPORT):
            for asked in np.unique(matches.query).tolist():
                position, side = divmod(asked, len(self._queries[0].sides))
                geometry = self._queries[position].sides[side].geometry
                for one in voting.candidates(
                    matches.take(matches.query == asked), geometry, frames
                ):
                    fit = fitting.fit(one)
                    no_fit = Rejection("geometry: too few matches fit one map")
                    yield position, one.image, Fitted(side, fit) if fit else no_fit
        for position, query in enumerate(self._queries):
            for row in long[strips.have_room(query, frames[long])].tolist():
                yield position, row, Sign.STRIP
            digest = (query.content_hash or "").encode()
            for row in np.flatnonzero(targets["content_hash"] == digest).tolist():
                yield position, row, Sign.IDENTICAL
