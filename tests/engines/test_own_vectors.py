"""Vectors that users bring, which need no model."""

import os
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pictures import blobs, save
from scipy.spatial.distance import cdist

from cbir_spark import CbirError, ImageIndex, Indexed

RNG = np.random.default_rng(0)
NAMES = [f"{number}.jpg" for number in range(10)]
POINTS = RNG.normal(size=(10, 32))


def frame(names=NAMES, points=POINTS):
    return pd.DataFrame({"path": names, "vector": list(points)})


def assert_holds(index, points=POINTS):
    paths, found = index.vectors()
    assert (paths, found.dtype) == (sorted(paths), np.float32)
    np.testing.assert_allclose(found, points / np.linalg.norm(points, axis=1)[:, None], atol=3e-4)


@pytest.mark.contract
def test_vectors_from_a_table_are_searched_and_read_out(index, photos, tmp_path):
    write_deltalake(tmp_path / "vectors", frame([str(photos / name) for name in NAMES]))
    assert index.update(photos, vectors=tmp_path / "vectors").check().added == 10
    assert_holds(index)
    assert index.status().model == "your own vectors"
    copy = shutil.copy(photos / "3.jpg", tmp_path / "elsewhere.jpg")
    hits = index.search([Indexed(str(photos / "3.jpg")), copy], method="embedding").to_pandas()
    expected = np.sort(cdist(POINTS[3:4], POINTS, "cosine")[0])
    np.testing.assert_allclose(hits["distance"], np.tile(expected, 2), atol=5e-4)
    apart = np.sort(cdist(POINTS, POINTS, "cosine"))[:, 1:6].mean(axis=1)
    odd = index.outliers(method="embedding").to_pandas()
    assert odd["path"].tolist() == [str(photos / NAMES[row]) for row in np.argsort(-apart)]
    np.testing.assert_allclose(odd["distance"], np.sort(apart)[::-1], atol=5e-4)


def test_sparks_own_vectors_are_read(index, spark, photos):
    from pyspark.ml.linalg import Vectors

    points = POINTS * (POINTS > 0)
    given = [Vectors.dense(one) for one in points[:5]]
    given += [Vectors.sparse(32, dict(enumerate(one))) for one in points[5:]]
    rows = spark.createDataFrame(list(zip(NAMES, given, strict=True)), ["path", "features"])
    index.update(photos, vectors=rows)
    assert_holds(index, points)


@pytest.mark.parametrize(
    "kind",
    [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 32)],
    ids=str,
)
def test_parquet_may_hold_any_kind_of_list(kind, index, photos):
    rows = pa.table({"Path": NAMES, "embedding": pa.array(POINTS.tolist(), kind)})
    pq.write_table(rows, photos.parent / "vectors.parquet", row_group_size=3)
    index.update(photos)
    index.update(vectors=photos.parent / "vectors.parquet")
    assert_holds(index)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (POINTS[4][:31], "has 31 values, and most have 32"),
        ([np.nan, *POINTS[4][1:]], "holds a NaN"),
        ([np.inf, *POINTS[4][1:]], "an infinity"),
        (np.zeros(32), "is all zeros"),
        (None, "is no list of numbers"),
        ("[0.1, 0.2]", "is no list of numbers"),
        (np.ones(9000), "more than 8,192 values"),
    ],
)
def test_a_wrong_vector_is_named_and_nothing_is_written(wrong, cause, index, photos, location):
    with pytest.raises(CbirError, match=f"The vector of 4.jpg .*{cause}"):
        index.update(photos, vectors=frame(points=[*POINTS[:4], wrong, *POINTS[5:]]))
    assert not location.exists()


def test_unknown_and_missing_paths_are_named(index, photos, said):
    index.update(photos, vectors=frame([*NAMES[:9], "typo.jpg"]))
    assert any("match no indexed image: typo.jpg" in line for line in said)
    assert any("1 more image" in line and "9.jpg" in line for line in said)
    with pytest.raises(CbirError, match="1 of 10 images lack your own vectors"):
        index.search(photos / "0.jpg", method="embedding")
    index.update(vectors=frame(NAMES[8:], POINTS[8:]))
    assert_holds(index)
    with pytest.raises(CbirError, match=r"0\.jpg has two different vectors"):
        index.update(vectors=frame(["0.jpg", "0.jpg"], POINTS[:2]))
    with pytest.raises(CbirError, match=r"the first is for other\.jpg"):
        index.update(vectors=frame(["other.jpg"], POINTS[:1]))


def test_vectors_of_two_models_are_never_mixed(index, photos):
    index.update(photos, vectors=frame())
    version, others = index.version, RNG.normal(size=(10, 32))
    index.update(photos, vectors=frame())
    assert index.version == version
    with pytest.raises(CbirError, match="5 images would lose theirs"):
        index.update(vectors=frame(NAMES[:5], others[:5]))
    assert_holds(index)
    index.update(vectors=frame(points=others))
    assert_holds(index, others)


