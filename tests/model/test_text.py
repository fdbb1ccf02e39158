"""A search by words, from end to end. tests/unit/test_text.py has its statistics."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from networks import TOKENS, VIT, saved, with_text_tower

from cbir_spark import CbirError, ImageIndex, Indexed, Searcher
from cbir_spark.features.embedding import cache, towers
from cbir_spark.features.embedding.cache import Form, Tower


@pytest.fixture(scope="module")
def location(reader, collection, tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    ImageIndex.local(folder).update(collection / "photos", model=reader).check()
    return folder


def by_transformers(folder, words):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(words, padding="max_length", max_length=TOKENS, return_tensors="pt")
    inputs.pop("token_type_ids", None)
    with torch.inference_mode():
        found = transformers.AutoModel.from_pretrained(folder).get_text_features(**inputs)
    found = getattr(found, "pooler_output", found).numpy()
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def test_the_distance_is_the_cosines_between_the_two_towers(reader, location):
    searcher, words = Searcher(location), ["a red dress", "dog", "old man"]
    hits = searcher.search(text=words, top=99).to_pandas()
    assert list(hits) == ["query", "rank", "path", "distance", "p_value"]
    assert hits["query"].unique().tolist() == words
    paths, vectors = searcher.vectors()
    found = hits.pivot(index="query", columns="path", values="distance").loc[words, paths]
    np.testing.assert_allclose(found, 1 - by_transformers(reader, words) @ vectors.T, atol=1e-3)
    alone = searcher.search(text="  A RED\tdress ", top=99).to_pandas()
    pd.testing.assert_frame_equal(alone.iloc[:, 1:], hits.iloc[:81, 1:])


def test_a_text_tower_that_reads_to_the_end_mark_is_converted_too(convert, tmp_path):
    model = convert(with_text_tower("CLIPModel", tmp_path), Tower.TEXTS)
    assert cache.outcome(model.digest, Tower.TEXTS).form == Form.FLOAT32
    words = ["dog", "a yellow taxi in the rain"]
    found = towers.of_texts(model, words, print)
    found /= np.linalg.norm(found, axis=1, keepdims=True)
    np.testing.assert_allclose(found, by_transformers(tmp_path, words), atol=1e-5)


def test_a_filter_narrows_the_targets_and_leaves_the_p_values(location):
    searcher = Searcher(location)
    every = searcher.search(text="dog", top=99).to_pandas().drop(columns="rank")
    cats = searcher.search(text="dog", where="path LIKE '%/cat/%'", top=99).to_pandas()
    expected = every[every["path"].str.contains("/cat/")].reset_index(drop=True)
    pd.testing.assert_frame_equal(cats.drop(columns="rank"), expected)
    passing = searcher.search(text="dog", alpha=0.5).to_pandas()
    assert passing["path"].tolist() == every["path"][every["p_value"] <= 0.5].tolist()


def test_words_refine_each_image(location, collection):
    searcher, cat = Searcher(location), str(collection / "photos/cat/original.jpg")

    def distances(*image, **options):
        hits = searcher.search(*image, top=99, **options).to_pandas()
        return hits.set_index("path")["distance"].sort_index()

    both = distances(cat, text="dog")
    parts = np.column_stack(
        [distances(cat, method="embedding"), distances(text="dog"), 0 * both + 1]
    )
    weights = np.linalg.lstsq(parts, both, rcond=None)[0]
    np.testing.assert_allclose(parts @ weights, both, atol=2e-3)
    assert weights[:2].min() > 0.1
    pd.testing.assert_series_equal(distances(Indexed(cat), text="dog"), both)

    other = str(collection / "queries/cat.jpg")
    hits = searcher.search([cat, other], text=["dog", "owl"], top=1)
    names = [f"{words} + {path}" for words in ("dog", "owl") for path in (cat, other)]
    assert [hit.query for hit in hits] == names
    assert hits.to_html().count("<img") == 8


def test_the_gallery_shows_the_words_as_text(location):
    words = "<script>alert(1)</script> dog"
    for page in (Searcher(location).search(text=words, alpha=level).to_html() for level in (0, 1)):
        assert "<script>" not in page
        assert "<q>&lt;script&gt;alert(1)&lt;/script&gt; dog</q>" in page


def test_a_text_that_the_model_would_cut_short_is_refused(location):
    searcher = Searcher(location)
    assert len(searcher.search(text="dog " * (TOKENS - 1))) == 10
    with pytest.raises(CbirError, match=f"{TOKENS + 1} tokens, and the model reads {TOKENS}"):
        searcher.search(text="dog " * TOKENS)


def test_a_model_with_no_text_tower_names_one_that_has(convert, collection, tmp_path):
    convert(blind := saved("Dinov2Model", VIT, tmp_path / "model"))
    index = ImageIndex.local(tmp_path / "index")
    index.update(collection / "queries", model=blind)
    with pytest.raises(CbirError, match=r"no text tower.*google/siglip2-base-patch16-224"):
        index.search(text="dog")
