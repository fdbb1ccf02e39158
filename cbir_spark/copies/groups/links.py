"""Which of a component's pairs remain copies once the pages among them have been read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

import pandas as pd

from cbir_spark.copies.groups.component import Component
from cbir_spark.copies.groups.each_component import each_component
from cbir_spark.copies.groups.neighbours import Neighbours
from cbir_spark.copies.inspection import State
from cbir_spark.copies.pairs import ENDS, components, in_order
from cbir_spark.copies.workers import Workers
from cbir_spark.progress import Progress

Links = Mapping[str, set[str]]  # For each picture, its partners.

# A component's pages share so many readings that find no plain copy, and each has one at least.
# That keeps the cost of a template's thousand pages linear.
_READINGS = 600


def confirmed_links(
    component: Component, neighbours: Neighbours, pairs: Iterable[tuple[str, str]]
) -> Links:
    """Return the pairs both ways round. Of those between pages, enough are left to connect them."""
    links: dict[str, set[str]] = defaultdict(set)
    doubted: dict[str, set[str]] = defaultdict(set)
    for first, second in pairs:
        some = doubted if component.are_pages(first, second) else links
        some[first].add(second)
        some[second].add(first)
    for first, second in _without_templates(
        component, list(_proofread(component, neighbours, doubted))
    ):
        links[first].add(second)
        links[second].add(first)
    return links


def proofread_pairs(
    pairs: pd.DataFrame, images: pd.DataFrame, workers: Workers, progress: Progress
) -> pd.DataFrame:
    """Drop the pairs of different pages from whole components, whose `images` are given by path."""
    component = components(pairs)
    pictures = images.reset_index().drop_duplicates("content_hash").set_index("content_hash")
    pictures = pictures[["path"]].assign(state=str(State.INTACT), component=component).dropna()
    found = each_component(linked, pictures, pairs, workers, progress)
    return pd.concat([pairs[~pairs["first"].isin(pictures.index)][ENDS], in_order(found)])


def linked(component: Component) -> list[tuple[str, str]]:
    links = confirmed_links(component, Neighbours(component), component.pairs)
    return [(one, other) for one, others in links.items() for other in sorted(others)]


def page_sets(component: Component) -> list[tuple[str, str]]:
    """Return each page with the lowest of the pages that say the same, through any chain."""
    pages = sorted(filter(component.are_pages, component.records))
    between = (pair for pair in component.pairs if component.are_pages(*pair))
    links = confirmed_links(component, Neighbours(component), between)
    lowest = components(in_order((page, other) for page in links for other in links[page]))
    return [(page, lowest.get(page, page)) for page in pages]


def _proofread(
    component: Component, neighbours: Neighbours, doubted: Links
) -> Iterator[tuple[str, str]]:
    """Yield the pairs of pages that are copies. Each page begins with its nearest files."""
    from scipy.cluster.hierarchy import DisjointSet

    pages = sorted(doubted)
    nearest = neighbours.of(pages, pages)
    alike = DisjointSet(pages)
    for page in pages:
        patience = max(_READINGS // len(pages), 1)
        linked = sorted(doubted[page])
        known = [
            one for one in linked if (match := component.match(page, one)) and match.is_proofread
        ]
        for other in dict.fromkeys([*known, *nearest.get(page, ()), *linked]):
            if not patience or alike.connected(page, other) or not component.match(page, other):
                continue
            reading = component.reading(page, other)
            if is_copy := component.is_copy(page, other):
                yield page, other
            if not is_copy or (reading and any(reading.adds)):
                patience -= 1
            else:
                alike.merge(page, other)


def _without_templates(component: Component, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Drop the pairs that join a page to others that fill it in differently."""
    fuller = defaultdict(set)
    for page, other in (*pairs, *(pair[::-1] for pair in pairs)):
        if (reading := component.reading(other, page)) and reading.adds[0]:
            fuller[page].add(other)
    filled: set[frozenset[str]] = set()
    for page, others in fuller.items():
        readings = (component.reading(*two) for two in pairwise(sorted(others)))
        if any(reading and reading.is_overwritten for reading in readings):
            filled |= {frozenset((page, other)) for other in others}
    return [pair for pair in pairs if frozenset(pair) not in filled]
