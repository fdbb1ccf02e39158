"""Array types that every layer shares."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Places = NDArray[Any]  # Points of a plane, as complex numbers: x + iy.

Item = TypeVar("Item")

# Columns of the index by name. Each array has one entry per image along its first axis.
Rows = dict[str, NDArray[Any]]


def take(rows: Rows, selection: Any) -> Rows:
    return {name: column[selection] for name, column in rows.items()}


def concatenate(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def joined_as_they_come(parts: Iterable[Rows], most: int) -> Rows:
    """Concatenate parts that have up to `most` rows in all, without holding each row twice."""
    rows: Rows = {}
    end = 0
    for part in parts:
        rows = rows or {
            name: np.empty((most, *one.shape[1:]), one.dtype) for name, one in part.items()
        }
        start, end = end, end + count(part)
        for name, column in part.items():
            rows[name][start:end] = column
    return take(rows, slice(end))


def count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def ranks(ordered: Integers) -> Integers:
    """Return each entry's place in its run of equal ones."""
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    return np.arange(len(ordered)) - np.repeat(starts, np.diff(starts, append=len(ordered)))


def run_lengths(ordered: Integers) -> Integers:
    """Return, for each entry of a sorted array, how many entries are equal to it."""
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    lengths = np.diff(edges)
    return np.repeat(lengths, lengths)[: len(ordered)]


def in_runs(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    """Cut the items into runs, of which all but the last have `size`."""
    return [items[start : start + size] for start in range(0, len(items), size)]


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


def in_parts(parts: Iterable[Rows], size: int) -> Iterator[Rows]:
    """Join small parts, and cut them, so that all but the last have `size` rows."""
    rest: list[Rows] = []
    for part in parts:
        rest.append(part)
        while sum(map(count, rest)) >= size:
            joined = concatenate(rest)
            yield take(joined, slice(size))
            rest = [{name: column[size:].copy() for name, column in joined.items()}]
    if sum(map(count, rest)):
        yield concatenate(rest)
