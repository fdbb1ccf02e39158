"""Match a query's keypoints to those of many images, through their words."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers
from cbir_spark.features.keypoints import quantiser
from cbir_spark.features.keypoints.quantiser import Signatures
from cbir_spark.features.keypoints.records import IMAGE, RECORD, WORD, Keys

MAX_IMAGES = 2**IMAGE.bits
# A word that one picture has more often is bricks or text, and says nothing of where it lies.
_MAX_REPEATS = 4
_COMPARISONS_AT_ONCE = 2**14  # Their arrays fit the processor's cache.
_MATCHES_AT_ONCE = 2**20  # About 100 MB while they are worked on.
_WEIGHTS = np.exp(-np.square(np.arange(65) / 12))  # By the bits in which two signatures differ.


class Probes(NamedTuple):
    """This holds the words that a query's keypoints probe, in order."""

    word: Integers
    signature: Signatures
    keypoint: Integers

    @classmethod
    def of(cls, descriptors: Floats, words_probed: int) -> "Probes":
        nearest, signatures = quantiser.shipped().encode(descriptors, words_probed)
        words = nearest.ravel()
        # Quicker than a stable sort.
        order = np.argsort(words * len(words) + np.arange(len(words)))
        # A keypoint's neighbours probe its word too.
        order = order[run_lengths(words[order]) <= _MAX_REPEATS + words_probed]
        keypoint = (order // words_probed).astype(np.uint16)
        return cls(words[order].astype(np.uint32), signatures.ravel()[order], keypoint)


class Matches(NamedTuple):
    """This holds pairs of keypoints. An image's pairs have the same order in any batch."""

    image: Integers
    keypoint: Integers  # The query's.
    key: Keys  # The image's.
    weight: Floats

    def take(self, chosen: Flags | Integers | slice) -> "Matches":
        return Matches._make(column[chosen] for column in self)


def probed_words(probes: Iterable[Probes]) -> Flags:
    """Return a flag for each word of the vocabulary, which is set if any query probes it."""
    flags = np.zeros(quantiser.WORDS, bool)
    for some in probes:
        flags[some.word] = True
    return flags


class InvertedIndex:
    """This indexes the keypoints of up to MAX_IMAGES by their words.

    For a single use, it is quicker to index only the `wanted` words.
    """

    def __init__(self, stored: Sequence[bytes], wanted: Flags | None = None) -> None:
        records = np.frombuffer(b"".join(stored), RECORD)
        counts = np.fromiter(map(len, stored), int, len(stored)) // RECORD.itemsize
        images = np.repeat(np.arange(len(stored), dtype=np.uint16), counts)
        if wanted is not None:
            kept = np.flatnonzero(wanted[WORD.of(records["key"])])
            records, images = records[kept], images[kept]
        keys = records["key"] | IMAGE.packed(images)
        order = np.argsort(keys)
        order = order[run_lengths(keys[order] >> np.uint64(IMAGE.shift)) <= _MAX_REPEATS]
        self._keys, self._signatures = keys[order], records["signature"][order]

    def match(self, probes: Probes, max_hamming_distance: int) -> Iterator[Matches]:
        """Yield the matches in parts of a bounded size. An image's matches all come in one part."""
        if not (found := list(self._near(probes, max_hamming_distance))):
            return
        keypoint, key, bits = map(np.concatenate, zip(*found, strict=True))
        parts = 1 + len(key) // _MATCHES_AT_ONCE
        for part in range(parts):
            some = IMAGE.of(key) % parts == part if parts > 1 else slice(None)
            yield Matches(IMAGE.of(key[some]), keypoint[some], key[some], _WEIGHTS[bits[some]])

    def _near(
        self, probes: Probes, max_hamming_distance: int
    ) -> Iterator[tuple[Integers, Keys, Integers]]:
        """Yield the pairs with one word and close signatures, and their Hamming distances."""
        first = WORD.packed(probes.word)
        start = np.searchsorted(self._keys, first)
        length = np.searchsorted(self._keys, first | np.uint64(2**WORD.shift - 1), "right") - start
        ends = np.cumsum(length)
        offset = start + length - ends  # From a comparison's number to its record's.
        cuts = np.flatnonzero(np.diff(ends // _COMPARISONS_AT_ONCE)) + 1
        for some in filter(len, np.split(np.arange(len(ends)), cuts)):
            probe = np.repeat(some, length[some])
            record = np.arange(ends[some[-1]] - len(probe), ends[some[-1]]) + offset[probe]
            bits = _count_bits(self._signatures[record] ^ probes.signature[probe])
            near = np.flatnonzero(bits <= max_hamming_distance)
            yield (
                probes.keypoint[probe[near]],
                self._keys[record[near]],
                bits[near].astype(np.uint8),
            )


def run_lengths(ordered: Integers) -> Integers:
    """Return, for each entry of a sorted array, how many entries are equal to it."""
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    lengths = np.diff(edges)
    return np.repeat(lengths, lengths)[: len(ordered)]


def _count_bits(values: Signatures) -> Signatures:
    """Count the set bits of each value. NumPy can do this only from version 2."""
    one, two, four, ones = (np.uint64(2**64 // part) for part in (3, 5, 17, 255))
    values -= values >> np.uint64(1) & one
    values = (values & two) + (values >> np.uint64(2) & two)
    values = (values + (values >> np.uint64(4))) & four
    return np.asarray(values * ones >> np.uint64(56))
