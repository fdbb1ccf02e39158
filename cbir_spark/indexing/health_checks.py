"""What an index run must bring to a person's notice."""

from pathlib import PurePosixPath

import pandas as pd

from cbir_spark.advice import command, option
from cbir_spark.errors import ARCHIVE_CAUSES, Cause
from cbir_spark.files.paths import as_prefix, is_archive
from cbir_spark.indexing.inventory import among, under
from cbir_spark.indexing.plan import Plan
from cbir_spark.progress import Progress
from cbir_spark.table import properties, schema

FAILURES_ALWAYS_ALLOWED, _FAILURE_SHARE = 5, 0.1
_SOURCES_CHECKED, _PLACES_NAMED = 20, 5
_UNOPENED_ENDINGS = (".7z", ".rar", ".zst", ".tfrecord")


def unseen_places(plan: Plan) -> list[str]:
    return [
        f"{place} could not be looked into, so its rows were left as they are: check its "
        "permissions or its link."
        for place in plan.source.unseen[:_PLACES_NAMED]
    ]


def failed_reads(changes: pd.DataFrame, repeats: pd.Index, allowed: int | None) -> list[str]:
    """Report too many failures. `repeats` had failed before and are unchanged, so are no news."""
    changes = changes[(changes["outcome"] != "removed") & ~changes["path"].isin(repeats)]
    vanished = changes[changes["cause"] == Cause.GONE]
    images = changes[changes["outcome"] != schema.SKIPPED]
    failed = images[images["outcome"] == schema.FAILED]
    problems = []
    if len(failed) > (_allowance(len(images)) if allowed is None else allowed):
        problems.append(
            f"{len(failed):,} of the {len(images):,} images read failed, most because "
            f"{failed['reason'].mode()[0]}: see {command('failures')}."
        )
    if len(vanished) > _allowance(len(changes)) or 1 < len(vanished) == len(changes):
        problems.append(
            f"{len(vanished):,} listed files, such as {vanished['path'].iloc[0]}, were not there "
            "to be read: check that the workers reach the source by the same path."
        )
    return problems


def failed_archives(plan: Plan, after: pd.DataFrame, allowed: int | None) -> list[str]:
    """Report failed archives on every run, because one may hold thousands of images."""
    if not properties.opens_archives(plan.properties):
        return []
    failed = after[after["retry"] | (after["status"] == schema.FAILED)]
    failed = failed[
        failed.index.isin(plan.files.index) & failed.index.map(is_archive).to_numpy(bool)
    ]
    if len(failed) <= (allowed or 0):
        return []
    return [
        f"{len(failed):,} of the archives failed, such as {failed.index[0]} "
        f"({failed['reason'].iloc[0]}). Any rows that they had are kept: replace them, or keep "
        f"them out with {option('exclude')}."
    ]


def unfinished_archives(plan: Plan, after: pd.DataFrame) -> list[str]:
    """Name them on every run. It is no problem, since some programs write no end marker."""
    listed = after.index[after["cause"].to_numpy() == Cause.ARCHIVE_UNFINISHED]
    listed = listed[among(listed, plan.files.index)]
    others = f" So may {len(listed) - 1:,} more." * (len(listed) > 1)
    return [
        f"{path} may be cut short, since it lacks its end. What it holds "
        f"is indexed, and none of its rows is removed.{others}"
        for path in listed[:1]
    ]


def no_images(plan: Plan, after: pd.DataFrame, progress: Progress) -> list[str]:
    """Name each source whose files were all skipped. That is a problem only in an empty index.

    Beside sources that do hold images, an empty one may just have had a quiet day.
    """
    places, messages = plan.rows_in(after), []
    listed = after[["status", "reason", "cause"]].take(places[places >= 0])
    images = listed.index[listed["status"].to_numpy() != schema.SKIPPED].tolist()
    for root in plan.source.roots[:_SOURCES_CHECKED]:
        prefix = as_prefix(root)
        if any(path.startswith(prefix) or path == root for path in images):
            continue
        rows = listed[under(listed, [root])]
        if not len(rows):
            messages.append(
                f"{root} holds no files that are not excluded: check the path and its mount."
            )
        else:
            cause = _cause(rows, properties.opens_archives(plan.properties))
            messages.append(f"None of the {len(rows):,} files under {root} is an image. {cause}")
    if messages and len(listed) and not (after["status"] == schema.INDEXED).any():
        return messages
    for message in messages:
        progress(message)
    return []


def _cause(skipped: pd.DataFrame, opens_archives: bool) -> str:
    endings = skipped.index.map(lambda path: PurePosixPath(path).suffix.lower())
    ending, cause = endings.value_counts().index[0], skipped["reason"].mode()[0]
    is_unopened = ~skipped["cause"].isin(ARCHIVE_CAUSES)
    if any(map(is_archive, skipped.index[is_unopened & (endings == ending)])):
        advice = f"to index the images inside them, add {option('archives', True)}"
        cause = cause if opens_archives else advice
    elif ending in _UNOPENED_ENDINGS:
        cause = (
            "only tar, zip, Parquet and Arrow files are opened: unpack them, or pass a DataFrame"
        )
    return f"Most end in {ending}: {cause}." if ending else f"Most have no ending: {cause}."


def stuck_upgrades(plan: Plan, after: pd.DataFrame) -> list[str]:
    stuck = after.index[plan.is_outdated(after)]
    return [
        f"{len(stuck):,} images, such as {path}, lack some current features, as their files have "
        "changed, cannot be read, or came as a DataFrame: index that source again, remove them "
        f"with {command('drop')}, or give the features up with {option('drop_features')}."
        for path in stuck[:1]
    ]


def _allowance(read: int) -> int:
    return max(FAILURES_ALWAYS_ALLOWED, int(_FAILURE_SHARE * read))
