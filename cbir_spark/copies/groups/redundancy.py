"""Which pictures of a set are proved to add nothing, each beside one that stays."""

from collections import Counter

from cbir_spark.copies.groups.component import Component
from cbir_spark.copies.groups.keepers import replaces
from cbir_spark.copies.groups.neighbours import Neighbours


def find_redundant(component: Component, neighbours: Neighbours) -> dict[str, str]:
    """Map each picture that can be deleted to the kept one that it was proved against."""
    replaced_by = _replacements(component, neighbours)

    # Losses add up along a chain, so each is proved again against a file that stays.
    keepers: dict[str, str] = {}
    chains = {spare: _chain(spare, replaced_by) for spare in replaced_by}
    for spare in sorted(chains, key=lambda spare: (len(chains[spare]), spare)):
        staying = (other for other in reversed(chains[spare][1:]) if other not in keepers)
        if keeper := next((other for other in staying if replaces(component, other, spare)), None):
            keepers[spare] = keeper

    kept = sorted(component.records.keys() - keepers.keys())
    shrunken = [
        spare for spare in keepers if component.area(spare) < component.area(keepers[spare])
    ]
    for spare, rivals in neighbours.of(shrunken, kept).items():
        if any(_also_fits(component, spare, keepers[spare], rival) for rival in rivals):
            del keepers[spare]
    return keepers


def _replacements(component: Component, neighbours: Neighbours) -> dict[str, str]:
    """Return a forest, whose roots have met their nearest until none replaces another."""
    replaced_by: dict[str, str] = {}
    while True:
        before = len(replaced_by)
        roots = sorted(component.records.keys() - replaced_by.keys())
        # Saves at like qualities are nearest to each other, and must still meet their original.
        wins = Counter(_chain(spare, replaced_by)[-1] for spare in replaced_by)
        favourite = [root for root, _ in wins.most_common(1)]
        for picture, nearest in neighbours.of(roots, roots).items():
            for candidate in favourite + nearest:
                one, other = (_chain(digest, replaced_by)[-1] for digest in (picture, candidate))
                if one == other:
                    continue
                if replaces(component, one, other):
                    replaced_by[other] = one
                elif replaces(component, other, one):
                    replaced_by[one] = other
        if len(replaced_by) == before:
            return replaced_by


def _chain(picture: str, replaced_by: dict[str, str]) -> list[str]:
    chain = [picture]
    while chain[-1] in replaced_by:
        chain.append(replaced_by[chain[-1]])
    return chain


def _also_fits(component: Component, spare: str, keeper: str, rival: str) -> bool:
    """Say whether a shrunken file could as well have come from a different picture.

    Only a proof counts. Among near-duplicates some rival nearly always looks the same without one,
    and if the file did come from that rival, its original stays too.
    """

    def are_one_picture(one: str, other: str) -> bool:
        compared = component.proved(one, other)
        return compared is not None and compared.proof.is_same_picture

    larger = rival != keeper and component.area(rival) > component.area(spare)
    return larger and are_one_picture(rival, spare) and not are_one_picture(rival, keeper)
