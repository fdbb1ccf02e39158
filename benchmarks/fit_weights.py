"""Fit the default weights of `regions`, and score each set with weights that never saw it.

    python benchmarks/fit_weights.py DATA [--write]

--write replaces cbir_spark/methods/default_profile.json.
"""

import argparse
from pathlib import Path

import datasets
import numpy as np
from scipy.optimize import minimize

from cbir_spark.evaluation.measures import mean_average_precision
from cbir_spark.methods import profile, regions

# Scenes of many kinds say more about general photos than one subject or grey tiles do.
EMPHASIS = {"corel1k": 3, "holidays": 1, "flowers": 0.2, "brodatz": 0.4}
PULL_TO_EQUAL = 0.02
RELEVANT, IRRELEVANT = 24, 300  # Sampled per query.
EQUAL = np.array([1.2 if term.startswith("shares") else 0.14 for term in regions.TERMS])


def all_terms(paths):
    rows = regions.Regions.weighted().prepare(datasets.described(paths))
    return regions.terms(rows, rows)


def contests(terms, labels):
    """Return the terms (term, query, opponent), with each query's relevant images first."""
    rng = np.random.default_rng(1)
    opponents = [
        np.r_[
            rng.choice(np.setdiff1d(np.flatnonzero(labels == label), query), RELEVANT),
            rng.permutation(np.flatnonzero(labels != label))[:IRRELEVANT],
        ]
        for query, label in enumerate(labels)
    ]
    return np.take_along_axis(terms, np.array(opponents)[None], axis=2)


def loss(candidate, sampled, odds):
    """Return a smooth stand-in for precision, and its gradient.

    The square root limits the pull of hopeless queries.
    """
    distances = np.tensordot(candidate.astype(np.float32), sampled, 1).astype(np.float64)
    closeness = np.exp(distances.min(axis=1, keepdims=True) - distances)
    relevant, irrelevant = closeness[:, :RELEVANT], closeness[:, RELEVANT:]
    precision = relevant / (relevant + odds * irrelevant.mean(axis=1, keepdims=True))
    pull = np.sqrt(precision) * (1 - precision) / precision.size
    push = -pull.sum(axis=1, keepdims=True) * irrelevant / irrelevant.sum(axis=1, keepdims=True)
    gradient = np.tensordot(sampled, np.hstack([pull, push]).astype(np.float32))
    return 2 * np.mean(1 - np.sqrt(precision)), gradient


def fit(problems):
    def objective(candidate):
        value = PULL_TO_EQUAL * np.square(candidate - EQUAL).sum()
        gradient = 2 * PULL_TO_EQUAL * (candidate - EQUAL)
        for name, problem in problems.items():
            part, slope = loss(candidate, *problem)
            value, gradient = value + EMPHASIS[name] * part, gradient + EMPHASIS[name] * slope
        return value, gradient

    return minimize(objective, EQUAL, jac=True, bounds=[(0, None)] * len(EQUAL)).x


def write(values):
    weights = {term: float(f"{value:.3g}") for term, value in values.items() if value}
    Path(str(regions.DEFAULT_PROFILE)).write_text(profile.dumps(weights))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()

    paths = {name: datasets.files(args.data / name) for name in datasets.SETS}
    labels = {name: datasets.labels(paths[name]) for name in paths}
    terms = {name: all_terms(paths[name]) for name in paths}
    photos = [terms[name] for name in paths if name != "brodatz"]
    usual = np.mean([np.median(one[:, ::7], axis=(1, 2)) for one in photos], axis=0)
    # The centre's distance from the centre is the same in every image.
    scale = np.where(usual > 1e-3, 1 / usual.clip(1e-3), 0).astype(np.float32)
    problems = {
        name: (
            contests(terms[name], labels[name]) * scale[:, None, None],
            min(100, labels[name].max() + 1),
        )
        for name in paths
    }

    fitted = fit(problems)
    print("| Weights | " + " | ".join(paths) + " |\n|---|" + "---|" * len(paths))
    for title, choose in {
        "Equal": lambda name: EQUAL,
        "Fitted on the other three sets": lambda name: fit(
            {other: problem for other, problem in problems.items() if other != name}
        ),
        "Fitted on all four (shipped)": lambda name: fitted,
    }.items():
        scores = [
            mean_average_precision(np.tensordot(choose(name) * scale, terms[name], 1), labels[name])
            for name in paths
        ]
        print(f"| {title} | " + " | ".join(f"{score:.3f}" for score in scores) + " |")
    if args.write:
        write(dict(zip(regions.TERMS, fitted * scale / fitted[scale > 0].sum(), strict=True)))


if __name__ == "__main__":
    main()
