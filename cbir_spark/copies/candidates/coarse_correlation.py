"""The coarse correlation: does some window on one picture have the coarse layout of another?

An alignment is a 3×3 affine matrix from the inner picture's coordinates to the outer one's. Both
run from -0.5 to 0.5, x first.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Floats, Integers, ranks
from cbir_spark.features.region_statistics import LAYOUT_BLUR, LAYOUT_SIDE
from cbir_spark.imaging import thumbnail
from cbir_spark.imaging.decode import SIDE
from cbir_spark.imaging.filters import halve, window_sampler

SKETCH_SIDE = 32  # Of the outer picture.
_FREQUENCIES, _ROW = 6, 48  # As the kernel has them. A row holds the spans, or the tilts.
_LENGTHS = (1, 0.93, 0.86, 0.79, 0.72, 0.66, 0.6, 0.55)
_STEP = 0.085  # Between neighbouring windows, as a share of their length.
_TILTS = (-12, -9, -6, -3, 3, 6, 9, 12)  # Degrees.
_ASPECTS = (1.5, 1, 1 / 1.5)
_WHOLE_FRAME_BONUS = 1.01  # Bars and panels fit many windows equally, and that is the likeliest.
_SKETCHES_AT_ONCE = 30
_TIE = 1e-5  # Correlations that differ by less differ only by rounding.

_SPANS = [
    (start, length)
    for length in _LENGTHS
    for start in np.linspace(0, 1 - length, 1 + int(np.ceil((1 - length) / (_STEP * length))))
]
_EXTENTS = np.array(
    [(np.floor(at * SKETCH_SIDE), np.ceil((at + length) * SKETCH_SIDE)) for at, length in _SPANS],
    np.int64,
).clip(max=SKETCH_SIDE)
_BONUSES = np.ones((len(_SPANS) + 1, _ROW), np.float32)  # (row, window)
_BONUSES[0, 0] = _WHOLE_FRAME_BONUS
_ORIENTATIONS = list(product((False, True), (1, -1), (1, -1)))  # Transposed, x sign, y sign.

_orders = np.arange(_FREQUENCIES)
_MIRRORS = np.array([np.outer(y**_orders, x**_orders) for _, x, y in _ORIENTATIONS[:4]], np.float32)
_COSINES = np.cos(np.pi * _orders[:, None] * (np.arange(LAYOUT_SIDE) + 0.5) / LAYOUT_SIDE)
_COSINES = (_COSINES / np.linalg.norm(_COSINES, axis=1, keepdims=True)).astype(np.float32)
# Photos are dominated by their lowest frequencies, such as sky over ground. Weighing by frequency
# gives every coefficient a like weight, and drops the mean brightness.
_WHITENING = (np.hypot(_orders[:, None], _orders) ** 1.3).astype(np.float32)


class Fit(NamedTuple):
    score: float
    window: int  # For `alignment`.
    first_inside: bool


def spectrum(layouts: Floats) -> Floats:
    """Return whitened cosine coefficients of unit length, as (image, frequency, frequency)."""
    coefficients = _COSINES @ layouts @ _COSINES.T * _WHITENING
    length = np.sqrt(np.square(coefficients).sum(axis=(1, 2), keepdims=True))
    return np.asarray(coefficients / (length + 1e-6))


def sketch(stored_thumbnail: bytes) -> Integers:
    """Return all that the coarse correlation needs of the outer picture."""
    return thumbnail.grey(stored_thumbnail, SIDE // SKETCH_SIDE)


class _Views(NamedTuple):
    """The windows on a picture, in rows.

    Each span down the picture has a row of those across it. The tilts make up the last row.
    """

    strips: Floats  # The transform across each span, as (pixel down, frequency × span).
    tilts: Floats  # The tilts' spectra, as (frequency × frequency, tilt).

    @classmethod
    def each(cls, sketches: Integers) -> Iterator["_Views"]:
        from cbir_spark.copies.candidates.window_kernel import multiply

        for start in range(0, len(sketches), _SKETCHES_AT_ONCE):
            pixels = sketches[start : start + _SKETCHES_AT_ONCE].astype(np.float32)
            pixels -= pixels.mean(axis=(1, 2), keepdims=True)
            tilts = np.empty((len(pixels), _FREQUENCIES**2 * _ROW), np.float32)
            multiply(halve(pixels).reshape(len(pixels), -1), _tilt_matrices(), tilts)
            yield from map(cls, pixels @ _span_matrices()[1], tilts.reshape(len(pixels), -1, _ROW))

    def correlate(self, inner_spectra: Floats, scores: Floats) -> None:
        from cbir_spark.copies.candidates.window_kernel import correlate

        spans = _span_matrices()[0]
        correlate(*self, _WHITENING, _BONUSES, spans, _EXTENTS, inner_spectra, scores)

    def spectra(self, row: Integers, place: Integers) -> Floats:
        """Return those of some windows, as (window, frequency, frequency), not yet whitened."""
        spans = _span_matrices()[0].reshape(len(_SPANS), _FREQUENCIES, -1).take(row, 0, mode="clip")
        strips = self.strips.reshape(-1, _FREQUENCIES, _ROW).transpose(2, 0, 1)[place]
        tilted = self.tilts.T[place].reshape(-1, _FREQUENCIES, _FREQUENCIES)
        return np.where((row < len(_SPANS))[:, None, None], spans @ strips, tilted)


def best_scores(sketches: Integers, outer: Integers, inner_spectra: Floats) -> Floats:
    """Return each inner picture's best correlation with a window on the sketch `outer` names.

    `outer` is in ascending order.
    """
    from cbir_spark.lanes import WIDTH

    spectra = inner_spectra.astype(np.float32).reshape(-1, _FREQUENCIES, _FREQUENCIES)
    scores = np.full((len(spectra), WIDTH), -np.inf, np.float32)
    asked, starts = np.unique(outer, return_index=True)
    runs = map(slice, starts.tolist(), [*starts[1:].tolist(), None])
    for views, run in zip(_Views.each(sketches[asked]), runs, strict=True):
        views.correlate(spectra[run], scores[run])
    return np.asarray(scores.max(axis=1))


def best_fits(outer_sketch: Integers, inner_spectra: Floats) -> tuple[Floats, Integers]:
    """Return the same for one sketch, and each such fit's number."""
    (views,) = _Views.each(outer_sketch[None])
    scores = np.full((len(inner_spectra), _BONUSES.size), -np.inf, np.float32)
    views.correlate(np.ascontiguousarray(inner_spectra, np.float32), scores)
    # A symmetric picture fits alike in several ways, of which the lowest number turns it least.
    best = scores.max(axis=1)
    inner, tied = np.nonzero(scores >= best[:, None] - _TIE)
    is_kept = ranks(inner) < len(_ORIENTATIONS)
    inner, (row, place) = inner[is_kept], np.divmod(tied[is_kept], _ROW)
    windows = (views.spectra(row, place) * _WHITENING).reshape(len(inner), -1, 1)
    turned = _in_each_orientation(inner_spectra[inner]).reshape(len(inner), len(_ORIENTATIONS), -1)
    each = (turned @ windows)[..., 0]
    orientation = (each >= each.max(axis=1, keepdims=True) * (1 - _TIE)).argmax(axis=1)
    # A row's padding can be best only where nothing correlates.
    window = row * len(_SPANS) + np.where(row < len(_SPANS), place.clip(max=len(_SPANS) - 1), place)
    fits = orientation * (len(_SPANS) ** 2 + len(_tilt_alignments())) + window
    return best, np.minimum.reduceat(fits, np.flatnonzero(ranks(inner) == 0))


