"""The report of duplicates, from confirmed pairs. An engine spreads the long stages."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence

import pandas as pd

from cbir_spark.advice import command
from cbir_spark.arrays import Rows, take
from cbir_spark.copies import groups, keepers, verification
from cbir_spark.copies.cells import Cells
from cbir_spark.copies.component import Component
from cbir_spark.copies.inspection import FileCheck, IndexedFile, Originals
from cbir_spark.copies.keepers import State
from cbir_spark.copies.pairs import components
from cbir_spark.errors import UnreadableError
from cbir_spark.files import paths
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging.filters import one_thread
from cbir_spark.imaging.image_file import ImageFile
from cbir_spark.progress import Meter, Progress, metered
from cbir_spark.search.scan import Collection

COLUMNS = ("path", "format", "frames", *verification.COLUMNS)  # That `divide` reads.


class Workers(ABC):
    """Each stage counts what it has done on its meter."""

    @abstractmethod
    def screen(self, distinct: Collection, cells: Cells, meter: Meter) -> list[pd.DataFrame]:
        """As screening.screen, for each of the cells' blocks."""

    @abstractmethod
    def verify(self, promising: pd.DataFrame, meter: Meter) -> pd.DataFrame:
        """Those of the pairs that are copies, each with its `match`."""

    @abstractmethod
    def inspect(self, files: Sequence[IndexedFile], meter: Meter) -> list[FileCheck]:
        """As inspection.inspect."""

    @abstractmethod
    def divide(self, pictures: pd.DataFrame, meter: Meter) -> pd.DataFrame:
        """Call `divide` on each `component` of the pictures, joined to their COLUMNS."""


def report(
    files: pd.DataFrame, pairs: pd.DataFrame, workers: Workers, progress: Progress
) -> pd.DataFrame:
    """The grouped files, each group's best first, with the columns of `keepers.decide`.

    `files` has path, content_hash, size, second, is_row and preference. A group is reported only
    if it has a file that is `wanted`, and one that is a `counterpart`. A file that is not
    `is_chosen` takes no part, but may be another name for one that does.
    """
    component = components(pairs)
    files = files.assign(paired=files["content_hash"].isin(component.index))
    files, left_out = files[files["is_chosen"]], files[~files["is_chosen"]]
    sets = files["content_hash"].map(component).where(files["paired"], files["content_hash"])
    files = files[_is_reported(files, sets)]
    files = pd.concat([files, left_out[left_out["content_hash"].isin(files["content_hash"])]])
    files = files.sort_values("path", kind="stable", ignore_index=True)
    progress(f"Reading the {len(files):,} files that have copies")
    files = keepers.in_order(_inspected(files, workers, progress))
    files = files[files["is_chosen"]]
    for message in _warnings(files):
        progress(message)

    pictures = keepers.pictures(files[files["paired"]])
    members = pd.DataFrame(columns=list(groups.Member._fields))
    if len(pictures):
        progress(f"Comparing {len(pictures):,} pictures at full size")
        partners: dict[str, dict[str, bytes | None]] = {digest: {} for digest in pictures.index}
        for first, second, match in pairs[pairs["first"].isin(pictures.index)].to_numpy():
            partners[first][second] = match
        pictures = pictures.assign(
            component=component, partners=list(map(pickle.dumps, partners.values()))
        )
        with metered(progress, "Compared", len(pictures), "pictures") as meter:
            members = workers.divide(pictures.reset_index(), meter)

    rows = keepers.decide(files, members)
    rows = rows[_is_reported(rows, rows["group"])]
    in_path_order = rows[rows["best"]].sort_values("path", kind="stable")["group"]
    rows = rows.assign(group=pd.Index(in_path_order).get_indexer(pd.Index(rows["group"])) + 1)
    return rows.astype({"group": "int64"}).sort_values(
        ["group", "best", "keep", "path"], ascending=[True, False, False, True]
    )


@one_thread()
def divide(pictures: Rows, storage: Storage) -> list[groups.Member]:
    """One component."""
    records = {digest: take(pictures, row) for row, digest in enumerate(pictures["content_hash"])}
    originals = Originals(storage)

    def open_file(digest: str) -> ImageFile:
        if records[digest]["state"] != State.INTACT:
            raise UnreadableError(records[digest]["state"])
        return originals.open(str(records[digest]["path"]), digest)

    pairs = {
        (digest, other): match
        for digest, record in records.items()
        for other, match in pickle.loads(bytes(record["partners"])).items()
    }
    return list(groups.form_groups(Component(records, pairs, open_file)))


def _is_reported(files: pd.DataFrame, sets: pd.Series) -> pd.Series:
    together = files.groupby(pd.factorize(sets)[0])
    spans = together["wanted"].transform("any") & together["counterpart"].transform("any")
    return (spans & (together["path"].transform("size") > 1)).astype(bool)


def _inspected(files: pd.DataFrame, workers: Workers, progress: Progress) -> pd.DataFrame:
    # A DataFrame's rows are identical by their hash, so their URIs are tried only for pixels.
    needless = files["is_row"] & ~files["paired"] & files["path"].map(paths.is_uri).astype(bool)
    read = files[files["path"].map(paths.names_a_file).astype(bool) & ~needless]
    indexed = list(map(IndexedFile._make, read[list(IndexedFile._fields)].itertuples(index=False)))
    with metered(progress, "Read", len(indexed), "files") as meter:
        found = dict(zip(read.index, workers.inspect(indexed, meter), strict=True))
    checks = [
        found.get(row) or FileCheck(State.ROW, freed=size) for row, size in files["size"].items()
    ]
    columns = pd.DataFrame(checks, files.index, list(FileCheck._fields))
    return files.join(columns.assign(state=columns["state"].map(str)))


def _warnings(files: pd.DataFrame) -> list[str]:
    lost = files["path"][files["state"].isin(keepers.LOST)]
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
