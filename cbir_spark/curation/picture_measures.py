"""Measure a picture's exposure and focus on its stored thumbnail. Levels run from 0 to 255."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd

from cbir_spark.arrays import Floats, Integers, Rows, count, take
from cbir_spark.copies.copy_match import Shape
from cbir_spark.copies.memo import Memo
from cbir_spark.curation.peers import look_of
from cbir_spark.engines.scan import Collection, Scan
from cbir_spark.imaging import thumbnail
from cbir_spark.imaging.decode import MAX_ZOOM, SIDE
from cbir_spark.progress import Progress, metered

_FACTS = "path", "content_hash", "format", "size", "width", "height", "flatness"

_CLIPPED = 244  # JPEG's noise takes a clipped channel this far down.
_UNCLIPPED = 225  # JPEG's noise never takes a clipped channel this far down.
_SURELY_CLIPPED = 252  # Snow and cloud that are merely bright stay below it.
_WHITE = 238  # A white pixel reaches this in every channel.
_PAPER = 200  # A light border is above this in every channel.
_DETAILED = 6  # The mean of the Laplacian around a pixel. A clear sky stays below it.
_BORDER_STEP = 24  # Less may be a vignette, whose corners were taken for a border.
_SURFACE_SIDE = 32  # Pixels. At this size a sensor's noise has averaged out.
_CELLS = 16  # A side of the whole image. The look is taken from cells twice as wide.

# Two bands of a pyramid, each between two Gaussian blurs, in pixels.
_FINE_BLURS, _COARSE_BLURS = (0.6, 0.7), (0.8, 2.0)
_STREAK_BLUR = 1.5
_PLACE, _PLACE_NOISE = 16, 8  # Pixels a side, and the energy of a band in a plain place.
_STRONGEST = 16  # Pixels that stand for a band: so few that a small subject holds them.
_FINE_NOISE = 1.0  # What the thumbnail's own blocks leave in the fine band.
_FAINTEST_EDGE = 2.0  # Without such an edge in the coarse band, nothing shows the focus.
_FAINTEST_SHARP_EDGE = 4.0  # A fainter one's fine band is lost in the noise, even if it is sharp.
_NATIVE_SHARE = 0.5  # Focus is judged at this scale, since few pictures are sharp to the pixel.
_MARGIN = 2  # Pixels that the filters spoil.
_SMALLEST_SIDE = 24
_ANGLES = np.radians(np.arange(16) % 12 * 15)  # Twelve directions, repeated to fill the lanes.
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


class Measures(NamedTuple):
    relief: float  # The greatest departure from a smooth surface, such as an unevenly lit wall.
    peak: float  # The maximum of the brightest channel, which the next three measure too.
    highlights: float  # Its 99th percentile.
    brightness: float  # Its mean.
    brightest_cell: float  # Its greatest mean in a cell.
    shadows: float  # The first percentile of luma.
    colourfulness: float  # The mean spread of the channels, where the picture is not white.
    white: float  # This and the next three are shares of the pixels.
    clipped: float  # In green, which carries most of the brightness, or in both other channels.
    clipped_detail: float  # In any channel, of those with detail around them.
    burnt: float  # Clipped in just two channels, of those that are not nearly white.
    sharpness: float  # Fine over coarse contrast, at the strongest edges. NaN if there are none.
    steadiness: float  # The steepest slope over that after a blur, in its worst direction.
    local_sharpness: float  # As sharpness, in the best place, along its weakest direction.
    has_light_border: bool  # The thumbnail has lost it.
    look: Floats  # What its peers are found by.


def measured(images: Collection, memo: Memo, progress: Progress) -> pd.DataFrame:
    """Return a row for each image with the _FACTS and the Measures, which are remembered."""
    facts = pd.DataFrame(images.rows(_FACTS))
    firsts = facts.drop_duplicates("content_hash").set_index("content_hash")["path"]

    def compute(new: pd.DataFrame) -> list[bytes]:
        paths = firsts[new["first"]]
        some = images if len(paths) == len(facts) else images.only("path", paths)
        with metered(progress, "Measured", len(paths), "images") as meter:
            return some.sweep(_MeasuringScan(), meter).set_index("path")["packed"][paths].tolist()

    hashes = pd.DataFrame({"first": firsts.index, "second": firsts.index})
    packed = np.frombuffer(b"".join(memo.each("measures", hashes, compute)), np.float64)
    values = packed.reshape(len(firsts), -1)[pd.factorize(facts["content_hash"])[0]]
    *names, _ = Measures._fields
    found = pd.DataFrame(values[:, : len(names)], columns=names).astype({"has_light_border": bool})
    return facts.join(found).assign(look=list(values[:, len(names) :].astype(np.float32)))


class _MeasuringScan(Scan):
    """This scan gives each `path` its Measures, `packed` as doubles."""

    columns = ("path", "thumbnail", "width", "height", "content_box", "border_colour")

    def run(self, batches: Iterable[Rows]) -> pd.DataFrame:
        records = (take(rows, row) for rows in batches for row in range(count(rows)))
        each = ((record["path"], measure(record)) for record in records)
        found = [(path, np.append(one[:-1], one.look).tobytes()) for path, one in each]
        return pd.DataFrame(found, columns=["path", "packed"], dtype=object)


def measure(record: Mapping[str, Any]) -> Measures:
    picture = thumbnail.load(record["thumbnail"])
    rgb = np.asarray(picture)
    cells = _shrunk(np.asarray(thumbnail.with_border(picture, record, (SIDE, SIDE))), _CELLS)
    luma: Any = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    planes = np.ascontiguousarray(rgb.transpose(2, 0, 1))
    value, least = planes.max(axis=0), planes.min(axis=0)
    clipped_channels, not_white = (planes >= _CLIPPED).sum(0, np.uint8), luma < _CLIPPED
    burnt = (clipped_channels == 2) & (least < _UNCLIPPED)
    detailed = cv2.blur(abs(cv2.Laplacian(luma, -1)), (3, 3)) > _DETAILED
    border = list(bytes.fromhex((record["border_colour"] or "#")[1:]))
    return Measures(
        max(_relief(rgb), float((luma - _blur(luma, _COARSE_BLURS[1])).std()), _step(rgb, border)),
        float(value.max()),
        _percentile(value, 99),
        _mean(value),
        float(cells.max()),
        _percentile(luma, 1),
        _mean((value - least)[not_white]),
        _mean(least >= _WHITE),
        _mean((planes[1] >= _CLIPPED) | (clipped_channels >= 2)),
        _mean(value[detailed] >= _SURELY_CLIPPED),
        float(burnt.sum() / max((least < _UNCLIPPED).sum(), 1)),
        *_focus(luma, Shape.of(record)),
        bool(border) and min(border) > _PAPER,
        look_of(_shrunk(cells, _CELLS // 2)),
    )


def _shrunk(rgb: Any, side: int) -> Floats:
    return np.asarray(cv2.resize(rgb.astype(np.float32), (side, side), None, 0, 0, cv2.INTER_AREA))


def _mean(values: Any) -> float:
    return float(values.mean()) if values.size else 0.0


def _percentile(values: Any, percent: int) -> float:
    position = values.size * percent // 100
    return float(np.partition(values, position, axis=None)[position])


def _step(rgb: Integers, border: list[int]) -> float:
    """Return the step in level from the picture to its trimmed border.

    A flag may have no other edge.
    """
    if not border:
        return 0
    edge = np.concatenate([rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]])
    step = float(abs(np.median(edge, axis=0) - border).max())
    return step if step > _BORDER_STEP else 0


def _relief(rgb: Integers) -> float:
    small = _shrunk(rgb, _SURFACE_SIDE).reshape(-1, 3)
    return float(abs(small - _surfaces() @ (_surfaces().T @ small)).max())


@cache
def _surfaces() -> Floats:
    """Return an orthonormal basis (pixel, surface) of the polynomials up to the fourth degree."""
    y, x = np.indices((_SURFACE_SIDE, _SURFACE_SIDE)).reshape(2, -1) / _SURFACE_SIDE - 0.5
    terms = [x**across * y**down for across in range(5) for down in range(5 - across)]
    return np.asarray(np.linalg.qr(np.transpose(terms))[0], np.float32)


def _focus(luma: Floats, shape: Shape) -> tuple[float, float, float]:
    """Return the sharpness, steadiness and local sharpness.

    A small picture's thumbnail is enlarged, so it is shrunk again first.
    """
    # A small object within a wide border was decoded no finer than this.
    decoded = np.divide(shape.content_size, (shape.width, shape.height)) * MAX_ZOOM * SIDE
    pixels = np.minimum(shape.content_size, decoded)
    size = np.rint(_NATIVE_SHARE * pixels).clip(max=SIDE).astype(int).tolist()
    if min(size) < _SMALLEST_SIDE:
        return np.nan, np.nan, np.nan
    luma = cv2.resize(luma, size, interpolation=cv2.INTER_LANCZOS4)  # Averaging would blur it.
    coarse = _blur(luma, _COARSE_BLURS[0]) - _blur(luma, _COARSE_BLURS[1])
    if (contrast := _strongest(coarse)) < _FAINTEST_EDGE:
        return np.nan, np.nan, np.nan
    fine = luma - _blur(luma, _FINE_BLURS[0])
    fine -= _blur(fine, _FINE_BLURS[1])
    sharpness = max(_strongest(fine) - _FINE_NOISE, 0) / contrast
    if contrast < _FAINTEST_SHARP_EDGE:
        sharpness = np.nan
    return sharpness, _steadiness(luma), _local_sharpness(fine, coarse)


def _steadiness(luma: Floats) -> float:
    sharp, smooth = (_by_direction(*_slopes(one)) for one in (luma, _blur(luma, _STREAK_BLUR)))
    is_an_edge = smooth >= _FAINTEST_EDGE
    return float((sharp[is_an_edge] / smooth[is_an_edge]).min(initial=np.inf))


def _local_sharpness(fine: Floats, coarse: Floats) -> float:
    """Return the sharpness of the sharpest place, along its weakest direction.

    That is the lesser eigenvalue of the structure tensor, since a streak is sharp across its
    length.
    """
    (across, down), inner = _slopes(fine), np.s_[_PLACE // 2 : -_PLACE // 2]
    products = across * across, down * down, across * down, coarse * coarse
    xx, yy, xy, energy = (cv2.blur(one, (_PLACE, _PLACE))[inner, inner] for one in products)
    weakest = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
    return float(np.sqrt((weakest / (energy + _PLACE_NOISE)).max(initial=0)))


def _blur(values: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma))


def _slopes(values: Floats) -> tuple[Floats, Floats]:
    return cv2.Scharr(values, -1, 1, 0, scale=1 / 32), cv2.Scharr(values, -1, 0, 1, scale=1 / 32)


def _strongest(band: Floats) -> float:
    """Return the root mean square of a band's greatest values."""
    return float(_by_direction(band, np.zeros_like(band))[0])


def _by_direction(across: Floats, down: Floats) -> Floats:
    """Return the same of the slopes in each of the _DIRECTIONS."""
    from cbir_spark.curation.edge_kernel import keep_strongest

    squares = np.zeros((_STRONGEST, _DIRECTIONS.shape[1]), np.float32)
    keep_strongest(across, down, _DIRECTIONS, _MARGIN, squares)
    return np.asarray(np.sqrt(squares.mean(axis=0, dtype=np.float64)))
