"""The report of duplicates, from confirmed pairs. An engine spreads the long stages."""

from collections.abc import Sequence

import pandas as pd

from cbir_spark.advice import command
from cbir_spark.copies import inspection
from cbir_spark.copies.groups import companion_checks, grouping, verdicts
from cbir_spark.copies.groups.each_component import each_component
from cbir_spark.copies.inspection import FileCheck, IndexedFile, State
from cbir_spark.copies.pairs import components
from cbir_spark.copies.workers import Workers
from cbir_spark.files import paths
from cbir_spark.progress import Progress, metered


def report(
    files: pd.DataFrame,
    pairs: pd.DataFrame,
    workers: Workers,
    progress: Progress,
    linking_sources: Sequence[str] = (),
) -> pd.DataFrame:
    """Return the grouped files, each best first, with the columns of `verdicts.decide`.

    `files` has path, content_hash, size, second, is_row, is_flat, preference, label and
    supported_label. A group is reported only if it has a file that is `wanted`, and one that is a
    `counterpart`. A file that is not `is_chosen` takes no part, but may be another name for one
    that does.
    """
    component = components(pairs)
    files = files.assign(paired=files["content_hash"].isin(component.index), parts=0)
    chosen = files[files["is_chosen"]]
    sets = chosen["content_hash"].map(component).where(chosen["paired"], chosen["content_hash"])
    files = files[files["content_hash"].isin(chosen["content_hash"][_is_reported(chosen, sets)])]
    files = files.sort_values("path", kind="stable", ignore_index=True)
    progress(f"Reading the {len(files):,} files that have copies")
    files = _inspected(files, workers, progress)

    members = pd.DataFrame(columns=list(grouping.Member._fields))
    compared: pd.DataFrame | None = None
    while True:
        pictures = verdicts.pictures(files[files["paired"] & files["is_chosen"]])
        stale = _with_changed_files(pictures.assign(component=component), compared)
        if compared is not None and stale.empty:
            break
        rest = members[~members["content_hash"].isin(stale.index)].to_numpy().tolist()
        found = each_component(grouping.form_groups, stale, pairs, workers, progress)
        members, compared = pd.DataFrame([*rest, *found], columns=members.columns), pictures
        # Comparing may take hours, so no verdict rests on what a file was before that.
        progress("Checking that no file has changed meanwhile")
        chosen = verdicts.with_members(files[files["is_chosen"]], members)
        intact = chosen["path"][chosen["state"] == State.INTACT]
        samples = companion_checks.samples_of(intact, workers, progress, linking_sources)
        hashes = companion_checks.companion_hashes(chosen, samples, workers, progress)
        parts = {path: len(sample.companions) for path, sample in samples.items()}
        files = files.assign(parts=files["path"].map(parts).fillna(0))
        files = _inspected(files, workers, progress)

    files = files[files["is_chosen"]]
    for message in _warnings(files):
        progress(message)
    rows = verdicts.decide(verdicts.with_members(files, members), samples, hashes)
    rows = rows[_is_reported(rows, rows["group"])]
    in_path_order = rows[rows["best"]].sort_values("path", kind="stable")["group"]
    rows = rows.assign(group=pd.Index(in_path_order).get_indexer(pd.Index(rows["group"])) + 1)
    return rows.astype({"group": "int64"}).sort_values(
        ["group", "best", "keep", "path"], ascending=[True, False, False, True]
    )


def _with_changed_files(pictures: pd.DataFrame, before: pd.DataFrame | None) -> pd.DataFrame:
    """Return the components in which a picture's file is no longer the one that was compared."""
    if before is None:
        return pictures
    facts = ["path", "state"]
    changed = (pictures[facts] != before.loc[pictures.index, facts]).any(axis=1)
    return pictures[pictures["component"].isin(pictures["component"][changed])]


def _is_reported(files: pd.DataFrame, sets: pd.Series) -> pd.Series:
    together = files.groupby(pd.factorize(sets)[0])
    spans = together["wanted"].transform("any") & together["counterpart"].transform("any")
    return (spans & (together["path"].transform("size") > 1)).astype(bool)


def _inspected(files: pd.DataFrame, workers: Workers, progress: Progress) -> pd.DataFrame:
    """Return the files with their FileChecks, in order. One that failed a check stays failed."""
    if "state" in files:
        is_read = files["state"] == State.INTACT
        checks = list(map(FileCheck._make, files[list(FileCheck._fields)].itertuples(index=False)))
    else:
        # A DataFrame's rows are identical by their hash, so their URIs are tried only for pixels.
        needless = files["is_row"] & ~files["paired"] & files["path"].map(paths.is_uri).astype(bool)
        is_read = files["path"].map(paths.names_a_file).astype(bool) & ~needless
        checks = [FileCheck(State.ROW, freed=size) for size in files["size"]]
    read = files[is_read].sort_values("path", kind="stable")[list(IndexedFile._fields)]
    indexed = list(map(IndexedFile._make, read.itertuples(index=False)))
    with metered(progress, "Read", len(indexed), "files") as meter:
        found = workers.map_files(inspection.inspect, indexed, meter)
    by_row = dict(zip(files.index, checks, strict=True)) | dict(zip(read.index, found, strict=True))
    columns = pd.DataFrame(list(by_row.values()), files.index, list(FileCheck._fields))
    files = files.drop(columns=columns.columns, errors="ignore")
    return verdicts.in_order(files.join(columns.assign(state=columns["state"].map(str))))


def _warnings(files: pd.DataFrame) -> list[str]:
    lost = files["path"][files["state"].isin(verdicts.LOST)]
    unreadable = files["path"][files["state"] == State.UNREADABLE]
    return [
        f"The index is behind: {len(lost):,} of these files, such as {path}, changed or went after "
        f"they were indexed. No file is given up for them: run {command('update')}, and then "
        "this again."
        for path in lost[:1]
    ] + [
        f"{len(unreadable):,} of these files, such as {path}, could not be read, so they are kept: "
        "check that the workers can open them."
        for path in unreadable[:1]
    ]
