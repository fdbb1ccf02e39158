"""Verdicts on any collections, each alone and mixed with photos, beside CleanVision.

    verdicts.py --photos FOLDER [--sheets FOLDER] [--only PART] [NAME=]COLLECTION...

A collection is a folder of image files, or a quoted glob of folders: 'masks=camvid/*annot'.
"""

import argparse
import contextlib
import io
import sys
import tempfile
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from random import Random

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from audit import FAULTS, PLANTED, cleanvision, quiet, timed
from cleanvision import Imagelab
from figures import print_table
from PIL import Image, ImageDraw, ImageOps

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from tables import rows_of, write_index

PLANTED_FAULTS = "dark", "blurred"
DUPLICATES = "exact_duplicates", "near_duplicates"
PARTS = "audit", "duplicates"
ON_A_SHEET, IN_A_ROW, TILE, CAPTION = 20, 5, 256, 16


@dataclass(frozen=True)
class Collection:
    """The readable images of a source, as the rows that an index would hold."""

    name: str
    rows: pa.Table

    @classmethod
    def read(cls, argument):
        name, _, source = argument.rpartition("=")
        if not (folders := sorted(glob(source))):
            sys.exit(f"Nothing matches {source}")
        rows = pa.concat_tables(rows_of(Path(folder).resolve()) for folder in folders)
        return cls(name or Path(source).name, rows.filter(pc.field("status") == "indexed"))

    @property
    def paths(self):
        return pd.Index(self.rows["path"].to_pylist())

    def mixed_with(self, other):
        return Collection(self.name, pa.concat_tables([self.rows, other.rows]))

    def without(self, paths):
        is_dropped = pc.field("path").isin(pa.array(paths, pa.string()))
        return Collection(self.name, self.rows.filter(~is_dropped))

    def searcher(self, scratch):
        return quiet(write_index(Path(tempfile.mkdtemp(dir=scratch)), self.rows))


def planted(collection, seed, scratch):
    """Return the collection with some files spoilt, and the fault of each of those by path."""
    rng, folder, truth = Random(seed), Path(tempfile.mkdtemp(dir=scratch)), {}
    each = max(min(PLANTED, len(collection.rows) // 15), 1)  # Faults stay the exception.
    files = rng.sample(list(collection.paths), each * len(PLANTED_FAULTS))
    for number, file in enumerate(files):
        spoilt = folder / f"{number}{Path(file).suffix}"
        fault = truth[str(spoilt)] = PLANTED_FAULTS[number // each]
        FAULTS[fault](Image.open(file).convert("RGB"), rng).save(spoilt, quality=90)
    return collection.without(files).mixed_with(Collection.read(str(folder))), pd.Series(truth)


def audited(collection, scratch):
    """Return our findings, and the paths that CleanVision flags."""
    flagged = cleanvision(collection.paths)
    return collection.searcher(scratch).audit().to_pandas(), flagged.index[flagged]


def recalls(trials, scratch):
    """For each fault: the share that gets any finding, the right one, and any of CleanVision's."""
    outcomes = []
    for collection, truth in trials:
        ours, theirs = audited(collection, scratch)
        named = set(zip(ours["path"], ours["finding"], strict=True))
        outcomes += [
            (fault, path in ours["path"].to_numpy(), (path, fault) in named, path in theirs)
            for path, fault in truth.items()
        ]
    shares = pd.DataFrame(outcomes, columns=["fault", "any", "named", "theirs"]).groupby("fault")
    return shares.mean().reindex(PLANTED_FAULTS, fill_value="").to_numpy().ravel().tolist()


def write_sheet(paths, file, in_a_row=IN_A_ROW):
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = -(-len(paths) // in_a_row)
    sheet = Image.new("RGB", (in_a_row * (TILE + CAPTION), lines * (TILE + CAPTION)), "teal")
    for number, path in enumerate(paths):
        top, left = (place * (TILE + CAPTION) for place in divmod(number, in_a_row))
        sheet.paste(ImageOps.contain(Image.open(path).convert("RGB"), (TILE, TILE)), (left, top))
        ImageDraw.Draw(sheet).text((left, top + TILE), path[-40:])
    sheet.save(file)


def some_of(rows):
    return rows.sample(min(len(rows), ON_A_SHEET), random_state=0)


def write_sheets(findings, folder, name):
    """Draw a random sample of each finding, to be judged by eye."""
    for finding, rows in findings.groupby("finding"):
        write_sheet(some_of(rows)["path"], folder / f"{name}-{finding}.png")


def cleanvision_groups(paths):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        lab = Imagelab(filepaths=list(paths), verbose=False)
        lab.find_issues({kind: {} for kind in DUPLICATES}, verbose=False)
    return [files for kind in DUPLICATES for files in lab.info[kind]["sets"]]


def duplicates_table(collections, sheets, scratch):
    """The sheets show a sample of the copies that are not identical, each by its original."""
    table = []
    for collection in collections:
        groups, seconds = timed(collection.searcher(scratch).duplicates)
        theirs, their_seconds = timed(cleanvision_groups, collection.paths)
        rows = groups.to_pandas()
        others = rows[~rows["best"] & (rows["relation"] != "identical")]
        if sheets and len(others):
            pairs = some_of(others)[["copy_of", "path"]].to_numpy().ravel()
            write_sheet(pairs, sheets / f"{collection.name}-copies.png", 8)
        counts = [rows["best"], rows["relation"] == "identical", rows.index.isin(others.index)]
        counts += [~rows["keep"], rows["kept_for"] == "companions"]
        figures = [int(flags.sum()) for flags in counts]
        times = f"{seconds:.0f} s", f"{seconds / their_seconds:.1f}"
        table.append([collection.name, len(collection.rows), *figures, len(theirs), *times])
    headings = ["Groups", "Identical", "Other copies", "Can go", "Stay for companions"]
    print_table(
        ["Collection", "Images", *headings, "CleanVision's groups", "Time", "Over CleanVision's"],
        table,
    )


def quality_table(collections, photos, seeds, sheets, scratch):
    rows = []
    for collection in collections:
        plantings = [planted(collection, seed, scratch) for seed in range(seeds)]
        for company, others in (("Alone", photos.without(photos.paths)), ("Mixed", photos)):
            ours, theirs = audited(collection.mixed_with(others), scratch)
            if sheets and company == "Alone":
                write_sheets(ours, sheets, collection.name)
            shares = [collection.paths.isin(paths).mean() for paths in (ours["path"], theirs)]
            trials = [(spoilt.mixed_with(others), truth) for spoilt, truth in plantings]
            figures = [*shares, *recalls(trials, scratch)]
            rows.append([collection.name, len(collection.rows), company, *figures])
    of_faults = [
        heading
        for fault in PLANTED_FAULTS
        for heading in (f"Planted {fault}, flagged", f"As `{fault}`", "By CleanVision")
    ]
    print_table(["Collection", "Images", "Company", "Flagged", "By CleanVision", *of_faults], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collections", nargs="+", metavar="COLLECTION")
    parser.add_argument("--photos", required=True, help="what each collection is mixed with")
    parser.add_argument("--seeds", type=int, default=3, help="how often faults are planted")
    parser.add_argument("--sheets", type=Path, help="a folder for contact sheets of the findings")
    parser.add_argument("--only", choices=PARTS)
    given = parser.parse_args()
    collections = list(map(Collection.read, given.collections))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        if given.only != "duplicates":
            photos = Collection.read(given.photos)
            quality_table(collections, photos, given.seeds, given.sheets, scratch)
        if given.only != "audit":
            duplicates_table(collections, given.sheets, scratch)


if __name__ == "__main__":
    main()
