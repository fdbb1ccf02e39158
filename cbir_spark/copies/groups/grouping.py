"""From confirmed pairs to groups, each of a best picture and confirmed copies of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from cbir_spark.copies.groups.component import Component
from cbir_spark.copies.groups.keepers import is_better, prior_rank
from cbir_spark.copies.groups.links import Links, confirmed_links
from cbir_spark.copies.groups.neighbours import Neighbours
from cbir_spark.copies.groups.redundancy import find_redundant

_CONTESTS = 2  # The winner of one may have copies that the first pick did not.


class Member(NamedTuple):
    """Pictures go by their content hashes. The last three compare it with `copy_of`."""

    content_hash: str
    best: str
    copy_of: str
    redundant: bool
    relation: str
    differences: str
    correlation: float


def form_groups(component: Component) -> Iterator[Member]:
    """Divide a component. The best picture takes its copies, then the best of the rest.

    A redundant picture goes with the one that it was proved against, and one that is left alone
    with a confirmed copy of it.
    """
    neighbours = Neighbours(component)
    keepers = find_redundant(component, neighbours)
    ends = ([keepers.get(digest, digest) for digest in pair] for pair in component.pairs)
    links = confirmed_links(
        component, neighbours, ((one, other) for one, other in ends if one != other)
    )

    free = component.records.keys() - keepers.keys()
    groups: dict[str, list[str]] = {}
    for pick in sorted(free, key=lambda digest: prior_rank(component, digest)):
        while pick in free:
            best, groups[best] = _best_and_copies(component, pick, links, free)
            free -= {best, *groups[best]}
    best_of = {digest: best for best, copies in groups.items() for digest in (best, *copies)}
    spares = defaultdict(list)
    for spare, keeper in sorted(keepers.items()):
        spares[keeper].append(spare)
        best_of[spare] = best_of[keeper]
        yield _member(component, spare, best_of[spare], keeper, True)

    members = {best: [best, *copies] for best, copies in groups.items()}
    for best, copies in groups.items():
        yield from (_member(component, copy, best, best, False) for copy in copies)
        is_alone = not (copies or spares[best])
        # Only one step is taken beyond a best's own copies, so that no chain forms.
        grouped = [one for one in sorted(links[best]) if groups[best_of[one]] or spares[one]]
        tried = [*grouped, *chain(*map(spares.__getitem__, grouped))] if is_alone else []
        # Each chain leads from a group's best to a partner, by way of a spare's keeper.
        chains = ([*dict.fromkeys((best_of[one], keepers.get(one, one), one))] for one in tried)
        member = _joined_or_best(component, best, chains, members)
        members[member.best].append(best)
        yield member


def _joined_or_best(
    component: Component, digest: str, chains: Iterable[list[str]], members: dict[str, list[str]]
) -> Member:
    """Put a picture in the group of the first partner that it is a copy of, or else its own.

    A small copy can fit two pages, so it must not bring in one that differs from its group.
    """
    for steps in chains:
        best, partner = steps[0], steps[-1]
        if (
            component.is_copy(partner, digest)
            and not any(component.are_known_to_differ(one, digest) for one in members[best])
            and not component.ends_differ([*steps, digest])
        ):
            return _member(component, digest, best, partner, False)
    return Member(digest, digest, digest, False, "", "", 1.0)


def _member(component: Component, digest: str, best: str, copy_of: str, redundant: bool) -> Member:
    compared = component.compare(copy_of, digest)
    assert compared
    name = "best" if copy_of == best or redundant else "the other"
    relation, differences = compared.proof.relation.value, compared.differences(name)
    correlation = compared.match.correlation
    return Member(digest, best, copy_of, redundant, relation, differences, correlation)


def _best_and_copies(
    component: Component, best: str, links: Links, free: set[str]
) -> tuple[str, list[str]]:
    copies, judged = _copies(component, best, links, free), {best}
    for _ in range(_CONTESTS):
        winner = best
        for copy in sorted(set(copies) - judged, key=lambda digest: prior_rank(component, digest)):
            winner = copy if is_better(component, copy, winner) else winner
        if winner == best:
            break
        judged |= set(copies)
        best, copies = winner, _copies(component, winner, links, free)
    return best, copies


def _copies(component: Component, best: str, links: Links, free: set[str]) -> list[str]:
    """Return the best's copies. Only members' partners are tried, so a chain costs its length."""
    members, tried = [best], {best}
    for member in members:
        for other in sorted((links[member] & free) - tried):
            tried.add(other)
            if component.is_copy(best, other):
                members.append(other)
    return members[1:]
