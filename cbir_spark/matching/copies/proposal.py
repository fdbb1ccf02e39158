"""Proposing candidates: short vectors in which a copy lies near its original."""

import numpy as np

from cbir_spark.arrays import Floats, Integers, Rows
from cbir_spark.imaging.channels import CHANNEL
from cbir_spark.imaging.regions import WHOLE
from cbir_spark.matching.copies.windows import spectrum

COLUMNS = ("palette", "mean", "layout")
# How many candidates each signature proposes. Among 250,000 images, four times as many add 0.5%.
CANDIDATES = {"by_colour": 16, "by_layout": 4}

# Whole-image means that survive crops and blur, each weighed by about 0.25 ÷ its usual deviation
# within an image. They tell apart pictures of like colour, grey ones above all.
_TEXTURE = {"spots": 1.0, "coherence": 1.2, "uprightness": 0.8, "contrast": 0.15, "grain": 0.4}
TARGETS_AT_ONCE = 100_000  # `nearest` has a cost per call and query, so give it this many.
_BLOCK, _QUERIES = 4096, 128  # Per matrix product, whose result should stay in the cache.


def signatures(rows: Rows) -> Rows:
    """Two views of each image. Colour survives crops and tilts; layout survives loss of colour."""
    texture = rows["mean"][:, WHOLE, [CHANNEL[name] for name in _TEXTURE]]
    weights = np.array(list(_TEXTURE.values()), np.float32)
    # The cube root lets small patches of colour count, of which a crop keeps most.
    colour = np.hstack([np.cbrt(rows["palette"]), texture * weights])
    spectra = spectrum(rows["layout"])
    return {"by_colour": colour, "by_layout": _without_orientation(spectra), "spectrum": spectra}


def _without_orientation(coefficients: Floats) -> Floats:
    """A mirror negates the odd frequencies, and a quarter turn also swaps across with down."""
    odd = np.arange(coefficients.shape[-1]) % 2 == 1
    unsigned = np.where(odd[:, None] | odd, abs(coefficients), coefficients)
    rows, columns = np.triu_indices(len(odd), 1)
    one, other = unsigned[:, rows, columns], unsigned[:, columns, rows]
    diagonal = np.diagonal(unsigned, axis1=1, axis2=2)[:, 1:]
    return np.hstack([np.maximum(one, other), np.minimum(one, other), diagonal])


def nearest(queries: Floats, targets: Floats, wanted: int) -> tuple[Integers, Integers, Floats]:
    """Each query's `wanted` nearest targets, as pairs: query, target and squared distance."""
    # With these extra columns one product gives the squared distance, less the query's length.
    left = np.hstack([-2 * queries, np.ones((len(queries), 1), np.float32)])
    right = np.hstack([targets, np.square(targets).sum(axis=1, keepdims=True)])
    found = []
    for first in range(0, len(left), _QUERIES):
        query, target = _nearest_of_few(left[first : first + _QUERIES], right, wanted)
        # Taken again pair by pair, because a product's rounding depends on its block's shape.
        distance = np.square(queries[first + query] - targets[target]).sum(axis=1)
        found.append((first + query, target, distance))
    query, target, distance = (np.concatenate(part) for part in zip(*found, strict=True))
    kept = leading(query, distance, wanted)
    return query[kept], target[kept], distance[kept]


def leading(query: Integers, distance: Floats, wanted: int) -> Integers:
    """The positions of each query's `wanted` nearest pairs, ordered by query."""
    order = np.lexsort((distance, query))
    rank = np.arange(len(order)) - np.searchsorted(query[order], query[order])
    return order[rank < wanted]


def _nearest_of_few(left: Floats, right: Floats, wanted: int) -> tuple[Integers, Integers]:
    """A few more than the nearest. Keeps the minimum of each run of targets, then reopens some."""
    run = 32
    minima = np.full((len(left), -(-len(right) // run)), np.inf, np.float32)
    for start in range(0, len(right), _BLOCK):
        scores = right[start : start + _BLOCK] @ left.T
        if len(scores) % run:
            scores = np.pad(scores, ((0, -len(scores) % run), (0, 0)), constant_values=np.inf)
        block = scores.reshape(-1, run, len(left)).min(axis=1)
        minima[:, start // run : start // run + len(block)] = block.T
    reopened = min(wanted + 2, minima.shape[1])
    runs = np.argpartition(minima, reopened - 1, axis=1)[:, :reopened]
    targets = (runs[..., None] * run + np.arange(run)).reshape(len(left), -1)
    scores = (right[targets.clip(max=len(right) - 1)] @ left[..., None])[..., 0]
    scores[targets >= len(right)] = np.inf
    kept = min(wanted + 2, len(right))
    best = np.take_along_axis(targets, np.argpartition(scores, kept - 1, axis=1)[:, :kept], axis=1)
    return np.repeat(np.arange(len(left)), kept), best.ravel()
