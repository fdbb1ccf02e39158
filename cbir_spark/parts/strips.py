"""Find a query as one panel of a long strip, by template matching on the strip's thumbnail.

Every image stores as many keypoints and thumbnail rows, however long it is. So a panel of a comic
strip or a panorama has too few keypoints to win a vote, and too few rows to fill a patch. But it
spans most of the strip's width, which leaves few enough placements to try them all.

A wide strip is transposed, so that everything here is said of a tall one.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from cbir_spark.arrays import Flags, Floats, Places
from cbir_spark.parts import projective, thresholds
from cbir_spark.parts.canvas import Canvas
from cbir_spark.parts.query import PartQuery
from cbir_spark.parts.shared_area import SharedArea, rounded

# Across the strip. The search must tolerate a rough placement, and the check needs detail.
_SEARCH_COLUMNS, _CHECK_COLUMNS = 24, 64
_PHASES = (0, 1 / 3, 2 / 3)  # These are offsets in rows. A whole row is too long a step.
_REFINING_STEPS = 80  # Nelder-Mead has found all three lengths by then.
_MAX_CORRELATION = 0.999  # It keeps a logarithm finite.


class Placement(NamedTuple):
    left: float  # In widths of the strip.
    width: float
    top: float  # In rows of its thumbnail.


def are_long(frames: Places) -> Flags:
    aspect = frames.real / frames.imag
    return np.asarray(np.maximum(aspect, 1 / aspect) >= thresholds.STRIP_FROM)


def have_room(query: PartQuery, frames: Places) -> Flags:
    """Flag the long images that the query would cover little of, even across their shorter side."""
    ours, theirs = query.aspect, frames.real / frames.imag
    return np.asarray(np.where(theirs > 1, ours / theirs, theirs / ours) <= thresholds.PANEL_BELOW)


def find(query: PartQuery, row: Mapping[str, Any]) -> SharedArea | None:
    """Find where all of the query lies in the strip of `row`, as it is or mirrored."""
    strip = _Strip(query, Canvas.of_thumbnail(row))
    score, rough, is_mirrored = max(strip.candidates(), default=(0, None, False))
    if rough is None or score < thresholds.PANEL_TRIED_FROM:
        return None
    placement = strip.refined(rough, is_mirrored)
    ours, theirs = strip.details(placement, is_mirrored)
    if (correlation := _correlation(ours, theirs)) < thresholds.PANEL_AGREES_FROM:
        return None

    corners = projective.rectangle(1 + 1j)
    shares = strip.in_shares(placement, 1 - corners.conj() if is_mirrored else corners)
    return SharedArea(
        _log_chance(ours, theirs) / thresholds.PANEL_DEPENDENCE,
        "contains",
        correlation,
        rounded(query.in_pixels(projective.rectangle(query.canvas.frame))),
        rounded(shares.real * float(row["width"]) + 1j * shares.imag * float(row["height"])),
        [],
        [],
    )


class _Strip:
    """This holds a strip's thumbnail, and the query that is looked for in it."""

    def __init__(self, query: PartQuery, strip: Canvas) -> None:
        self._is_wide = strip.frame.real > strip.frame.imag
        length, height = (
            (one.frame.imag / one.frame.real) ** (-1 if self._is_wide else 1)
            for one in (strip, query.canvas)
        )
        pixels = (strip.pixels.T if self._is_wide else strip.pixels).astype(np.float32)
        self._rows = len(pixels)
        self._panel_rows = self._rows * height / length  # If it spans the whole width.
        self._pixels = {
            columns: cv2.resize(pixels, (columns, self._rows), interpolation=cv2.INTER_AREA)
            for columns in (_SEARCH_COLUMNS, _CHECK_COLUMNS)
        }
        sides = (panel := query.reduced, panel[:, ::-1])
        self._panels = [Image.fromarray(side.T if self._is_wide else side) for side in sides]

    def candidates(self) -> Iterator[tuple[float, Placement, bool]]:
        """Yield the best placement for each width, phase and mirroring, after its score."""
        columns = _SEARCH_COLUMNS
        slopes = np.diff(self._pixels[columns], axis=0)
        spans = range(round(thresholds.NARROWEST_PANEL * columns), columns + 1)
        for span, phase, is_mirrored in product(spans, _PHASES, (False, True)):
            panel, window = self._render(Placement(0, span / columns, phase), is_mirrored, columns)
            if len(panel) < 2:
                continue
            scores = cv2.matchTemplate(slopes, np.diff(panel, axis=0), cv2.TM_CCOEFF_NORMED)
            _, score, _, (x, y) = cv2.minMaxLoc(scores)
            left, top = (x - window[1].start) / columns, y - window[0].start + phase
            # A small template correlates well by chance.
            fisher_z = math.atanh(np.clip(score, 0, _MAX_CORRELATION)) * panel.size**0.5
            yield fisher_z, Placement(left, span / columns, top), is_mirrored

    def refined(self, rough: Placement, is_mirrored: bool) -> Placement:
        from scipy.optimize import minimize

        steps = np.diag([0.5 / _SEARCH_COLUMNS, -0.5 / _SEARCH_COLUMNS, _PHASES[1]])
        found = minimize(
            lambda values: -_correlation(*self.details(Placement(*values), is_mirrored)),
            rough,
            method="Nelder-Mead",
            options={"initial_simplex": [rough, *(rough + steps)], "maxfev": _REFINING_STEPS},
        )
        return Placement(*found.x)

    def details(self, placement: Placement, is_mirrored: bool) -> tuple[Floats, Floats]:
        """Return the slopes across the panel, and across the strip there.

        Gutters and frames, which all panels share, are either level or the same in every row, so
        each column loses its mean. Strong slopes are capped, which lets faint detail count.
        """
        panel, window = self._render(placement, is_mirrored, _CHECK_COLUMNS)
        slopes = np.diff([panel, self._pixels[_CHECK_COLUMNS][window]], axis=2)
        slopes -= slopes.sum(axis=1, keepdims=True) / max(len(panel), 1)
        ours, theirs = slopes / (1 + abs(slopes) / thresholds.PANEL_NOISE)
        return ours, theirs

    def in_shares(self, placement: Placement, places: Places) -> Places:
        """Map shares of the upright panel's width and height to those of the upright strip's."""
        across, along = (places.imag, places.real) if self._is_wide else (places.real, places.imag)
        across = (placement.left + across * placement.width).clip(0, 1)
        along = ((placement.top + along * placement.width * self._panel_rows) / self._rows).clip(
            0, 1
        )
        return np.asarray(along + 1j * across if self._is_wide else across + 1j * along)

    def _render(
        self, placement: Placement, is_mirrored: bool, columns: int
    ) -> tuple[Floats, tuple[slice, slice]]:
        """Return the panel as the thumbnail would show it, and the rows and columns it fills."""
        panel = self._panels[is_mirrored]
        height = placement.width * self._panel_rows
        down, (top, bottom) = _within(placement.top, height, self._rows, panel.height)
        across, (left, right) = _within(
            placement.left * columns, placement.width * columns, columns, panel.width
        )
        size = across.stop - across.start, down.stop - down.start
        if not min(size):
            return np.empty(size[::-1], np.float32), (down, across)
        squashed = panel.resize(size, Image.Resampling.HAMMING, (left, top, right, bottom))
        return np.asarray(squashed), (down, across)


def _within(start: float, length: float, lines: int, pixels: int) -> tuple[slice, Floats]:
    """Return the strip's lines within a span, and where those lie among the span's `pixels`."""
    first = min(max(math.ceil(start), 0), lines)
    last = max(min(math.floor(start + length), lines), first)
    return slice(first, last), (np.array([first, last]) - start) * pixels / max(length, 1)


def _correlation(one: Floats, other: Floats) -> float:
    return float((one * other).sum() / np.sqrt(np.square(one).sum() * np.square(other).sum() + 1))


def _log_chance(one: Floats, other: Floats) -> float:
    """Return the log of the chance that independent samples correlate as well.

    A few strong values count as few samples.
    """
    samples = np.square(one).sum() * np.square(other).sum() / np.square(one * other).sum()
    return float(samples / 2 * np.log1p(-(_correlation(one, other) ** 2)))
