"""Finding the copies of query images in an index, in two scans: propose, then verify."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.arrays import Floats, Rows, count, joined_as_they_come, ranks, take
from cbir_spark.copies.candidates import coarse_correlation, signatures
from cbir_spark.copies.candidates.coarse_correlation import Fit
from cbir_spark.copies.candidates.nearest_neighbours import nearest
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.memo import Memo
from cbir_spark.copies.thresholds import (
    MIN_COARSE_CORRELATION,
    MIN_COARSE_CORRELATION_IF_NEAR,
    SAME_LAYOUT,
)
from cbir_spark.copies.verification import rough_match
from cbir_spark.engines.scan import FEW_QUERIES, Collection, Scan

QUERY_COLUMNS = tuple(dict.fromkeys(signatures.COLUMNS + rough_match.COLUMNS))

_BREADTH = 2  # Times the usual number of candidates: a search can afford more than a full sweep.
_WIDENING = 8
_DESCRIBED_AT_ONCE = 1000  # Their arrays then stay in the processor's cache.
_NEAREST = signatures.PAIRS_PER_IMAGE  # One may be the query itself.
_SAME_LAYOUT_DISTANCE = 2 * (1 - SAME_LAYOUT)  # Squared, between two spectra of unit length.
_LISTED = {
    "query": int,
    "content_hash": object,
    "order": int,
    "perceptual_hash": int,
    "distance": float,
}


_Confirmed = set[tuple[int, str]]  # A query's position, and its copy's content hash.


class Copy(NamedTuple):
    query: int  # Its position.
    path: str
    content_hash: str
    match: CopyMatch


def find_copies(collection: Collection, queries: Rows) -> list[Copy]:
    """Return every match, rough ones too."""
    queries = {name: queries[name] for name in QUERY_COLUMNS}
    copies: list[Copy] = []

    def confirm(untried: pd.DataFrame) -> _Confirmed:
        copies.extend(found := _verified(collection, queries, untried))
        return _confirmed(found)

    _widening(collection, queries, confirm)
    return copies


def copies_around(collection: Collection, queries: Rows, memo: Memo) -> list[tuple[str, str]]:
    """Return the same, but for rough matches, as pairs of content hashes."""
    hashes = queries["content_hash"]

    def compute(new: pd.DataFrame) -> list[bytes]:
        pairs = new[["query", "content_hash"]]
        confirmed = _confirmed(_verified(collection, queries, pairs))
        return [b"copy" * (pair in confirmed) for pair in pairs.itertuples(index=False)]

    def confirm(untried: pd.DataFrame) -> _Confirmed:
        asked = untried.assign(
            first=hashes[untried["query"].to_numpy(int)], second=untried["content_hash"]
        )
        are_copies = np.array(list(map(bool, memo.each("around", asked, compute))))
        return set(zip(*untried[are_copies].to_numpy().T, strict=True))

    return [(hashes[query], digest) for query, digest in _widening(collection, queries, confirm)]


def _verified(collection: Collection, queries: Rows, pairs: pd.DataFrame) -> list[Copy]:
    targets = collection.only("content_hash", pairs["content_hash"])
    found = targets.scan(_VerificationScan(queries, pairs))
    return list(map(Copy._make, found.itertuples(index=False)))


def _confirmed(copies: list[Copy]) -> _Confirmed:
    return {(copy.query, copy.content_hash) for copy in copies if not copy.match.is_rough}


def _widening(
    collection: Collection, queries: Rows, confirm: Callable[[pd.DataFrame], _Confirmed]
) -> _Confirmed:
    """Confirm the queries' candidates, and widen the search while copies reach far down a list."""
    everyone, confirmed = np.arange(count(queries)), _Confirmed()
    known = pd.DataFrame({"query": everyone, "content_hash": queries["content_hash"]})
    tried, waiting, breadth = known.head(0), everyone, _BREADTH
    while len(waiting):
        listed = _shortlists(collection, take(queries, waiting), breadth)
        listed["query"] = waiting[listed["query"].to_numpy()]
        if breadth == _BREADTH:
            known = pd.concat([known, _nearest_of_many(collection, queries, listed)])
        pairs = pd.concat([tried, known, listed[tried.columns]]).drop_duplicates()
        untried, tried = pairs.iloc[len(tried) :], pairs
        if untried.empty:
            break
        confirmed |= confirm(untried)
        waiting, breadth = _unfinished(listed, confirmed), breadth * _WIDENING
    return confirmed


