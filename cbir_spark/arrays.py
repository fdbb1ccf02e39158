"""Array types that every layer shares."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

# Columns of the index by name. Each array has one entry per image along its first axis.
Rows = dict[str, NDArray[Any]]


def take(rows: Rows, selection: Any) -> Rows:
    return {name: column[selection] for name, column in rows.items()}


def concatenate(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def gather(parts: Iterable[Rows], size: int) -> Iterator[Rows]:
    """Join small parts until each has at least `size` rows."""
    waiting: list[Rows] = []
    for part in parts:
        waiting.append(part)
        if sum(map(count, waiting)) >= size:
            yield concatenate(waiting)
            waiting = []
    if waiting:
        yield concatenate(waiting)
