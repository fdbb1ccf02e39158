"""One table version, whichever engine holds it, and what has been learnt of it so far."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from cbir_spark.engines.choice import as_frame
from cbir_spark.engines.interface import Engine
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.snapshot import Scope, Snapshot
from cbir_spark.errors import CbirError
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.features.region_statistics import PACKING
from cbir_spark.files import paths
from cbir_spark.files.filesystems import Storage
from cbir_spark.methods.method import Method, Sample, Scorer
from cbir_spark.options import as_list
from cbir_spark.progress import Progress
from cbir_spark.table import schema

_ABSENT_SHOWN = 5
_OF_A_FAILURE = "path", "size", "modified", "content_hash", "reason"

Sets: TypeAlias = tuple[FeatureSet, ...]


@dataclass
class IndexView:
    engine: Engine
    collection: Collection
    progress: Progress
    draw_sample: Callable[[Collection, list[str]], Sample]  # It must leave copies out.
    may_store: bool = False  # Whether the pairs that are found may be stored beside the table.
    remembered: dict[str, pa.Table] = field(default_factory=dict)  # Pairs that were not stored.
    _samples: dict[Sets, Sample] = field(default_factory=dict)
    _scorers: dict[Method, Scorer] = field(default_factory=dict)

    @property
    def snapshot(self) -> Snapshot:
        return self.collection.snapshot

    @property
    def storage(self) -> Storage:
        return self.engine.storage

    def sample(self, method: Method) -> Sample:
        if (sets := method.feature_sets) not in self._samples:
            self.snapshot.check_holds(sets)
            self._samples[sets] = self.draw_sample(self.collection, _sampled(sets))
        return self._samples[sets]

    def reading_ahead(self, sets: Sets) -> AbstractContextManager[object]:
        """Within this, the first search by these sets may read what it is about to need."""
        is_first = sets not in self._samples and all(one.is_default for one in sets)
        columns = ["content_hash", "packed", *_sampled(sets)]
        return self.collection.reading_ahead(columns) if is_first else nullcontext()

    def scorer(self, method: Method) -> Scorer:
        if method not in self._scorers:
            self._scorers[method] = method.fit(self.sample(method))
        return self._scorers[method]

    def within(self, where: Any) -> "IndexView":
        """Return a view in which the index holds only the images that pass a filter."""
        return IndexView(self.engine, self.narrowed(where), self.progress, self.draw_sample)

    def narrowed(self, where: Any) -> Collection:
        """Return the images that pass a filter: a condition, or a list or table of paths."""
        if where is None:
            return self.collection
        if isinstance(where, Collection):
            return where
        if _is_condition(where):
            return self.collection.where(where)
        listed = _listed_paths(where)
        narrowed = self.collection.only("path", [path for each in listed for path in each])
        held = set(narrowed.rows(["path"])["path"])
        if absent := [each[0] for each in listed if held.isdisjoint(each)]:
            self.progress(
                f"{len(absent):,} of the filter's {len(listed):,} paths are not in the index: "
                f"{', '.join(absent[:_ABSENT_SHOWN])}"
            )
        return narrowed

    def failed_files(self, where: Any) -> pd.DataFrame:
        """Return what is known of the failed files that pass a filter, with their `reason`."""
        faulty = self.snapshot.read([*_OF_A_FAILURE, "status"], scope=Scope.FAULTY)
        faulty = faulty.to_pandas(timestamp_as_object=True)  # Before pandas 2, times end in 2262.
        failed: pd.DataFrame = faulty[faulty.pop("status") == schema.FAILED]
        if where is None or failed.empty:
            return failed
        if _is_condition(where):
            table = self.engine.table(self.snapshot.location)
            chosen = table.paths_where(where, self.snapshot.version, Scope.FAULTY)
        else:
            chosen = [path for each in _listed_paths(where) for path in each]
        return failed[failed["path"].isin(chosen)]


def _sampled(sets: Sets) -> list[str]:
    return [name for one in sets for name in one.fields if name not in PACKING.parts]


def _is_condition(where: Any) -> bool:
    return isinstance(where, str) or hasattr(type(where), "isNull")


def _listed_paths(where: Any) -> list[tuple[str, ...]]:
    """Return, for each path, the ways in which the index may spell it."""
    if (frame := as_frame(where)) is None:
        return [paths.spellings(path) for path in as_list(where)]
    if "path" not in frame.columns:
        raise CbirError("A DataFrame filter needs a column `path`.")
    rows = frame.rows([frame.columns.index("path")])
    return [tuple(paths.readings(str(path))) for (path,) in rows if not pd.isna(path)]
