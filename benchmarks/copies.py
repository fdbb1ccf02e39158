"""Recall and false matches on edited copies, beside PDQ and pHash, and duplicate groups.

    python benchmarks/copies.py DATA ORIGINALS=COPIES...

COPIES is a folder that make_copies.py wrote from the set DATA/ORIGINALS. The first is also
indexed, to score `duplicates`. --sheets writes the false matches and misses as pictures.
"""

import argparse
import tempfile
from multiprocessing import Pool
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import peers
from figures import print_table
from PIL import Image, ImageOps

from cbir_spark import ImageIndex

INDEXED = ("corel1k", "flowers", "holidays")
PEERS = {
    "PDQ": (peers.pdq, peers.pdq_8_ways, peers.PDQ_BITS),
    "pHash": (peers.phash, peers.phash_8_ways, peers.PHASH_BITS),
}
_LINES = Path(__file__).with_name("same_photos.txt").read_text().splitlines()
SAME = {name: line for line in _LINES if not line.startswith("#") for name in line.split()}


def photograph(path):
    return SAME.get("/".join(Path(path).parts[-2:]), path)


def read_truth(copies, originals):
    truth = pd.read_csv(copies / "truth.csv")
    return truth.assign(
        query=f"{copies}/" + truth["copy"], original=f"{originals}/" + truth["original"]
    ).set_index("query")


def judge(matches, truth):
    """Which copies found their original, the other matches, and those to another photograph."""
    matches = matches.join(truth["original"], on="query")
    right = matches["path"] == matches["original"]
    others = matches[~right]
    false = others[others["path"].map(photograph) != others["original"].map(photograph)]
    return truth.index.to_series().isin(matches["query"][right]), others, false


def peer_matches(pool, name, paths, hashes, truth):
    _, eight_ways, bits = PEERS[name]
    nearest = np.array(
        [peers.hamming(turned, hashes).min(axis=0) for turned in pool.map(eight_ways, truth.index)]
    )
    query, target = np.nonzero(nearest <= bits)
    return pd.DataFrame({"query": truth.index[query], "path": np.array(paths)[target]})


def write_sheet(pairs, file):
    sheet = Image.new("RGB", (1600, 200 * (len(pairs) // 4 + 1)), "white")
    for place, path in enumerate(np.ravel(pairs)):
        sheet.paste(
            ImageOps.contain(Image.open(path), (194, 194)), (place % 8 * 200, place // 8 * 200)
        )
    sheet.save(file)


def score_groups(groups, truth):
    original = groups["path"].map(lambda path: truth["original"].get(path, path))
    group_of = groups.set_index("path")["group"]
    best = groups["group"].map(original[groups["best"]].set_axis(groups["group"][groups["best"]]))
    of_copies = groups[groups["best"] & groups["group"].isin(group_of.reindex(truth.index))]
    best_edits = of_copies["path"].map(truth["edit"]).fillna("original").value_counts()
    print_table(
        ["Duplicates", "Share"],
        {
            "Copies in their original's group": np.mean(
                group_of.reindex(truth.index).to_numpy()
                == group_of.reindex(truth["original"]).to_numpy()
            ),
            "Grouped images from the best one's file": np.mean(original == best),
            "Grouped images from the best one's photograph": np.mean(
                original.map(photograph) == best.map(photograph)
            ),
            "Groups whose best is the original": best_edits["original"] / len(of_copies),
        }.items(),
    )
    print("Best:", best_edits.to_dict())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("copies", nargs="+")
    parser.add_argument("--sheets", type=Path)
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    data = args.data.resolve()
    trials = [
        (Path(copies).resolve(), data / originals)
        for originals, copies in (pair.split("=") for pair in args.copies)
    ]
    paths = [str(path) for name in INDEXED for path in datasets.files(data / name)]

    with Pool() as pool, tempfile.TemporaryDirectory() as scratch:
        hashes = (
            {}
            if args.no_peers
            else {name: pool.map(peer[0], paths) for name, peer in PEERS.items()}
        )
        index = ImageIndex.local(Path(scratch, "index"))
        index.update([data / name for name in INDEXED])
        for copies, originals in trials:
            truth = read_truth(copies, originals)
            verdicts = {"cbir": judge(index.search(copies, copies=True).to_pandas(), truth)}
            verdicts |= {
                name: judge(peer_matches(pool, name, paths, hashes[name], truth), truth)
                for name in hashes
            }
            found, others, false = zip(*verdicts.values(), strict=True)
            rows = [
                ["Recall", *(one.mean() for one in found)],
                ["Matches to another file", *map(len, others)],
                ["of another photograph", *map(len, false)],
            ]
            rows += [
                [edit, *(f"{one[some.index].mean():.2f}" for one in found)]
                for edit, some in truth.groupby("edit")
            ]
            print_table([f"{originals.name}, {copies.name}", *verdicts], rows)
            if args.sheets:
                write_sheet(
                    others[0].drop_duplicates("path")[["query", "path"]].to_numpy(),
                    args.sheets / f"{copies.name}-others.png",
                )
                write_sheet(
                    truth["original"][~found[0]].reset_index().to_numpy(),
                    args.sheets / f"{copies.name}-missed.png",
                )
        index.update(trials[0][0])
        score_groups(index.duplicates().to_pandas(), read_truth(*trials[0]))


if __name__ == "__main__":
    main()
