"""The real model, from Hugging Face."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from pictures import photo
from PIL import Image
from servers import QUICK
from tables import stored

from cbir_spark import CbirError, ImageIndex, Searcher
from cbir_spark.engines.spark.session import start_local
from cbir_spark.features.embedding import model as models
from cbir_spark.features.embedding.network import Network

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


@pytest.fixture(scope="module")
def spark():
    session = start_local(QUICK)
    yield session
    session.stop()


def saved(network, folder):
    network.save_pretrained(folder)
    shutil.copy(
        models.folder_of(models.identified(models.DEFAULT)) / "preprocessor_config.json", folder
    )
    return str(folder)


def classifier(folder):
    """Its files lack the pooler that AutoModel would draw at random."""
    return saved(transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL)), folder)


def test_an_index_finds_kinds_of_thing_and_keeps_to_its_model(spark, collection, tmp_path):
    photos, location = tmp_path / "photos", tmp_path / "index"
    for name in ("cat", "coffee", "brick"):
        shutil.copytree(collection / "photos" / name, photos / name)
    index, query = ImageIndex(spark, location), collection / "queries/cat.jpg"
    index.update(photos, features="embedding").check()
    model, first = models.identified(models.DEFAULT), index.version
    assert index.status().model == f"{models.DEFAULT}@{model.revision}"

    # As the model's own page has it.
    folder, original = models.folder_of(model), photos / "cat/original.jpg"
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(
        Image.open(original), return_tensors="pt"
    )
    with torch.no_grad():
        theirs = transformers.AutoModel.from_pretrained(folder)(**inputs).pooler_output[0].numpy()
    ours = np.frombuffer(stored(location)[str(original)]["embedding"], "<i2") / 4000
    assert ours @ theirs / np.linalg.norm(theirs) > 0.99

    hits = index.search(query, method="embedding", top=5).to_pandas()
    assert hits["path"].str.contains("/cat/").all()
    local = Searcher(location).search(query, method="embedding", top=5).to_pandas()
    pd.testing.assert_frame_equal(hits, local, check_exact=True)
    assert index.evaluate(method="embedding").per_query["mAP"].mean() > 0.8
    score = index.score(query, method="embedding").alias("score")
    nearest = index.images().select(score).selectExpr("min(score.distance)").first()[0]
    assert nearest == hits["distance"][0]

    # Released vectors are the original's. A query by the converted model finds the same.
    paths, vectors = index.vectors()
    released = Network(model)([Image.open(path).convert("RGB") for path in paths])
    released /= np.linalg.norm(released, axis=1, keepdims=True)
    assert abs(vectors @ released.T - released @ released.T).max() < 0.05
    assert (np.diag(vectors @ released.T) > 0.98).all()

    copy = shutil.copytree(folder, tmp_path / "copy")
    assert index.update(photos, model=copy).updated == 0
    embedded = ImageIndex.local(location)
    assert embedded.update(photos, model=classifier(tmp_path / "other")).updated == 30
    assert index.images().select(score).where("score.distance IS NOT NULL").isEmpty()
    assert next(iter(index.search(original, method="embedding"))).distance < 1e-5
    earlier = Searcher(location, spark, version=first).search(query, method="embedding", top=5)
    pd.testing.assert_frame_equal(earlier.to_pandas(), hits)


def test_a_folder_that_has_changed_or_gone_is_refused(tmp_path):
    model = models.identified(classifier(tmp_path / "model"))
    assert np.array_equal(Network(model)([photo()]), Network(model)([photo()]))
    classifier(tmp_path / "model")
    with pytest.raises(CbirError, match="not the one"):
        Network(model)
    shutil.rmtree(tmp_path / "model")
    with pytest.raises(CbirError, match="not on this machine"):
        Network(model)


def test_a_model_of_images_and_text_gives_its_image_features(tmp_path):
    config = transformers.CLIPConfig(text_config=SMALL, vision_config=SMALL, projection_dim=8)
    network = Network(models.identified(saved(transformers.CLIPModel(config), tmp_path)))
    assert network([photo(), Image.new("RGB", (16000, 9))]).shape == (2, 8)


@pytest.mark.usefixtures("unconverted")
def test_a_model_that_cannot_be_used_gets_one_line_and_leaves_no_index(spark, collection, tmp_path):
    text = saved(transformers.BertModel(transformers.BertConfig(**SMALL)), tmp_path / "text")
    masked = saved(transformers.ViTMAEModel(transformers.ViTMAEConfig(**SMALL)), tmp_path / "mae")
    pickled, coded = tmp_path / "pickled", tmp_path / "coded"
    classifier(pickled)
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    classifier(coded)
    (coded / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (coded / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}'
    )
    causes = {
        text: "cannot embed",
        masked: "different vectors",
        pickled: "no model.safetensors",
        coded: "cannot embed",
        tmp_path / "none": "names no folder",
        "not a name": "did not serve",
    }
    for model, cause in causes.items():
        with pytest.raises(CbirError, match=cause) as error:
            ImageIndex(spark, tmp_path / "index").update(collection / "queries", model=model)
        assert "\n" not in str(error.value)
    assert not (tmp_path / "index").exists()
    assert not (tmp_path / "ran").exists()
