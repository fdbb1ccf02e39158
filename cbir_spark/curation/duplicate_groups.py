"""Duplicate groups: within an index, since a version, or against another index."""

from collections.abc import Sequence

import pandas as pd

from cbir_spark.copies import duplicates, pairs
from cbir_spark.copies.candidates import screening
from cbir_spark.copies.candidates.clusters import Clusters
from cbir_spark.copies.groups import companion_checks, verdicts
from cbir_spark.copies.pages.rescans import rescans
from cbir_spark.copies.workers import Workers
from cbir_spark.curation import label_checks
from cbir_spark.curation.polling import supported_labels
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.files.paths import names_a_file
from cbir_spark.methods.method import Method
from cbir_spark.progress import Progress, metered
from cbir_spark.search.index_view import IndexView
from cbir_spark.table import properties

_FLAT_FROM = 0.5  # Of the pixels. A mask has more, and a photo with a clipped sky has fewer.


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
    workers, progress = workers_for(own, against), own.progress
    files = indexed_files(own.snapshot).assign(wanted=True, counterpart=against is None)
    if since:
        earlier = since.read(["path", "content_hash"]).to_pandas()
        files["wanted"] = ~pd.MultiIndex.from_frame(files[["path", "content_hash"]]).isin(
            pd.MultiIndex.from_frame(earlier)
        )
    files["is_chosen"] = chosen is own.collection or files["path"].isin(
        chosen.rows(["path"])["path"]
    )
    files["is_new"] = files["wanted"]
    files["wanted"] &= files["is_chosen"]
    files["counterpart"] &= files["is_chosen"]
    hashes = sorted(files["content_hash"][files["wanted"]].unique())
    if against:
        others = indexed_files(against.snapshot).assign(
            wanted=False, counterpart=True, is_new=False, is_chosen=True
        )
        files = _each_once(pd.concat([others, files], ignore_index=True))
    files["preference"] = verdicts.preference(files, prefer, progress)

    found = confirmed_pairs(chosen, files, hashes, workers, progress, against, since is not None)
    found = found[found[pairs.ENDS].isin(set(files["content_hash"])).all(axis=1)]
    files = files.assign(label=None, supported_label=None)
    if labels is not None:
        files = _with_labels(own, files, found, labels, method)
    stored = (view.snapshot.detail.properties for view in (own, against) if view)
    linking = [source for one in stored for source in properties.linking_sources(one)]
    rows = duplicates.report(files, found, workers, progress, linking)
    columns = ["group", "path", "keep", "differences", *(["index"] if against else [])]
    columns += ["best", "relation", "copy_of", "correlation", "companions", "kept_for"]
    return rows[columns], int(rows["freed"][~rows["keep"]].sum())


def _with_labels(
    own: IndexView, files: pd.DataFrame, found: pd.DataFrame, labels: pd.Series, method: Method
) -> pd.DataFrame:
    own.snapshot.check_holds(method.feature_sets)
    files = files.assign(label=files["path"].map(labels))
    labelled = files[files["is_chosen"]].dropna(subset="label").drop_duplicates("path")
    images = labelled.set_index("path")[["content_hash", "label"]].sort_index()
    images = images.assign(copy_set=label_checks.copy_sets(images, found))
    return files.assign(supported_label=files["path"].map(supported_labels(own, images, method)))


def confirmed_pairs(
    chosen: Collection,
    files: pd.DataFrame,
    hashes: list[str],
    workers: Workers,
    progress: Progress,
    against: IndexView | None = None,
    few_are_new: bool = False,
) -> pd.DataFrame:
    """Return the copies of `hashes`, by their thumbnails: in `against`, or else among the `chosen`.

    `files` are the `indexed_files` of both.
    """
    progress(f"Looking for copies of {len(hashes):,} distinct images")
    asked = chosen.distinct()
    targets = against.collection.distinct() if against else asked
    if against or few_are_new:
        promising = pairs.looked_up(asked, hashes, targets, progress)
    else:
        promising = screened(asked, hashes, workers, progress)
    # Masks look alike, so they are dropped before verification. Photos are spared the listing.
    are_flat = promising.isin(set(files["content_hash"][files["is_flat"]])).all(axis=1)
    annotated = companion_checks.annotated_pictures(files, promising[are_flat], workers, progress)
    promising = companion_checks.without_unrelated_masks(promising, annotated)
    with metered(progress, "Verified", len(promising), "pairs") as meter:
        found = promising.assign(match=None)
        if len(promising):
            found = workers.map_pairs(pairs.matches, promising, meter)
    annotated |= companion_checks.annotated_pictures(files, found, workers, progress)
    found = companion_checks.without_unrelated_masks(found, annotated)
    found = pairs.with_near_duplicates(found, asked, hashes, targets, progress)
    files_first = files.sort_values("is_row", kind="stable")
    paths = files_first.drop_duplicates("content_hash").set_index("content_hash")["path"]
    scans = rescans(asked, hashes, targets, paths, pairs.settled(found), workers, progress)
    return (
        pd.concat([scans, found])
        .drop_duplicates(pairs.ENDS)
        .sort_values(pairs.ENDS, ignore_index=True)
    )


def workers_for(own: IndexView, against: IndexView | None = None) -> Workers:
    return Workers(own.engine, [view.collection for view in (own, against) if view])


def screened(
    distinct: Collection, hashes: list[str], workers: Workers, progress: Progress
) -> pd.DataFrame:
    """Return the pairs worth verifying, among all of the images."""
    with metered(progress, "Screened", len(hashes), "images") as meter:
        found = (
            workers.screen(distinct, Clusters.of(distinct, len(hashes)), meter) if hashes else []
        )
    return screening.joined(found, hashes)


def indexed_files(snapshot: Snapshot) -> pd.DataFrame:
    snapshot.check_holds()
    files = snapshot.read(["path", "content_hash", "size", "modified", "flatness"]).to_pandas()
    files["is_flat"] = files.pop("flatness") >= _FLAT_FROM
    seconds = files.pop("modified").dt.floor("s")
    with_origin: pd.DataFrame = files.assign(
        second=seconds, is_row=seconds.isna(), index=str(snapshot.location)
    )
    return with_origin


def _each_once(files: pd.DataFrame) -> pd.DataFrame:
    """Give a file that both indexes hold to both, by its later row.

    Two DataFrames may each have their own "1.jpg", so there the content must agree too.
    """
    is_file = files["path"].map(names_a_file).astype(bool)
    same = files.groupby([files["path"], files["content_hash"].where(~is_file, "")])
    flags = {name: same[name].transform("any") for name in ("wanted", "counterpart", "is_chosen")}
    files = files.assign(key=same.ngroup(), **flags)
    return files.sort_values("second", ascending=False, kind="stable").drop_duplicates("key")
