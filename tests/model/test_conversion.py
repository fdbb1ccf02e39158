"""Converting a model, checking the result, and running it with the light runtime alone."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest
from networks import STAGES, VIT, saved
from pictures import PHOTOS, photo
from PIL import Image
from servers import run
from tables import stored

from cbir_spark import CbirError, ImageIndex
from cbir_spark.engines import pool
from cbir_spark.features.embedding import cache, conversion, converted, graphs, towers
from cbir_spark.features.embedding import model as models
from cbir_spark.features.embedding.cache import Form, Tower
from cbir_spark.features.embedding.network import Network
from cbir_spark.features.embedding.preparation import Preparation, middle

PROCESSORS = [
    {},
    {"image_processor_type": "SiglipImageProcessor", "size": {"height": 64, "width": 64}},
    {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 73}, "crop_size": 64},
    {"image_processor_type": "CLIPImageProcessor", "size": 64, "crop_size": 64},
    {"image_processor_type": "ConvNextImageProcessor", "crop_pct": 0.875},
]


@pytest.mark.parametrize("processing", PROCESSORS)
def test_a_picture_is_prepared_as_the_models_own_processor_does(processing, tmp_path):
    processor = Network(
        models.identified(saved("ResNetModel", STAGES, tmp_path, **processing))
    ).processor
    for size in ((400, 266), (97, 301), (1, 1), (3000, 7)):
        image = photo().resize(size)
        theirs = processor(middle(image), return_tensors="np", input_data_format="channels_last")
        ours = Preparation.of(processor)(image)
        np.testing.assert_allclose(ours, theirs["pixel_values"], atol=1e-5)


@pytest.fixture(scope="module")
def dino():
    model = towers.resolve(models.DEFAULT)
    return model, Network(model)([photo(name) for name in PHOTOS])


@pytest.mark.parametrize("processor", ["this one", "without VNNI"])
def test_the_default_model_runs_in_8_bits_and_gives_the_originals_vectors(
    processor, dino, monkeypatch
):
    model, expected = dino
    if processor == "without VNNI":
        monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", dict)
    assert cache.outcome(model.digest, Tower.IMAGES).form == Form.INT8
    tower = converted.ImageTower(cache.find(model.digest, Tower.IMAGES))
    found = tower([photo(name) for name in PHOTOS])
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    assert ((found * expected).sum(axis=1) / lengths).min() > 0.98
    assert np.array_equal(tower([photo(PHOTOS[3])])[0], found[3])


def test_a_cache_from_elsewhere_starts_an_index_with_no_network(dino, collection, tmp_path):
    adding = "index", collection / "queries", "--index", tmp_path / "index", "--features=embedding"
    run(["cbir", *adding], HF_HUB_CACHE=str(tmp_path / "empty"), HF_HUB_OFFLINE="1")
    assert ImageIndex.local(tmp_path / "index").status().model == str(dino[0])


def test_a_form_that_fails_the_check_is_not_used(convert, tmp_path, monkeypatch):
    def spoil(model):
        for weights in model.graph.initializer:
            if len(weights.dims) == 2:
                values = onnx.numpy_helper.to_array(weights)
                weights.CopyFrom(onnx.numpy_helper.from_array(-values, weights.name))

    monkeypatch.setattr(graphs, "quantise", spoil)
    model = convert(saved("ViTModel", VIT, tmp_path / "in floats"))
    assert cache.outcome(model.digest, Tower.IMAGES).form == Form.FLOAT32
    pictures = [photo("coins"), photo("grass"), photo("motorcycle")]
    tower = towers.for_images(model)
    assert isinstance(tower, converted.ImageTower)
    np.testing.assert_allclose(tower(pictures), Network(model)(pictures), atol=1e-4)

    # This processor swaps red and blue, which the conversion knows nothing of.
    flipping = {"image_processor_type": "MobileViTImageProcessor", "crop_size": 64}
    model = convert(saved("ViTModel", VIT, tmp_path / "original", **flipping))
    assert "differ from the original's" in cache.outcome(model.digest, Tower.IMAGES).refusal
    assert isinstance(towers.for_images(model), Network)


def test_the_check_goes_by_how_far_apart_the_samples_are():
    rng = np.random.default_rng(0)
    spread, error = rng.normal(size=(8, 100)), 0.05 * rng.normal(size=(8, 100))
    assert conversion.agree(spread + error, spread)
    assert not conversion.agree(5 + spread / 10 + error, 5 + spread / 10)
    assert not conversion.agree(np.full_like(spread, np.nan), spread)


def test_a_converted_model_needs_neither_pytorch_nor_its_own_files(reader, collection, tmp_path):
    copy, location = shutil.copytree(reader, tmp_path / "model"), tmp_path / "index"
    ImageIndex.local(location).update(collection / "queries", model=copy).check()
    shutil.rmtree(copy)
    for heavy in ("torch", "transformers", "onnx", "onnxscript", "huggingface_hub"):
        (tmp_path / f"{heavy}.py").write_text("raise ImportError('It is not installed.')")

    def cbir(*arguments):
        command = [sys.executable, "-m", "cbir_spark", *arguments, "--index", location]
        done = run([*command, "--format", "json"], PYTHONPATH=str(tmp_path))
        return [json.loads(line) for line in done.stdout.splitlines()]

    assert cbir("index", collection / "photos/cat")[0]["added"] == 11
    assert all(row["embedding"] for row in stored(location).values())
    query = collection / "queries/cat.jpg"
    assert cbir("query", query, "--method", "embedding")[0]["distance"] == 0
    assert len(cbir("query", "--text", "dog", "--text", "owl", "--top", "3")) == 6


def test_a_damaged_conversion_is_named(reader, tmp_path, monkeypatch):
    model = models.identified(reader)
    whole = cache.find(model.digest, Tower.IMAGES).read_bytes()
    monkeypatch.setenv("CBIR_CACHE", str(tmp_path))
    cache.place(model.digest, Tower.IMAGES).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(CbirError, match=f"{tmp_path}.* delete it"):
        towers.for_images(model)


def test_with_no_cache_to_write_to_the_original_runs(reader, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "in_workers", map)  # Each worker would import PyTorch.
    (tmp_path / "file").touch()
    monkeypatch.setenv("CBIR_CACHE", str(tmp_path / "file/cache"))
    (photos := tmp_path / "photos").mkdir()
    Image.radial_gradient("L").save(photos / "a.png")
    index = ImageIndex.local(tmp_path / "index", progress=(said := []).append)
    index.update(photos, model=reader).check()
    assert len(index.search(text="dog")) == 1
    assert any("cannot be written" in line and "CBIR_CACHE" in line for line in said)
