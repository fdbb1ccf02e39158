"""How long work reports on itself: by a bar on a terminal, and by plain lines elsewhere."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

Progress = Callable[[str], None]

_SECONDS_BETWEEN_LINES = 10
_BAR_WIDTH = 20

_BAR: ContextVar[Any] = ContextVar("bar", default=None)


def to_standard_error(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def working() -> Iterator[None]:
    """On a terminal, show a bar and a clock below the messages. A Meter gives the bar a length."""
    if _BAR.get() or not sys.stderr.isatty():
        yield
        return
    from rich import progress as rich
    from rich.console import Console

    words = rich.TextColumn("{task.description}", markup=False)
    columns = rich.BarColumn(_BAR_WIDTH), words, rich.TimeElapsedColumn()
    # A descriptor of its own, because standard error is lent to the JVM while that starts.
    with (
        open(os.dup(2), "w") as terminal,
        rich.Progress(
            *columns, console=Console(file=terminal), transient=True, redirect_stdout=False
        ) as bar,
    ):
        bar.add_task("", total=None)
        outer = _BAR.set(bar)
        try:
            yield
        finally:
            _BAR.reset(outer)


@dataclass
class Meter:
    """A count of a known amount of work, as in "Checked 5 of 9 images"."""

    progress: Progress
    action: str
    total: int
    things: str
    done: int = 0
    draw: Callable[["Meter"], None] | None = None  # It stands in for the lines.
    _rate: float = 0  # A second.
    _started: float = field(init=False)
    _said: float = field(init=False)
    _counted_from: int = 0

    def __post_init__(self) -> None:
        self._started = self._said = time.monotonic()

    def add(self, amount: int, always_say: bool = False) -> None:
        now, is_first = time.monotonic(), not self.done
        self.done += amount
        self._rate = (self.done - self._counted_from) / max(now - self._started, 1e-3)
        if is_first:  # Its time is mostly workers starting, so later rates leave it out.
            self._started, self._counted_from = now, self.done
        if self.draw:
            self.draw(self)
        elif always_say or now - self._said >= _SECONDS_BETWEEN_LINES:
            self._said = now
            self.progress(str(self))

    def __str__(self) -> str:
        counts = f"{self.action} {self.done:,} of {self.total:,} {self.things}"
        return ", ".join(filter(None, [counts, self.outlook]))

    @property
    def outlook(self) -> str:
        """The rate and the time left."""
        if not self._rate or self.done >= self.total:
            return ""
        ends = self._started + (self.total - self._counted_from) / self._rate
        left = max(ends - time.monotonic(), 1)
        amount = f"{left / 60:.0f} min" if left >= 90 else f"{left:.0f} s"
        return f"{self._rate:,.{1 if self._rate < 10 else 0}f}/s, {amount} left"


@contextmanager
def metered(progress: Progress, action: str, total: int, things: str) -> Iterator[Meter]:
    """Give a meter. A program's own `progress` gets lines, even on a terminal."""
    with working() if progress is to_standard_error else nullcontext():
        meter = Meter(progress, action, total, things)
        if not (bar := _BAR.get()):
            yield meter
            return
        outer, own = bar.task_ids[-1], bar.add_task(str(meter), total=total or None)
        meter.draw = lambda now: bar.update(
            own, description=str(now), completed=now.done, total=now.total
        )
        bar.update(outer, visible=False)
        try:
            yield meter
        finally:
            bar.remove_task(own)
            bar.update(outer, visible=True)
