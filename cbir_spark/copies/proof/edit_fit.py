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
# (level, knot): how much each knot raises each level.
_HATS = np.maximum(_KNOTS[1] - abs(np.arange(256, dtype=np.float32)[:, None] - _KNOTS), 0)
_BLURS = (0.5, 1, 2, 4)  # Pixels. The filter is a sum of these Gaussians and a 3 by 3 box.
_SAMPLES = 4000  # Pixels that are fitted, which is over a hundred for each parameter.
_ROUNDS = 4  # Of reweighting. The fit hardly moves after them.
_OUTLIER = 4  # Times the median squared error, at which a place has a quarter of the weight.
_RIDGE = 1.0  # It leaves the curve alone at tones that the picture lacks.


class EditFit:
    """The edit from `source` to `target`, which ignores places where only one has a mark."""

    def __init__(self, source: Floats, target: Floats, area: Area = EVERYWHERE) -> None:
        """Only the `area` is fitted."""
        self._shape, self._target = source.shape, _channels(target)
        self._source = _channels(source)
        planes = self._source.reshape(3, *source.shape[:2])
        # (channel, term, pixel): the terms that an edit adds in proportion.
        terms = np.empty((3, len(_BLURS) + 3, *source.shape[:2]), np.float32)
        for channel, plane in enumerate(planes):
            blurred = [cv2.GaussianBlur(plane, (0, 0), blur) for blur in _BLURS]
            layers = *blurred, cv2.blur(plane, (3, 3)), planes[channel - 1], planes[channel - 2]
            for layer, term in zip(layers, terms[channel], strict=True):
                np.subtract(layer, plane, out=term)
        self._linear = terms.reshape(3, terms.shape[1], -1)
        self._levels = self._source.astype(np.uint8)
        # An odd step visits every place in a JPEG block.
        places = np.arange(source[..., 0].size).reshape(source.shape[:2])[area].ravel()
        self._sample = places[:: len(places) // _SAMPLES | 1]
        curve = _HATS[self._sampled(self._levels)].transpose(0, 2, 1)
        self._design = np.concatenate([curve, self._sampled(self._linear)], axis=1)

    def edited(self, save: Callable[[Floats], Floats] | None = None) -> Floats:
        """Return the source after the edit.

        Compression smooths the target, and a plain fit takes that for part of the edit. With
        `save`, further rounds fit the edited source as it is after saving.
        """
        edited = self._source
        for _ in range(_ROUNDS):
            edited = self._improved(edited, edited)
        if save:
            for _ in range(_ROUNDS):
                edited = self._improved(edited, _channels(save(self._picture(edited))))
        return self._picture(edited)

    def _improved(self, edited: Floats, outcome: Floats) -> Floats:
        """Take one Gauss-Newton step, which brings `outcome` nearer to the target."""
        misfit = self._target - edited.clip(0, 255)
        squares = np.einsum("cp,cp->p", misfit, misfit).reshape(self._shape[:2])
        error = self._sampled(cv2.blur(squares, (5, 5)).ravel())
        weights = (1 + error / (_OUTLIER * np.median(error) + 1)) ** -2
        # A value that is clipped does not follow a small change of the edit.
        is_free = abs(self._sampled(edited) - 127.5) <= 127.5
        weighted = self._design * (weights * is_free)[:, None]
        normal = weighted @ self._design.transpose(0, 2, 1) + _RIDGE * np.eye(weighted.shape[1])
        residual = self._sampled(self._target) - self._sampled(outcome).clip(0, 255)
        step = np.linalg.solve(normal, weighted @ residual[..., None]).astype(np.float32)[..., 0]
        improved = edited.copy()
        for channel, (knots, factors) in enumerate(
            zip(*np.hsplit(step, [len(_KNOTS)]), strict=True)
        ):
            improved[channel] += cv2.LUT(self._levels[channel], _HATS @ knots).ravel()
            improved[channel] += factors @ self._linear[channel]
        return improved

    def _sampled(self, values: np.ndarray) -> np.ndarray:
        return values.take(self._sample, axis=-1)

    def _picture(self, channels: Floats) -> Floats:
        return np.asarray(cv2.merge(list(channels.clip(0, 255).reshape(3, *self._shape[:2]))))


def colours(image: Image.Image) -> Floats:
    """Return the picture as this module takes it. Transparent parts lie over grey."""
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image)
    return np.asarray(image.convert("RGB"), np.float32)


def _channels(picture: Floats) -> Floats:
    """Return (channel, pixel), in which the steps run twice as fast."""
    return np.ascontiguousarray(picture.reshape(-1, 3).T, np.float32)
