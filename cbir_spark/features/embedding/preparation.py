"""Prepare a picture for a network as its processor does, with Pillow and NumPy alone."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats

_WIDEST = 3  # An aspect. A processor enlarges the short side, which makes a long strip huge.
_CROPPED_BELOW = 384  # ConvNeXt's processor squashes a picture to any larger size.


class Preparation(NamedTuple):
    """These steps cover the usual processors. The check of a conversion refuses any other."""

    short_side: int | None  # It is resized to this, or else to the `size`.
    size: list[int]  # Width and height. What is larger loses its margins.
    squashed: list[int] | None
    resample: int
    gain: list[float]  # For each channel, from 8-bit levels.
    offset: list[float]

    @classmethod
    def of(cls, processor: Any) -> "Preparation":
        settings = processor.to_dict()
        size, share = dict(settings["size"]), settings.get("crop_pct")
        short = size.get("shortest_edge")
        sides: Any = [size.get(side) or short for side in ("width", "height")]
        if share and short:
            short = int(short / share) if short < _CROPPED_BELOW else None
        crop = dict(settings["crop_size"]) if settings.get("do_center_crop") else None
        kept = [crop["width"], crop["height"]] if crop else sides
        mean, deviation = np.zeros(3), np.ones(3)
        if settings.get("do_normalize"):
            mean, deviation = mean + settings["image_mean"], deviation * settings["image_std"]
        gain = (settings["rescale_factor"] if settings.get("do_rescale") else 1) / deviation
        resample, offset = int(settings["resample"]), -mean / deviation
        return cls(short, kept, None if short else sides, resample, gain.tolist(), offset.tolist())

    def __call__(self, image: Image.Image) -> Floats:
        """Return the network's input, as (1, channel, row, column)."""
        image = middle(image)
        width, height = self.squashed or (
            int((self.short_side or 0) * side / min(image.size)) for side in image.size
        )
        image = _centre(image.resize((width, height), self.resample), *self.size)
        planes = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
        gain, offset = np.array([self.gain, self.offset], np.float32)[..., None, None]
        return np.asarray(planes * gain + offset)[None]


def middle(image: Image.Image) -> Image.Image:
    """Cut the ends off a long strip."""
    return _centre(image, *(min(side, _WIDEST * min(image.size)) for side in image.size))


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))
