"""Remembering what each stage of a search for copies has found, by exactly what it was given.

The search itself is always the same. A stage's result is reused only for the same contents and the
same code, so the outcome equals that of a fresh search, whatever was stored before.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from importlib.resources import files
from importlib.resources.abc import Traversable

import numpy as np
import pandas as pd
import pyarrow as pa

from cbir_spark.engines.snapshot import Scope
from cbir_spark.errors import Cause, CbirError
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.search.index_view import IndexView
from cbir_spark.table import migrations, stored_pairs

# A result is about one or two pictures, by their content hashes. `inputs` is a digest of the rest.
_KEY = ["first", "second", "inputs"]
_CODE, _INPUTS = b"code", b"inputs"


class Provisional(bytes):
    """A result that is not remembered, because a file could not be read for it."""


def digest_of(*parts: Iterable[object]) -> str:
    return hashlib.sha256("\1".join("\0".join(map(str, one)) for one in parts).encode()).hexdigest()


class Memo:
    """The results of one index, or with no view those of one search."""

    def __init__(self, view: IndexView | None = None) -> None:
        self._view = view
        self._found: dict[str, pa.Table] = {}  # By stage, until they are saved.

    def last(self, stage: str) -> pd.DataFrame | None:
        """Return the stage's latest rows, whatever they were computed from."""
        return None if (rows := self._read(stage)) is None else rows.to_pandas()

    def keep(self, stage: str, rows: pd.DataFrame, inputs: str = "") -> None:
        stamps = {_CODE: _code_digest(), _INPUTS: inputs}
        table = pa.Table.from_pandas(rows, preserve_index=False)
        self._found[stage] = table.replace_schema_metadata(stamps)

    def whole(self, stage: str, inputs: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """Return the stage's rows for these inputs. Only the latest are remembered."""
        stored = self._read(stage)
        if stored is not None and stored.schema.metadata[_INPUTS].decode() == inputs:
            rows: pd.DataFrame = stored.to_pandas()
        else:
            self.keep(stage, rows := compute(), inputs)
        return rows

    def each(
        self, stage: str, asked: pd.DataFrame, compute: Callable[[pd.DataFrame], Sequence[bytes]]
    ) -> list[bytes]:
        """Return a result for each row of `first`, `second` and perhaps `inputs`.

        `compute` gets the rows that have none yet.
        """
        if asked.empty:
            return []
        keys = asked.reindex(columns=_KEY, fill_value="")
        if (stored := self.last(stage)) is None:
            stored = keys.head(0).assign(result=b"")
        results = keys.merge(stored, "left", _KEY)["result"].to_numpy(object)
        if len(missing := np.flatnonzero(pd.isna(results))):
            results[missing] = pd.Series(compute(asked.iloc[missing]), dtype=object)
            lasting = missing[[not isinstance(one, Provisional) for one in results[missing]]]
            rows = pd.concat([keys.iloc[lasting].assign(result=results[lasting]), stored])
            self.keep(stage, self._still_indexed(rows.drop_duplicates(_KEY[:2])))
        return list(results)

    def save(self) -> None:
        """Store what is new beside the table. Where that cannot be, it lasts with the reader."""
        if not (self._view and self._found) or self._is_being_upgraded(self._view):
            return
        view, folder = self._view, self._folder
        view.remembered.update(self._found)
        if not (folder and view.may_store):
            return
        with suppress(OSError, CbirError):  # The user may have no right to write there.
            try:
                for stage, rows in self._found.items():
                    stored_pairs.write(folder, view.storage, stage, rows)
                    view.remembered.pop(stage, None)
            finally:
                if self._may_hold_excluded(view):
                    stored_pairs.delete(folder, view.storage)

    def _read(self, stage: str) -> pa.Table | None:
        if stage in self._found or not self._view:
            return self._found.get(stage)
        rows = self._view.remembered.get(stage)
        if rows is None and self._folder:
            rows = stored_pairs.read(self._folder, self._view.storage, stage)
        stamps = (rows is not None and rows.schema.metadata) or {}
        return rows if stamps.get(_CODE) == _code_digest() and _INPUTS in stamps else None

    @cached_property
    def _folder(self) -> str | None:
        assert self._view
        snapshot = self._view.snapshot
        return self._view.engine.table(snapshot.location).listable_folder(snapshot.detail)

    def _still_indexed(self, rows: pd.DataFrame) -> pd.DataFrame:
        if not self._view:
            return rows
        return rows[rows["first"].isin(self._indexed) & rows["second"].isin(self._indexed)]

    @cached_property
    def _indexed(self) -> pd.Index:
        assert self._view
        return pd.Index(self._view.collection.rows(["content_hash"])["content_hash"])

    @staticmethod
    def _may_hold_excluded(view: IndexView) -> bool:
        """Say whether a run may have erased images since this version. A later one erases these."""
        if view.snapshot.is_latest():
            return False
        with suppress(CbirError):
            latest = view.engine.table(view.snapshot.location).snapshot()
            excludes = Exclusions.stored(latest.detail.properties).anchors
            return bool(excludes) and latest.version != view.snapshot.version
        return True

    @staticmethod
    def _is_being_upgraded(view: IndexView) -> bool:
        """Say whether some images are to be read again, which may give them other thumbnails."""
        causes = view.snapshot.read(["cause"], scope=Scope.FAULTY)["cause"].to_pylist()
        return view.snapshot.format < migrations.FORMAT or Cause.READ_AGAIN in causes


@cache
def _code_digest() -> bytes:
    """Return a digest of the package's source, since other code might find other pairs."""

    def sources(folder: Traversable) -> Iterator[bytes]:
        for entry in sorted(folder.iterdir(), key=lambda one: one.name):
            if entry.name.endswith(".py"):
                yield entry.read_bytes()
            elif entry.is_dir():
                yield from sources(entry)

    return hashlib.sha256(b"".join(sources(files("cbir_spark")))).hexdigest().encode()
