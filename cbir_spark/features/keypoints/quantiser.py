"""Turn a descriptor into a word and a signature: an inverted multi-index with a Hamming embedding.

The vocabulary ships in the package, so a row still depends on its image alone.
"""

import io
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from cbir_spark.arrays import Floats, Integers

Signatures = NDArray[np.uint64]

FILE = files(__package__).joinpath("quantiser.npz")  # benchmarks/train_quantiser.py writes it.
DIMENSIONS = 64  # PCA leaves this many, and each gives one bit of the signature.
HALF = 16  # The strongest dimensions make two halves of this many. More would only cost time.
CENTROIDS = 2048  # Each half has this many, and a word is a pair of them.
WORDS = CENTROIDS**2
# This share of the word's centroid is subtracted before the signs are taken. With all of it they
# would be noise for a near word, and with none, all of a word's signatures would be alike.
_RESIDUAL = 0.5
_REACH = 1.8  # Nearly all of the n nearest words are pairs of this × √n nearest centroids.
_AT_ONCE = 64  # Descriptors whose distances fit the processor's cache.


@dataclass(frozen=True)
class Quantiser:
    mean: Floats  # (descriptor,)
    projection: Floats  # (descriptor, dimension)
    centroids: Floats  # (half, centroid, dimension of the half)
    rotation: Floats  # (dimension, bit)
    decoder: Floats  # From a word's centroid, its signature's signs and a 1, to the descriptor.

    def encode(self, descriptors: Floats, wanted: int = 1) -> tuple[Integers, Signatures]:
        """Return the `wanted` nearest words and the signature in each, both as (descriptor, word).

        This takes half the time that SciPy's `vq` needs for the search alone, and its k-d tree is
        slower still.
        """
        vectors = (descriptors - self.mean) @ self.projection
        halves = np.ones((2, len(vectors), HALF + 1), np.float32)
        halves[..., :-1] = vectors[:, : 2 * HALF].reshape(len(vectors), 2, HALF).swapaxes(0, 1)
        parts = np.array_split(halves, 1 + len(vectors) // _AT_ONCE, axis=1)
        words = np.concatenate(
            [_nearest_words(part @ self._distance_terms, wanted) for part in parts]
        )
        first, second = (
            turned[half]
            for turned, half in zip(self._turned, divmod(words, CENTROIDS), strict=True)
        )
        signs = (vectors @ self.rotation)[:, None] > first + second
        return words, np.packbits(signs, axis=2).view("<u8")[..., 0]

    def decode(self, words: Integers, signatures: Signatures) -> Floats:
        """Return an approximation of the descriptors that were encoded."""
        return self.decoder_inputs(words, signatures) @ self.decoder

    def decoder_inputs(self, words: Integers, signatures: Signatures) -> Floats:
        centroids = (
            centres[half]
            for centres, half in zip(self.centroids, divmod(words, CENTROIDS), strict=True)
        )
        bits = np.unpackbits(np.ascontiguousarray(signatures).view(np.uint8)).reshape(
            -1, DIMENSIONS
        )
        return np.column_stack([*centroids, bits - 0.5, np.ones(len(words))]).astype(np.float32)

    @cached_property
    def _distance_terms(self) -> Floats:
        """Return the matrix that gives a half's squared distances to the centroids.

        The half must have a 1 appended, and its own squared length is left out.
        """
        lengths = np.square(self.centroids).sum(axis=2, keepdims=True)
        return np.concatenate([-2 * self.centroids, lengths], axis=2).swapaxes(1, 2).copy()

    @cached_property
    def _turned(self) -> Floats:
        """Return the centroids in the signature's rotated space, as (half, centroid, bit)."""
        return _RESIDUAL * self.centroids @ self.rotation[: 2 * HALF].reshape(2, HALF, -1)


@cache
def shipped() -> Quantiser:
    with np.load(io.BytesIO(FILE.read_bytes())) as stored:
        return Quantiser(**{name: stored[name].astype(np.float32) for name in stored})


def _nearest_words(distances: Floats, wanted: int) -> Integers:
    """Return the nearest words, from distances (half, descriptor, centroid) that it overwrites."""
    if wanted == 1:
        return np.asarray((CENTROIDS, 1) @ distances.argmin(axis=2).T[..., None])
    nearest, apart = [], []
    for _ in range(min(wanted, int(_REACH * wanted**0.5))):  # Quicker than a partition.
        nearest.append(distances.argmin(axis=2)[..., None])
        apart.append(np.take_along_axis(distances, nearest[-1], 2))
        np.put_along_axis(distances, nearest[-1], np.inf, 2)
    (first, second), (one, other) = (np.concatenate(parts, axis=2) for parts in (nearest, apart))
    pairs = len(first), len(nearest) ** 2
    words = (first[..., None] * CENTROIDS + second[:, None]).reshape(pairs)
    order = np.argpartition((one[..., None] + other[:, None]).reshape(pairs), wanted - 1, axis=1)
    return np.take_along_axis(words, order[:, :wanted], 1)
