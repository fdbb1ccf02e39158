"""Finding the copies of query images in an index, in two scans: propose, then confirm."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows, count, gather, take
from cbir_spark.matching.collection import Collection, Scan
from cbir_spark.matching.copies import confirmation, proposal, windows
from cbir_spark.matching.copies.evidence import Evidence

QUERY_COLUMNS = tuple(dict.fromkeys(proposal.COLUMNS + confirmation.COLUMNS))

_BREADTH = 2  # Times the usual number of candidates: a search can afford more than a full sweep.
_EVIDENCE_SCHEMA = (
    "correlation double, turn long, mirrored boolean, cropped boolean, differences string"
)


def find_copies(collection: Collection, queries: Rows) -> pd.DataFrame:
    """Rows of query (its position), path and content_hash, with the evidence."""
    found = []
    waiting, breadth = np.arange(count(queries)), _BREADTH
    while len(waiting):
        some = take(queries, waiting)
        candidates = _candidates(collection, some, breadth)
        copies = collection.only("content_hash", candidates["content_hash"]).scan(
            _Confirming(some, candidates)
        )
        # Where copies crowd the candidates, there may be more beyond them.
        distinct = copies.groupby("query")["content_hash"].nunique()
        crowded = distinct.index[
            distinct >= breadth * proposal.CANDIDATES["by_colour"] // 2
        ].to_numpy(int)
        settled = copies[~copies["query"].isin(crowded)]
        found.append(settled.assign(query=waiting[settled["query"].to_numpy(int)]))
        waiting, breadth = waiting[crowded], breadth * 8
    return pd.concat([part for part in found if len(part)] or found[:1], ignore_index=True)


def _candidates(collection: Collection, queries: Rows, breadth: int) -> pd.DataFrame:
    proposing = _Proposing(proposal.signatures(queries), breadth)
    nearest = proposing.best(collection.scan(proposing))[["query", "content_hash"]]
    identical = pd.DataFrame(
        {"query": np.arange(count(queries)), "content_hash": queries["content_hash"]}
    )
    return pd.concat([identical, nearest] if len(nearest) else [identical]).drop_duplicates()


@dataclass
class _Proposing(Scan):
    signatures: Rows
    breadth: int

    schema = "query long, signature string, content_hash string, distance double"
    columns = ("content_hash", *proposal.COLUMNS)

    @property
    def preparation(self) -> object:
        return _Proposing

    def prepare(self, rows: Rows) -> Rows:
        distinct = take(rows, ~pd.Index(rows["content_hash"]).duplicated())
        return proposal.signatures(distinct) | {"content_hash": distinct["content_hash"]}

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        found = [
            part
            for targets in gather(batches, proposal.TARGETS_AT_ONCE)
            for part in self._nearest(targets)
        ]
        if not found:
            return pd.DataFrame(columns=["query", "signature", "content_hash", "distance"])
        return self.best(pd.concat(found))

    def best(self, proposed: pd.DataFrame) -> pd.DataFrame:
        ordered = proposed.drop_duplicates(["query", "signature", "content_hash"]).sort_values(
            ["distance", "content_hash"]
        )
        wanted = ordered["signature"].map(proposal.CANDIDATES) * self.breadth
        return ordered[
            ordered.groupby(["query", "signature"]).cumcount().to_numpy() < wanted.to_numpy()
        ]

    def _nearest(self, targets: Rows) -> list[pd.DataFrame]:
        found = []
        for name, wanted in proposal.CANDIDATES.items():
            query, target, distance = proposal.nearest(
                self.signatures[name], targets[name], wanted * self.breadth
            )
            hashes = targets["content_hash"][target]
            found.append(
                pd.DataFrame(
                    {
                        "query": query,
                        "signature": name,
                        "content_hash": hashes,
                        "distance": distance.astype(float),
                    }
                )
            )
        return found


@dataclass
class _Confirming(Scan):
    queries: Rows
    candidates: pd.DataFrame

    schema = f"query long, path string, content_hash string, {_EVIDENCE_SCHEMA}"
    columns = ("path", *confirmation.COLUMNS)

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        found = []
        for targets in batches:
            files = pd.DataFrame({name: targets[name] for name in ("path", "content_hash")})
            distinct = files.drop_duplicates("content_hash").reset_index(names="target")
            pairs = self.candidates.merge(distinct, on="content_hash")
            paths = files.groupby("content_hash").indices
            for query, target in self._promising(targets, pairs):
                digest = targets["content_hash"][target]
                evidence = confirmation.confirm(take(self.queries, query), take(targets, target))
                if evidence:
                    facts = _facts(evidence)
                    found += [
                        (query, path, digest, *facts) for path in targets["path"][paths[digest]]
                    ]
        return pd.DataFrame(found, columns=[field.split()[0] for field in self.schema.split(",")])

    def _promising(self, targets: Rows, pairs: pd.DataFrame) -> list[tuple[int, int]]:
        """The pairs that pass the cheap look, with either picture as the outer one."""
        query, target = pairs["query"].to_numpy(int), pairs["target"].to_numpy(int)
        passed = self.queries["content_hash"][query] == targets["content_hash"][target]
        for outer_rows, outer, inner_rows, inner in (
            (self.queries, query, targets, target),
            (targets, target, self.queries, query),
        ):
            spectra = windows.spectrum(inner_rows["layout"])
            for members in pd.Series(outer).groupby(outer).indices.values():
                sketch = windows.sketch(outer_rows["thumbnail"][outer[members[0]]])
                passed[members] |= (
                    windows.best_fits(sketch, spectra[inner[members]])[0] >= confirmation.PROMISING
                )
        return list(zip(query[passed].tolist(), target[passed].tolist(), strict=True))


def _facts(evidence: Evidence) -> tuple[float, int, bool, bool, str]:
    cropped = evidence.cropped or evidence.reversed().cropped
    return evidence.correlation, evidence.turn, evidence.mirrored, cropped, evidence.differences()
