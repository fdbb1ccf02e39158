"""Duplicate groups: within an index, since a version, or against another index."""

from collections.abc import Sequence

import pandas as pd

from cbir_spark.copies import duplicates, pairs
from cbir_spark.copies.groups import verdicts
from cbir_spark.copies.workers import Workers, working_on
from cbir_spark.curation import label_checks
from cbir_spark.curation.pair_search import find_pairs, indexed_files
from cbir_spark.curation.polling import supported_labels
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.files.paths import names_a_file
from cbir_spark.methods.method import Method
from cbir_spark.search.index_view import IndexView
from cbir_spark.table import properties

FOR_THE_PAGE = ["is_lost", "label"]  # These columns follow those that users get.


def duplicate_groups(
    own: IndexView,
    chosen: Collection,
    against: IndexView | None,
    since: Snapshot | None,
    prefer: Sequence[str],
    labels: pd.Series | None,
    method: Method,
) -> tuple[pd.DataFrame, int]:
    """Return the rows, and the bytes that deleting those with `keep` false would free.

    Of `own`, only the `chosen` images take part. `method` finds the voters on `labels`.
    """
    files, progress = chosen_files(own, chosen, since), own.progress
    hashes = sorted(files["content_hash"][files["wanted"]].unique())
    if against:
        others = indexed_files(against.snapshot).assign(
            wanted=False, counterpart=True, is_new=False, is_chosen=True
        )
        files = _each_once(pd.concat([others, files.assign(counterpart=False)], ignore_index=True))
    files["preference"] = verdicts.preference(files, prefer, progress)
    with working_on(own, against) as workers:
        found = find_pairs(chosen, files, hashes, workers, progress, against, bool(since)).copies
        rows = judged(own, against, files, found, labels, method, workers)
    columns = ["group", "path", "keep", "differences", *(["index"] if against else [])]
    columns += ["best", "relation", "copy_of", "correlation", "companions", "kept_for"]
    rows["is_lost"] = rows["state"].isin(verdicts.LOST)
    return rows[[*columns, *FOR_THE_PAGE]], int(rows["freed"][~rows["keep"]].sum())


def chosen_files(own: IndexView, chosen: Collection, since: Snapshot | None = None) -> pd.DataFrame:
    """Return the `indexed_files`, with the flags that `duplicates.report` goes by."""
    files = indexed_files(own.snapshot).assign(is_new=True)
    if since:
        earlier = since.read(["path", "content_hash"]).to_pandas()
        files["is_new"] = ~pd.MultiIndex.from_frame(files[["path", "content_hash"]]).isin(
            pd.MultiIndex.from_frame(earlier)
        )
    is_chosen = chosen is own.collection or files["path"].isin(chosen.rows(["path"])["path"])
    wanted = files["is_new"] & is_chosen
    return files.assign(is_chosen=is_chosen, wanted=wanted, counterpart=is_chosen)


def judged(
    own: IndexView,
    against: IndexView | None,
    files: pd.DataFrame,
    found: pd.DataFrame,
    labels: pd.Series | None,
    method: Method,
    workers: Workers,
) -> pd.DataFrame:
    """Return what `duplicates.report` does for the chosen files and the pairs among them."""
    found = pairs.among(found, files["content_hash"][files["is_chosen"]])
    files = files.assign(label=None, supported_label=None)
    if labels is not None:
        files = _with_labels(own, files, found, labels, method)
    stored = (view.snapshot.detail.properties for view in (own, against) if view)
    linking = [source for one in stored for source in properties.linking_sources(one)]
    return duplicates.report(files, found, workers, own.progress, linking)


def _with_labels(
    own: IndexView, files: pd.DataFrame, found: pd.DataFrame, labels: pd.Series, method: Method
) -> pd.DataFrame:
    own.snapshot.check_holds(method.feature_sets)
    files = files.assign(label=files["path"].map(labels))
    labelled = files[files["is_chosen"]].dropna(subset="label").drop_duplicates("path")
    images = labelled.set_index("path")[["content_hash", "label"]].sort_index()
    images = images.assign(copy_set=label_checks.copy_sets(images, found))
    return files.assign(supported_label=files["path"].map(supported_labels(own, images, method)))


def _each_once(files: pd.DataFrame) -> pd.DataFrame:
    """Give a file that both indexes hold to both, by its later row.

    Two DataFrames may each have their own "1.jpg", so there the content must agree too.
    """
    is_file = files["path"].map(names_a_file).astype(bool)
    same = files.groupby([files["path"], files["content_hash"].where(~is_file, "")])
    flags = {name: same[name].transform("any") for name in ("wanted", "counterpart", "is_chosen")}
    files = files.assign(key=same.ngroup(), **flags)
    return files.sort_values("second", ascending=False, kind="stable").drop_duplicates("key")
