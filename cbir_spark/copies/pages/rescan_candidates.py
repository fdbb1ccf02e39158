"""Proposing other scans of a page by its ink. The stored statistics mostly show the scanner."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.arrays import Floats, Rows, count, take
from cbir_spark.copies.candidates.inverted_file import approximately_nearest
from cbir_spark.copies.candidates.nearest_neighbours import nearest
from cbir_spark.copies.memo import Memo
from cbir_spark.copies.pages import ink_layout
from cbir_spark.copies.pages.ink_layout import InkLayout
from cbir_spark.engines.scan import Collection, Scan
from cbir_spark.imaging.filters import one_thread
from cbir_spark.progress import Progress, metered

_TARGETS = 1000  # For each page that is looked up, the thumbnails of so many others are decoded.
_NEAREST, _FURTHEST = 6, 0.4  # The second is a squared distance: a correlation of 0.8.
_FEW_PAIRS = 300  # So many are aligned however far apart.


class Pages(NamedTuple):
    hashes: np.ndarray
    signatures: Floats  # (page, turn, value)

    @classmethod
    def of(cls, rows: Rows) -> "Pages":
        """Return the pages among rows that have a layout and ink_layout.COLUMNS."""
        return cls._found(_InkScan().run([take(rows, ink_layout.may_be_paper(rows["layout"]))]))

    @classmethod
    def among(
        cls, collection: Collection, hashes: Iterable[str], memo: Memo, progress: Progress
    ) -> "Pages":
        def trace(new: pd.DataFrame) -> list[bytes]:
            with metered(progress, "Traced the ink of", len(new), "pages") as meter:
                found = collection.only("content_hash", new["first"]).sweep(_InkScan(), meter)
            return list(map(dict(found.to_numpy()).__getitem__, new["first"]))

        wanted = sorted(hashes)
        traced = memo.each("ink", pd.DataFrame({"first": wanted, "second": wanted}), trace)
        return cls._found(pd.DataFrame({"content_hash": wanted, "signatures": traced}))

    @classmethod
    def _found(cls, found: pd.DataFrame) -> "Pages":
        found = found[found["signatures"].astype(bool)]
        found = found.drop_duplicates("content_hash").sort_values("content_hash")
        values = np.frombuffer(b"".join(found["signatures"]), np.float32)
        return cls(found["content_hash"].to_numpy(), values.reshape(-1, *ink_layout.SIGNATURES))

    def pairs_with(self, targets: "Pages") -> list[tuple[str, str]]:
        """Pair each page with the targets whose ink lies most like its own, however turned."""
        if not (len(self.hashes) and len(targets.hashes)):
            return []
        turns, length = targets.signatures.shape[1:]
        offered = targets.signatures.reshape(-1, length)
        own, found, distance = approximately_nearest(self.signatures[:, 0], offered, _NEAREST + 1)
        ends = self.hashes[own], targets.hashes[found // turns]
        is_near = (distance <= _FURTHEST) | (len(distance) <= _FEW_PAIRS)
        is_wanted = is_near & (ends[0] != ends[1])
        return sorted(set(zip(ends[0][is_wanted], ends[1][is_wanted], strict=True)))


def papers(collection: Collection) -> pd.Series:
    """Return the stored layout of each picture that may be a sheet of paper, by content hash."""
    found = collection.scan(_PaperScan()).drop_duplicates("content_hash")
    return found.set_index("content_hash")["layout"].sort_index()


def around(layouts: Floats, targets: pd.Series) -> list[str]:
    """Return those of some `papers` that are nearest to any of the layouts."""
    if len(targets) <= _TARGETS * len(layouts):
        return targets.index.tolist()
    both = (some.reshape(len(some), -1) for some in (layouts, np.array(targets.tolist())))
    asked, offered = (some - some.mean(axis=1, keepdims=True) for some in both)
    return list(targets.index[np.unique(nearest(asked, offered, _TARGETS)[1])])


class _PaperScan(Scan):
    columns = ("path", "content_hash", "layout")
    is_brief = is_large = True
    preparation = "papers"

    def prepare(self, rows: Rows) -> Rows:
        return take(rows, ink_layout.may_be_paper(rows["layout"]))

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        each = (zip(rows["content_hash"], rows["layout"], strict=True) for rows in batches)
        return pd.DataFrame(chain.from_iterable(each), columns=["content_hash", "layout"])


class _InkScan(Scan):
    """Its rows have a content hash, and the bytes of the `signatures`, which only a page has."""

    columns = ("path", *ink_layout.COLUMNS)

    @one_thread()
    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        records = (take(rows, row) for rows in batches for row in range(count(rows)))
        layouts = ((one["content_hash"], InkLayout.of(one)) for one in records)
        found = [(digest, one.signatures.tobytes() if one else b"") for digest, one in layouts]
        return pd.DataFrame(found, columns=["content_hash", "signatures"], dtype=object)
