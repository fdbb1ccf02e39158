"""The search for pairs of copies, which `duplicates`, `audit`, `leaks` and `export` share."""

from typing import NamedTuple

import pandas as pd

from cbir_spark.copies import pairs
from cbir_spark.copies.candidates import screening
from cbir_spark.copies.candidates.clusters import Clusters
from cbir_spark.copies.groups import companion_checks
from cbir_spark.copies.memo import digest_of
from cbir_spark.copies.pages.rescans import rescans
from cbir_spark.copies.workers import Workers
from cbir_spark.engines.scan import Collection
from cbir_spark.engines.snapshot import Snapshot
from cbir_spark.progress import Progress, metered
from cbir_spark.search.index_view import IndexView
from cbir_spark.table import schema

_FLAT_FROM = 0.5  # Of the pixels. A mask has more, and a photo with a clipped sky has fewer.


class Pairs(NamedTuple):
    copies: pd.DataFrame  # With their `match`.
    candidates: pd.DataFrame  # All that were proposed, and whether each `is_promising` as a copy.


def indexed_files(snapshot: Snapshot) -> pd.DataFrame:
    snapshot.check_holds()
    rows = snapshot.read(["path", "content_hash", "size", "modified", "flatness", "format"])
    files = rows.drop(["modified"]).to_pandas()
    files["is_flat"] = files.pop("flatness") >= _FLAT_FROM
    modified = schema.milliseconds(rows["modified"]).to_pandas()
    with_origin: pd.DataFrame = files.assign(
        modified=modified,
        second=modified // 1000,
        is_row=modified.isna(),
        index=str(snapshot.location),
    )
    return with_origin


def find_pairs(
    chosen: Collection,
    files: pd.DataFrame,
    hashes: list[str],
    workers: Workers,
    progress: Progress,
    against: IndexView | None = None,
    few_are_new: bool = False,
) -> Pairs:
    """Return the copies of `hashes`, by their thumbnails: in `against`, or else among the `chosen`.

    `files` are the `indexed_files` of both.
    """
    progress(f"Looking for copies of {len(hashes):,} distinct images")
    asked = chosen.distinct()
    targets = against.collection.distinct() if against else asked
    is_lookup = bool(against or few_are_new)
    offered = sorted(targets.rows(["content_hash"])["content_hash"]) if is_lookup else []
    # A search of some images is remembered apart, so that it displaces nothing of the whole one.
    is_whole = not is_lookup and len(hashes) == files["content_hash"].nunique()
    scope = pairs.Scope(asked, hashes, targets, digest_of(hashes, offered), is_whole)

    def propose() -> pd.DataFrame:
        return pairs.looked_up(scope, progress) if is_lookup else screened(scope, workers, progress)

    candidates = workers.memo.whole(scope.named("candidates"), scope.digest, propose)
    promising = candidates.loc[candidates["is_promising"], pairs.ENDS]
    # Masks look alike, so they are dropped before verification. Photos are spared the listing.
    are_flat = promising.isin(set(files["content_hash"][files["is_flat"]])).all(axis=1)
    annotated = companion_checks.annotated_pictures(files, promising[are_flat], workers, progress)
    promising = companion_checks.without_unrelated_masks(promising, annotated)
    found = verified(promising, workers, progress)
    annotated |= companion_checks.annotated_pictures(files, found, workers, progress)
    found = companion_checks.without_unrelated_masks(found, annotated)
    found = pairs.with_near_duplicates(found, scope, workers.memo, progress)
    scans = rescans(scope, first_paths(files), pairs.settled(found), workers, progress)
    both = pd.concat([scans, found]).drop_duplicates(pairs.ENDS)
    return Pairs(both.sort_values(pairs.ENDS, ignore_index=True), candidates)


def verified(asked: pd.DataFrame, workers: Workers, progress: Progress) -> pd.DataFrame:
    """Return the pairs whose thumbnails match."""
    return workers.map_pairs("Verified", pairs.matches, asked, progress)


def first_paths(files: pd.DataFrame) -> pd.Series:
    """Return a path for each content hash. That of a file comes before a DataFrame's row."""
    repeated = files["content_hash"].duplicated(keep=False)
    in_order = pd.concat([files[~repeated], files[repeated].sort_values(["is_row", "path"])])
    return in_order.drop_duplicates("content_hash").set_index("content_hash")["path"]


def screened(scope: pairs.Scope, workers: Workers, progress: Progress) -> pd.DataFrame:
    """Return the candidates among all of the images. Only shortlists that are new are scored."""
    stage, size = scope.named("shortlists"), len(scope.hashes)
    earlier, blocks = workers.memo.last(stage), []
    with metered(progress, "Screened", size, "images") as meter:
        if size:
            clusters = Clusters.of(scope.asked, size)
            blocks = workers.screen(scope.asked, clusters, screening.known_in(earlier), meter)
    scored = screening.completed(blocks, earlier)
    workers.memo.keep(stage, scored)
    return screening.candidates(scored, scope.hashes)
