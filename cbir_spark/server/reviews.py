"""Finding what there is to review. It takes long, so it runs in the background, one at a time."""

import logging
import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from cbir_spark.advice import ON_COMMAND_LINE
from cbir_spark.api.reviews import Reviewed, contents_of
from cbir_spark.curation.finding import Finding
from cbir_spark.errors import CbirError
from cbir_spark.methods import embedding
from cbir_spark.report.items import Contents
from cbir_spark.server.catalogue import Marks
from cbir_spark.server.options import ServeOptions
from cbir_spark.server.versions import Following, Served

_OF_LABELS = Finding.LABEL_DOUBTFUL, Finding.LABEL_CONFLICT
_BY_FOLDER = "Each image's folder is taken as its label, since the server was given no --labels"


class Review(StrEnum):
    DUPLICATES = "duplicates"
    FINDINGS = "findings"
    LABELS = "labels"
    LEAKS = "leaks"


# The findings that each review gives to the filter. An unreadable file is no image.
_KINDS: dict[Review, Sequence[str]] = {
    Review.DUPLICATES: ("duplicate", "can be deleted"),
    Review.FINDINGS: [one for one in Finding if one not in (*_OF_LABELS, Finding.UNREADABLE)],
    Review.LABELS: _OF_LABELS,
    Review.LEAKS: ("leak",),
}


@dataclass(frozen=True, eq=False)
class Found:
    version: int
    rows: pd.DataFrame
    summary: str
    contents: Contents
    name: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass
class Run:
    started: float = field(default_factory=time.monotonic)
    progress: str = "Waiting for another review"
    found: Found | None = None
    error: str | None = None

    @property
    def state(self) -> str:
        return "failed" if self.error else "done" if self.found else "running"

    def report(self, line: str) -> None:
        self.progress = line


class Reviews:
    def __init__(self, following: Following, options: ServeOptions) -> None:
        self._following, self._options = following, options
        self._runs: dict[Review, Run] = {}
        self._starting, self._working = threading.Lock(), threading.Lock()
        self._marks: tuple[object, Marks] = None, {}
        following.on_exclusion = self._forget

    def start(self, review: Review, again: bool) -> None:
        """Start a review, unless it is running, or is done and not wanted `again`."""
        with self._starting:
            state = self._runs[review].state if review in self._runs else "failed"
            if state == "failed" or (state == "done" and again):
                self._runs[review] = run = Run()
                threading.Thread(target=self._carry_out, args=(review, run), daemon=True).start()

    def describe(self, review: Review) -> dict[str, Any]:
        if (run := self._runs.get(review)) is None:
            return {"state": "not_started"}
        if found := run.found:
            is_current = found.version == self._following.current.version
            facts = {"version": found.version, "is_current": is_current, "summary": found.summary}
            return {"state": "done", "name": found.name, **facts}
        if run.error:
            return {"state": "failed", "message": run.error}
        seconds = round(time.monotonic() - run.started)
        return {"state": "running", "progress": run.progress, "seconds": seconds}

    def found(self, review: Review) -> Found | None:
        run = self._runs.get(review)
        return run.found if run else None

    def contents(self, review: Review, found: Found) -> Contents:
        """Once the duplicates are known, their verdicts and groups hold in other reviews too."""
        groups = self.found(Review.DUPLICATES)
        if groups is None or review == Review.DUPLICATES:
            return found.contents
        facts = {**groups.contents.facts, **found.contents.facts}
        return replace(found.contents, facts=facts, beside=groups.contents.items)

    def marks(self, served: Served) -> Marks:
        """Return which of a version's images have each finding that is known so far."""
        done = {review: found for review in Review if (found := self.found(review))}
        key, (known, marks) = (served.opened_at, *(one.name for one in done.values())), self._marks
        if known != key:
            marks = _marks(done, served.catalogue.paths)
            self._marks = key, marks
        return marks

    def _forget(self) -> None:
        """The results name images that have been excluded since."""
        self._runs = {}

    def _carry_out(self, review: Review, run: Run) -> None:
        ON_COMMAND_LINE.set(True)  # A review's options are those of `cbir serve`.
        try:
            with self._working:
                run.report("Starting")
                run.found = self._following.call(
                    lambda served: self._find(review, served.reporting_to(run.report))
                )
        except (CbirError, OSError) as error:
            run.error = str(error)
        except Exception:
            logging.getLogger(__name__).exception(f"The review of {review} failed")
            run.error = "It failed. The server's standard error says how."

    def _find(self, review: Review, served: Served) -> Found:
        labels, method = self._options.labels, voting_method(served)
        result: Reviewed
        match review:
            case Review.DUPLICATES:
                result = served.duplicates(labels=labels, method=method if labels else None)
            case Review.FINDINGS:
                result = served.audit()
            case Review.LABELS:
                result = served.audit(labels=labels or "folder", method=method).only(_OF_LABELS)
            case Review.LEAKS:
                result = served.leaks(splits=self._options.splits)
        contents = contents_of(result)
        if review == Review.LABELS and labels is None:
            contents = replace(contents, notes=[*contents.notes, _BY_FOLDER])
        return Found(served.version, result.to_pandas(), result.summary, contents)


def voting_method(served: Served) -> str | None:
    """Labels mostly say what a picture shows, so embeddings vote where there are any."""
    return embedding.METHOD.name if served.holds(embedding.METHOD.feature_sets) else None


def _marks(done: dict[Review, Found], paths: pd.Index) -> Marks:
    named: dict[str, list[str]] = {kind: [] for review in done for kind in _KINDS[review]}
    for review, found in done.items():
        for entry in (entry for item in found.contents.items for entry in item.entries):
            as_copy = _KINDS[review][:1] if entry.keep else _KINDS[review]
            own = {Review.DUPLICATES: as_copy, Review.LEAKS: _KINDS[review]}
            for kind in named.keys() & own.get(review, entry.kinds):
                named[kind].append(entry.file.path)
    return {kind: np.asarray(paths.isin(some)) for kind, some in named.items()}
