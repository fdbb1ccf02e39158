"""From confirmed pairs to groups, each of a keeper and confirmed copies of it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.matching.copies.confirmation import Record, confirm
from cbir_spark.matching.copies.evidence import Evidence

_MARK_PENALTY = 3  # A caption's sharp edges can triple the measure of detail.
_LIKE_DETAIL = 0.03  # Saving again changes the measure by about this much, either way.


class Member(NamedTuple):
    keeper: str  # Content hashes.
    content_hash: str
    differences: str


def connected(pairs: pd.DataFrame) -> pd.Series:
    """For each pair of `first` and `second`, the number of the connected set that holds it."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends, images = pd.factorize(pd.concat([pairs["first"], pairs["second"]]))
    first, second = ends.reshape(2, -1)
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(len(images),) * 2)
    return pd.Series(
        connected_components(graph, directed=False)[1][first].astype("int64"), pairs.index
    )


def form_groups(
    records: Mapping[str, Record],
    pairs: Sequence[tuple[str, str]],
    details: Mapping[str, float] | None,
) -> Iterator[Member]:
    """Divide one connected set. The best picture takes its copies, then the best of the rest.

    Without `details`, the number of pixels stands in for them.
    """
    links: dict[str, dict[str, Evidence]] = defaultdict(dict)
    for first, second in sorted(pairs):
        if evidence := confirm(records[first], records[second]):
            links[first][second], links[second][first] = evidence, evidence.reversed()

    free = set(links)
    for keeper in _best_first(records, links, details):
        if keeper not in free:
            continue
        free.remove(keeper)
        yield Member(keeper, keeper, "")
        # Only neighbours of members are tried, so a long chain costs no more than its length.
        tried, frontier = {keeper}, [keeper]
        while frontier:
            for other in sorted(links[frontier.pop()].keys() - tried):
                tried.add(other)
                if other in free and (
                    evidence := links[keeper].get(other) or confirm(records[keeper], records[other])
                ):
                    free.remove(other)
                    frontier.append(other)
                    yield Member(keeper, other, evidence.differences("keeper"))


def _best_first(
    records: Mapping[str, Record],
    links: Mapping[str, Mapping[str, Evidence]],
    details: Mapping[str, float] | None,
) -> list[str]:
    """The most of the picture, then colour, then no border, then the most real detail."""
    flaws, worth = {}, {}
    for image, neighbours in links.items():
        from_others = [links[other][image] for other in neighbours]
        lost = max(links[image][other].shown - links[other][image].shown for other in neighbours)
        flaws[image] = (
            max(0, round(lost / 0.06)),
            any(evidence.greyed for evidence in from_others),
            any(evidence.bordered for evidence in from_others),
        )
        amount = (
            details[image] if details else float(records[image]["width"]) * records[image]["height"]
        )
        marked = 2 * sum(evidence.marked for evidence in from_others) > len(from_others)
        worth[image] = amount / (_MARK_PENALTY if marked else 1)

    most: dict[tuple[int, bool, bool], float] = defaultdict(float)
    for image in links:
        most[flaws[image]] = max(most[flaws[image]], worth[image])

    def order(image: str) -> tuple[object, ...]:
        shortfall = int(np.log(most[flaws[image]] / worth[image]) / _LIKE_DETAIL)
        record = records[image]
        # Of equally detailed files, the one that spends most on each pixel has lost least.
        return flaws[image], shortfall, -record["size"] / record["width"] / record["height"], image

    return sorted(links, key=order)
