"""Match the keypoints of queries to those of many images, through their words.

The queries are indexed, and the images are read once, as they are stored. An inverted index of the
images would take longer to sort than a hundred such passes do.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers, Places, Rows, run_lengths
from cbir_spark.features.keypoints import quantiser, records
from cbir_spark.features.keypoints.quantiser import Signatures
from cbir_spark.features.keypoints.records import KEYPOINTS, RECORD, WORD, Keys, X, Y

# A word that one picture has more often is bricks or text, and says nothing of where it lies.
_MAX_REPEATS = 4
_MATCHES_AT_ONCE = 2**18
_WEIGHTS = np.exp(-np.square(np.arange(65) / 12))  # By the bits in which two signatures differ.
_AXIS_KEYS = np.arange(2 ** min(X.shift, Y.shift), dtype=np.uint64)  # Every size and angle.


class Probes(NamedTuple):
    """This holds the words that a query's keypoints probe, in order."""

    word: Integers
    signature: Signatures
    keypoint: Integers

    @classmethod
    def of(cls, descriptors: Floats, words_probed: int) -> "Probes":
        nearest, signatures = quantiser.shipped().encode(descriptors, words_probed)
        words = nearest.ravel()
        order = _stable_order(words)
        # A keypoint's neighbours probe its word too.
        order = order[run_lengths(words[order]) <= _MAX_REPEATS + words_probed]
        keypoint = (order // words_probed).astype(np.uint16)
        return cls(words[order].astype(np.uint32), signatures.ravel()[order], keypoint)


class Asked(NamedTuple):
    """A query's probes, and for each of its keypoints the axis and a factor of its weight."""

    probes: Probes
    axes: Places
    rarity: Floats | float = 1


class Matches(NamedTuple):
    """This holds pairs of keypoints, by image. An image's have the same order in any batch."""

    query: Integers
    image: Integers
    keypoint: Integers  # The query's.
    key: Keys  # The image's.
    likeness: Floats  # Of the two signatures, up to 1.
    weight: Floats  # That times the rarity, and shared out among a keypoint's matches.
    vote: Floats  # The weight in the fullest bin of the image's turns and scales.
    in_bin: Flags

    def take(self, chosen: Flags | Integers | slice) -> "Matches":
        return Matches._make(column[chosen] for column in self)


def laid_out(stored: Iterable[bytes | None]) -> Rows:
    """Return the images' keypoints as `records` (image, keypoint, 2), and each one's count."""
    each = [one or b"" for one in stored]
    counts = np.fromiter(map(len, each), np.int64, len(each)) // RECORD.itemsize
    width = int(counts.max(initial=1))
    padded = np.array(each, f"S{width * RECORD.itemsize}")
    return {"records": padded.view("<u8").reshape(-1, width, 2), "record_count": counts}


class Matcher:
    """This holds queries, of which any number can share one pass over the images."""

    def __init__(self, queries: Sequence[Asked], max_hamming_distance: int) -> None:
        from cbir_spark.features.keypoints.vote_kernel import SIEVE, Keypoints, Rules, Words

        sizes = [len(query.axes) for query in queries]
        self._firsts = np.cumsum([0, *sizes])
        log_axes = np.log(np.concatenate([query.axes for query in queries]))
        self._keypoints = Keypoints(
            np.repeat(np.arange(len(queries), dtype=np.int32), sizes),
            np.array(log_axes.real, np.float64),
            np.array(log_axes.imag, np.float64),
            np.concatenate([query.rarity * np.ones(len(query.axes)) for query in queries]),
        )
        word, signature, keypoint = map(
            np.concatenate, zip(*(one.probes for one in queries), strict=True)
        )
        keypoint = keypoint + np.repeat(
            self._firsts[:-1], [len(one.probes.word) for one in queries]
        )
        order = _stable_order(word)
        starts = np.flatnonzero(np.diff(word[order].astype(np.int64), prepend=-1, append=-1))
        entry, bit = np.divmod(word[order][starts[:-1]].astype(np.int64), 64)
        flags = np.zeros(quantiser.WORDS // 64, np.uint64)
        np.add.at(flags, entry, np.uint64(1) << bit.astype(np.uint64))
        in_entry = np.bincount(entry, minlength=len(flags))
        self._words = Words(
            flags,
            np.bitwise_or.reduce(flags.reshape(-1, SIEVE)),
            (in_entry.cumsum() - in_entry).astype(np.int32),
            starts.astype(np.int32),
            signature[order],
            keypoint[order].astype(np.int32),
        )
        axes = records.log_size(_AXIS_KEYS), records.angle(_AXIS_KEYS)
        self._rules = Rules(WORD.shift, *axes, _WEIGHTS[: max_hamming_distance + 1], _MAX_REPEATS)
        self._most_of_a_word = int(np.diff(starts).max(initial=0))

    def match(self, targets: Rows, least: Floats | float) -> Iterator[Matches]:
        """Yield the matches of the images whose vote reaches `least`, which may be (query, image).

        They come in parts of a bounded size, and an image's all come in one part.
        """
        from cbir_spark.features.keypoints import vote_kernel as columns

        stored, counts = map(np.ascontiguousarray, (targets["records"], targets["record_count"]))
        needed = np.zeros((len(self._firsts) - 1, 1), np.float32) + np.float32(least)
        most_of_an_image = max(stored.shape[1], KEYPOINTS) * self._most_of_a_word
        room = 2 * max(_MATCHES_AT_ONCE, most_of_an_image + 1)
        found, values = np.empty((room, columns.IN_BIN + 1), np.int32), np.empty((room, 2))
        progress = np.zeros(2, np.int64)
        while progress[0] < len(stored):
            asked = self._words, self._keypoints, self._rules
            columns.count_votes(stored, counts, needed, *asked, found, values, progress)
            image, record, keypoint, bits, in_bin = found[: progress[1]].T.astype(np.int64)
            query, key = self._keypoints.query[keypoint], stored[image, record, 0]
            own, (weight, vote) = keypoint - self._firsts[query], values[: progress[1]].T.copy()
            yield Matches(query, image, own, key, _WEIGHTS[bits], weight, vote, in_bin > 0)


def _stable_order(words: Integers) -> Integers:
    """Return what a stable argsort does, several times as fast."""
    return np.sort(words.astype(np.int64) << 32 | np.arange(len(words))) & 2**32 - 1
