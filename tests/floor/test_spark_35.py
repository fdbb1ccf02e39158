"""The product on Spark 3.5, among the oldest libraries. `make test-floor` sets that up.

OTHER_PYTHON names a Python with Spark 4.
"""

import json
import os
import shutil
import sys

import pyspark
import pytest
from pictures import blobs, encoded, photo, save
from PIL import Image
from servers import QUICK, run
from tables import expected, stored

from cbir_spark import CbirError, ImageIndex, Searcher
from cbir_spark.engines.spark.session import start_local


@pytest.fixture(scope="module")
def spark():
    assert pyspark.__version__.startswith("3.5.")
    session = start_local(QUICK)
    yield session
    session.stop()


@pytest.fixture
def photos(collection, tmp_path):
    return shutil.copytree(collection / "photos", tmp_path / "photos")


def test_index_reindex_query_and_duplicates(spark, photos, tmp_path):
    location = tmp_path / "index"
    index = ImageIndex(spark, location)
    assert index.update(photos, exclude="*.gif", features="keypoints").check().added == 81
    version = index.version
    original = photos / "cat/original.jpg"
    saved = save(Image.open(original), photos / "cat/saved.jpg", quality=50)
    save(blobs(1), photos / "brick/detail-1.jpg")
    (photos / "grass/detail-1.jpg").unlink()
    summary = index.update(photos).check()
    assert (summary.added, summary.updated, summary.removed) == (1, 1, 1)
    assert stored(location).keys() == expected(photos).keys()

    hits = index.search(photo("cat"), top=5, where="width > 100")
    assert {hit.path.split("/")[-2] for hit in hits} == {"cat"}
    assert [hit.path for hit in hits] == [
        hit.path for hit in Searcher(location).search(photo("cat"), top=5)
    ]
    assert (hits.to_html().count("<img"), hits.to_spark().count()) == (6, 5)
    assert str(saved) in [hit.path for hit in index.search(original, copies=True)]
    assert (
        index.images().select(index.score(original).alias("s")).where("s.distance < 0.001").count()
        == 1
    )

    parts = index.search(photos.parent / "photos/cat/detail-1.jpg", parts=True).to_spark()
    assert str(original) in [row.path for row in parts.where("size(outline) >= 4").collect()]

    for groups in (index.duplicates(), index.duplicates(since=version)):
        assert [(row.path, row.copy_of) for row in groups if not row.keep] == [
            (str(saved), str(original))
        ]
    groups.save(tmp_path / "groups")
    assert len(stored(tmp_path / "groups")) == len(groups)
    assert index.evaluate().overall["value"].notna().all()
    assert index.audit(labels="folder").to_spark().columns[1] == "finding"
    assert len(index.outliers(labels="folder", top=1)) == 9


def test_frames_catalogs_and_upkeep(spark, tmp_path):
    spark.sql(f"CREATE DATABASE floor LOCATION '{tmp_path}/warehouse'")
    index = ImageIndex(spark, "floor.index")
    with pytest.raises(CbirError, match="no index"):
        index.status()
    frame = spark.createDataFrame([("a", encoded(blobs(1)))], "path string, content binary")
    index.update(frame, retain_days=0)
    save(blobs(2), tmp_path / "old/b.jpg")
    assert index.update(tmp_path / "old", read_with_spark=True).added == 1
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copy)
    assert (index.move(tmp_path / "old", tmp_path / "new"), index.drop("a")) == (1, 1)
    assert index.update(tmp_path / "new").check().unchanged == 1
    assert [hit.path for hit in index.search(frame)] == [str(tmp_path / "new/b.jpg")]
    assert (index.status().indexed, index.duplicates().to_spark().count()) == (1, 0)


def test_an_index_written_on_either_spark_opens_on_the_other(spark, photos, tmp_path):
    ours, theirs = tmp_path / "3.5", tmp_path / "4"
    ImageIndex(spark, ours).update(photos / "cat")
    script = (
        "import sys; from cbir_spark import ImageIndex; "
        "from cbir_spark.engines.spark.session import start_local; spark = start_local({}); "
        "assert spark.version.startswith('4.'); photos, *locations = sys.argv[1:]; "
        "sources = [photos + '/cat', photos + '/coffee']; "
        "[ImageIndex(spark, one).update(sources).check() for one in locations]"
    )
    other = os.environ["OTHER_PYTHON"]
    run(["env", "-u", "SPARK_HOME", other, "-c", script, photos, ours, theirs])
    found = []
    for location in (ours, theirs):
        index = ImageIndex(spark, location)
        summary = index.update([photos / "cat", photos / "coffee", photos / "rocket"])
        assert (summary.unchanged, summary.added) == (22, 11)
        found.append(
            index.search(photo("coffee"), top=33).to_pandas().set_index("path")["distance"]
        )
    assert (found[0] - found[1]).abs().max() < 0.02


def test_spark_submit_takes_deltas_coordinates_from_the_command_line(photos, tmp_path):
    command = ["spark-submit", "--properties-file", "conf/spark.properties"]
    job = ["jobs/index.py", photos / "cat", "--index", tmp_path / "index", "--format", "json"]
    done = run(
        [*command, "--packages", "io.delta:delta-spark_2.12:3.3.2", *job],
        PYSPARK_PYTHON=sys.executable,
    )
    assert json.loads(done.stdout.splitlines()[-1])["added"] == 11
