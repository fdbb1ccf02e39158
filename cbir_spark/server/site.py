"""What the routes share: the index, the reviews, the decisions, and the limits on work at once."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import Depends, Request

from cbir_spark.advice import COMMANDS_IN_SHELL, ON_COMMAND_LINE, flag, option
from cbir_spark.engines.pool import count_cores
from cbir_spark.errors import CbirError
from cbir_spark.files import paths
from cbir_spark.progress import Progress
from cbir_spark.server import searches
from cbir_spark.server.ledger import Ledger
from cbir_spark.server.options import ServeOptions
from cbir_spark.server.refusals import Cause, RefusedError
from cbir_spark.server.reviews import Reviews, voting_method
from cbir_spark.server.versions import Following, Served
from cbir_spark.table.location import Location

MOST_SEARCHES = 16  # That run or wait at once.

Found = TypeVar("Found")


class Site:
    def __init__(self, location: str, options: ServeOptions, progress: Progress) -> None:
        self.location, self.options = Location.parse(location), options
        self.name = self.location.text.rstrip("/").rpartition("/")[2]
        self.ledger = Ledger(Path(options.decisions or f"{self.name}-decisions.csv"))
        if paths.is_within(paths.canonical(self.ledger.file), self.location.text):
            raise CbirError(
                f"The index's folder is Delta's own: give {option('decisions')} a file outside it."
            )
        self.following = Following(location, options, progress)
        self.ledger.state(self.following.current)  # A faulty file is reported before any review.
        self.reviews = Reviews(self.following, options)
        # More threads than cores would only hold more pictures in memory. Each kind of work has its
        # own, so that slow searches hold up no picture.
        self._for_searches, self._for_pictures = (
            anyio.CapacityLimiter(count_cores()) for _ in "ab"
        )
        self._searches = 0

    async def call(self, work: Callable[[Served], Found], limiter: Any = None) -> Found:
        """Do the work on one version, in a thread."""
        ON_COMMAND_LINE.set(False)
        COMMANDS_IN_SHELL.set(True)
        return await anyio.to_thread.run_sync(partial(self.following.call, work), limiter=limiter)

    async def decoding(self, work: Callable[[Served], Found]) -> Found:
        return await self.call(work, self._for_pictures)

    async def searching(self, request: Request, work: Callable[[Served, bytes], Found]) -> Found:
        """Call `work` with the request's body, which is not read unless there is room."""
        if self._searches >= MOST_SEARCHES:
            raise RefusedError(Cause.BUSY, f"{MOST_SEARCHES} searches are under way: try again.")
        self._searches += 1
        try:
            upload = await request.body()
            return await self.call(lambda served: work(served, upload), self._for_searches)
        finally:
            self._searches -= 1

    async def search(self, request: Request, asked: Any, shown: Callable[..., Found]) -> Found:
        """Return what `shown` makes of the hits, and of the remarks that the search made."""

        def work(served: Served, upload: bytes) -> Found:
            marks, notes = self.reviews.marks(served), list[str]()
            hits = searches.search(served.reporting_to(notes.append), asked, upload, marks)
            self.following.uses.add(searches.use_of(asked))
            return shown(hits, notes)

        return await self.searching(request, work)

    def export_command(self, served: Served, has_decisions: bool, relabels: bool) -> str:
        """Return the command that applies the decisions, from any folder."""
        labels = self.options.labels or ("folder" if relabels else None)
        flags = {
            "index": self.location.text,
            "decisions": self.ledger.file if has_decisions else None,
            "labels": _from_anywhere(labels),
            "method": labels and voting_method(served),
            "splits": _from_anywhere(self.options.splits),
            "to": "clean" if served.catalogue.has_files else "clean.csv",  # That is a manifest.
        }
        return " ".join(["cbir export", *(flag(*given) for given in flags.items() if given[1])])


def _from_anywhere(source: str | None) -> str | None:
    return (
        os.path.abspath(source)
        if source and source != "folder" and os.path.exists(source)
        else source
    )


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


Here = Annotated[Site, Depends(_site)]
