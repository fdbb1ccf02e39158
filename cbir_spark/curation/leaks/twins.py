"""The pairs of pictures that must not lie in two splits, each with its evidence."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from cbir_spark.copies import pairs
from cbir_spark.copies.groups.each_component import each_component
from cbir_spark.copies.groups.links import page_sets
from cbir_spark.copies.inspection import State
from cbir_spark.copies.pairs import ENDS
from cbir_spark.copies.verification import likeness
from cbir_spark.copies.workers import Workers
from cbir_spark.curation.leaks import chance
from cbir_spark.curation.pair_search import Pairs, first_paths, verified
from cbir_spark.engines.scan import Collection
from cbir_spark.progress import Progress

ALPHA = 0.01  # One unrelated image in a hundred may have so good a match.

# The search pairs a picture with only a few of a cluster. So it is also tried against the nearest
# of the cluster in other splits: this many, or in a great many pictures fewer.
_FEWEST_TRIES, _MOST_TRIES, _TRIES_IN_ALL = 3, 50, 20_000
_VISITED = 200  # Pictures, in looking for those.


class Evidence(StrEnum):
    """The strongest comes first."""

    IDENTICAL = "identical"
    COPY = "copy"
    NEAR = "near"


@dataclass
class Twins:
    """`files` take part. They are some of the `indexed` ones of the `collections`, or aliases."""

    found: Pairs
    files: pd.DataFrame
    indexed: pd.DataFrame
    collections: Sequence[Collection]
    workers: Workers
    progress: Progress

    def anywhere(self, alpha: float) -> pd.DataFrame:
        """Return rows of first, second, evidence and p_value, enough to connect every cluster."""
        copies, candidates = (pairs.among(some, self._paths.index) for some in self.found)
        return self._proofread(copies, self._near(candidates, copies, alpha))

    def across(self, sides: pd.Series, alpha: float) -> pd.DataFrame:
        """Return the same for the pairs that span two splits. `sides` are bit sets, by hash."""
        copies, candidates = (pairs.among(some, self._paths.index) for some in self.found)
        near = self._near(_crossing(candidates, sides), copies, alpha)
        linked = _spanning(pd.concat([copies[ENDS], near[ENDS]]), sides)
        further = pairs.without(pairs.in_order(_further_pairs(linked, sides)), linked)
        copies = copies[copies["first"].isin(linked["first"])]
        copies = pd.concat([copies, verified(further, self.workers, self.progress)])
        near = pd.concat([near, self._near(further, copies, alpha)])
        return _crossing(self._proofread(copies, near), sides)

    @cached_property
    def _paths(self) -> pd.Series:
        return first_paths(
            self.indexed[self.indexed["content_hash"].isin(self.files["content_hash"])]
        )

    @cached_property
    def _are_flat(self) -> pd.Series:
        return self.files.drop_duplicates("content_hash").set_index("content_hash")["is_flat"]

    def _near(self, asked: pd.DataFrame, copies: pd.DataFrame, alpha: float) -> pd.DataFrame:
        """Return those of the pairs that are no copies, and yet more alike than chance allows."""
        asked = pairs.without(asked, pairs.settled(copies))
        found = self.workers.map_pairs("Weighed", likeness.likenesses, asked, self.progress)
        values = np.array([likeness.PACKED.unpack(one)[0] for one in found.pop("match")])
        # Drawings and masks are far more alike than photos, so each kind is judged by its own.
        are_flat = found["first"].map(self._are_flat) & found["second"].map(self._are_flat)
        p_values = np.ones(len(found))
        for is_flat in set(are_flat):
            hashes = sorted(self._are_flat.index[self._are_flat == is_flat])
            stage = "chance-if-flat" if is_flat else "chance"
            null = chance.calibrated(hashes, self.collections, self.workers.memo, stage)
            p_values[are_flat == is_flat] = null.p_values(values[are_flat == is_flat])
        return found.assign(p_value=p_values)[(p_values <= alpha) & (alpha > 0)]

    def _proofread(self, copies: pd.DataFrame, near: pd.DataFrame) -> pd.DataFrame:
        """Give each pair its evidence. Two pages are twins only if they say the same."""
        every = pd.concat(
            [
                pairs.settled(copies)[ENDS].assign(evidence=Evidence.COPY.value, p_value=np.nan),
                near.assign(evidence=Evidence.NEAR.value),
                copies[ENDS].assign(evidence="", p_value=np.nan),  # Reading may confirm these.
            ],
            ignore_index=True,
        ).drop_duplicates(ENDS)
        pictures = pairs.components(every).rename("component").rename_axis("content_hash")
        facts = pictures.to_frame().assign(path=self._paths, state=str(State.INTACT))
        sets = dict(each_component(page_sets, facts, copies, self.workers, self.progress))
        first, second = (every[end].map(sets) for end in ENDS)
        are_pages = first.notna() & second.notna()
        every.loc[are_pages, ["evidence", "p_value"]] = Evidence.COPY.value, np.nan
        return every[(first == second).where(are_pages, every["evidence"] != "").astype(bool)]


def _crossing(some: pd.DataFrame, sides: pd.Series) -> pd.DataFrame:
    both = some["first"].map(sides).to_numpy(int) | some["second"].map(sides).to_numpy(int)
    return some.iloc[np.flatnonzero(both & (both - 1))]


def _spanning(linked: pd.DataFrame, sides: pd.Series) -> pd.DataFrame:
    """Return the pairs of the components that lie in several splits."""
    component = pairs.components(linked)
    spanning = _crossing(linked, sides)["first"].map(component)
    return linked[linked["first"].map(component).isin(spanning)]


def _further_pairs(linked: pd.DataFrame, splits: pd.Series) -> Iterator[tuple[str, str]]:
    """Pair each picture with the nearest in other splits, by the links between them."""
    partners, sides = defaultdict(list), splits.to_dict()
    for first, second in sorted(linked.to_numpy().tolist()):
        partners[first].append(second)
        partners[second].append(first)
    tries = min(max(_TRIES_IN_ALL // max(len(partners), 1), _FEWEST_TRIES), _MOST_TRIES)
    for picture in partners:
        others = (
            one
            for one in islice(_breadth_first(picture, partners), _VISITED)
            if (sides[one] | sides[picture]).bit_count() > 1
        )
        yield from ((picture, other) for other in islice(others, tries))


def _breadth_first(start: str, partners: Mapping[str, list[str]]) -> Iterator[str]:
    reached, seen = [start], {start}
    for picture in reached:
        for other in partners[picture]:
            if other not in seen:
                seen.add(other)
                reached.append(other)
                yield other