def best_orientation(spectra: Floats) -> tuple[float, Floats]:
    """Return the best correlation of two whole pictures, and the turn or mirror that gives it."""
    correlations = _in_each_orientation(spectra[:1]) @ spectra[1].ravel()
    return float(correlations.max()), _turn(int(correlations.argmax()))


def _in_each_orientation(spectra: Floats) -> Floats:
    """Return (image × orientation, coefficient)."""
    turned = np.stack([spectra, spectra.swapaxes(1, 2)], axis=1)[:, :, None] * _MIRRORS
    return np.asarray(turned.reshape(-1, _FREQUENCIES**2))


def _turn(orientation: int) -> Floats:
    transposed, x_sign, y_sign = _ORIENTATIONS[orientation]
    return np.diag([x_sign, y_sign, 1.0])[:, [1, 0, 2] if transposed else [0, 1, 2]]


def best_fit(spectra: Floats, first: bytes, second: bytes) -> Fit:
    """Return the best fit of two pictures, with either as the outer one."""
    fits = (
        best_fits(sketch(outer), spectra[[inner]]) for inner, outer in enumerate((second, first))
    )
    both = [
        Fit(scores[0], int(windows[0]), not inner) for inner, (scores, windows) in enumerate(fits)
    ]
    return max(both, key=lambda fit: fit.score)


