"""Finding the frame in which two animations or scans of several pages differ most."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageSequence

from cbir_spark.imaging import srgb
from cbir_spark.imaging.decode import UPRIGHT, orientation_of, turned
from cbir_spark.imaging.formats import decoding, open_image

_MOST_PIXELS = 100e6  # In the frames of one file that are looked at, which takes about a second.
_COMPARED = (128, 128)  # Averaging down to this sets a changed digit above a codec's noise.


def most_different(first: bytes, second: bytes) -> tuple[int, list[Image.Image]]:
    """Return the frame's number, and that frame of each file, upright and in RGB."""
    most, found = -1, (0, list[Image.Image]())
    with decoding():
        for number, both in enumerate(zip(_frames(first), _frames(second), strict=False)):
            small = (np.asarray(one.resize(_COMPARED, Image.Resampling.BOX), int) for one in both)
            if (apart := abs(np.subtract(*small)).max()) > most:
                most, found = apart, (number, list(both))
    return found


def _frames(data: bytes) -> Iterator[Image.Image]:
    pixels = 0
    for frame in ImageSequence.Iterator(open_image(data, "")):
        if (pixels := pixels + frame.width * frame.height) > _MOST_PIXELS:
            return
        yield turned(srgb.shrink(frame, (1, 1)).convert("RGB"), UPRIGHT.get(orientation_of(frame)))
