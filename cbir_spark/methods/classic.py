"""Rank as Seetharaman and Selvaraj do: a gate on the regions, then F-ratio and Welch tests."""

import numpy as np

from cbir_spark.arrays import Flags, Floats, Rows
from cbir_spark.features.channels import CELLS, CHANNEL
from cbir_spark.features.region_statistics import REGION_SET, SMALLEST_REGION
from cbir_spark.features.segmentation import COLOURS, WHOLE
from cbir_spark.methods.method import Method, Scorer
from cbir_spark.stats import two_sample
from cbir_spark.stats.two_sample import Summary

GATE = 0.8
FAILED_GATE = 1000.0  # Added to the distance: more than any z-score, so these targets come last.

_REGIONS = [*range(len(COLOURS)), WHOLE]
_CHANNELS = [CHANNEL[name] for name in ("hue_x", "hue_y", "saturation", "value")]
_ROUNDING_VARIANCE = 1 / (12 * 255**2)  # Of 8-bit values: the least that a channel really varies.
_GREY_BELOW = 0.01  # Mean saturation.
# More than the z-scores can be out by, as a factor and a sum, for p-values that could pass.
_Z_FACTOR, _Z_ERROR = 1.2, 0.5


class Classic(Scorer):
    """Here alpha has its textbook meaning: a target passes when no test rejects at that level."""

    columns = ("share", "mean", "variance", "textured")
    is_quick = False

    def prepare(self, rows: Rows) -> Rows:
        mean, variance = (rows[name][:, _REGIONS][..., _CHANNELS] for name in ("mean", "variance"))
        return {
            "share": rows["share"][:, _REGIONS],
            "mean": mean,
            "variance": variance + np.float32(_ROUNDING_VARIANCE),
            "textured": rows["textured"],
            "grey": mean[:, -1, 2] < _GREY_BELOW,
        }

    def distances(self, query: Rows, targets: Rows) -> Floats:
        one, other, tested, gate_open = _pair_up(query, targets)
        z_scores = np.maximum(
            two_sample.f_z_score(one, other), two_sample.welch_z_score(one, other)
        )
        largest = np.where(tested, z_scores, 0).max(axis=(1, 2))
        return np.asarray(largest + FAILED_GATE * ~gate_open, np.float32)

    def max_distance(self, alpha: float) -> float:
        from scipy import special

        return float(-special.ndtri(alpha / 2)) * _Z_FACTOR + _Z_ERROR

    def p_values(self, query: Rows, targets: Rows, distances: Floats) -> Floats:
        one, other, tested, gate_open = _pair_up(query, targets)
        p_values = np.minimum(
            two_sample.f_p_value(one, other), two_sample.welch_p_value(one, other)
        )
        return np.asarray(np.where(tested, p_values, 1).min(axis=(1, 2)) * gate_open)

    def passes(self, p_values: Floats, alpha: float) -> Flags:
        return p_values > alpha


# Textbook p-values need nothing from the collection.
METHOD = Method("classic", (REGION_SET,), lambda sample: Classic())


def _pair_up(query: Rows, targets: Rows) -> tuple[Summary, Summary, Flags, Flags]:
    """Return both summaries, the (target, region, channel) to test, and which pass the gate."""
    in_query, in_target = (rows["share"] >= SMALLEST_REGION for rows in (query, targets))
    if query["textured"][0]:
        paired = np.zeros_like(in_target)
        paired[:, -1] = True
        gate_open = np.ones(len(paired), bool)
    else:
        paired = in_query & in_target
        larger = np.maximum(in_query[:, :-1].sum(), in_target[:, :-1].sum(axis=1))
        gate_open = paired[:, :-1].sum(axis=1) / larger >= GATE
        paired[:, -1] = ~gate_open  # Orders those that fail the gate by the whole image.
    tested = np.repeat(paired[..., None], len(_CHANNELS), axis=2)
    tested[query["grey"] & targets["grey"], :, :-1] = False
    return _summary(query), _summary(targets), tested, gate_open


def _summary(rows: Rows) -> Summary:
    cells = np.maximum(rows["share"].astype(np.float64) * CELLS, 2)[..., None]
    return Summary(rows["mean"].astype(np.float64), rows["variance"] * cells / (cells - 1), cells)
