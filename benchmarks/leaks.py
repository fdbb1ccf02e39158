"""Leaks: those of CIFAR-10 against ciFAIR's list, and none in the splits that `export` makes.

    python benchmarks/leaks.py SCRATCH [--cifar10 FOLDER LIST] [--splits COLLECTION...]

FOLDER holds train and test, and LIST has the columns test, train and kind. Each COLLECTION is a
folder, which `=folder` after it labels by its folders. Sheets of pairs are written to SCRATCH.
"""

import argparse
import shutil
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import peers
from figures import print_table
from PIL import Image

from cbir_spark import ImageIndex

SHARES = {"train": 80, "val": 10, "test": 10}
PHASH_BITS = 12
_SIDE, _ACROSS = 72, 22


def indexed(folder, location, **options):
    index = ImageIndex.local(location)
    index.update(folder, **options).check()
    return index


def write_sheet(pairs, file):
    sheet = Image.new("RGB", (_ACROSS * _SIDE, -(-len(pairs) // _ACROSS) * (2 * _SIDE + 6) + 1))
    for number, pair in enumerate(pairs):
        row, column = divmod(number, _ACROSS)
        for place, path in enumerate(pair):
            picture = Image.open(path).resize((_SIDE - 2, _SIDE - 1), Image.Resampling.BICUBIC)
            sheet.paste(picture, (column * _SIDE, row * (2 * _SIDE + 6) + place * _SIDE))
    sheet.save(file)


def by_phash(folder):
    """The pairs of a test image and a training image within PHASH_BITS."""
    test, train = (sorted(folder.glob(f"{split}/*/*")) for split in ("test", "train"))
    hashes = np.packbits(list(map(peers.phash, test + train)), axis=1).view(np.uint64).ravel()
    return {
        (str(file), str(train[other]))
        for file, own in zip(test, hashes, strict=False)
        for other in np.flatnonzero(np.bitwise_count(hashes[len(test) :] ^ own) <= PHASH_BITS)
    }


def cifar10(folder, listed, scratch):
    truth = pd.read_csv(listed)
    truth[["test", "train"]] = f"{folder}/" + truth[["test", "train"]]
    classes = {Path(path).parent.name for path in truth["test"]}
    leaks = indexed(folder, scratch / "cifar10").leaks()
    rows = leaks.to_pandas()
    print(leaks.summary)

    def pairs(some):
        return set(zip(some["path"], some["other_path"], strict=True))

    def scored(name, found):
        hits = pd.Series(list(zip(truth["test"], truth["train"], strict=True))).isin(found)
        images = {path for path, _ in found if Path(path).parent.name in classes}
        recall = hits.groupby(truth["kind"]).mean()
        return name, recall["near"], recall["similar"], len(images - set(truth["test"]))

    tools = {
        "leaks": pairs(rows),
        "Its copies alone": pairs(rows[rows["evidence"] != "near"]),
        f"pHash within {PHASH_BITS} bits": by_phash(folder),
    }
    header = ["Tool", "Recall of `near`", "Of `similar`", "Unlisted test images"]
    print_table(header, [scored(*tool) for tool in tools.items()])
    strongest = rows.drop_duplicates("path")
    is_listed_class = strongest["path"].map(lambda path: Path(path).parent.name in classes)
    unlisted = strongest[is_listed_class & ~strongest["path"].isin(truth["test"])]
    others = strongest[~is_listed_class & (strongest["evidence"] == "near")]
    for name, some in (("unlisted", unlisted), ("near-in-other-classes", others)):
        in_order = some.sort_values("p_value", na_position="first")
        write_sheet(in_order[["path", "other_path"]].to_numpy(), scratch / f"{name}.png")


def splits(collection, scratch):
    """Export with new splits, look for leaks in the result, and see what 5% more images move."""
    folder, _, labels = collection.partition("=")
    work = scratch / "splits"
    shutil.rmtree(work, ignore_errors=True)
    options = {"split": SHARES, "labels": labels or None}
    index = indexed(folder, work / "index")
    given = index.leaks().summary
    rows = index.export(work / "clean", **options).to_pandas().dropna(subset="exported")
    after = indexed(work / "clean", work / "clean-index").leaks()
    shares = rows["split"].value_counts(normalize=True).reindex(list(SHARES), fill_value=0)

    # A mask goes by its image, so it stays when the images are drawn by their names.
    names = sorted({Path(path).name for path in rows["path"]})
    later = set(Random(0).sample(names, len(names) // 21))
    earlier = [path for path in rows["path"] if Path(path).name not in later]
    before = index.export(work / "fewer", where=earlier, dry_run=True, **options).to_pandas()
    both = rows.merge(before.dropna(subset="exported"), on="path")
    moved = (both["split_x"] != both["split_y"]).mean()
    reached = ", ".join(f"{share:.1%}" for share in shares)
    return Path(folder).name, given, len(rows), reached, len(after), f"{moved:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=lambda text: Path(text).resolve())
    parser.add_argument("--cifar10", nargs=2, type=lambda text: Path(text).resolve())
    parser.add_argument("--splits", nargs="+", default=[])
    args = parser.parse_args()
    args.scratch.mkdir(exist_ok=True)
    if args.cifar10:
        cifar10(*args.cifar10, args.scratch)
    header = ["Collection", "As given", "Exported", "Shares", "Leaks after", "Moved by 5% more"]
    print_table(header, [splits(one, args.scratch) for one in args.splits])


if __name__ == "__main__":
    main()
