"""Assemble the rows of an audit."""

import pandas as pd

from cbir_spark.advice import option
from cbir_spark.arrays import count
from cbir_spark.copies.groups.links import proofread_pairs
from cbir_spark.copies.memo import Memo
from cbir_spark.copies.pairs import settled
from cbir_spark.copies.workers import working_on
from cbir_spark.curation import label_checks, quality
from cbir_spark.curation.finding import LABEL_COLUMNS, Finding
from cbir_spark.curation.pair_search import find_pairs, indexed_files
from cbir_spark.curation.picture_measures import measured
from cbir_spark.curation.polling import vote
from cbir_spark.curation.voters import choose_voters
from cbir_spark.engines.scan import Collection
from cbir_spark.methods.method import Method
from cbir_spark.progress import Progress
from cbir_spark.search.index_view import IndexView

COLUMNS = ["path", "finding", "score", "detail", *LABEL_COLUMNS]


def findings(
    view: IndexView,
    chosen: Collection,
    failed: pd.DataFrame,
    labels: pd.Series | None,
    method: Method,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the findings, and a sentence for each style and for what could not be checked.

    The rows have the COLUMNS, a conflict's `copy_set`, and a doubt's `voters` with their labels.
    """
    view.snapshot.check_holds(method.feature_sets)
    images = pd.DataFrame(chosen.rows(["path", "content_hash"])).set_index("path").sort_index()
    unreadable = failed[["path"]].assign(finding=Finding.UNREADABLE, score=1.0)
    found = [unreadable.assign(detail=failed["reason"])]
    faults, alike = _of_quality(view, chosen, len(images))
    for line in (lines := style_lines(alike)):
        view.progress(f"{line}: {option('styles', True)} lists them")
    found.append(faults)

    def note(line: str) -> None:
        view.progress(line)
        lines.append(line.rstrip("."))

    if len(images) and len(labelled := images.assign(label=labels).dropna()):
        some = chosen if len(labelled) == len(images) else chosen.only("path", labelled.index)
        found += _of_labels(view, some, labelled, faults["path"], method, note)
    return _in_order(found), lines


def shared_traits(view: IndexView, chosen: Collection) -> pd.DataFrame:
    """Return rows as `findings` does, for the images whose trait is taken as a style."""
    return _of_quality(view, chosen, count(chosen.rows(["path"])))[1]


def style_lines(styles: pd.DataFrame) -> list[str]:
    """Return a sentence for each trait."""
    return [
        f"{size:,} images are {trait} alike, which is taken as their style"
        if size > 1
        else f"1 image is {trait} like others of its kind, which is taken as their style"
        for trait, size in styles["finding"].value_counts(sort=False).items()
    ]


def _of_quality(
    view: IndexView, chosen: Collection, size: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the faults and the styles."""
    if not size:
        return _in_order([]), _in_order([])
    rows = quality.judge(measured(chosen, memo := Memo(view), view.progress))
    memo.save()
    return rows[~rows["is_style"]], _in_order([rows[rows["is_style"]]])


def _in_order(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Join the rows, with each finding's worst first."""
    records = [record for part in parts for record in part.to_dict("records")]
    rows = pd.DataFrame(records, columns=[*COLUMNS, "copy_set", "voters"], dtype=object)
    rows = rows.where(rows.notna(), None).astype({"score": float})
    # The rows hold plain strings, which Arrow and Spark can store.
    rows["kind"] = rows["finding"].map(list(Finding).index)
    rows["finding"] = rows["finding"].map(str).astype(object)
    rows = rows.sort_values(["kind", "score", "path"], ascending=[True, False, True])
    return rows.drop(columns="kind")


def _of_labels(
    view: IndexView,
    collection: Collection,
    images: pd.DataFrame,
    faulty: pd.Series,
    method: Method,
    note: Progress,
) -> list[pd.DataFrame]:
    hashes = sorted(images["content_hash"].unique())
    files = indexed_files(view.snapshot)
    with working_on(view) as workers:
        pairs = settled(find_pairs(collection, files, hashes, workers, view.progress).copies)
        images = images.assign(copy_set=label_checks.copy_sets(images, pairs))
        disputed = images[label_checks.is_disputed(images)]
        pairs = proofread_pairs(pairs, disputed, workers, view.progress)
    images = images.assign(copy_set=label_checks.copy_sets(images, pairs))
    conflicts = label_checks.conflicts(images, pairs)

    sound = images.drop(faulty, errors="ignore")  # A dark picture's neighbours are just dark.
    voters = choose_voters(sound)
    judged = label_checks.can_be_judged(sound, voters)
    if len(judged) < len(sound):
        note(
            f"The labels of {len(sound) - len(judged):,} images cannot be put to a vote, which "
            "needs another picture with the same label and one with another"
        )
    if judged.empty:
        return [conflicts]
    return [conflicts, label_checks.doubts(vote(view, judged, voters, method), note)]
