"""The images least like the rest of a collection, or of their label."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbir_spark.arrays import Floats, Rows, count, in_runs, take
from cbir_spark.engines.scan import Scan
from cbir_spark.methods import embedding
from cbir_spark.methods.embedding import Embedding
from cbir_spark.methods.mahalanobis import FEWEST_EXAMPLES, ROBUST
from cbir_spark.methods.method import Method
from cbir_spark.progress import metered
from cbir_spark.search.index_view import IndexView
from cbir_spark.stats.null_distribution import SAMPLE_SIZE, SMALLEST_SAMPLE

_NEIGHBOURS = 5  # So many, that a stray's one or two copies do not hide it.
# Every image is compared with the peers of its label, and every task holds those of all labels.
_PEERS, _FEWEST_PEERS = 10_000, 20
_IMAGES_AT_ONCE = 500


def outliers(view: IndexView, method: Method, labels: pd.Series | None, top: int) -> pd.DataFrame:
    """Return rows of rank, path and distance. With `labels`, by path, they have a label.

    Images with no label are left out, and so are labels too small to have a majority.
    """
    measure = _from_neighbours if method == embedding.METHOD else _from_centre
    table = measure(view, method, labels).dropna()[["label", "path", "distance"]]
    table = table.sort_values(["label", "distance", "path"], ascending=[True, False, True])
    table = table.groupby("label").head(top)
    table.insert(1, "rank", table.groupby("label").cumcount().astype("int64") + 1)
    return table.drop(columns="label") if labels is None else table


def _labelled(paths: np.ndarray, labels: pd.Series | None) -> pd.DataFrame:
    table = pd.DataFrame({"label": "", "path": paths, "distance": np.nan})
    return table if labels is None else table.assign(label=table["path"].map(labels))


def _from_centre(view: IndexView, method: Method, labels: pd.Series | None) -> pd.DataFrame:
    """Measure the robust Mahalanobis distance."""
    sample, rows = view.sample(method), view.collection.rows(["path", "moments"])
    rows = take(rows, np.argsort(rows["path"]))
    table, collection = _labelled(rows["path"], labels), ROBUST.of_collection(sample)
    is_typical = labels is None and count(sample.rows) >= SMALLEST_SAMPLE
    for members in map(np.asarray, table.groupby("label").indices.values()):
        if len(members) >= FEWEST_EXAMPLES:
            moments = rows["moments"][members]
            some = moments[:: 1 + len(members) // SAMPLE_SIZE]
            group = collection if is_typical else ROBUST.of_group(some, collection)
            table.loc[members, "distance"] = group.distances(moments)
    return table


def _from_neighbours(view: IndexView, method: Method, labels: pd.Series | None) -> pd.DataFrame:
    """Measure from the nearest images. Embeddings lie in many clusters, which have no centre."""
    view.snapshot.check_holds(method.feature_sets)
    keys = view.collection.rows(["path", "content_hash"])
    table = _labelled(keys["path"], labels).assign(content_hash=keys["content_hash"])
    peers = table.sort_values(["content_hash", "path"]).drop_duplicates(["label", "content_hash"])
    peers = peers[peers.groupby("label")["path"].transform("size") >= FEWEST_EXAMPLES]
    if peers.empty:
        return table
    peers = peers.groupby("label").head(max(_PEERS // peers["label"].nunique(), _FEWEST_PEERS))
    rows = view.collection.in_order(peers["path"], ["content_hash", "embedding"])
    by_label = {
        label: {"content_hash": rows["content_hash"][own], "point": _points(take(rows, own))}
        for label, own in peers.groupby("label").indices.items()
    }
    scan = _Remoteness(by_label, labels)
    with metered(view.progress, "Measured", len(table), "images") as meter:
        found = view.collection.sweep(scan, meter).set_index("path")["distance"]
    return table.assign(distance=table["path"].map(found))


@dataclass
class _Remoteness(Scan):
    """This scan gives each image its mean cosine distance from the nearest peers of its label."""

    peers: Mapping[object, Rows]
    labels: pd.Series | None
    columns = ("path", "content_hash", "embedding")

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        found = [_labelled(np.empty(0, object), None)]
        for rows in batches:
            found.append(table := _labelled(rows["path"], self.labels))
            for label, members in table.groupby("label").indices.items():
                for some in in_runs(list(members), _IMAGES_AT_ONCE) * (label in self.peers):
                    table.loc[some, "distance"] = _remoteness(take(rows, some), self.peers[label])
        return pd.concat([one[["path", "distance"]] for one in found])


def _remoteness(images: Rows, peers: Rows) -> Floats:
    apart = 1 - _points(images) @ peers["point"].T
    itself = pd.Index(peers["content_hash"]).get_indexer(pd.Index(images["content_hash"]))
    apart[itself >= 0, itself[itself >= 0]] = np.inf
    nearest = min(_NEIGHBOURS, count(peers) // 2)
    found = np.partition(apart, nearest - 1, axis=1)[:, :nearest].mean(axis=1, dtype=np.float64)
    return np.asarray(found.clip(0).round(5))  # Beyond that, it depends on the batch.


def _points(rows: Rows) -> Floats:
    return Embedding().vectors(Embedding().prepare(rows))
