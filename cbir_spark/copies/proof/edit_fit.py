"""Fitting the global edit that takes one picture nearest to another, by robust least squares.

An edit is a tone curve for each channel, a mix of the channels and a symmetric linear filter. That
covers brightness, contrast, gamma, white balance, saturation, blurring and sharpening.

Pictures come as (row, column, RGB), in levels from 0 to 255.
"""

from collections.abc import Callable

import cv2
import numpy as np

from cbir_spark.arrays import Floats

Area = tuple[slice, slice]  # Rows, then columns.
EVERYWHERE: Area = (slice(None), slice(None))

_KNOTS = np.linspace(0, 255, 17, dtype=np.float32)  # Of the piecewise linear tone curve.
# (level, knot): how much each knot raises each level.
_HATS = np.maximum(_KNOTS[1] - abs(np.arange(256, dtype=np.float32)[:, None] - _KNOTS), 0)
_BLURS = (0.5, 1, 2, 4)  # Pixels. The filter is a sum of these Gaussians and a 3 by 3 box.
_SAMPLES = 4000  # Pixels that are fitted, which is over a hundred for each parameter.
_ROUNDS = 2  # Of each kind. The fit hardly moves after them.
_POOLED = 5, 5  # Pixels over which errors are averaged, so that a blurred edge is no outlier.
_OUTLIER = 4  # Times the median squared error, at which a pixel has a quarter of the weight.
_RIDGE = 1.0  # It leaves the curve alone at tones that the picture lacks.


class EditFit:
    """The edit from `source` to `target`, which ignores places where only one has a mark.

    It is fitted on a sample of the pixels in `area`. Its parameters are (channel, term), where the
    terms are the knots of the tone curve, the three channels, and the filters.
    """

    def __init__(self, source: Floats, target: Floats, area: Area = EVERYWHERE) -> None:
        self._planes = np.array(cv2.split(source), np.float32)
        self._levels = self._planes.astype(np.uint8)
        # (channel, filter, row, column)
        self._filtered = np.empty((3, len(_BLURS) + 1, *source.shape[:2]), np.float32)
        for plane, (*blurred, boxed) in zip(self._planes, self._filtered, strict=True):
            cv2.blur(plane, (3, 3), boxed)
            for blur, layer in zip(_BLURS, blurred, strict=True):
                cv2.GaussianBlur(plane, (0, 0), blur, layer)

        # An odd step visits every place in a JPEG block.
        places = np.arange(source[..., 0].size).reshape(source.shape[:2])[area].ravel()
        self._sample = places[:: len(places) // _SAMPLES | 1]
        self._source, self._target = self._sampled_pixels(source), self._sampled_pixels(target)
        self._whole_target, own = target, self._source[:, None]
        curve = _HATS[self._source.astype(np.uint8)].transpose(0, 2, 1)
        filtered = _flat(self._filtered).take(self._sample, axis=-1)
        self._design = np.concatenate([curve, self._source - own, filtered - own], axis=1)

    def edited(self, save: Callable[[Floats], Floats] | None = None) -> Floats:
        """Return the source after the edit.

        Compression smooths the target, and a plain fit takes that for part of the edit. With
        `save`, the later rounds fit the edited source as it is after saving.
        """
        parameters = np.zeros(self._design.shape[:2], np.float32)
        for _ in range(_ROUNDS):  # These need only the sample, and bring the fit near.
            edited = self._edited_sample(parameters).clip(0, 255)
            parameters += self._step(
                parameters, edited, np.square(self._target - edited).sum(axis=0)
            )
        for _ in range(_ROUNDS):
            whole = self._applied(parameters)
            squares = cv2.transform(np.square(self._whole_target - whole), np.ones((1, 3)))
            errors = cv2.blur(squares, _POOLED).take(self._sample)
            outcome = self._sampled_pixels(save(whole) if save else whole)
            parameters += self._step(parameters, outcome, errors)
        return self._applied(parameters)

    def _edited_sample(self, parameters: Floats) -> Floats:
        return np.asarray(self._source + (parameters[:, None] @ self._design)[:, 0])

    def _step(self, parameters: Floats, outcome: Floats, errors: Floats) -> Floats:
        """Return a Gauss-Newton step that brings the sample's `outcome` nearer to the target."""
        weights = (1 + errors / (_OUTLIER * np.median(errors) + 1)) ** -2
        # A value that is clipped does not follow a small change of the edit.
        is_free = abs(self._edited_sample(parameters) - 127.5) <= 127.5
        weighted = self._design * (weights * is_free)[:, None]
        normal = weighted @ self._design.transpose(0, 2, 1) + _RIDGE * np.eye(weighted.shape[1])
        residual = self._target - outcome
        return np.asarray(np.linalg.solve(normal, weighted @ residual[..., None])[..., 0])

    def _applied(self, parameters: Floats) -> Floats:
        knots, mix, filters = np.hsplit(parameters, [len(_KNOTS), len(_KNOTS) + len(parameters)])
        mix = mix + np.diag(1 - mix.sum(axis=1) - filters.sum(axis=1))
        edited = mix @ _flat(self._planes) + (filters[:, None] @ _flat(self._filtered))[:, 0]
        curves = map(cv2.LUT, self._levels, knots @ _HATS.T)
        planes = map(np.add, edited.reshape(self._planes.shape), curves)
        return np.asarray(cv2.merge([plane.clip(0, 255, plane) for plane in planes]))

    def _sampled_pixels(self, picture: Floats) -> Floats:
        """Return the sample as (channel, pixel)."""
        return np.ascontiguousarray(picture[np.divmod(self._sample, picture.shape[1])].T)


def _flat(planes: Floats) -> Floats:
    return planes.reshape(*planes.shape[:-2], -1)
