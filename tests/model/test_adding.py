"""Adding embeddings to an index, and getting the model to the workers."""

import os
import shutil
import signal
import sys

import pandas as pd
import pyspark
import pytest
from pictures import blobs, save
from servers import connect_server, process, run, wait_until
from tables import stored

from cbir_spark import CbirError, ImageIndex, Searcher
from cbir_spark.engines import pool
from cbir_spark.features.embedding import converted, samples


@pytest.fixture
def photos(tmp_path):
    for number in range(12):
        save(blobs(number), tmp_path / "photos" / f"{number:02}.jpg")
    return tmp_path / "photos"


@pytest.fixture
def embedded(monkeypatch):
    """The pictures that the model is given, with all of the work done in this process."""
    seen, embed = [], converted.ImageTower.__call__

    def counting(tower, images):
        seen.extend(image for image in images if image.size != samples.picture().size)
        return embed(tower, images)

    monkeypatch.setattr(pool, "in_workers", map)
    monkeypatch.setattr(converted.ImageTower, "__call__", counting)
    return seen


def embeddings(location):
    return {os.path.basename(path): row["embedding"] for path, row in stored(location).items()}


def test_identical_files_are_embedded_once(reader, photos, embedded, tmp_path):
    for name in ("a.jpg", "b.jpg"):
        shutil.copy(photos / "03.jpg", photos / name)
    index = ImageIndex.local(tmp_path / "index", progress=(said := []).append)
    index.update(photos)
    assert index.update(photos, model=reader, chunk_size=4).check().updated == 14
    found = embeddings(tmp_path / "index")
    assert len(embedded) == len(set(found.values())) == 12
    assert found["a.jpg"] == found["b.jpg"] == found["03.jpg"]
    assert any(line.startswith("Embedded 8 of 12 images") and "left" in line for line in said)


def test_if_one_of_identical_files_has_gone_the_other_is_embedded(reader, photos, tmp_path):
    shutil.copy(photos / "03.jpg", photos / "twin.jpg")
    index = ImageIndex.local(tmp_path / "index")
    index.update(photos)
    (photos / "03.jpg").unlink()
    index.update(model=reader)
    lacking = [name for name, vector in embeddings(tmp_path / "index").items() if vector is None]
    assert lacking == ["03.jpg"]


def test_a_killed_run_goes_on_where_it_was(reader, photos, embedded, tmp_path):
    for number in range(12, 80):
        save(blobs(number), photos / f"{number}.jpg")
    location, log = tmp_path / "index", tmp_path / "log"
    index = ImageIndex.local(location)
    index.update(photos)
    adding = ["cbir", "index", photos, "--index", location, "--model", reader, "--chunk-size", 2]
    with process(adding, log) as job:
        wait_until(lambda: "Embedded 4 of" in log.read_text(), "two commits")
        os.killpg(job.pid, signal.SIGKILL)
    left = sum(vector is None for vector in embeddings(location).values())
    assert 0 < left <= 76
    assert len(index.search(photos / "00.jpg")) == 10
    with pytest.raises(CbirError, match=f"{left} of 80 images lack the embedding"):
        index.search(text="dog")
    assert index.update(photos).check().updated == len(embedded) == left
    ImageIndex.local(tmp_path / "clean").update(photos, model=reader)
    assert embeddings(location) == embeddings(tmp_path / "clean")


# A client in a process of its own, since it would leave this one's later Sparks set up for Connect.
ON_SPARK = """
import sys
from pyspark.sql import SparkSession
from cbir_spark import ImageIndex

remote, photos, location = sys.argv[1:]
spark = (SparkSession.builder.remote(remote) if remote else SparkSession.builder).getOrCreate()
index = ImageIndex(spark, location)
index.update(photos).check()
index.search(text=["dog", "owl"]).to_pandas().to_pickle(f"{location}.hits")
"""


@pytest.mark.parametrize("cluster", ["classic", "connect"])
def test_workers_get_the_model_from_the_driver(cluster, reader, photos, tmp_path, monkeypatch):
    """They have neither its folder nor the driver's cache."""
    copy, location = shutil.copytree(reader, tmp_path / "model"), tmp_path / "index"
    ImageIndex.local(location).update(photos / "00.jpg", model=copy)
    shutil.rmtree(copy)
    (script := tmp_path / "job.py").write_text(ON_SPARK)
    if cluster == "classic":
        submit = ["spark-submit", "--properties-file=conf/spark.properties"]
        submit += ["--master=local-cluster[1,2,3072]", "--conf=spark.ui.enabled=false"]
        submit += ["--conf=spark.sql.shuffle.partitions=2"]
        submit += ["--conf=spark.databricks.delta.snapshotPartitions=1"]
        submit += [f"--conf=spark.executorEnv.CBIR_CACHE={tmp_path / 'empty'}"]
        homes = {"SPARK_HOME": pyspark.__path__[0], "SPARK_WORKER_DIR": str(tmp_path / "work")}
        run([*submit, script, "", photos, location], SPARK_SCALA_VERSION="2.13", **homes)
    else:
        cache = os.environ["CBIR_CACHE"]
        with monkeypatch.context() as patch:
            patch.setenv("CBIR_CACHE", str(tmp_path / "empty"))
            with connect_server(tmp_path) as remote:
                run([sys.executable, script, remote, photos, location], CBIR_CACHE=cache)
    ImageIndex.local(tmp_path / "here").update(photos, model=reader)
    assert embeddings(location) == embeddings(tmp_path / "here")
    expected = Searcher(location).search(text=["dog", "owl"]).to_pandas()
    pd.testing.assert_frame_equal(pd.read_pickle(f"{location}.hits"), expected, check_exact=True)
