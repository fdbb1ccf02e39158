"""Ignoring warnings in one thread. `catch_warnings` does so in all, and two can leave it so."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class _InThisThread:
    """It stands in a filter where the pattern of a message would."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread


@contextmanager
def no_warnings() -> Iterator[None]:
    filters: Any = warnings.filters
    pattern = _InThisThread()
    filters.insert(0, own := ("ignore", pattern, Warning, None, 0))
    try:
        yield
    finally:
        pattern.thread = None  # Another thread may have copied the list meanwhile.
        with suppress(ValueError):
            filters.remove(own)
