"""Making new splits that no connected set of images crosses."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.advice import option
from cbir_spark.errors import CbirError

Shares = Mapping[str, float]  # By split. They add up to 1.

TOLERANCE = 0.02  # Of a share.


class _Set(NamedTuple):
    name: str
    label: str  # Its commonest.
    sizes: Mapping[str, int]  # By label.

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


def parsed_shares(keyword: str, given: Any) -> Shares:
    """Read "train=80,val=10,test=10" or a dict, in per cent or as fractions."""
    try:
        pairs = given.items() if isinstance(given, Mapping) else _pairs(given)
        parts = [(name.strip(), float(str(share).strip(" %"))) for name, share in pairs]
    except (ValueError, AttributeError):
        parts = []
    total, names = sum(share for _, share in parts), {name.casefold() for name, _ in parts if name}
    is_whole = any(math.isclose(total, whole, rel_tol=0.011) for whole in (1, 100))
    if not (is_whole and len(names) == len(parts) and all(share >= 0 for _, share in parts)):
        raise CbirError(
            f"{option(keyword)} cannot be {given!r}: name each split once, with shares that add up "
            "to 100, as in train=80,val=10,test=10."
        )
    return {name: share / total for name, share in parts if share}


def _pairs(text: str) -> list[list[str]]:
    return [part.split("=") for part in text.split(",")]


def assign(images: pd.DataFrame, shares: Shares) -> pd.Series:
    """Return each set's split. `images` have `set` and `label`, and whether they `count`.

    A set goes by its lowest content hash. Each label's sets are put in that order and cut at the
    shares, so new images shift the cuts by little. Large sets are placed first, and the rest even
    out what those leave.
    """
    names = sorted(shares, key=lambda name: (-shares[name], name))
    wanted = np.array([shares[name] for name in names])
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    counted = images["count"].groupby([images["set"], images["label"].fillna("")], sort=True).sum()
    totals = Counter[str]()
    for (name, label), size in zip(counted.index, counted.tolist(), strict=True):
        sizes[name][label] = size
        totals[label] += size
    sets = [_Set(name, max(some, key=some.__getitem__), some) for name, some in sizes.items()]

    large = [one for one in sets if one.size > 1 + TOLERANCE * totals[one.label]]
    room = {label: (wanted * total).tolist() for label, total in totals.items()}
    placed = _first_fit(sorted(large, key=lambda one: -one.size), room)
    room = {label: _in_whole_images(label, left) for label, left in room.items()}
    placed |= _first_fit([one for one in sets if one.name not in placed], room)
    return pd.Series({name: names[place] for name, place in placed.items()}, dtype=object)


def _first_fit(sets: list[_Set], room: Mapping[str, list[float]]) -> dict[str, int]:
    """Put each set in the first split that has room for half of it, or else in the emptiest."""
    placed = {}
    for one in sets:
        left, size = room[one.label], max(one.sizes[one.label], 1)
        fitting = (place for place, free in enumerate(left) if 2 * free >= size)
        placed[one.name] = place = next(fitting, left.index(max(left)))
        for label, size in one.sizes.items():
            room[label][place] -= size
    return placed


def _in_whole_images(label: str, left: list[float]) -> list[float]:
    """Share out a label's remaining images. Labels round in different ways, which evens out."""
    free, total = np.clip(left, 0, None), round(sum(left))
    offset = (sha256(label.encode()).digest()[0] + 0.5) / 256
    cuts = np.floor(free.cumsum() / (free.sum() or 1) * total + offset)
    return list(np.diff(cuts, prepend=0))


def why_uneven(images: pd.DataFrame, shares: Shares) -> str | None:
    """Explain shares that miss the tolerance. `images` are those that count, with their `split`."""
    reached = images["split"].value_counts(normalize=True).reindex(list(shares), fill_value=0)
    if images.empty or (reached - pd.Series(shares)).abs().max() <= TOLERANCE:
        return None
    got = ", ".join(f"{name} {share:.1%}" for name, share in reached.items())
    largest, labels = images["set"].value_counts().max(), images["label"].nunique()
    if largest > 1 + TOLERANCE * len(images) / max(labels, 1):
        cause = f"sets of up to {largest:,} images are joined by leaks, and each must stay whole"
    else:
        among = f" under {labels:,} labels" * (labels > 1)
        cause = f"{len(images):,} images{among} are too few to divide more finely"
    return f"The shares are {got}, because {cause}"
