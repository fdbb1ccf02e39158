"""Fitting the global edit that takes one picture nearest to another, by robust least squares.

An edit is a tone curve for each channel, a mix of the channels and a symmetric linear filter. That
covers brightness, contrast, gamma, white balance, saturation, blurring and sharpening.

Pictures come as (row, column, RGB), in levels from 0 to 255.
"""

from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats

Area = tuple[slice, slice]  # Rows, then columns.
EVERYWHERE: Area = (slice(None), slice(None))

_KNOTS = np.linspace(0, 255, 17, dtype=np.float32)  # Of the piecewise linear tone curve.
_BLURS = (0.5, 1, 2, 4)  # Pixels. The filter is a sum of these Gaussians and a 3 by 3 box.
_SAMPLES = 12_000  # Pixels that are fitted, which is hundreds for each parameter.
_ROUNDS = 4  # Of reweighting. The fit hardly moves after them.
_OUTLIER = 4  # Times the median squared error, at which a place has a quarter of the weight.
_RIDGE = 1.0  # It leaves the curve alone at tones that the picture lacks.


class EditFit:
    """The edit from `source` to `target`, which ignores places where only one has a mark."""

    def __init__(self, source: Floats, target: Floats, area: Area = EVERYWHERE) -> None:
        """Only the `area` is fitted."""
        self._source, self._target = source, target
        blurred = [cv2.GaussianBlur(source, (0, 0), blur) for blur in _BLURS]
        others = [np.roll(source, shift, axis=2) for shift in (1, 2)]
        # (channel, term, pixel): the terms that an edit adds in proportion.
        layers = [*blurred, cv2.blur(source, (3, 3)), *others]
        self._linear = np.stack([_channels(layer - source) for layer in layers], axis=1)
        self._levels = _channels(source).astype(np.uint8)
        # An odd step visits every place in a JPEG block.
        places = np.arange(source[..., 0].size).reshape(source.shape[:2])[area].ravel()
        self._sample = ..., places[:: len(places) // _SAMPLES | 1]
        curve = _hats()[self._levels[self._sample]].transpose(0, 2, 1)
        self._design = np.concatenate([curve, self._linear[self._sample]], axis=1)

    def edited(self, save: Callable[[Floats], Floats] | None = None) -> Floats:
        """Return the source after the edit.

        Compression smooths the target, and a plain fit takes that for part of the edit. With
        `save`, further rounds fit the edited source as it is after saving.
        """
        edited = self._source
        for _ in range(_ROUNDS):
            edited = self._improved(edited, edited.clip(0, 255))
        if save:
            for _ in range(_ROUNDS):
                edited = self._improved(edited, save(edited.clip(0, 255)))
        return edited.clip(0, 255)

    def _improved(self, edited: Floats, outcome: Floats) -> Floats:
        """Take one Gauss-Newton step, which brings `outcome` nearer to the target."""
        error = cv2.blur(np.square(self._target - edited.clip(0, 255)) @ np.ones(3, "f"), (5, 5))
        error = error.ravel()[self._sample]
        weights = (1 + error / (_OUTLIER * np.median(error) + 1)) ** -2
        # A value that is clipped does not follow a small change of the edit.
        is_free = abs(_channels(edited)[self._sample] - 127.5) <= 127.5
        weighted = self._design * (weights * is_free)[:, None]
        normal = weighted @ self._design.transpose(0, 2, 1) + _RIDGE * np.eye(weighted.shape[1])
        residual = _channels(self._target - outcome)[self._sample]
        step = np.linalg.solve(normal, weighted @ residual[..., None]).astype(np.float32)
        curves = (_hats() @ step[:, : len(_KNOTS)])[..., 0]
        change = (step[:, len(_KNOTS) :].transpose(0, 2, 1) @ self._linear)[:, 0]
        change += [curve.take(levels) for curve, levels in zip(curves, self._levels, strict=True)]
        return np.asarray(edited + change.T.reshape(edited.shape))


def colours(image: Image.Image) -> Floats:
    """Return the picture as this module takes it. Transparent parts lie over grey."""
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image)
    return np.asarray(image.convert("RGB"), np.float32)


def _channels(picture: Floats) -> Floats:
    return picture.reshape(-1, 3).T


def _hats() -> Floats:
    """Return (level, knot): how much each knot of the curve raises each level."""
    distances = abs(np.arange(256, dtype=np.float32)[:, None] - _KNOTS)
    return np.asarray(np.maximum(_KNOTS[1] - distances, 0))
