from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import photo
from PIL import ImageOps
from scipy.spatial.distance import cdist

from cbir_spark.arrays import in_parts
from cbir_spark.features.keypoints import matching, quantiser, records
from cbir_spark.features.keypoints.description import describe, mirrored
from cbir_spark.features.keypoints.matching import Asked, Matcher, Probes, laid_out


def described(image):
    return describe(np.asarray(image.convert("L"), np.float32), 400)


@pytest.mark.parametrize("sigma", [2, 3.5, 6, 11])
def test_a_blob_is_found_at_its_place_and_size(sigma):
    y, x = np.indices((150, 200))
    blob = 200 * np.exp(-((x - 90.3) ** 2 + (y - 70.6) ** 2) / (2 * sigma**2))
    found = describe(blob.astype(np.float32), 1)
    assert abs(found.place[0] - (90.3 + 70.6j)) < 0.1 * sigma
    assert abs(found.axis[0]) == pytest.approx(sigma, rel=0.15)


def test_a_mirrored_descriptor_is_that_of_the_mirrored_picture():
    image = photo("astronaut").resize((257, 257))  # So that halving takes the same pixels.
    ours, theirs = described(image), described(ImageOps.mirror(image))
    apart = abs((256 - ours.place.conj())[:, None] - theirs.place)
    paired = apart.min(axis=1) < 0.01
    difference = (
        mirrored(ours.descriptors)[paired] - theirs.descriptors[apart.argmin(axis=1)[paired]]
    )
    assert paired.mean() > 0.8
    assert np.median(abs(difference).max(axis=1)) < 0.01


def test_the_words_are_the_nearest_pairs_of_centroids():
    coder, descriptors = quantiser.shipped(), described(photo()).descriptors[:20]
    halves = np.hsplit(((descriptors - coder.mean) @ coder.projection)[:, : 2 * quantiser.HALF], 2)
    first, second = (
        cdist(*pair, "sqeuclidean") for pair in zip(halves, coder.centroids, strict=True)
    )
    for one, other, words in zip(first, second, coder.encode(descriptors, 4)[0], strict=True):
        nearest = np.argpartition(np.add.outer(one, other).ravel(), 3)[:4]
        assert len(set(words) & set(nearest)) >= 3
    nearest = first.argmin(axis=1) * quantiser.CENTROIDS + second.argmin(axis=1)
    assert coder.encode(descriptors)[0].ravel().tolist() == nearest.tolist()


def test_stored_keypoints_fit_their_room_and_come_back_near_enough():
    view = photo("coffee").convert("L").resize((2 * records.SIDE, records.SIDE // 2))
    stored, found = records.extract(view), described(view)
    restored = records.restore(stored, records.frame_of(*view.size))
    assert 6000 < len(stored) <= 8000
    assert abs(restored.place * records.SIDE - found.place - 0.5 - 0.5j).max() < 0.6
    assert abs(np.log(restored.axis * records.SIDE / found.axis)).max() < 0.08
    assert (
        np.mean(cdist(restored.descriptors, found.descriptors).argmin(axis=1) == range(400)) > 0.9
    )


def test_keypoints_are_those_that_version_1_stored():
    """If this fails, raise the set's version. It also holds OpenCV's releases to each other."""
    stored = np.frombuffer(records.extract(photo().convert("L")), records.RECORD)
    golden = np.fromfile(Path(__file__).with_name("cat.keypoints"), records.RECORD)
    assert np.isin(stored["key"], golden["key"]).mean() > 0.95


def every_pair(asked, data):
    """The keypoint, key and likeness of each match, by the definition."""
    found, probes = np.frombuffer(data, records.RECORD), asked.probes
    words = records.WORD.of(found["key"])
    for probe, record in np.argwhere(probes.word[:, None] == words):
        bits = int(probes.signature[probe] ^ found["signature"][record]).bit_count()
        if bits <= 20 and (words == words[record]).sum() <= 4:
            yield int(probes.keypoint[probe]), found["key"][record], np.exp(-((bits / 12) ** 2))


def vote_of(asked, pairs):
    keypoint, key, likeness = map(np.array, zip(*pairs, strict=True))
    bursts = (keypoint == keypoint[:, None]).sum(axis=1) * (key == key[:, None]).sum(axis=1)
    change = np.log(records.geometry(key, 1 + 1j).axis / asked.axes[keypoint])
    turn = np.floor(change.imag / (2 * np.pi) * 14) % 14
    scale = np.floor(change.real / 0.35 + 8).clip(0, 15)
    weight = likeness * asked.rarity[keypoint] / np.sqrt(bursts)
    return max(
        weight[((turn - first) % 14 < 2) & np.isin(scale, (low, low + 1))].sum()
        for first, low in np.ndindex(14, 15)
    )


@pytest.mark.parametrize("at_once", [1, 2**18])
def test_one_pass_finds_the_matches_and_votes_of_comparing_every_pair(at_once, monkeypatch):
    monkeypatch.setattr(matching, "_MATCHES_AT_ONCE", at_once)
    cat, coffee = (records.extract(photo(name).convert("L")) for name in ("cat", "coffee"))
    first = np.frombuffer(coffee, records.RECORD)[:40].copy()
    repeated = np.repeat(first, [5, 4] * 20)  # Half of these words come too often.
    repeated["key"] ^= np.arange(len(repeated), dtype=np.uint64) % 8 << np.uint64(records.Y.shift)
    stored = [cat, None, coffee, repeated.tobytes(), b"", *[coffee] * 30]
    rng, queries = np.random.default_rng(0), []
    for image in (photo("coffee").rotate(10), photo("cat").resize((300, 200)), photo("coffee")):
        found = described(image)
        rarity = rng.uniform(1, 2, len(found.axis))
        queries.append(Asked(Probes.of(found.descriptors, 5), found.axis / records.SIDE, rarity))

    parts = list(Matcher(queries, 20).match(laid_out(stored), 1.5))
    matches = matching.Matches(*map(np.concatenate, zip(*parts, strict=True)))
    assert (len(parts) > 1) == (at_once == 1)
    winners = 0
    for (query, asked), image in product(enumerate(queries), range(6)):
        own = matches.take((matches.query == query) & (matches.image == image))
        pairs = list(every_pair(asked, stored[image] or b""))
        if pairs and (vote := vote_of(asked, pairs)) >= 1.5:
            assert sorted(zip(own.keypoint, own.key, own.likeness, strict=True)) == sorted(pairs)
            assert own.vote == pytest.approx(vote) == own.weight[own.in_bin].sum()
            winners += 1
        else:
            assert not len(own.key)
    assert 6 <= winners <= 9


@given(st.lists(st.integers(0, 9)), st.integers(1, 7))
def test_parts_of_one_size_lose_no_row(sizes, size):
    ends = np.cumsum([0, *sizes])
    parts = [
        part["n"] for part in in_parts(({"n": np.arange(*pair)} for pair in pairwise(ends)), size)
    ]
    assert [n for part in parts for n in part] == list(range(ends[-1]))
    assert all(len(part) == size for part in parts[:-1])
