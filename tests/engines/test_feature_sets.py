"""A feature set and a method that are defined here, and nowhere in the package."""

import os
import sys
from dataclasses import replace

import cloudpickle
import numpy as np
import pyarrow as pa
import pytest
from pictures import blobs, save
from PIL import Image
from pyspark import cloudpickle as sparks_cloudpickle
from tables import set_in_every_row, stored

from cbir_spark import CbirError, ImageIndex, Indexed, Searcher
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.features.registry import FEATURE_SETS
from cbir_spark.imaging.decode import View
from cbir_spark.methods.method import Method, Scorer
from cbir_spark.methods.registry import METHODS


def measure_shape(pictures):
    views = [picture.views[View(200)] for picture in pictures]
    return {
        "view_size": np.array([view.size for view in views]),
        "top_row": [view.crop((0, 0, view.width, 1)).tobytes() + b"\0" for view in views],
        "stripes": [np.arange(view.width // 100) for view in views],
    }


class SameShape(Scorer):
    columns = ("view_size", "top_row", "stripes")
    usual_distances = (1, 10, 100, 200, 400)

    def distances(self, query, targets):
        assert [len(row) for row in targets["top_row"]] == list(3 * targets["view_size"][:, 0] + 1)
        assert [len(row) for row in targets["stripes"]] == list(targets["view_size"][:, 0] // 100)
        return abs(targets["view_size"] - query["view_size"]).sum(axis=1)


FIELDS = {"view_size": (2,), "top_row": pa.binary(), "stripes": pa.list_(pa.int32())}
SHAPE = FeatureSet("shape", 1, FIELDS, measure_shape, View(200))
# The workers cannot import a test.
for pickler in (cloudpickle, sparks_cloudpickle):
    pickler.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def add_toy(monkeypatch):
    def add(feature_set=SHAPE):
        monkeypatch.setitem(FEATURE_SETS, "shape", feature_set)
        monkeypatch.setitem(
            METHODS, "shape", Method("shape", (feature_set,), SameShape().calibrated)
        )

    return add


@pytest.fixture
def photos(tmp_path):
    for number in range(6):
        save(blobs(number).resize((300 + 150 * number, 300)), tmp_path / "photos" / f"{number}.jpg")
    return tmp_path / "photos"


def names(hits):
    return [os.path.basename(hit.path) for hit in hits]


@pytest.mark.contract
def test_a_new_set_is_added_resumably_searched_on_both_engines_and_dropped(
    engine, index, location, photos, add_toy
):
    index.update(photos)
    # A mark that would not survive computing the statistics again.
    set_in_every_row(location, flatness="0.125")
    before, wide = stored(location), Image.new("RGB", (70, 20))
    add_toy()

    def stop(message):
        if "committed 4" in message:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ImageIndex(engine, location, progress=stop).update(features="shape", chunk_size=4)
    assert index.status().feature_sets[-1] == {"name": "shape", "version": 1, "images": 4}
    for reader in (index, Searcher(location)):
        assert names(reader.search(photos / "2.jpg", top=1)) == ["2.jpg"]
        with pytest.raises(CbirError, match=r"2 of 6 .* `update\(features='shape'\)`"):
            reader.search(wide, method="shape")

    assert index.update(photos).check().updated == 2
    for reader in (index, Searcher(location)):
        assert names(reader.search(wide, method="shape")) == [f"{n}.jpg" for n in range(5, -1, -1)]
        assert names(reader.search(Indexed(photos / "0.jpg"), method="shape", top=2)) == [
            "0.jpg",
            "1.jpg",
        ]
    assert not engine or index.images().select(index.score(wide, method="shape")).count() == 6

    index.update(drop_features="shape")
    cleared = dict.fromkeys([*FIELDS, "shape_version"])
    assert stored(location) == {path: row | cleared for path, row in before.items()}
    assert (index.status().features, index.update(photos).unchanged) == ([], 6)


def test_a_new_version_recomputes_that_set_and_never_from_other_bytes(
    engine, index, location, photos, add_toy, monkeypatch
):
    add_toy()
    index.update(photos, features=["shape"])
    set_in_every_row(location, flatness="0.125")
    save(blobs(9), photos / "0.jpg")
    (photos / "1.jpg").unlink()
    add_toy(replace(SHAPE, version=2))
    with pytest.raises(CbirError, match="6 of 6"):
        index.search(blobs(1), method="shape")

    before = stored(location)
    assert index.update().problems[0].startswith("2 images")
    after, files = stored(location), [str(photos / f"{number}.jpg") for number in range(3)]
    assert [after[file] for file in files[:2]] == [before[file] for file in files[:2]]
    assert after[files[2]] == before[files[2]] | {"shape_version": 2}
    with pytest.raises(CbirError, match="use a later one"):
        Searcher(location, version=1).search(blobs(1), method="shape")
    assert index.update(photos).check().updated == 1

    add_toy()
    with pytest.raises(CbirError, match="newer release"):
        index.update()
    monkeypatch.delitem(FEATURE_SETS, "shape")
    with pytest.raises(CbirError, match="'shape': upgrade"):
        index.update(photos)
    assert len(index.search(blobs(1))) == len(Searcher(location).search(blobs(1))) == 5


@pytest.mark.parametrize(
    "options", [{"drop_features": "regions"}, {"features": "magic"}, {"unexclude": "a"}]
)
def test_a_change_that_cannot_be_made_leaves_no_index(index, location, photos, options):
    with pytest.raises(CbirError):
        index.update(photos, **options)
    assert not location.exists()
