"""Test the claims of the MVV paper: breakdown point, sensitivity, and precision on flowers.

python benchmarks/mvv.py DATA
"""

import argparse
import warnings
from pathlib import Path

import datasets
import numpy as np
from figures import print_table
from scipy import stats
from sklearn.covariance import MinCovDet

from cbir_spark.methods.mahalanobis import PLAIN, ROBUST, Mahalanobis
from cbir_spark.stats import mvv
from cbir_spark.stats.significance import paired_test

COUNT, FEATURES, TRIALS = 100, 10, 5
ESTIMATORS = {
    "Classical": lambda points: mvv.classical(points).centre,
    "FastMCD": lambda points: MinCovDet(random_state=0).fit(points).location_,
    "MVV": lambda points: mvv.mvv(points).centre,
}


def breakdown(estimate, features):
    """Return the fewest of 100 points that carry the centre away with them, in any trial."""
    for wrong in range(1, COUNT):
        for seed in range(TRIALS):
            points = np.random.default_rng(seed).normal(size=(COUNT, features))
            points[:wrong] += 1e4
            if np.linalg.norm(estimate(points)) > 20:
                return wrong
    return COUNT


def sensitivity(seed):
    """Return |A without the 2 outliers| / |A|, for the scatter matrix A of each estimator."""
    points = np.random.default_rng(seed).normal(size=(COUNT, FEATURES))
    points[:2] += 10

    def volume(some):
        return np.linalg.det(np.cov(some.T) * (len(some) - 1))

    core = (COUNT + FEATURES + 1) // 2
    robust = [volume(some[mvv.mvv_subset(some, core)]) for some in (points[2:], points)]
    return volume(points[2:]) / volume(points), robust[0] / robust[1]


def single_precision(kind, rows, labels):
    method = Mahalanobis(kind.of_many(rows["moments"]))
    nearest = np.argsort(method.all_pairs(method.prepare(rows)) - np.eye(len(labels)))[:, 1:6]
    return (labels[nearest] == labels[:, None]).mean(axis=1)


def set_precision(kind, rows, labels, size, wrong):
    collection, rng, precisions = kind.of_many(rows["moments"]), np.random.default_rng(0), []
    for label in np.tile(np.unique(labels), 20):
        right, others = (
            rng.permutation(np.flatnonzero(some)) for some in (labels == label, labels != label)
        )
        examples = np.r_[right[: size - wrong], others[:wrong]]
        distances = kind.of_group(rows["moments"][examples], collection).distances(rows["moments"])
        distances[examples] = np.inf
        precisions.append(np.mean(labels[np.argsort(distances)[:5]] == label))
    return np.array(precisions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    warnings.simplefilter("ignore")  # FastMCD warns of the ill-conditioned data that we feed it.

    print_table(
        ["Features", *ESTIMATORS],
        (
            [features, *(breakdown(one, features) for one in ESTIMATORS.values())]
            for features in (2, 10)
        ),
    )
    ratios = np.array([sensitivity(seed) for seed in range(200)])
    cut_off = stats.beta.ppf(0.05, (COUNT - FEATURES - 1) / 2, FEATURES / 2)
    print_table(
        ["Estimator", "Median ratio", f"Share of trials above {cut_off:.3f}"],
        zip(
            ("Classical", "MVV"),
            np.median(ratios, axis=0),
            (ratios > cut_off).mean(axis=0),
            strict=True,
        ),
    )
    for name in ("flowers", "corel1k"):
        paths = datasets.files(data / name)
        rows, labels = {"moments": datasets.described(paths)["moments"]}, datasets.labels(paths)
        results = {"One image": [single_precision(kind, rows, labels) for kind in (PLAIN, ROBUST)]}
        for size, wrong in ((3, 0), (3, 1), (10, 0), (10, 3), (20, 0), (20, 6)):
            results[f"{size} examples, {wrong} wrong"] = [
                set_precision(kind, rows, labels, size, wrong) for kind in (PLAIN, ROBUST)
            ]
        print_table(
            [f"Precision@5, {name}", "Mahalanobis", "MVV", "Paired t"],
            (
                [title, plain.mean(), robust.mean(), f"{paired_test(robust, plain).statistic:+.1f}"]
                for title, (plain, robust) in results.items()
            ),
        )


if __name__ == "__main__":
    main()