def find_pairs(collection: Collection, queries: Rows) -> pd.DataFrame:
    """Pair each `query`, as a content hash, with the few targets of the best `score`."""
    listed = _shortlists(collection, queries, _BREADTH)
    found = _nearest_of_many(collection, queries, listed).assign(score=np.inf)
    listed = listed[queries["content_hash"][listed["query"]] != listed["content_hash"]]
    pairs = listed[["query", "content_hash", "perceptual_hash"]].drop_duplicates()
    if len(pairs):
        scores = collection.only("content_hash", pairs["content_hash"]).scan(
            _CoarseScan(queries, pairs)
        )
        best = signatures.worth_aligning(scores.astype({"query": int, "score": float}))
        found = pd.concat([best[found.columns], found])
    return found.assign(query=queries["content_hash"][found["query"].to_numpy(int)])


def _shortlists(collection: Collection, queries: Rows, breadth: int) -> pd.DataFrame:
    """Return each query's candidates by each signature, and whether they are `far` down."""
    wanted = {name: length * breadth for name, length in signatures.CANDIDATES.items()}
    parts = collection.scan(_CandidateScan(signatures.signatures(queries), wanted))
    lists = []
    for name, length in wanted.items():
        some = parts[parts["signature"] == name].drop_duplicates(["query", "content_hash"])
        found = {column: some[column].to_numpy(kind) for column, kind in _LISTED.items()}
        found = signatures.shortlist(found, length)
        far = ranks(found["query"]) >= length // 2
        lists.append(pd.DataFrame(found).assign(signature=name, far=far, length=length))
    return pd.concat(lists, ignore_index=True)


def _nearest_of_many(collection: Collection, queries: Rows, listed: pd.DataFrame) -> pd.DataFrame:
    """Pair each query whose layout reaches far down its list with the nearest by their sketches.

    Signatures are alike for all near-duplicates, so they cannot single out an original.
    """
    is_alike = (listed["signature"] == "by_layout") & (listed["distance"] <= _SAME_LAYOUT_DISTANCE)
    crowded = np.unique(listed["query"][is_alike & listed["far"]].to_numpy(int))
    if not len(crowded):
        return listed[["query", "content_hash"]].head(0)
    asked = take(queries, crowded)
    scan = _SketchScan(_spectra(asked), _sketches(asked))
    found = collection.scan(scan).drop_duplicates(["query", "content_hash"])
    found = found.sort_values(["distance", "content_hash"]).groupby("query").head(_NEAREST)
    return found[["query", "content_hash"]].assign(query=crowded[found["query"].to_numpy(int)])


def _spectra(images: Rows) -> Floats:
    return coarse_correlation.spectrum(images["layout"]).reshape(count(images), -1)


def _sketches(images: Rows) -> Floats:
    sketches = map(coarse_correlation.sketch, images["thumbnail"])
    return np.array([sketch.ravel() for sketch in sketches], np.float32)


def _unfinished(listed: pd.DataFrame, confirmed: _Confirmed) -> np.ndarray:
    """Return the queries whose copies fill half of a list, or lie only far down their lists."""
    is_copy = [
        pair in confirmed for pair in zip(listed["query"], listed["content_hash"], strict=True)
    ]
    hits = listed[np.array(is_copy, bool)]
    fills_half = 2 * hits.groupby(["query", "signature"])["far"].transform("size") >= hits["length"]
    hidden = hits.groupby(["query", "content_hash"])["far"].transform("all")
    return np.unique(hits["query"][fills_half | hidden].to_numpy(int))


