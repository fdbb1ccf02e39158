"""Tiny networks of many architectures, with random weights. They need no download and no Spark."""

import json
import logging
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from deltalake import DeltaTable, write_deltalake
from huggingface_hub import utils as hub
from networks import LAYERS, SIDE, STAGES, VIT, saved
from pictures import photo
from tables import stored

from cbir_spark import CbirError, ImageIndex, Indexed, Searcher
from cbir_spark.engines import pool
from cbir_spark.features.embedding import towers
from cbir_spark.features.embedding.network import Network, loaded

pytestmark = pytest.mark.usefixtures("unconverted")

PYRAMID = STAGES | {"num_attention_heads": [1] * 4}
SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4, "image_size": SIDE}
CVT = {"embed_dim": [8, 8, 24], "depth": [1, 2, 3], "num_heads": [1] * 3}
MOBILE = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3}
HIERA = {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "image_size": [SIDE, SIDE]}
BOTH = {"text_config": LAYERS, "vision_config": VIT}

# Each way to pool, with the version that its rows get. Version 1 is what earlier releases stored.
POOLED = 1, lambda outputs: getattr(outputs, "pooler_output", outputs)
CLASS_TOKEN = 1, lambda outputs: outputs.last_hidden_state[:, 0]
CLASS_TOKEN_APART = 2, lambda outputs: outputs.cls_token_value
TOKEN_MEAN = 2, lambda outputs: outputs.last_hidden_state.mean(1)
MAP_MEAN = 2, lambda outputs: outputs.last_hidden_state.mean((2, 3))

ARCHITECTURES = [
    ("ViTModel", VIT, POOLED),
    ("ViTForImageClassification", VIT, CLASS_TOKEN),
    ("ViTMSNModel", VIT, CLASS_TOKEN),
    ("Dinov2Model", VIT, POOLED),
    ("Dinov2WithRegistersModel", VIT, POOLED),
    ("DeiTForImageClassificationWithTeacher", VIT, CLASS_TOKEN),
    ("BeitModel", VIT, POOLED),
    ("BeitForMaskedImageModeling", VIT, CLASS_TOKEN),
    ("YolosForObjectDetection", VIT | {"image_size": [SIDE, SIDE]}, CLASS_TOKEN),
    ("PvtModel", PYRAMID, CLASS_TOKEN),
    ("SwinModel", SWIN, POOLED),
    ("ConvNextModel", STAGES, POOLED),
    ("ResNetModel", STAGES, POOLED),
    ("MobileViTModel", MOBILE, POOLED),
    ("CLIPModel", BOTH, POOLED),
    ("SiglipModel", BOTH, POOLED),
    ("SiglipVisionModel", VIT | {"vision_use_head": False}, TOKEN_MEAN),
    ("IJepaModel", VIT, TOKEN_MEAN),
    ("IJepaForImageClassification", VIT, TOKEN_MEAN),
    ("HieraModel", HIERA, POOLED),
    ("PoolFormerModel", STAGES, MAP_MEAN),
    ("SegformerModel", PYRAMID, MAP_MEAN),
    ("SegformerModel", PYRAMID | {"reshape_last_stage": False}, TOKEN_MEAN),
    ("PvtV2Model", PYRAMID, MAP_MEAN),
    ("SwiftFormerModel", {"embed_dims": [8, 8, 16, 24], "depths": [1] * 4}, MAP_MEAN),
    ("CvtModel", CVT, CLASS_TOKEN_APART),
    ("CvtModel", CVT | {"cls_token": [False] * 3}, MAP_MEAN),
]


@pytest.mark.parametrize(
    ("name", "config", "pooling"), ARCHITECTURES, ids=[name for name, *_ in ARCHITECTURES]
)
def test_each_architecture_gets_its_own_pooling(name, config, pooling, tmp_path):
    model, images = towers.resolve(saved(name, config, tmp_path)), [photo("cat"), photo("coffee")]
    network = transformers.AutoModel.from_pretrained(tmp_path).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, use_fast=False)
    version, vectors_of = pooling
    with torch.inference_mode():
        run = getattr(network, "get_image_features", network)
        expected = vectors_of(run(**processor(images, return_tensors="pt"))).flatten(1).numpy()
    assert not np.array_equal(*expected)
    np.testing.assert_array_equal(loaded(model)(images), expected)
    assert model.version == version


def test_a_padded_corner_is_not_taken_for_a_class_token(tmp_path):
    padding = {"image_processor_type": "CLIPImageProcessor", "size": 16, "crop_size": SIDE}
    assert towers.resolve(saved("IJepaModel", VIT, tmp_path, **padding)).version == 2


