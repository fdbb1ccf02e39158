"""How much real detail a file holds, to tell an original from its enlarged or blurred copies."""

import numpy as np

from cbir_spark.imaging.borders import Box
from cbir_spark.imaging.decode import decode_finely

_SIDE = 2800  # Pictures up to twice this a side are measured at full size.
_LINES = 256
_COARSE = 8  # Cycles per picture up to which every copy has the same content.


def detail(data: bytes, content_box: Box) -> float:
    """Energy per octave, summed over the fine octaves, relative to the coarse ones.

    Frequencies are in cycles per picture, so enlarging adds nothing, and shrinking, blurring and
    even resampling take some away. Comparable only between copies of one picture.
    """
    image = decode_finely(data, _SIDE).convert("L")
    pixels = np.asarray(image.crop(tuple(np.multiply(content_box, image.size * 2).round())))
    coarse = fine = 1e-6
    for lines in (pixels, pixels.T):
        chosen = lines[np.linspace(0, len(lines) - 1, min(_LINES, len(lines))).round().astype(int)]
        length = chosen.shape[1]
        # Mirrored, so that the two ends of a line do not meet in a false edge.
        amplitude = np.abs(np.fft.rfft(np.hstack([chosen, chosen[:, ::-1]]))) / length
        cycles = np.arange(length + 1) / 2
        energy = np.square(amplitude).mean(axis=0) * cycles
        coarse += energy[cycles <= _COARSE].sum()
        fine += energy[cycles > _COARSE].sum()
    return float(fine / coarse)
