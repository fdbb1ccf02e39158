"""Finding two scans of one page, which thumbnails can only propose and the files must confirm."""

import struct
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows, count, in_runs, take
from cbir_spark.copies.copy_match import CopyMatch, Shape
from cbir_spark.copies.copy_search import Copy
from cbir_spark.copies.inspection import Originals
from cbir_spark.copies.memo import Memo, Provisional
from cbir_spark.copies.pages import ink_layout, rescan_candidates
from cbir_spark.copies.pages.ink_layout import InkLayout
from cbir_spark.copies.pages.proofreading import proofread
from cbir_spark.copies.pages.rescan_candidates import Pages
from cbir_spark.copies.pairs import ENDS, Scope, among, in_order, without
from cbir_spark.copies.verification.thumbnails import Record, verify
from cbir_spark.copies.workers import Workers
from cbir_spark.engines.scan import Collection
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging.filters import one_thread
from cbir_spark.progress import Progress, metered

# Each page's best pair is read, if that is within a conflict that nine in ten rescans stay under,
# and half of a template's pages exceed. The next best pairs make up a least number of readings.
_READINGS, _MOST_CONFLICT = 100, 24
_UNMOVED = 0.002  # Of a picture's side.
_FIT = struct.Struct("<d2q4d2q4d")  # A conflict and two shapes, which a packed match follows.


class _File(NamedTuple):
    path: str
    content_hash: str


def rescans(
    scope: Scope, paths: pd.Series, known: pd.DataFrame, workers: Workers, progress: Progress
) -> pd.DataFrame:
    """Return the scope's confirmed pairs of pages, but for the `known` pairs.

    `paths` names a file for each content hash.
    """
    propose = partial(_proposed, scope, workers.memo, progress)
    pairs = without(workers.memo.whole(scope.named("pages"), scope.digest, propose), known)
    pairs = _likeliest(workers.map_pairs("Aligned", _aligned, among(pairs, paths.index), progress))

    def proofread_all(new: pd.DataFrame) -> list[bytes]:
        found = [
            (_File(paths[one], one), _File(paths[other], other), _unpacked(fit)[1])
            for one, other, fit in new.values
        ]
        with metered(progress, "Proofread", len(found), "pairs of pages") as meter:
            return workers.map_files(_confirmed, found, meter)

    matches = pd.Series(workers.memo.each("proofread", pairs, proofread_all), pairs.index, object)
    return pairs.assign(match=matches)[matches.astype(bool)]


def _proposed(scope: Scope, memo: Memo, progress: Progress) -> pd.DataFrame:
    asked, hashes, targets, *_ = scope
    papers = rescan_candidates.papers(asked)
    wanted = papers[papers.index.isin(hashes)]
    pages = Pages.among(asked, wanted.index, memo, progress)
    others = pages
    if len(pages.hashes) and (targets is not asked or len(wanted) < len(papers)):
        papers = papers if targets is asked else rescan_candidates.papers(targets)
        near = rescan_candidates.around(np.array(wanted[pages.hashes].tolist()), papers)
        others = Pages.among(targets, near, memo, progress)
    return in_order(set(pages.pairs_with(others)))


def _packed(conflict: float, match: CopyMatch) -> bytes:
    shapes = [(one.width, one.height, *one.content_box) for one in match.shapes]
    return _FIT.pack(conflict, *shapes[0], *shapes[1]) + match.packed()


def _unpacked(fit: bytes) -> tuple[float, CopyMatch]:
    conflict, *numbers = _FIT.unpack_from(fit)
    one, other = (Shape(width, height, tuple(box)) for width, height, *box in in_runs(numbers, 6))
    return conflict, CopyMatch.unpacked(fit[_FIT.size :], (one, other))


@one_thread()
def _aligned(sides: Sequence[Rows]) -> list[bytes | None]:
    """Return what ink_layout.aligned does for each pair, packed."""
    layouts: dict[str, InkLayout | None] = {}
    found = []
    for row in range(count(sides[0])):
        ends: list[Record] = [take(side, row) for side in sides]
        for end in ends:
            if end["content_hash"] not in layouts:
                layouts[end["content_hash"]] = InkLayout.of(end)
        fit = ink_layout.aligned(*(layouts[end["content_hash"]] for end in ends))
        # The digital pages of one template lie exactly on each other, and are known already.
        is_new = fit is not None and (_has_moved(fit[1]) or not verify(ends[0], ends[1]))
        found.append(_packed(*fit) if fit and is_new else None)
    return found


def _has_moved(match: CopyMatch) -> bool:
    start, end = (np.diag([shape.width, shape.height, 1]) for shape in match.shapes)
    return bool(abs(np.linalg.inv(end) @ match.alignment @ start - np.eye(3)).max() > _UNMOVED)


def _likeliest(pairs: pd.DataFrame) -> pd.DataFrame:
    """Choose the pairs to read, in order."""
    pairs = pairs.sort_values(ENDS, ignore_index=True)
    conflicts = pd.Series([_unpacked(fit)[0] for fit in pairs["match"]], dtype=float)
    conflicts = conflicts.sort_values(kind="stable")
    ends = pairs.loc[conflicts.index[conflicts <= _MOST_CONFLICT], ENDS].stack()
    best = set(ends.drop_duplicates().index.get_level_values(0))
    rest = [row for row in conflicts.index if row not in best]
    return pairs.loc[sorted([*best, *rest[: max(_READINGS - len(best), 0)]])]


def _confirmed(pairs: Sequence[tuple[_File, _File, CopyMatch]], storage: Storage) -> list[bytes]:
    originals, found = Originals(storage), []
    for *files, rough in pairs:
        read = proofread(rough, *(partial(originals.open, *file) for file in files))
        result = read.match.packed() if read.is_copy else b""
        found.append(Provisional(result) if any(map(originals.has_failed, files)) else result)
    return found


def rough_copies(targets: Collection, queries: Rows, progress: Progress) -> Iterator[Copy]:
    """Yield the targets that may be other scans of the queries, as rough matches."""
    pages = Pages.of(queries)
    if not len(pages.hashes):
        return
    layouts = queries["layout"][pd.Index(queries["content_hash"]).isin(pages.hashes)]
    near = rescan_candidates.around(layouts, rescan_candidates.papers(targets))
    pairs = pd.DataFrame(
        pages.pairs_with(Pages.among(targets, near, Memo(), progress)), columns=ENDS
    )
    if pairs.empty:
        return
    stored = targets.only("content_hash", pairs["second"]).rows(("path", *ink_layout.COLUMNS))
    rows = pd.DataFrame({"second": stored["content_hash"]}).reset_index(names="row")
    asked = pd.DataFrame({"first": queries["content_hash"]}).reset_index(names="query")
    for query, row in pairs.merge(asked).merge(rows)[["query", "row"]].to_numpy().tolist():
        if match := ink_layout.align(take(queries, query), take(stored, row)):
            yield Copy(query, stored["path"][row], stored["content_hash"][row], match)
