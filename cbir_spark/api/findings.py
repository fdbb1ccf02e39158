"""The rows of an audit."""

import pandas as pd

from cbir_spark.api.duplicate_groups import confirmed_pairs, indexed_files, workers_for
from cbir_spark.api.index_view import IndexView
from cbir_spark.api.label_votes import vote
from cbir_spark.audit import label_checks, quality, witnesses
from cbir_spark.audit.picture_measures import MeasuringScan
from cbir_spark.copies.links import proofread_pairs
from cbir_spark.copies.pairs import settled
from cbir_spark.methods.method import Method
from cbir_spark.progress import metered
from cbir_spark.search.scan import Collection

COLUMNS = ["path", "finding", "score", "detail"]
_FINDINGS = (
    "unreadable",
    "blank",
    "dark",
    "overexposed",
    "blurred",
    "tiny",
    "label_doubtful",
    "label_conflict",
)


def findings(
    view: IndexView,
    chosen: Collection,
    failed: pd.DataFrame,
    labels: pd.Series | None,
    method: Method,
) -> pd.DataFrame:
    """The COLUMNS, and a conflict's `copy_of` and `copy_set`. Each finding's worst is first."""
    view.snapshot.check_holds(method.feature_sets)
    images = pd.DataFrame(chosen.rows(["path", "content_hash"])).set_index("path").sort_index()
    found = [failed[["path"]].assign(finding="unreadable", score=1.0, detail=failed["reason"])]
    if len(images):
        with metered(view.progress, "Measured", len(images), "images") as meter:
            faults = quality.findings(chosen.sweep(MeasuringScan(), meter))
        found.append(faults)
        if len(labelled := images.assign(label=labels).dropna()):
            some = chosen if len(labelled) == len(images) else chosen.only("path", labelled.index)
            found += _of_labels(view, some, labelled, faults["path"], method)

    records = [record for part in found for record in part.to_dict("records")]
    rows = pd.DataFrame(records, columns=[*COLUMNS, "copy_of", "copy_set"])
    rows = rows.assign(kind=rows["finding"].map(_FINDINGS.index), score=rows["score"].astype(float))
    rows = rows.sort_values(["kind", "score", "path"], ascending=[True, False, True])
    return rows.drop(columns="kind")


def _of_labels(
    view: IndexView, collection: Collection, images: pd.DataFrame, faulty: pd.Series, method: Method
) -> list[pd.DataFrame]:
    hashes = sorted(images["content_hash"].unique())
    files = indexed_files(view.snapshot)
    workers = workers_for(view)
    pairs = settled(confirmed_pairs(collection, files, hashes, workers, view.progress))
    images = images.assign(copy_set=label_checks.copy_sets(images, pairs))
    pairs = proofread_pairs(pairs, images[label_checks.is_disputed(images)], workers, view.progress)
    images = images.assign(copy_set=label_checks.copy_sets(images, pairs))
    conflicts = label_checks.conflicts(images, pairs)

    sound = images.drop(faulty, errors="ignore")  # A dark picture's neighbours are just dark.
    voters = witnesses.chosen(sound)
    judged = label_checks.can_be_judged(sound, voters)
    if len(judged) < len(sound):
        view.progress(
            f"The labels of {len(sound) - len(judged):,} images cannot be put to a vote, which "
            "needs another picture with the same label and one with another"
        )
    if judged.empty:
        return [conflicts]
    return [conflicts, label_checks.doubts(vote(view, judged, voters, method), view.progress)]
