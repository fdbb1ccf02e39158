"""What an index keeps out, on every run until the user lifts it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cbir_spark.advice import command
from cbir_spark.arrays import Flags
from cbir_spark.errors import CbirError
from cbir_spark.files import globs
from cbir_spark.files.globs import Anchor

PROPERTY = "cbir.exclude"


@dataclass(frozen=True)
class Exclusions:
    """An index's exclusions: each glob as it was typed, with the places that it has named.

    Those hold whatever a later run's working folder and sources are, even a source inside one.
    """

    anchors: Mapping[str, frozenset[Anchor]]

    @classmethod
    def stored(cls, properties: Mapping[str, str]) -> "Exclusions":
        listed = json.loads(properties.get(PROPERTY, "{}"))
        return cls({glob: frozenset(map(tuple, places)) for glob, places in listed.items()})

    def properties(self) -> dict[str, str]:
        listed = {glob: sorted(self.anchors[glob]) for glob in sorted(self.anchors)}
        return {PROPERTY: json.dumps(listed)}

    def changed(self, added: Sequence[str], lifted: Sequence[str]) -> "Exclusions":
        if unknown := set(lifted) - set(self.anchors):
            raise CbirError(
                f"The index does not exclude {min(unknown)}: give a glob from {command('status')}."
            )
        anchors = {glob: places for glob, places in self.anchors.items() if glob not in lifted}
        for glob in added:
            anchors[glob] = anchors.get(glob, frozenset()).union(globs.anchors(glob))
        return Exclusions(anchors)

    def anchored(self, listed: Sequence[str], roots: Sequence[str]) -> "Exclusions":
        """Tie each glob also to the sources under which it names something."""
        anchors = dict(self.anchors)
        for glob in anchors:
            places = globs.below(roots, glob)
            named = np.array(listed, object)[np.array(globs.within(listed, places), bool)]
            anchors[glob] |= {place for place in places if any(globs.within(named, [place]))}
        return Exclusions(anchors)

    def moved(self, old: str, new: str) -> "Exclusions":
        """Return exclusions that name the same places under `new` too."""
        anchors = dict(self.anchors)
        for glob, places in anchors.items():
            anchors[glob] = places.union(*(globs.rebased(place, old, new) for place in places))
        return Exclusions(anchors)

    def only(self, glob: str) -> "Exclusions":
        return Exclusions({glob: self.anchors[glob]})

    def names(self, listed: Sequence[str], roots: Sequence[str] | None = ()) -> Flags:
        """Flag the excluded paths. `roots` are as for globs.matching."""
        places: set[Anchor] = set()
        for glob, anchors in self.anchors.items():
            places |= anchors.union(globs.below(roots, glob), *map(globs.followed, anchors))
        return (
            np.array(globs.within(listed, places), bool) if places else np.zeros(len(listed), bool)
        )
