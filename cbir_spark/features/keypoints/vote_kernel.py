"""Match stored keypoints to the queries' probes, and count each image's vote, in one compiled pass.

True matches agree in how far their keypoints are turned and scaled, which is called weak geometry.
"""

from typing import Any, NamedTuple

import numpy as np

from cbir_spark.arrays import Floats, Integers
from cbir_spark.compiling import WHOLE_NUMBER, count_bits, fields, filled, given, inline, kernel
from cbir_spark.lanes import prefetch

IMAGE, RECORD, KEYPOINT, BITS, IN_BIN = range(5)  # The columns of the matches.
WEIGHT, VOTE = range(2)  # Those of their values.

# A bin is two steps wide each way, so that one holds all matches that lie within a step.
_TURNS, _SCALES, _SCALE_STEP = 14, 16, 0.35
_SIFTED, _WORD, _RECORD, _START, _END = range(5)  # The rows of an image's hits.
SIEVE = 4096
_ONE, _SIX, _LOW_SIX, _SIEVE_MASK = np.array([1, 6, 63, 64 * SIEVE - 1], np.uint64)


class Words(NamedTuple):
    """The probes of all queries, by their word."""

    flags: Integers  # A bit for each word of the vocabulary, in entries of 64.
    sieve: Integers  # The same, folded into SIEVE entries, which fit the processor's first cache.
    flags_before: Integers  # How many are set in the earlier entries.
    starts: Integers  # For each flagged word, where its probes start.
    signatures: Integers
    keypoints: Integers


class Keypoints(NamedTuple):
    """The keypoints of all queries, end to end."""

    query: Integers
    log_size: Floats
    angle: Floats
    rarity: Floats  # It multiplies the weight of each match.


class Rules(NamedTuple):
    word_shift: int  # A key holds its word in the bits from here up.
    log_sizes: (
        Floats  # By the lowest bits of a key, of which there are as many as these tell apart.
    )
    angles: Floats
    weights: Floats  # By Hamming distance, up to the greatest that matches.
    max_repeats: int  # Of one word in an image.


@inline
def _flag(flags: Integers, bit: Any) -> Any:
    return flags[bit >> _SIX] >> (bit & _LOW_SIX) & _ONE


@inline
def _probed(records: Integers, words: Words, shift: int, hits: Integers) -> int:
    """List the records whose words are probed, with their probes. Return how many they are.

    Each is written, and kept only if its flag is set: a branch would often be mispredicted. Each
    step has a loop of its own, so that its reads from memory overlap.
    """
    sifted, probed = np.uint64(0), np.uint64(0)
    for record in range(len(records)):
        if record % 4 == 0:  # The processor's own prefetching loses its way in the later loops.
            prefetch(records, record + len(records), 0)
        hits[_SIFTED, sifted] = record
        sifted += _flag(words.sieve, records[record, 0] >> np.uint64(shift) & _SIEVE_MASK)
    for hit in range(sifted):
        word = records[hits[_SIFTED, hit], 0] >> np.uint64(shift)
        hits[_WORD, probed], hits[_RECORD, probed] = word, hits[_SIFTED, hit]
        probed += _flag(words.flags, word)
    for hit in range(probed):
        word = np.uint64(hits[_WORD, hit])
        lower = words.flags[word >> _SIX] & (_ONE << (word & _LOW_SIX)) - _ONE
        rank = np.uint32(words.flags_before[word >> _SIX] + count_bits(lower))
        hits[_START, hit], hits[_END, hit] = words.starts[rank], words.starts[rank + _ONE]
    return int(np.int64(probed))


@inline
def _pair_up(records: Integers, words: Words, rules: Rules, hits: Integers, pairs: Integers) -> int:
    """Fill `pairs` with an image's matches, and return how many they are."""
    probed, paired = _probed(records, words, rules.word_shift, hits), 0
    for hit in range(probed):
        record, before = hits[_RECORD, hit], paired
        for probe in range(hits[_START, hit], hits[_END, hit]):
            bits = count_bits(records[record, 1] ^ words.signatures[np.uint32(probe)])
            if bits < len(rules.weights):
                pairs[paired, RECORD], pairs[paired, KEYPOINT] = record, words.keypoints[probe]
                pairs[paired, BITS] = bits
                paired += 1
        if paired > before:
            repeats = np.int32(0)
            for other in range(probed):
                repeats = np.int32(repeats + (hits[_WORD, other] == hits[_WORD, hit]))
            paired = before if repeats > rules.max_repeats else paired
    return paired


@inline
def _share_out(own: Integers, values: Floats, of_keypoint: Integers, of_record: Integers) -> None:
    """Damp bursts of matches, such as text and bricks give.

    Each weight is divided by the square root of how often its keypoints match.
    """
    for match in range(len(own)):
        of_keypoint[own[match, KEYPOINT]] += 1
        of_record[own[match, RECORD]] += 1
    for match in range(len(own)):
        bursts = of_keypoint[own[match, KEYPOINT]] * of_record[own[match, RECORD]]
        values[match, WEIGHT] /= np.sqrt(np.float64(bursts))
    for match in range(len(own)):
        of_keypoint[own[match, KEYPOINT]], of_record[own[match, RECORD]] = 0, 0


