"""Ranking quality of every method and peer, the alpha guarantee, and invariance.

python benchmarks/ranking.py DATA
"""

import argparse
import tempfile
from itertools import product
from multiprocessing import Pool
from pathlib import Path

import datasets
import numpy as np
import peers
from figures import print_table
from PIL import Image, ImageOps
from scipy.spatial.distance import cdist

from cbir_spark import ImageIndex
from cbir_spark.arrays import concatenate, take
from cbir_spark.evaluation.measures import average_precisions
from cbir_spark.methods.method import Sample
from cbir_spark.methods.registry import METHODS
from cbir_spark.stats.null_distribution import USUAL_SHARES
from cbir_spark.stats.significance import paired_test, unpaired_test

CONFIGURATIONS = {"regions": {}, "regions, expanded": {"expand": True}} | {
    name: {"method": name}
    for name in list(METHODS)[1:]
    if name != "embedding"  # It has its own script.
}
ALPHAS = (0.001, 0.01, 0.05)
BY_ALPHA = {"false_match_rate": 4, "results": 2}  # Each column's decimals.
CHANGES = {
    "Turned 90°": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "Turned 180°": lambda image: image.transpose(Image.Transpose.ROTATE_180),
    "Mirrored": ImageOps.mirror,
    "Scaled to 50%": lambda image: ImageOps.scale(image, 0.5),
    "Scaled to 200%": lambda image: ImageOps.scale(image, 2),
}


def peer_scores(paths):
    with Pool() as pool:
        histograms, hashes = pool.map(peers.hsv_histogram, paths), pool.map(peers.phash, paths)
    labels, itself = datasets.labels(paths), np.eye(len(paths), dtype=bool)
    matrices = {
        "HSV histogram": cdist(histograms, histograms),
        "pHash": peers.hamming(hashes, hashes),
    }
    relevant = (labels[:, None] == labels) & ~itself
    return {
        name: average_precisions(np.where(itself, np.inf, matrix), relevant)
        for name, matrix in matrices.items()
    }


def found_first(index, paths, change, folder):
    for number, path in enumerate(paths):
        change(Image.open(path)).save(folder / f"{number:04}.jpg", quality=85)
    hits = index.searcher().search(folder, top=1)
    return float(np.mean([hit.path == str(path) for hit, path in zip(hits, paths, strict=True)]))


def usual_distances(paths):
    """Between photos of different labels, for each scorer's `usual_distances`."""
    rows = concatenate([datasets.described(some[::2], ["keypoints"]) for some in paths])
    labels = datasets.labels([path for some in paths for path in some[::2]])
    for name, kind in METHODS.items():
        if name not in ("regions", "classic", "embedding"):
            # As in an index too small to learn from.
            method = kind.fit(Sample(take(rows, slice(0, 500, 25)), complete=True))
            distances = method.all_pairs(method.prepare(rows))[labels[:, None] != labels]
            yield name, *map(float, np.quantile(distances, USUAL_SHARES))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=CONFIGURATIONS, help="beside the default")
    args = parser.parse_args()
    data, chosen = (
        args.data.resolve(),
        list(dict.fromkeys(["regions", *(args.only or CONFIGURATIONS)])),
    )
    paths = {name: sorted(datasets.files(data / name), key=str) for name in datasets.SETS}
    print_table(
        ["Usual distances", *map(str, USUAL_SHARES)],
        usual_distances([paths[name] for name in datasets.SETS[:3]]),
    )
    scores = {name: peer_scores(paths[name]) for name in paths}

    by_alpha, textured = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        for name in paths:
            index = ImageIndex.local(Path(scratch, name), progress=lambda message: None)
            index.update(data / name, features=["correlogram", "keypoints"])
            textured.append(
                len(index.search(paths[name][0], top=len(paths[name]), where="textured"))
                / len(paths[name])
            )
            for title in chosen:
                evaluation = index.evaluate(**CONFIGURATIONS[title])
                scores[name][title] = evaluation.per_query["mAP"].to_numpy()
                by_alpha[name, title] = evaluation.by_alpha
        titles = [*chosen, "HSV histogram", "pHash"]
        print_table(
            ["mAP", *paths],
            ([title, *(one[title].mean() for one in scores.values())] for title in titles),
        )
        for heading, test in (("q", unpaired_test), ("Paired t", paired_test)):
            rows = (
                [
                    title,
                    *(
                        f"{test(one[title], one['regions']).statistic:+.1f}"
                        for one in scores.values()
                    ),
                ]
                for title in titles[1:]
            )
            print_table([f"{heading}, against regions", *paths], rows)
        for title, (column, digits) in product(chosen, BY_ALPHA.items()):
            rows = (
                [
                    f"{alpha}",
                    *(f"{by_alpha[name, title][column][alpha]:.{digits}f}" for name in paths),
                ]
                for alpha in ALPHAS
            )
            print_table([f"{column} by alpha, {title}", *paths], rows)
        print_table(["Share", *paths], [["Textured", *textured]])
        corel, queries = ImageIndex.local(Path(scratch, "corel1k")), Path(scratch, "queries")
        queries.mkdir()
        print_table(
            list(CHANGES),
            [
                [
                    found_first(corel, paths["corel1k"], change, queries)
                    for change in CHANGES.values()
                ]
            ],
        )


if __name__ == "__main__":
    main()