def test_a_changed_file_loses_its_vector_and_a_new_query_has_none(index, photos, tmp_path):
    index.update(photos, vectors=frame())
    save(blobs(77), tmp_path / "new.jpg")
    with pytest.raises(CbirError, match=r"none for .*new\.jpg"):
        index.search(tmp_path / "new.jpg", method="embedding")
    with pytest.raises(CbirError, match="Your own vectors have no text tower"):
        index.search(text="cat")
    shutil.copy(tmp_path / "new.jpg", photos / "2.jpg")
    assert index.update(photos).check().updated == 1
    with pytest.raises(CbirError, match="1 of 10 images lack your own vectors"):
        index.vectors()
    index.update(drop_features="embedding")
    assert index.status().model is None


@pytest.mark.contract
def test_a_vector_follows_its_picture_and_no_other(index, photos, said):
    index.update(photos, vectors=frame())
    os.utime(photos / "0.jpg", (1e9, 1e9))
    with open(photos / "1.jpg", "ab") as file:
        file.write(b"A trailer changes no pixel.")
    (photos / "2.jpg").rename(photos / "2 renamed.jpg")
    shutil.copy(photos / "9.jpg", photos / "copy.jpg")
    for old, new in (("3", "x"), ("4", "3"), ("x", "4")):
        (photos / f"{old}.jpg").rename(photos / f"{new}.jpg")
    index.update(photos).check()
    assert_holds(index, POINTS[[0, 1, 2, 4, 3, 5, 6, 7, 8, 9, 9]])

    save(blobs(77), photos / "5.jpg")
    for _ in range(2):
        said.clear()
        index.update(photos, vectors=frame(NAMES[5:], POINTS[5:]))
        assert any("before their pictures changed" in line and "5.jpg" in line for line in said)
    index.update(vectors=frame(NAMES[5:], [-POINTS[5], *POINTS[6:]]))
    assert index.vectors().vectors[5] @ POINTS[5] < 0


def test_models_whose_vectors_all_point_one_way_are_told_apart(index, photos):
    index.update(photos, vectors=frame(points=POINTS + 20))
    index.update(vectors=frame(NAMES[:3], POINTS[:3] + 20.05))
    with pytest.raises(CbirError, match="7 images would lose theirs"):
        index.update(vectors=frame(NAMES[:3], RNG.normal(size=(3, 32)) + 20))


def test_vectors_that_fit_nothing_are_refused_before_any_change(index, photos):
    index.update(photos / "0.jpg")
    for dry_run in (True, False):
        with pytest.raises(CbirError, match="No vector is that of"):
            index.update(photos, vectors=frame(["other.jpg"], POINTS[:1]), dry_run=dry_run)
    assert index.status().indexed == 1
    assert index.update(photos, vectors=frame([], [])).check().added == 9


def test_vectors_are_taken_as_models_and_data_sets_give_them(index, photos):
    images = [{"bytes": None, "path": name} for name in NAMES]
    rows = pa.table({"image": images, "embeddings": POINTS[:, None].tolist()})
    pq.write_table(rows, photos.parent / "vectors.parquet")
    index.update(photos, vectors=photos.parent / "vectors.parquet")
    assert_holds(index)
    index.update(vectors=frame(points=-POINTS).set_index("path"))
    assert_holds(index, -POINTS)


def test_they_serve_the_label_audit_and_the_outliers_of_each_label(tmp_path):
    kinds, labels = np.arange(90) % 3, np.arange(90) % 3
    labels[7] = 2
    names = [f"{label}/{number}.jpg" for number, label in enumerate(labels)]
    for number, name in enumerate(names):
        save(blobs(number), tmp_path / "photos" / name)
    shutil.copy(tmp_path / "photos" / names[7], tmp_path / "photos/2/twin.jpg")
    points = RNG.normal(size=(3, 32))[kinds] + 0.3 * RNG.normal(size=(90, 32))
    index = ImageIndex.local(tmp_path / "index")
    index.update(tmp_path / "photos", vectors=frame([*names, "twin.jpg"], [*points, points[7]]))
    strays = {str(tmp_path / "photos/2" / name) for name in ("7.jpg", "twin.jpg")}
    found = index.audit(labels="folder", method="embedding")
    assert {row.path for row in found if row.finding == "label_doubtful"} == strays
    odd = index.outliers(labels="folder", method="embedding", top=2).to_pandas()
    assert set(odd["path"][odd["distance"] > 0.5]) == strays
    assert odd["label"].tolist() == ["0", "0", "1", "1", "2", "2"]
    assert len(index.vectors(where="path LIKE '%/0/%'").paths) == 30