@dataclass
class _CandidateScan(Scan):
    queries: Rows  # Their signatures.
    wanted: dict[str, int]

    columns = signatures.COLUMNS

    @property
    def is_brief(self) -> bool:
        return count(self.queries) <= FEW_QUERIES

    @property
    def preparation(self) -> object:
        return _CandidateScan

    def prepare(self, rows: Rows) -> Rows:
        firsts = np.flatnonzero(~pd.Index(rows["content_hash"]).duplicated())
        runs = np.array_split(firsts, 1 + len(firsts) // _DESCRIBED_AT_ONCE)
        return joined_as_they_come(
            (signatures.signatures(take(rows, run)) for run in runs), len(firsts)
        )

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        lists = signatures.propose(self.queries, batches, self.wanted, ["content_hash"])
        parts = [
            pd.DataFrame(found)[list(_LISTED)].astype(_LISTED).assign(signature=name)
            for name, found in lists.items()
        ]
        return pd.concat(parts) if parts else pd.DataFrame(columns=[*_LISTED, "signature"])


@dataclass
class _SketchScan(Scan):
    spectra: Floats  # The queries'.
    sketches: Floats

    columns = ("content_hash", "thumbnail", "layout")

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        parts = [part for targets in batches for part in self._nearest(targets)]
        columns = ["query", "content_hash", "distance"]
        return pd.concat(parts) if parts else pd.DataFrame(columns=columns)

    def _nearest(self, targets: Rows) -> Iterator[pd.DataFrame]:
        """Decode only the thumbnails that have some query's layout."""
        if not count(targets):
            return
        _, _, apart = nearest(_spectra(targets), self.spectra, 1)
        is_alike = apart <= _SAME_LAYOUT_DISTANCE
        targets = take(targets, is_alike & ~pd.Index(targets["content_hash"]).duplicated())
        if count(targets):
            centre = self.sketches.mean(axis=0).round()  # Small whole numbers keep float32 exact.
            offered = _sketches(targets) - centre
            query, target, distance = nearest(self.sketches - centre, offered, _NEAREST)
            hashes = targets["content_hash"][target]
            yield pd.DataFrame({"query": query, "content_hash": hashes, "distance": distance})


@dataclass
class _CoarseScan(Scan):
    queries: Rows
    candidates: pd.DataFrame  # query, content_hash and perceptual_hash

    columns = ("content_hash", "thumbnail", "layout")

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        columns = ["query", "content_hash", "perceptual_hash", "score"]
        parts = [_scored(self.queries, targets, self.candidates)[columns] for targets in batches]
        return pd.concat(parts) if parts else pd.DataFrame(columns=columns)


@dataclass
class _VerificationScan(Scan):
    queries: Rows
    candidates: pd.DataFrame  # query and content_hash

    columns = ("path", *rough_match.COLUMNS)

    @property
    def is_brief(self) -> bool:
        return count(self.queries) == 1

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        found = [copy for targets in batches for copy in self._copies(targets)]
        return pd.DataFrame(found, columns=list(Copy._fields))

    def _copies(self, targets: Rows) -> Iterator[Copy]:
        rows_of = pd.Series(targets["path"]).groupby(targets["content_hash"]).indices
        pairs = _scored(self.queries, targets, self.candidates)
        pairs = pairs[pairs["score"] >= MIN_COARSE_CORRELATION]
        for query, target, digest, *fit in pairs[
            ["query", "target", "content_hash", *Fit._fields]
        ].to_numpy():
            match = rough_match.match_thumbnails(
                take(self.queries, query), take(targets, target), Fit(*fit)
            )
            if isinstance(match, CopyMatch):
                for path in targets["path"][rows_of[digest]]:
                    yield Copy(query, path, digest, match)


def _scored(queries: Rows, targets: Rows, candidates: pd.DataFrame) -> pd.DataFrame:
    """Return the pairs whose coarse correlation is worth a look, with the query's best Fit."""
    distinct = pd.DataFrame({"content_hash": targets["content_hash"]}).drop_duplicates()
    pairs = candidates.merge(distinct.reset_index(names="target"), on="content_hash")
    query, target = pairs["query"].to_numpy(int), pairs["target"].to_numpy(int)
    scores = (queries["content_hash"][query] == targets["content_hash"][target]).astype(float)
    windows, query_inside = np.zeros(len(pairs), int), np.zeros(len(pairs), bool)
    sides = (queries, query), (targets, target)
    for (outer_rows, outer), (inner_rows, inner) in (sides, sides[::-1]):
        spectra = coarse_correlation.spectrum(inner_rows["layout"])
        for members in map(np.asarray, pd.Series(outer).groupby(outer).indices.values()):
            sketch = coarse_correlation.sketch(outer_rows["thumbnail"][outer[members[0]]])
            found, fits = coarse_correlation.best_fits(sketch, spectra[inner[members]])
            better = members[is_better := found >= scores[members]]
            scores[better], windows[better] = found[is_better], fits[is_better]
            query_inside[better] = inner is query
    pairs = pairs.assign(score=scores, window=windows, first_inside=query_inside)
    return pairs[pairs["score"] >= MIN_COARSE_CORRELATION_IF_NEAR]
