"""Following an index. A request works on one version, while the next is loaded beside it."""

import copy
import gc
import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self, TypeVar

import pandas as pd
from PIL import Image

from cbir_spark.api.reader import Reader
from cbir_spark.engines.choice import engine_for
from cbir_spark.engines.pool import release_memory
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.errors import CbirError, DamagedIndexError, VersionGoneError
from cbir_spark.evaluation.labelled import read_labels, read_splits
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.indexing.queries import Indexed
from cbir_spark.progress import Progress
from cbir_spark.server.catalogue import Catalogue
from cbir_spark.server.options import ServeOptions

_SECONDS_BETWEEN_LOOKS = {True: 0.25, False: 5}  # By whether the table is local.
_TRIES = 5

Found = TypeVar("Found")
Use = tuple[tuple[str, Any], ...]  # The options that decide what a search needs in memory.


class Served(Reader):
    """The version that was the latest when this was made."""

    catalogue: Catalogue

    def __init__(self, location: str, progress: Progress) -> None:
        self.opened_at = time.monotonic()
        super().__init__(engine_for(None), location, None, progress)
        self.view = self._refreshed()
        self._pinned = self.view.snapshot.version

    def reporting_to(self, progress: Progress) -> Self:
        """Return the same version, with all that it has in memory, for one piece of work."""
        other = copy.copy(self)
        other._progress = progress
        other._opened = other.view = replace(self.view, progress=progress)
        return other

    def latest(self) -> Snapshot:
        """Return the table's latest version, which may not be served yet."""
        return self.view.snapshot if self.view.snapshot.is_latest() else self._table.snapshot()

    def holds(self, feature_sets: Iterable[FeatureSet]) -> bool:
        with suppress(CbirError):
            self.view.snapshot.check_holds(feature_sets)
            return True
        return False


class Following:
    def __init__(self, location: str, options: ServeOptions, progress: Progress) -> None:
        self._location, self._options, self._progress = location, options, progress
        self._swapping, self._catching_up = threading.Lock(), threading.Lock()
        self.uses: set[Use] = {()}  # The next version is made ready for these searches.
        self.on_exclusion: Callable[[], None] = lambda: None
        self.current = first = Served(location, progress)
        first.catalogue = Catalogue(first.view.snapshot, *self._labels_and_splits(first))

    def start(self) -> None:
        threading.Thread(target=self._follow, daemon=True).start()

    def call(self, work: Callable[[Served], Found]) -> Found:
        """Do all of the work on one version. If its files are deleted meanwhile, take the next."""
        for tries_left in reversed(range(_TRIES)):
            served = self.current
            try:
                return work(served)
            except (VersionGoneError, DamagedIndexError):
                if not tries_left or served.view.snapshot.is_latest():
                    raise
            with self._catching_up, suppress(VersionGoneError):
                if self.current is served:
                    self._install(self._latest())
        raise AssertionError

    def _follow(self) -> None:
        self._warm(self.current)
        trouble = ""
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS[self.current.view.snapshot.location.is_local])
            try:
                if not self.current.view.snapshot.is_latest():
                    self._advance()
                    # The last version's memory would otherwise wait for a full collection.
                    gc.collect()
                    release_memory()
                trouble = ""
            except VersionGoneError:  # A later one has replaced it already.
                continue
            except (CbirError, OSError) as error:
                if trouble != (trouble := str(error)):
                    self._progress(f"Still serving version {self.current.version}. {error}")
            except Exception:
                logging.getLogger(__name__).exception("The next version could not be loaded")
                time.sleep(_SECONDS_BETWEEN_LOOKS[False])

    def _advance(self) -> None:
        if not self._excludes_more(following := self._latest()):
            self._warm(following)
        self._install(following)

    def _latest(self) -> Served:
        served = Served(self._location, self._progress)
        try:
            given = self._labels_and_splits(served.reporting_to(lambda line: None))
        except (VersionGoneError, DamagedIndexError):
            raise
        except CbirError as error:  # That must not keep a removed image on show.
            self._progress(f"Version {served.version} is served with no labels or splits. {error}")
            given = pd.Series(dtype=object), pd.Series(dtype=object)
        served.catalogue = Catalogue(served.view.snapshot, *given)
        return served

    def _labels_and_splits(self, served: Served) -> tuple[pd.Series | None, pd.Series | None]:
        source, splits = self._options.labels, read_splits(served.view, self._options.splits)
        if source in (None, "folder"):
            return None, splits
        return read_labels(served.view, source, needed=False).by_path, splits

    def _install(self, following: Served) -> None:
        with self._swapping:
            if following.opened_at > self.current.opened_at:
                has_excluded, self.current = self._excludes_more(following), following
                if has_excluded:
                    self.on_exclusion()

    def _excludes_more(self, following: Served) -> bool:
        exclusions = Exclusions.stored(following.view.snapshot.detail.properties)
        if not exclusions.anchors:
            return False
        before = self.current.catalogue.paths
        left = before[following.catalogue.paths.get_indexer(before) < 0]
        return bool(exclusions.names(left.tolist(), None).any())

    def _warm(self, served: Served) -> None:
        """Load what searches need. Whatever stops one is reported to whoever next asks for it."""
        quiet = served.reporting_to(lambda line: None)
        for use in list(self.uses):
            options = dict(use)
            asked = (
                list(map(Indexed, served.catalogue.paths[:1]))
                if use
                else Image.radial_gradient("L")
            )
            with suppress(CbirError):
                quiet.search(None if "text" in options else asked, top=1, **options)
