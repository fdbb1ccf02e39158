"""Store each keypoint in 16 bytes, as a key and a signature."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from cbir_spark.arrays import Floats, Integers, Places
from cbir_spark.features.feature_set import FeatureSet, Pictures
from cbir_spark.features.keypoints import quantiser
from cbir_spark.features.keypoints.description import Described, describe
from cbir_spark.imaging.decode import View

Keys = NDArray[np.uint64]

# Fewer or coarser keypoints miss a photo that is a small part of an indexed image.
SIDE, KEYPOINTS = 272, 400
VIEW = View(SIDE, "L")
RECORD = np.dtype([("key", "<u8"), ("signature", "<u8")])
_SIZES_PER_OCTAVE = 6
_SMALLEST_SIDE = 24  # Pixels.


class Field(NamedTuple):
    """A field is a run of bits within a key."""

    shift: int
    bits: int

    def of(self, keys: Keys) -> Integers:
        return np.asarray((keys >> np.uint64(self.shift)).view(np.int64) & (2**self.bits - 1))

    def packed(self, values: Any) -> Keys:
        return np.asarray(values).astype(np.uint64) << np.uint64(self.shift)


WORD = Field(42, 22)  # The 13 bits below it are zero.
X, Y, SIZE, ANGLE = Field(20, 9), Field(11, 9), Field(6, 5), Field(0, 6)


class Geometry(NamedTuple):
    """This places keypoints, as complex numbers from the picture's top left corner.

    The unit is the square root of the picture's area.
    """

    place: Places
    axis: Places  # Its length is the keypoint's size, and its angle the keypoint's own.


def frame_of(width: Any, height: Any) -> Any:
    """Return a picture's bottom right corner, in the units of a Geometry."""
    aspect = np.sqrt(width / height)
    return aspect + 1j / aspect


def geometry(keys: Keys, frame: Any) -> Geometry:
    x, y = ((side.of(keys) + 0.5) / 2**side.bits for side in (X, Y))
    return Geometry(x * frame.real + 1j * y * frame.imag, np.exp(log_size(keys) + 1j * angle(keys)))


def log_size(keys: Keys) -> Floats:
    return np.asarray(SIZE.of(keys) * (np.log(2) / _SIZES_PER_OCTAVE) - np.log(SIDE))


def angle(keys: Keys) -> Floats:
    return np.asarray(ANGLE.of(keys) * (2 * np.pi / 2**ANGLE.bits))


def restore(stored: bytes, frame: complex) -> Described:
    """Decode stored keypoints, closely enough for them to serve as a query."""
    found = np.frombuffer(stored, RECORD)
    descriptors = quantiser.shipped().decode(WORD.of(found["key"]), found["signature"])
    return Described(*geometry(found["key"], frame), descriptors)


def is_tiny(width: float, height: float) -> bool:
    """Say whether a picture is too small for keypoints.

    Enlarged, it would have some, but they would show only its pixels.
    """
    return min(width, height) < _SMALLEST_SIDE


def extract(view: Image.Image) -> bytes:
    found = describe(np.asarray(view, np.float32), KEYPOINTS)
    words, signatures = quantiser.shipped().encode(found.descriptors)
    x, y = (found.place.real + 0.5) / view.width, (found.place.imag + 0.5) / view.height
    size = np.rint(np.log2(abs(found.axis)) * _SIZES_PER_OCTAVE).clip(0, 2**SIZE.bits - 1)
    turn = np.rint(np.angle(found.axis) / (2 * np.pi) * 2**ANGLE.bits) % 2**ANGLE.bits
    records = np.empty(len(words), RECORD)
    records["key"] = WORD.packed(words[:, 0]) | SIZE.packed(size) | ANGLE.packed(turn)
    records["key"] |= X.packed(x * 2**X.bits) | Y.packed(y * 2**Y.bits)
    records["signature"] = signatures[:, 0]
    return records[:KEYPOINTS].tobytes()


def _compute(pictures: Pictures) -> dict[str, list[bytes]]:
    found = (
        b"" if is_tiny(one.width, one.height) else extract(one.views[VIEW]) for one in pictures
    )
    return {"keypoints": list(found)}


KEYPOINT_SET = FeatureSet("keypoints", 1, {"keypoints": pa.binary()}, _compute, VIEW, work=6)