def test_a_detectors_queries_are_refused(tmp_path):
    backbone = transformers.ResNetConfig(**STAGES, out_features=["stage4"])
    config = {"backbone_config": backbone, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
    config |= {"backbone": None, "use_timm_backbone": False, "use_pretrained_backbone": False}
    with pytest.raises(CbirError, match="a decoder's queries"):
        towers.resolve(saved("DetrModel", config, tmp_path))


def as_released(location):
    """Stamp the rows and record the model as earlier releases did, whatever its pooling."""
    rows = DeltaTable(location).to_pyarrow_dataset().to_table()
    column, ones = rows.column_names.index("embedding_version"), pa.array([1] * len(rows), "int32")
    write_deltalake(location, rows.set_column(column, "embedding_version", ones), mode="overwrite")
    table = DeltaTable(location)
    (model,) = json.loads(table.metadata().configuration["cbir.models"])
    del model["version"]
    table.alter.set_table_properties({"cbir.models": json.dumps([model])}, False)
    return ImageIndex.local(location)


def test_only_an_earlier_releases_wrong_vectors_are_computed_anew(
    collection, tmp_path, monkeypatch
):
    monkeypatch.setattr(pool, "in_workers", map)  # Each worker would import PyTorch.
    photos, location = shutil.copytree(collection / "queries", tmp_path / "in"), tmp_path / "index"
    wrong = saved("IJepaModel", VIT, tmp_path / "wrong")
    right = saved("ViTForImageClassification", VIT, tmp_path / "right")
    ImageIndex.local(location).update(photos, model=wrong).check()
    index, query = as_released(location), photos / "cat.jpg"
    released = index.version
    for asked in (query, Indexed(str(query))):
        with pytest.raises(CbirError, match="3 of 3 images lack the embedding"):
            index.search(asked, method="embedding")
    assert (index.status().outdated, len(index.search(query))) == (3, 3)
    assert index.update(photos).updated == 3
    assert '"version": 2' in DeltaTable(location).metadata().configuration["cbir.models"]
    assert {row["embedding_version"] for row in stored(location).values()} == {2}
    assert next(iter(index.search(query, method="embedding"))).distance < 1e-5
    assert index.update(photos, model=wrong).updated == 0
    with pytest.raises(CbirError, match="lack the current embedding"):
        Searcher(location, version=released).search(query, method="embedding")

    location = tmp_path / "other"
    ImageIndex.local(location).update(photos, model=right).check()
    other = as_released(location)
    assert len(other.search(query, method="embedding")) == 3
    assert other.update(photos).updated == other.update(photos, model=right).updated == 0
    assert index.update(photos, model=right).updated == 3  # Back to the earlier version.


def test_an_earlier_releases_vectors_of_a_model_now_refused_are_not_searched(
    collection, tmp_path, monkeypatch
):
    monkeypatch.setattr(pool, "in_workers", map)
    photos, location = collection / "queries", tmp_path / "index"
    ImageIndex.local(location).update(photos, model=saved("ViTModel", VIT, tmp_path / "model"))
    index = as_released(location)

    def refuse(*_):
        raise ValueError("it has no pooling")

    loaded(towers.resolve(saved("ViTModel", VIT, tmp_path / "evicts it from the cache")))
    monkeypatch.setattr("cbir_spark.features.embedding.pooling.choose", refuse)
    with pytest.raises(CbirError, match="3 of 3 images lack the embedding"):
        index.search(Indexed(str(photos / "cat.jpg")), method="embedding")
    with pytest.raises(CbirError, match="cannot embed"):
        index.update(photos)
    index.update(photos, drop_features="embedding").check()


def process_state():
    library = logging.getLogger("transformers")
    swap_hook = getattr(transformers.logging, "set_tqdm_hook", lambda hook: None)
    swap_hook(hook := swap_hook(None))
    return (
        (library.level, [list(handler.filters) for handler in library.handlers]),
        (hook, transformers.logging.is_progress_bar_enabled()),
        [hub.are_progress_bars_disabled(group) for group in (None, "own")],
        (torch.get_default_dtype(), torch.is_grad_enabled(), dict(vars(torch.nn.init))),
    )


def test_loading_from_eight_threads_is_quiet_and_changes_no_state(tmp_path, capfd):
    model = towers.resolve(saved("ViTForImageClassification", VIT, tmp_path))
    together = threading.Barrier(8)

    def embed(_):
        together.wait()
        with pytest.raises(CbirError, match="did not serve"):
            towers.resolve("not a name")
        return Network(model)([photo()]).tobytes()

    hub.disable_progress_bars("own")
    try:
        before, _ = process_state(), capfd.readouterr()
        with ThreadPoolExecutor(8) as threads:
            assert len(set(threads.map(embed, range(8)))) == 1
        assert process_state() == before
        assert capfd.readouterr() == ("", "")
    finally:
        hub.enable_progress_bars("own")
