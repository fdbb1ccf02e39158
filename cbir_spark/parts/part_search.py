"""Search by part in one scan that votes, fits and confirms. Each target is judged alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.arrays import Flags, Rows, count, take
from cbir_spark.engines.scan import Collection, LargeScan
from cbir_spark.errors import Rejection
from cbir_spark.features.keypoints.matching import MAX_IMAGES, InvertedIndex, probed_words
from cbir_spark.features.keypoints.records import frame_of
from cbir_spark.imaging.filters import one_thread
from cbir_spark.parts import canvas, shared_area, strips, thresholds, voting
from cbir_spark.parts.query import PartQuery
from cbir_spark.parts.shared_area import SharedArea

QUERIES_AT_ONCE = 250  # A scan's queries travel to every task, at up to 200 KB each.
FACTS = ("p_value", "relation", "agreement", "query_outline", "outline")
_TYPES: dict[str, Any] = {"query": "int64", "log_p": float, "p_value": float, "agreement": float}


class Shard(NamedTuple):
    keypoints: InvertedIndex
    rows: Rows

    @classmethod
    def of(cls, rows: Rows, wanted: Flags | None = None) -> "Shard":
        rest = {name: column for name, column in rows.items() if name != "keypoints"}
        return cls(InvertedIndex([one or b"" for one in rows["keypoints"]], wanted), rest)

    def judge(self, query: PartQuery) -> dict[int, SharedArea | Rejection]:
        """Return the best outcome, by row, of each image that wins the vote or has the panel."""
        outcomes: dict[int, SharedArea | Rejection] = {}
        frames = frame_of(self.rows["width"].astype(float), self.rows["height"].astype(float))
        for side in query.sides:
            for matches in self.keypoints.match(side.probes, thresholds.MAX_HAMMING_DISTANCE):
                for candidate in voting.candidates(matches, side.geometry, frames):
                    found = shared_area.find(
                        query, side, candidate, take(self.rows, candidate.image)
                    )
                    outcomes[candidate.image] = best([outcomes.get(candidate.image, found), found])
        for row in np.flatnonzero(strips.are_strips(query, frames)).tolist():
            if panel := strips.find(query, take(self.rows, row)):
                outcomes[row] = best([outcomes.get(row, panel), panel])
        same = np.flatnonzero(self.rows["content_hash"] == query.content_hash).tolist()
        return outcomes | dict.fromkeys(same, shared_area.identical(query))


def best(outcomes: Iterable[SharedArea | Rejection]) -> SharedArea | Rejection:
    return min(outcomes, key=lambda one: one.log_p if isinstance(one, SharedArea) else 1)


@one_thread()
def between(first: Rows, second: Rows) -> SharedArea | Rejection:
    """Find the area that two images share.

    Both are tried as the query, since either may be the easier to find in the other.
    """
    forward, backward = (
        Shard.of(target).judge(PartQuery.of(take(query, 0))).get(0)
        for query, target in ((first, second), (second, first))
    )
    both = [forward, backward.reversed() if isinstance(backward, SharedArea) else backward]
    too_few = Rejection("keypoints: too few match")
    for name, rows in zip("AB", (first, second), strict=True):
        if not rows["keypoints"][0]:
            too_few = Rejection(
                f"keypoints: {name} has none, being blank or tiny, or indexed without them"
            )
    return best([one for one in both if one is not None] or [too_few])


def default_alpha(images: int) -> float:
    return thresholds.FALSE_MATCHES_PER_QUERY / max(images, 1)


def find_parts(targets: Collection, queries: Sequence[PartQuery], alpha: float) -> pd.DataFrame:
    """Return rows of `query` (a position), `path` and the FACTS, with the surest match first."""
    scan = PartScan(queries, alpha)
    found = targets.scan(scan) if queries else scan.run([])
    return found.sort_values(["query", "log_p", "path"]).drop(columns="log_p")


@dataclass
class PartScan(LargeScan):
    queries: Sequence[PartQuery]
    alpha: float

    columns = ("path", "content_hash", "keypoints", *canvas.COLUMNS)
    rows_at_once = MAX_IMAGES

    @property
    def is_brief(self) -> bool:
        return len(self.queries) == 1

    def prepare(self, rows: Rows) -> list[Shard]:
        return _shards(rows, self._wanted)

    def prepare_to_keep(self, rows: Rows) -> list[Shard]:
        return _shards(rows, None)

    @one_thread()
    def run(self, batches: Iterable[list[Shard]]) -> pd.DataFrame:
        found = [hit for shards in batches for shard in shards for hit in self._hits(shard)]
        return pd.DataFrame(found, columns=["query", "path", "log_p", *FACTS]).astype(_TYPES)

    @cached_property
    def _wanted(self) -> Flags:
        return probed_words(side.probes for query in self.queries for side in query.sides)

    def _hits(self, shard: Shard) -> Iterator[tuple[Any, ...]]:
        for position, query in enumerate(self.queries):
            for row, found in shard.judge(query).items():
                if isinstance(found, SharedArea) and found.p_value <= self.alpha:
                    facts = (getattr(found, name) for name in FACTS)
                    yield position, shard.rows["path"][row], found.log_p, *facts


def _shards(rows: Rows, wanted: Flags | None) -> list[Shard]:
    starts = range(0, count(rows), MAX_IMAGES)
    return [Shard.of(take(rows, slice(start, start + MAX_IMAGES)), wanted) for start in starts]
