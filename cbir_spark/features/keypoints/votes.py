"""Check weak geometry: true matches agree in how far their keypoints are turned and scaled."""

from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers, Places
from cbir_spark.features.keypoints import records
from cbir_spark.features.keypoints.matching import Matches, run_lengths

# A bin is two steps wide each way, so that one holds all matches that lie within a step.
_TURNS, _SCALES, _SCALE_STEP = 14, 16, 0.35


class Votes(NamedTuple):
    matches: Matches  # By image, with their weights shared out.
    vote: Floats  # For each match, the weight in its image's fullest bin.
    in_bin: Flags


def count(matches: Matches, query_axes: Places, least: float) -> Votes:
    """Count the votes of the images that may reach `least`."""
    log_axes = np.log(query_axes)
    # The turn alone rules most images out, before anything is sorted.
    turn = _turn(matches, log_axes)
    size = (matches.image.max(initial=0) + 1) * _TURNS
    by_turn = np.bincount(matches.image * _TURNS + turn, matches.weight, size).reshape(-1, _TURNS)
    is_hopeful = (by_turn + np.roll(by_turn, -1, axis=1)).max(axis=1) >= least
    matches = _shared_out(matches.take(np.flatnonzero(is_hopeful[matches.image])))

    turn = _turn(matches, log_axes)
    growth = records.log_size(matches.key) - log_axes.real[matches.keypoint]
    scale = np.floor(growth / _SCALE_STEP + _SCALES / 2).astype(int).clip(0, _SCALES - 1)
    row = np.cumsum(np.diff(matches.image, prepend=-1) > 0) - 1
    rows = row.max(initial=-1) + 1
    step = (row * _TURNS + turn) * _SCALES + scale
    steps = np.bincount(step, matches.weight, rows * _TURNS * _SCALES).reshape(
        rows, _TURNS, _SCALES
    )
    turns = steps + np.roll(steps, -1, axis=1)
    bins = (turns[..., :-1] + turns[..., 1:]).reshape(rows, _TURNS * (_SCALES - 1))
    best = bins.argmax(axis=1)[row]
    first_turn, first_scale = divmod(best, _SCALES - 1)
    in_bin = ((turn - first_turn) % _TURNS < 2) & (scale >= first_scale) & (scale < first_scale + 2)
    return Votes(matches, bins[row, best], in_bin)


def _turn(matches: Matches, log_axes: Places) -> Integers:
    change = records.angle(matches.key) - log_axes.imag[matches.keypoint]
    return np.asarray(np.floor(change * (_TURNS / (2 * np.pi))).astype(int) % _TURNS)


def _shared_out(matches: Matches) -> Matches:
    """Damp bursts of matches, such as text and bricks give.

    Each weight is divided by the square root of how often its keypoints match.
    """
    _, record, repeats = np.unique(matches.key, return_inverse=True, return_counts=True)
    pair = matches.image << 16 | matches.keypoint
    order = np.argsort(pair, kind="stable")
    bursts = run_lengths(pair[order]) * repeats[record[order]]
    return matches.take(order)._replace(weight=matches.weight[order] / np.sqrt(bursts))
