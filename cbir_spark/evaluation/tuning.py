"""Search for better settings by evolution, on part of a labelled collection."""

from collections.abc import Callable

import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers, Rows, take
from cbir_spark.evaluation.measures import average_precisions
from cbir_spark.evaluation.scoring import answerable
from cbir_spark.methods import regions
from cbir_spark.progress import Progress, metered

_POPULATION = 32
_MAX_LOG_FACTOR = 1.5  # A factor may move by e to this power, either way.
_CAUTION = 0.01  # In mAP per mean squared log factor: a move must gain more than this.
_MAX_QUERIES, _MAX_TARGETS = 300, 1000  # Their terms take 90 MB.
_SPLITTABLE = 6  # Images per label from which each half still has relevant pairs.


def evolve(
    score: Callable[[Floats], float], size: int, generations: int, seed: int, progress: Progress
) -> Floats:
    """Find the `size` factors with the highest score, by differential evolution from all ones."""
    from scipy.optimize import differential_evolution

    rng = np.random.default_rng(seed)
    population = rng.normal(0, _MAX_LOG_FACTOR / 3, (_POPULATION, size)).clip(
        -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR
    )
    population[0] = 0
    with metered(progress, "Bred", generations, "generations") as meter:
        best = differential_evolution(
            lambda logs: _CAUTION * np.mean(logs**2) - score(np.exp(logs)),
            [(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)] * size,
            init=population,
            maxiter=generations,
            mutation=(0.4, 0.9),
            tol=0,
            polish=False,  # Rankings change in steps, so there is no gradient to follow.
            seed=rng,
            callback=lambda intermediate_result: meter.add(1),
        )
    return np.asarray(np.exp(best.x))


def held_out(labels: Integers, seed: int) -> Flags:
    """Flag half of each label's images or, where labels have few, all images of half the labels."""
    rng = np.random.default_rng(seed)
    sizes = np.bincount(labels)
    if np.median(sizes[labels]) < _SPLITTABLE:
        by_size = np.lexsort((rng.random(len(sizes)), sizes))
        return np.isin(labels, by_size[::2])
    return np.isin(np.arange(len(labels)), np.lexsort((rng.random(len(labels)), labels))[::2])


def tune_weights(
    rows: Rows, labels: Integers, generations: int, seed: int, progress: Progress
) -> dict[str, float]:
    """Return tuned weights for `regions`, from prepared rows.

    The search moves a factor for each share term, each test on each family and each channel:
    a third as many numbers as there are weights, and so less to overfit.
    """
    rng = np.random.default_rng(seed)
    queries = rng.permutation(answerable(labels))[:_MAX_QUERIES]
    # Each query brings a relevant image, so that it can be scored among few targets.
    partners = [
        rng.choice(np.setdiff1d(np.flatnonzero(labels == labels[query]), query))
        for query in queries
    ]
    targets = np.union1d(partners, rng.permutation(len(labels))[:_MAX_TARGETS])
    terms = regions.terms(take(rows, queries), take(rows, targets))
    itself = queries[:, None] == targets
    relevant = (labels[queries, None] == labels[targets]) & ~itself

    parts = [[term] if term.startswith("shares") else term.rsplit(".", 1) for term in regions.TERMS]
    factors = sorted({part for of_term in parts for part in of_term})
    applies = np.array([[factor in of_term for factor in factors] for of_term in parts])
    default = regions.Regions.weighted().weights

    def weights(values: Floats) -> Floats:
        return np.asarray(default * np.prod(np.where(applies, values, 1), axis=1), np.float32)

    def score(values: Floats) -> float:
        distances = np.tensordot(weights(values), terms, 1)
        distances[itself] = np.inf
        return float(average_precisions(distances, relevant).mean())

    best = weights(evolve(score, len(factors), generations, seed, progress))
    usual = terms.mean(axis=(1, 2))
    scaled = best * (default @ usual) / max(best @ usual, 1e-9)  # Distances keep their scale.
    by_term = zip(regions.TERMS, scaled, strict=True)
    return {term: float(f"{weight:.3g}") for term, weight in by_term if weight}
