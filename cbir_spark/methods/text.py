"""Rank images by words, and say how often an unrelated image comes as near to them.

Text lies further from images than they do from each other, so their null distribution does not
apply. Sample texts of many kinds give two others, and a result must pass both:

- As it is. A text that nothing shows then has next to no results.
- Among that text's own distances. "Daisy" is near to every flower, and few are daisies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cbir_spark.arrays import Floats, Integers, Rows, count
from cbir_spark.features.embedding import vectors
from cbir_spark.methods import embedding
from cbir_spark.methods.embedding import Embedding
from cbir_spark.methods.method import Method, Sample, Scorer
from cbir_spark.stats.null_distribution import UNCALIBRATED, NullDistribution

_LEAST_SPREAD = 1e-3  # Rounding alone moves a distance by nearly as much.
_FURTHEST = 20  # Spreads from the centre. No sample says anything of what lies beyond.


@dataclass(frozen=True, eq=False)
class ByText(Embedding):
    """Its `null` is on the scale that is usual for a text, and `own_null` on each text's own."""

    usual_scale: Floats  # A scale is a median distance and an interquartile range.
    own_null: NullDistribution
    text_weight: float  # Against an image that it refines.

    @property
    def preparation(self) -> object:
        return Embedding

    def prepare(self, rows: Rows) -> Rows:
        return super().prepare(rows) | {name: rows[name] for name in {"scale"} & rows.keys()}

    def aimed(self, queries: Rows, sample: Sample) -> Rows:
        """Return what to rank by, from rows of `text_embedding` and perhaps `embedding`."""
        images = _decoded(queries, "embedding") if "embedding" in queries else None
        aims = _aims(_decoded(queries, "text_embedding"), images, self.text_weight)
        scales = _scales(_between(aims, _decoded(sample.rows, "embedding")))
        return {"embedding": np.fromiter((one.tobytes() for one in aims), object), "scale": scales}

    def max_distance(self, alpha: float) -> float:
        centre, spread = self.usual_scale
        most = np.log(self.null.max_distance(alpha))
        return float(centre + spread * most) if most < _FURTHEST - 1 else np.inf

    def p_values(self, query: Rows, targets: Rows, distances: Floats) -> Floats:
        as_it_is = self.null.p_values(_remoteness(distances, self.usual_scale))
        among_own = self.own_null.p_values(_remoteness(distances, query["scale"][0]))
        return np.asarray(np.maximum(as_it_is, among_own))


def method(sample_texts: Callable[[], Floats], with_images: bool) -> Method:
    """Return the method for one index. It asks for the texts' vectors only when it is fitted."""
    fit = partial(_fit, sample_texts, with_images)
    return Method("text", embedding.METHOD.feature_sets, fit, settings=with_images)


def _fit(sample_texts: Callable[[], Floats], with_images: bool, sample: Sample) -> Scorer:
    if count(sample.rows) < 2:
        return ByText(np.ones(2), UNCALIBRATED, 1)
    texts = vectors.decode(vectors.encode(sample_texts()))
    images, weight = _decoded(sample.rows, "embedding"), 1.0
    partners = np.arange(len(texts)) % len(images)
    is_unrelated = np.ones((len(texts), len(images)), bool)
    if with_images:
        # The words and the image then have an equal say in the order.
        of_images, of_texts = (_scales(_between(one, images)) for one in (images[partners], texts))
        weight = float(np.median(of_images[:, 1]) / np.median(of_texts[:, 1]))
        is_unrelated[np.arange(len(texts)), partners] = False
    distances = _between(_aims(texts, images[partners] if with_images else None, weight), images)
    usual = np.median(scales := _scales(distances), axis=0)
    as_they_are, among_own = (
        NullDistribution.from_distances(_remoteness(distances, scale)[is_unrelated])
        for scale in (usual, scales.T[..., None])
    )
    return ByText(usual, among_own, weight, null=as_they_are)


def _aims(texts: Integers, images: Integers | None, text_weight: float) -> Integers:
    if images is None:
        return texts
    return vectors.decode(vectors.encode(images + np.float32(text_weight) * texts))


def _decoded(rows: Rows, column: str) -> Integers:
    return vectors.decode(rows[column].tolist())


def _between(queries: Integers, targets: Integers) -> Floats:
    return Embedding().distance_matrix({"vector": queries}, {"vector": targets})


def _scales(distances: Floats) -> Floats:
    """Return each row's scale, as (row, 2). Matches do not move it, unless a quarter are such."""
    if not distances.size:
        return np.ones((len(distances), 2))
    lower, median, upper = np.quantile(distances, [0.25, 0.5, 0.75], axis=1)
    return np.column_stack([median, (upper - lower).clip(_LEAST_SPREAD)])


def _remoteness(distances: Floats, scale: Floats) -> Floats:
    """Return e to the robust z-score, so that a tail fitted as a power falls exponentially."""
    return np.asarray(np.exp(((distances - scale[0]) / scale[1]).clip(-_FURTHEST, _FURTHEST)))