@inline
def _fullest_bin(places: Integers, values: Floats, steps: Floats) -> tuple[float, int, int]:
    """Return its weight, and its first turn and scale. `steps` is zero before and after."""
    for match in range(len(places)):
        steps[places[match, 0], places[match, 1]] += values[match, WEIGHT]
    vote, fullest = -1.0, 0
    for match in range(len(places)):
        for before in range(2):
            turn = (places[match, 0] - before) % _TURNS
            following = (turn + 1) % _TURNS
            for scale in range(
                max(places[match, 1] - 1, 0), min(places[match, 1] + 1, _SCALES - 1)
            ):
                weight = steps[turn, scale] + steps[following, scale]
                weight += steps[turn, scale + 1] + steps[following, scale + 1]
                if weight > vote or (weight == vote and turn * _SCALES + scale < fullest):
                    vote, fullest = weight, turn * _SCALES + scale
    for match in range(len(places)):
        steps[places[match, 0], places[match, 1]] = 0
    return vote, fullest // _SCALES, fullest % _SCALES


@kernel(
    given("uint64", 3),
    given("int64", 1),
    given("float32", 2),
    fields(
        Words,
        *(filled(kind, 1) for kind in ("uint64", "uint64", "int32", "int32", "uint64", "int32")),
    ),
    fields(Keypoints, filled("int32", 1), *[filled("float64", 1)] * 3),
    fields(Rules, WHOLE_NUMBER, *[filled("float64", 1)] * 3, WHOLE_NUMBER),
    filled("int32", 2),
    filled("float64", 2),
    filled("int64", 1),
)
def count_votes(
    records: Integers,
    counts: Integers,
    least: Floats,
    words: Words,
    asked: Keypoints,
    rules: Rules,
    matches: Integers,
    values: Floats,
    progress: Integers,
) -> None:
    """Fill `matches` and `values` for each image and query whose vote reaches `least`.

    records: (image, keypoint, key and signature), of which each image has its `counts`.
    least: (query, image), or (query, 1) for all images alike.
    progress: The next image, and the number of matches. The pass stops once they fill half of
        their room, and the other half must suffice for any one image.
    """
    room, low_bits = len(matches) // 2, np.uint64(len(rules.angles) - 1)
    hits = np.empty((_END + 1, records.shape[1]), np.uint32)
    pairs, places = np.empty((room, BITS + 1), np.int32), np.empty((room, 2), np.int32)
    totals, steps = np.zeros(len(least)), np.zeros((_TURNS, _SCALES))
    of_keypoint, of_record = np.zeros(len(asked.query), np.int64), np.zeros(hits.shape[1], np.int64)
    image, found = progress[0], 0
    while image < len(records) and found <= room:
        paired = _pair_up(records[image, : counts[image]], words, rules, hits, pairs)
        for pair in range(paired):
            keypoint = pairs[pair, KEYPOINT]
            totals[asked.query[keypoint]] += (
                rules.weights[pairs[pair, BITS]] * asked.rarity[keypoint]
            )
        for first in range(paired):
            query = asked.query[pairs[first, KEYPOINT]]
            total, totals[query] = totals[query], 0
            needed = least[query, min(image, least.shape[1] - 1)]
            if total == 0 or total < needed:  # Most images have too little weight in all bins.
                continue
            end = found
            for pair in range(first, paired):
                record, keypoint = pairs[pair, RECORD], pairs[pair, KEYPOINT]
                if asked.query[keypoint] == query:
                    stored = records[image, record, 0] & low_bits
                    turn = (rules.angles[stored] - asked.angle[keypoint]) * (_TURNS / (2 * np.pi))
                    scale = (rules.log_sizes[stored] - asked.log_size[keypoint]) / _SCALE_STEP
                    places[end - found, 0] = int(np.floor(turn)) % _TURNS
                    places[end - found, 1] = min(max(np.floor(scale + _SCALES / 2), 0), _SCALES - 1)
                    matches[end, IMAGE], matches[end, RECORD] = image, record
                    matches[end, KEYPOINT], matches[end, BITS] = keypoint, pairs[pair, BITS]
                    values[end, WEIGHT] = rules.weights[pairs[pair, BITS]] * asked.rarity[keypoint]
                    end += 1
            _share_out(matches[found:end], values[found:end], of_keypoint, of_record)
            vote, first_turn, first_scale = _fullest_bin(
                places[: end - found], values[found:end], steps
            )
            if vote >= needed:
                for match in range(end - found):
                    is_turned = (places[match, 0] - first_turn) % _TURNS < 2
                    is_scaled = 0 <= places[match, 1] - first_scale < 2
                    matches[found + match, IN_BIN] = is_turned and is_scaled
                    values[found + match, VOTE] = vote
                found = end
        image += 1
    progress[0], progress[1] = image, found
