"""The rows of `leaks`: pairs of files in two splits, or in two indexes."""

from collections import Counter
from typing import NamedTuple

import pandas as pd

from cbir_spark.advice import option
from cbir_spark.copies.groups.companion_checks import may_be_masks, samples_of
from cbir_spark.copies.pairs import ENDS
from cbir_spark.copies.workers import working_on
from cbir_spark.curation.duplicate_groups import chosen_files
from cbir_spark.curation.leaks import split_names
from cbir_spark.curation.leaks.twins import Evidence, Twins
from cbir_spark.curation.pair_search import find_pairs, indexed_files
from cbir_spark.curation.samples import belongings
from cbir_spark.engines.scan import Collection
from cbir_spark.errors import CbirError
from cbir_spark.search.index_view import IndexView

COLUMNS = ["path", "split", "other_path", "other_split", "evidence", "p_value"]
MOST_SPLITS = 60  # A picture's splits are the bits of one integer.
_PAIRED_WITH_ALL = 10  # Of identical files in one split. The rest meet only these of the other.


class Found(NamedTuple):
    rows: pd.DataFrame
    sizes: dict[str, int]  # The images that were checked, by split, the earliest first.


def find_leaks(
    own: IndexView,
    chosen: Collection,
    against: IndexView | None,
    splits: pd.Series | None,
    alpha: float,
) -> Found:
    """Check the `chosen` images' `splits`, or those of their folders, or else two indexes."""
    files, progress = chosen_files(own, chosen), own.progress
    hashes = sorted(files["content_hash"][files["is_chosen"]].unique())
    if against:
        others = indexed_files(against.snapshot).assign(is_chosen=True)
        files = pd.concat([others, files], ignore_index=True)
        files, order = (
            files.assign(split=files["index"], is_alias=False),
            [_name(against), _name(own)],
        )
    else:
        files = split_names.with_splits(own, files, splits)
        order = in_order(files["split"][files["is_chosen"]])
    with working_on(own, against) as workers:
        indexed = files[~files["is_alias"]]
        found = find_pairs(chosen, indexed, hashes, workers, progress, against)
        suspects = files[may_be_masks(files) & files["is_chosen"] & ~files["is_row"]]
        parts = belongings(samples_of(suspects["path"], workers, progress), files)
        masks = [path for path, one in parts.items() if one.is_mask and one.is_named]
        files = files[files["is_chosen"] & ~files["path"].isin(masks)]
        if unsplit := files["split"].isna().sum():
            example = files["path"][files["split"].isna()].min()
            progress(f"{unsplit:,} images are in no split, and are not checked, such as {example}")
        files = files.dropna(subset="split")
        collections = [view.collection for view in (own, against) if view]
        rows = rows_of(Twins(found, files, indexed, collections, workers, progress), order, alpha)
    return Found(rows, {split: int((files["split"] == split).sum()) for split in order})


def _name(view: IndexView) -> str:
    return str(view.snapshot.location)


def in_order(splits: pd.Series) -> list[str]:
    """Return the names of the splits, the earliest first. There must be several."""
    order = sorted(splits.dropna().unique(), key=split_names.rank)
    if len(order) < 2:
        found = f"only the split {order[0]}" if order else "no splits"
        raise CbirError(
            f"These images have {found}: put them in folders such as train and test, or give "
            f"{option('splits')} a CSV file or table with the columns path and split."
        )
    if len(order) > MOST_SPLITS:
        raise CbirError(f"{len(order):,} splits are over the limit of {MOST_SPLITS}: merge some.")
    return order


def rows_of(twins: Twins, order: list[str], alpha: float) -> pd.DataFrame:
    """Return the leaks between the twins' files, which each have a `split`."""
    files = twins.files[["path", "split", "content_hash"]]
    files = files.assign(place=pd.Index(order).get_indexer(pd.Index(files["split"])))
    distinct = files.drop_duplicates(["content_hash", "place"])
    sides = (2 ** distinct["place"]).groupby(distinct["content_hash"], sort=False).sum()
    shared = sides.index[sides & (sides - 1) != 0]
    same = pd.DataFrame({"first": shared, "second": shared, "evidence": Evidence.IDENTICAL.value})
    found = twins.across(sides, alpha)
    turned = found.rename(columns=dict(zip(ENDS, ENDS[::-1], strict=True)))
    found = pd.concat([found, turned, same])

    files = files[files["content_hash"].isin(found["first"])].sort_values("path")
    files = files.assign(number=files.groupby(["content_hash", "place"]).cumcount())
    leading = files[files["number"] < _PAIRED_WITH_ALL]
    rows = pd.concat(
        found.merge(one, left_on="first", right_on="content_hash").merge(
            other.add_prefix("other_"), left_on="second", right_on="other_content_hash"
        )
        for one, other in ((files, leading), (leading, files.drop(leading.index)))
    )
    rows = rows[rows["place"] > rows["other_place"]]
    rows = rows.assign(strength=rows["evidence"].map(list(Evidence).index))
    keys = ["place", "path", "strength", "p_value", "other_path"]
    in_sequence = rows.sort_values(keys, ascending=[False, *[True] * 4], ignore_index=True)
    return in_sequence[COLUMNS].astype({"p_value": float})


def sentence(found: Found, are_indexes: bool) -> str:
    """Say how many images of each split are also in each earlier one."""
    met = found.rows.drop_duplicates(["path", "split", "other_split"])
    counts = Counter(zip(met["split"], met["other_split"], strict=True))
    order, lines = list(found.sizes), []
    for place, later in reversed(list(enumerate(order))):
        images = "images" if are_indexes else f"{later} images"
        for earlier in order[:place]:
            size = counts[later, earlier]
            if size or earlier == order[0]:
                are = "is" if size == 1 else "are"
                lines.append(f"{size:,} of {found.sizes[later]:,} {images} {are} also in {earlier}")
    return "; ".join(lines)
