"""Recall and false matches of the search by part, beside its peers.

    parts.py DATA REUSES DECOYS SCRATCH

REUSES is from make_hard_copies.py, over corel1k with holidays as the backdrops, and DECOYS from
make_decoys.py over corel1k. SCRATCH keeps the indexes, and gets sheets of every match that is not
the original, and of the misses.
"""

import argparse
import time
from multiprocessing import Pool
from pathlib import Path

import datasets
import imagehash
import numpy as np
import pandas as pd
import peers
from copies import peer_matches, photograph, read_truth, write_sheet
from figures import print_table
from PIL import Image

from cbir_spark import ImageIndex, Indexed
from cbir_spark.features.feature_set import compute
from cbir_spark.features.keypoints.records import KEYPOINT_SET
from cbir_spark.imaging.decode import decode

INDEXED = ("corel1k", "flowers", "objects", "brodatz")
STEPS = ("forward", "peers", "backward", "decoys", "extraction")
ALPHAS = (1e-6, 1e-4, 0.01, 1)
CROP_RESISTANT_BITS = 16  # ImageHash's default: a quarter of a segment's hash.
_LINES = Path(__file__).with_name("same_scenes.txt").read_text().splitlines()
SCENES = [set(line.split()) for line in _LINES if not line.startswith("#")]


def short(path):
    return "/".join(Path(path).parts[-2:])


def kind_of_match(one, other):
    """Of two photos."""
    if one == other:
        return "original"
    is_alike = any({short(one), short(other)} <= scene for scene in SCENES)
    return "same scene" if is_alike or photograph(one) == photograph(other) else "unrelated"


def judged(matches, truth):
    """With each match's `kind`, by the photos that its two files were made from."""
    photos = (
        matches[end].map(lambda path: truth["original"].get(path, path))
        for end in ("query", "path")
    )
    ours, theirs = photos
    return matches.assign(ours=ours, theirs=theirs, kind=list(map(kind_of_match, ours, theirs)))


def report(title, by_tool, truth, reuse="query"):
    found = {
        tool: truth.index.to_series().isin(matches[reuse][matches["kind"] == "original"])
        for tool, matches in by_tool.items()
    }
    rows = [["Recall", *(one.mean() for one in found.values())]]
    rows += [
        [edit, *(f"{one[some.index].mean():.2f}" for one in found.values())]
        for edit, some in truth.groupby("edit")
    ]
    rows += [
        [f"Matches, {kind}", *((matches["kind"] == kind).sum() for matches in by_tool.values())]
        for kind in ("same scene", "unrelated")
    ]
    print_table([title, *by_tool], rows)


def write_sheets(matches, scratch, name):
    for kind in ("same scene", "unrelated"):
        some = matches[matches["kind"] == kind]
        pairs = np.unique(np.sort(some[["ours", "theirs"]].to_numpy(str), axis=1), axis=0)
        write_sheet(pairs, scratch / f"{name}-{kind}.png")
    print(some[["query", "path", "p_value"]].to_string(max_rows=40))
    matches.to_csv(scratch / f"{name}.csv")


def segment_hashes(path):
    return np.array(
        [one.hash.ravel() for one in imagehash.crop_resistant_hash(Image.open(path)).segment_hashes]
    )


def crop_resistant_matches(pool, paths, truth):
    """Each query's best match: the most segments that match, and then the least distance."""
    stored = pool.map(segment_hashes, paths)
    starts, every = np.cumsum([0, *map(len, stored)])[:-1], np.concatenate(stored)
    found = []
    for query, segments in zip(truth.index, pool.map(segment_hashes, truth.index), strict=True):
        nearest = np.minimum.reduceat(peers.hamming(segments, every), starts, axis=1)
        matched = nearest <= CROP_RESISTANT_BITS
        score = matched.sum(axis=0) - (nearest * matched).sum(axis=0) / 64 / matched.sum(
            axis=0
        ).clip(1)
        found += [(query, paths[score.argmax()])] if matched.any() else []
    return pd.DataFrame(found, columns=["query", "path"])


def extraction(paths):
    def ours(path):
        compute([KEYPOINT_SET], [decode(path.read_bytes(), views=[KEYPOINT_SET.view])])

    def each(function):
        started = time.perf_counter()
        for path in paths:
            function(path)
        return (time.perf_counter() - started) / len(paths) * 1000

    keypoints, phash = np.median([[each(ours), each(peers.phash)] for _ in range(3)], axis=0)
    print_table(["Keypoints, ms", "pHash, ms", "Ratio"], [[keypoints, phash, keypoints / phash]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "reuses", "decoys", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    args = parser.parse_args()
    originals, truth = args.data / "corel1k", read_truth(args.reuses, args.data / "corel1k")
    if "extraction" in args.steps:
        extraction(datasets.files(originals)[::3])
    if args.steps == ["extraction"]:
        return
    pool = Pool()

    def index_of(name, *sources):
        index = ImageIndex.local(args.scratch / name)
        index.update(sources, features="keypoints")
        return index

    def by_part(index, queries, known=truth, **options):
        matches = index.search(queries, parts=True, **options).to_pandas()
        return judged(matches[matches["query"] != matches["path"]], known)

    if "forward" in args.steps:
        index = index_of("photos", *(args.data / name for name in INDEXED))
        by_tool = {"Parts": by_part(index, args.reuses)}
        write_sheets(by_tool["Parts"], args.scratch, "forward")
        missed = truth.drop(by_tool["Parts"].query("kind == 'original'")["query"])
        write_sheet(missed["original"].reset_index().to_numpy(), args.scratch / "missed.png")
        if "peers" in args.steps:
            paths = [str(path) for name in INDEXED for path in datasets.files(args.data / name)]
            others = {
                "Copies": index.searcher().search(list(truth.index), copies=True).to_pandas(),
                "PDQ": peer_matches(pool, "PDQ", paths, pool.map(peers.pdq, paths), truth),
                "Crop-resistant hash": crop_resistant_matches(pool, paths, truth),
            }
            by_tool |= {tool: judged(matches, truth) for tool, matches in others.items()}
        report("Reuse finds its original", by_tool, truth)
    if "backward" in args.steps:
        index = index_of("reuses", args.reuses, originals)
        reused, where = sorted(set(truth["original"])), f"path NOT LIKE '{originals}/%'"
        every = by_part(index, reused, where=where, alpha=1)
        pairs = len(reused) * len(datasets.files(args.reuses))
        false = every["p_value"][every["kind"] == "unrelated"]
        print_table(
            ["Alpha", "Unrelated pairs that pass"],
            [[f"{alpha:g}", f"{(false <= alpha).sum() / pairs:.1e}"] for alpha in ALPHAS],
        )
        by_tool = {
            "Files": by_part(index, reused, where=where),
            "Indexed": by_part(index, list(map(Indexed, reused)), where=where),
        }
        write_sheets(by_tool["Files"], args.scratch, "backward")
        report("Original finds its reuse", by_tool, truth, reuse="path")
    if "decoys" in args.steps:
        known, queries = read_truth(args.decoys, originals), datasets.files(args.decoys)
        matches = by_part(index_of("decoys", args.decoys, originals), queries, known)
        write_sheets(matches, args.scratch, "decoys")
        report("Decoy finds its photo", {"Parts": matches}, known)


if __name__ == "__main__":
    main()