def alignment(fit: int) -> Floats:
    orientation, window = divmod(fit, len(_SPANS) ** 2 + len(_tilt_alignments()))
    turn = _turn(orientation)
    if window >= len(_SPANS) ** 2:
        return np.asarray(_tilt_alignments()[window - len(_SPANS) ** 2] @ turn)
    (top, height), (left, width) = (_SPANS[part] for part in divmod(window, len(_SPANS)))
    place = [[width, 0, left + width / 2 - 0.5], [0, height, top + height / 2 - 0.5], [0, 0, 1]]
    return np.asarray(np.array(place) @ turn)


@cache
def _span_matrices() -> tuple[Floats, Floats]:
    """Return each span's cosine transform, to multiply from the left and from the right.

    They are (span × frequency, pixel), and (pixel, frequency × span) with zeros to a row's length.
    """
    samplers = [window_sampler(SKETCH_SIDE, LAYOUT_SIDE, LAYOUT_BLUR, *span) for span in _SPANS]
    spans = _COSINES @ np.array(samplers)
    across = np.pad(spans, ((0, _ROW - len(_SPANS)), (0, 0), (0, 0))).T
    return spans.reshape(-1, SKETCH_SIDE), across.reshape(SKETCH_SIDE, -1)


@cache
def _tilt_alignments() -> list[Floats]:
    """Return each tilt with its corners cut away, as editors do, and with its frame kept."""
    alignments = []
    for degrees, aspect in product(_TILTS, _ASPECTS):
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        rotation = np.array([[cos, -sin / aspect, 0], [sin * aspect, cos, 0], [0, 0, 1]])
        kept = 1 / (cos + abs(sin) * max(aspect, 1 / aspect))
        alignments += [rotation @ np.diag([zoom, zoom, 1]) for zoom in (kept, 1)]
    return alignments


@cache
def _tilt_matrices() -> Floats:
    """Return (pixel, coefficient × tilt), over the outer picture at half its side."""
    side = SKETCH_SIDE // 2
    y, x = (np.mgrid[:side, :side].reshape(2, -1) + 0.5) / side - 0.5
    cells = (np.arange(LAYOUT_SIDE)[:, None] + 0.5) / LAYOUT_SIDE - 0.5
    matrices = []
    for matrix in _tilt_alignments():
        inner = np.linalg.solve(matrix, np.stack([x, y, np.ones_like(x)]))[:2]
        across, down = np.exp(-(((inner[:, None] - cells) * LAYOUT_SIDE / LAYOUT_BLUR) ** 2) / 2)
        inside = ((0.5 - abs(inner)) * side + 0.5).clip(0, 1).prod(axis=0)
        weights = down[:, None] * across * inside
        weights /= weights.sum(axis=2, keepdims=True)
        matrices.append(np.einsum("vy,ux,yxp->vup", _COSINES, _COSINES, weights, optimize=True))
    # Rounding removes denormal numbers, which slow a matrix product tenfold.
    return np.stack(matrices, axis=2).reshape(-1, side * side).round(7).T.astype(np.float32, "C")
