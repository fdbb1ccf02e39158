"""The statistics of a search by words, on simulated towers, and what needs no model."""

import numpy as np
import pytest

from cbir_spark import CbirError
from cbir_spark.features.embedding import vectors
from cbir_spark.methods import text
from cbir_spark.methods.method import Sample
from cbir_spark.search.ranking import Ranking

SIZE, KINDS, ALPHAS = 256, 50, (0.001, 0.01, 0.05)


def stored(points):
    return np.fromiter(vectors.encode(points), object)


class Towers:
    """Each has a direction of its own, as real ones do. Images of one domain share another."""

    def __init__(self, images=1000):
        self.rng = np.random.default_rng(0)
        self.of_images, self.of_texts, self.domain = self.directions(3)
        self.kinds, self.labels = self.directions(KINDS), np.arange(images) % KINDS
        in_domain = self.rng.uniform(0, 1, (images, 1)) * self.domain
        points = 2 * self.of_images + in_domain + self.kinds[self.labels] + self.directions(images)
        self.rows = {"embedding": stored(points), "path": np.arange(images).astype(object)}

    def directions(self, count):
        return self.rng.normal(size=(count, SIZE)) / np.sqrt(SIZE)

    def texts(self, meanings):
        return 2 * self.of_texts + meanings

    def search(self, meanings, alpha, images=None):
        sample, queries = Sample(self.rows, True), {"text_embedding": stored(self.texts(meanings))}
        if images is not None:
            queries["embedding"] = self.rows["embedding"][images]
        samples = self.texts(self.directions(150))
        scorer = text.method(lambda: samples, images is not None).fit(sample)
        scan = Ranking(scorer, scorer.prepare(scorer.aimed(queries, sample)), None, alpha)
        return scan.run([scan.prepare(self.rows)])


@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.parametrize("nearness", [0, 1])
def test_alpha_holds_even_for_words_that_are_near_to_the_whole_collection(alpha, nearness):
    towers = Towers()
    hits = towers.search(towers.kinds + nearness * towers.domain, alpha)
    is_right = towers.labels[hits["path"].astype(int)] == hits["query"]
    assert (~is_right).sum() / (KINDS * 980) <= 1.25 * alpha
    assert is_right.sum() > 500 or (nearness and alpha < 0.01)


@pytest.mark.parametrize("alpha", ALPHAS)
def test_a_text_that_nothing_shows_returns_less_than_chance_would(alpha):
    towers = Towers()
    assert len(towers.search(towers.directions(200), alpha)) <= alpha * 200 * 1000
    assert towers.search(towers.directions(20) - 2 * towers.of_images, alpha).empty


def test_alpha_holds_for_an_image_with_words():
    towers = Towers()
    hits = towers.search(np.roll(towers.kinds, -1, axis=0), 0.05, images=np.arange(KINDS))
    step = (towers.labels[hits["path"].astype(int)] - hits["query"]) % KINDS
    assert (step > 1).sum() <= 0.05 * KINDS * 960
    assert (step == 1).sum() > 500  # What the words describe.
    assert (step == 0).sum() > 500  # What the image shows.


@pytest.mark.parametrize("images", [1, 2, 3, 12, 39])
@pytest.mark.parametrize("with_image", [False, True])
def test_alpha_holds_on_a_small_index(images, with_image):
    towers = Towers(images)
    partners = np.arange(400) % images if with_image else None
    for alpha in (0.01, 0.2, 1):
        hits = towers.search(towers.directions(400), alpha, partners)
        others = hits[hits["path"] != hits["query"] % images] if with_image else hits
        assert len(others) <= 1.25 * alpha * 400 * images
    assert len(hits) == 400 * images


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "nothing to look for"),
        ({"text": " \n"}, "is empty"),
        ({"text": []}, "is empty"),
        ({"text": ["cat", None]}, "takes strings"),
        ({"text": {"words": ["cat"]}}, "was given a dict"),
        ({"text": b"cat"}, "takes strings"),
        ({"text": "cat " * 300}, "more than 1,000 characters"),
        ({"text": "caf\udce9"}, "not in UTF-8"),
        ({"text": list(map(str, range(20_001)))}, "at most 20,000 queries"),
        ({"text": "cat", "method": "mvv"}, "leave out `method`"),
        ({"text": "cat", "copies": True}, "leave out `copies`"),
        ({"text": "cat", "parts": True}, "leave out `parts`"),
        ({"text": "cat", "expand": True}, "leave out `expand`"),
        ({"text": "cat"}, r"add them with `update\(model='google/siglip2-base-patch16-224'\)`"),
    ],
)
def test_what_cannot_be_searched_for_is_refused(options, cause, searcher):
    with pytest.raises(CbirError, match=cause):
        searcher.search(**options)
