"""What is particular to the engine with no JVM."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pictures import blobs, save
from servers import run
from tables import expected, stored

from cbir_spark import CbirError, ImageIndex, Searcher
from cbir_spark.engines.embedded import collection as in_memory
from cbir_spark.engines.embedded import data_files
from cbir_spark.engines.embedded.writer import ArrowWriter
from cbir_spark.errors import NeedsSparkError


def log_file(location, version, ending="json"):
    return location / "_delta_log" / f"{version:020}.{ending}"


@pytest.mark.parametrize("name", ["an index #1?", "[2024] {x}", "50%20^|", "a\\b", "a\nb", "é 写"])
def test_a_folder_of_any_name_takes_an_index_and_results(photos, tmp_path, name):
    folder = tmp_path / name
    index = ImageIndex.local(folder / "index")
    index.update(photos, retain_days=0)
    (photos / "0.jpg").unlink()
    assert index.update(photos).check().removed == 1
    assert len(index.status().runs) == 2
    assert len(list(folder.glob("index/*.parquet"))) == 1  # The other has been vacuumed.
    for top in (3, 2):
        index.search(photos / "1.jpg", top=top).save(folder / "hits", overwrite=True)
    joined = index.search(photos / "1.jpg", top=3).join(folder / "hits").to_pandas()
    assert joined["rank_joined"].tolist() == [1, 2, None]
    folder.rename(tmp_path / "plain")
    assert stored(tmp_path / "plain/index") == expected(photos)
    assert len(stored(tmp_path / "plain/hits")) == 2


def test_rows_are_cut_into_files_and_a_change_rewrites_only_its_own(
    index, location, photos, monkeypatch
):
    monkeypatch.setattr(data_files, "FILE_BYTES", 1)
    monkeypatch.setattr(data_files, "_ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(ArrowWriter, "largest_merge", 3)
    index.update(photos, chunk_size=5)
    before = set(DeltaTable(location).file_uris())
    save(blobs(50), photos / "9.jpg")
    index.update(photos)
    assert (len(before) >= 2, len(before - set(DeltaTable(location).file_uris()))) == (True, 1)

    version = index.version
    index.update(features="correlogram")
    assert index.version == version + 1 + 4  # The property, and ten rows in threes.
    assert stored(location) == expected(photos, ["correlogram"])


def test_vacuum_takes_what_a_killed_run_left_and_spares_what_a_recent_version_needs(
    index, location, photos
):
    def age(files):
        for file in files:
            os.utime(file, (time.time() - 9 * 86_400,) * 2)

    index.update(photos)
    (photos / "0.jpg").unlink()
    index.update(photos)
    age(location.rglob("*"))
    version, (needed,) = index.version, DeltaTable(location).file_uris()
    age([left := Path(shutil.copy(needed, location / "part-00000-killed-c000.snappy.parquet"))])
    (photos / "1.jpg").unlink()
    index.update(photos).check()
    assert not left.exists()
    assert len(Searcher(location, version=version).search(blobs(1))) == 9


def test_vacuum_passes_over_a_file_that_another_vacuum_has_deleted(index, location, photos):
    index.update(photos)
    (first,) = DeltaTable(location).file_uris()
    index.drop(photos / "0.jpg")
    os.unlink(first)
    assert index.update(photos, retain_days=0).check().added == 1


def test_a_column_that_someone_added_is_kept(index, location, photos):
    index.update(photos)
    rows = DeltaTable(location).to_pyarrow_dataset().to_table()
    noted = rows.append_column("note", pa.array(["mine"] * len(rows)))
    write_deltalake(location, noted, mode="overwrite", schema_mode="overwrite")
    (photos / "0.jpg").unlink()
    save(blobs(50), photos / "new.jpg")
    index.update(photos)
    assert [row["note"] for _, row in sorted(stored(location).items())] == ["mine"] * 9 + [None]


@pytest.mark.parametrize(
    "options", [{}, {"expand": True}, {"parts": True}, {"copies": True}, {"where": "width > 400"}]
)
def test_an_index_too_large_for_memory_is_streamed(built_at, collection, options, monkeypatch):
    wanted = Searcher(built_at).search(collection / "queries", **options).to_pandas()
    monkeypatch.setattr(in_memory, "fits_in_memory", lambda size: False)
    monkeypatch.setattr(in_memory, "_FEW", 10)
    monkeypatch.setattr(in_memory, "_STREAMED_AT_ONCE", 7)
    searcher = Searcher(built_at)
    found = searcher.search(collection / "queries", **options).to_pandas()
    pd.testing.assert_frame_equal(found, wanted)
    assert searcher._view.collection._memory.columns.keys() <= {"path", "content_hash"}


@pytest.mark.parametrize("version", [1, 7, 10**30])
def test_a_version_that_is_expired_or_never_was_is_named(index, location, photos, version):
    index.update(photos, chunk_size=4)
    log_file(location, 0).unlink()
    with pytest.raises(CbirError, match=f"Version {version} of"):
        Searcher(location, version=version)


def test_a_checkpoint_stands_in_for_expired_commits_unless_it_is_spoilt(index, location, photos):
    index.update(photos, chunk_size=4)
    whole = log_file(location, 3, "checkpoint.parquet")
    actions = pq.read_table(whole)
    for version in range(3):
        log_file(location, version).unlink()
    assert index.status().indexed == 10
    os.truncate(whole, 100)
    with pytest.raises(CbirError, match=r"damaged.*03\.checkpoint\.parquet"):
        Searcher(location)

    whole.unlink()
    (location / "_delta_log/_last_checkpoint").unlink()
    for part, some in enumerate([actions[:2], actions[2:]], 1):
        pq.write_table(some, log_file(location, 3, f"checkpoint.{part:010}.{2:010}.parquet"))
    assert index.status().indexed == 10


def protocol(reader=(), writer=()):
    features = {"readerFeatures": [*reader], "writerFeatures": [*reader, *writer]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


FILE = {"size": 1, "partitionValues": {}, "modificationTime": 0, "dataChange": True}


@pytest.mark.parametrize(
    ("action", "can_read"),
    [
        ({"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}, False),
        (protocol(["deletionVectors"]), False),
        (protocol(["notYetInvented"]), False),
        ({"add": {"path": "s3://bucket/part-0.parquet", **FILE}}, False),
        (protocol(writer=["rowTracking", "domainMetadata"]), True),
        ({"protocol": {"minReaderVersion": 1, "minWriterVersion": 6}}, True),
    ],
)
def test_a_table_that_is_more_than_parquet_files_is_left_to_spark(
    index, location, photos, action, can_read
):
    index.update(photos)
    log_file(location, 2).write_text(json.dumps(action))
    save(blobs(50), photos / "new.jpg")
    with pytest.raises(NeedsSparkError):
        index.update(photos)
    assert not log_file(location, 3).exists()
    if can_read:
        assert len(Searcher(location).search(blobs(1))) == 10
    else:
        with pytest.raises(NeedsSparkError):
            Searcher(location)


_IN_OTHER_PROCESSES = """
import multiprocessing, os, pickle
from cbir_spark import CbirError, ImageIndex, Searcher

def in_a_fork(_):
    try:
        ImageIndex.local("[index]").drop("photos/2.jpg")
    except CbirError as error:
        return len(searcher.search("photos/1.jpg")), len(searcher.status().runs), str(error)

def in_a_pools_worker(_):
    return ImageIndex.local("[index]").update("photos").added

if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(in_a_pools_worker, [0]) == [10]
    searcher = pickle.loads(pickle.dumps(Searcher("[index]")))
    assert len(searcher.search("photos/1.jpg")) == 10
    ImageIndex.local("[index]").drop("photos/0.jpg")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map_async(in_a_fork, [0]).get(120)[0])
"""


def test_a_pools_worker_can_index_and_a_forked_searcher_follows_new_versions(photos, tmp_path):
    done = run([sys.executable, "-c", _IN_OTHER_PROCESSES], cwd=tmp_path)
    assert done.stdout.startswith("9 2 A fork of a process")


def test_a_python_file_in_the_working_folder_is_not_run(photos, tmp_path):
    (tmp_path / "random.py").write_text("open('ran', 'w')")
    run([sys.executable, "-P", "-m", "cbir_spark", "index", "photos", "--index", "i"], cwd=tmp_path)
    assert (len(stored(tmp_path / "i")), (tmp_path / "ran").exists()) == (10, False)


def test_sparks_checksum_of_the_last_checkpoint_does_not_outlive_it(index, location, photos):
    index.update(photos)
    (checksum := location / "_delta_log/._last_checkpoint.crc").write_bytes(b"crc")
    index.drop(photos / "0.jpg")
    assert not checksum.exists()


def test_users_tables_are_saved_or_refused_by_their_cause(index, photos, tmp_path):
    index.update(photos)
    hits, path = index.search(photos / "1.jpg", top=1), str(photos / "1.jpg")
    sold = pd.Timestamp("2021-03-04 05:06", tz="Europe/Paris")
    hits.join(pd.DataFrame({"path": [path], "sold": [sold]})).save(tmp_path / "sold")
    assert stored(tmp_path / "sold")[path]["sold"] == sold
    with pytest.raises(CbirError, match="rename one"):
        hits.join(pd.DataFrame({"path": [path], "a b": 1, "a_b": 2})).save(tmp_path / "twice")

    write_deltalake(tmp_path / "split", pa.table({"path": [path], "k": ["a"]}), partition_by="k")
    assert [row.k for row in hits.join(tmp_path / "split")] == ["a"]
    with pytest.raises(NeedsSparkError):
        hits.save(tmp_path / "split", overwrite=True)
    os.truncate(next(tmp_path.glob("split/k=a/*")), 10)
    with pytest.raises(CbirError, match="Cannot use the table"):
        hits.join(tmp_path / "split")


def test_what_only_spark_offers_says_so(index, photos):
    index.update(photos)
    for work in (
        index.images,
        index.search(blobs(1)).to_spark,
        lambda: index.update(photos, read_with_spark=True),
        lambda: ImageIndex.local("main.photos.index"),
        lambda: ImageIndex.local("gs://bucket/index"),
    ):
        with pytest.raises(NeedsSparkError, match="pass a SparkSession"):
            work()


def test_the_commands_need_neither_java_nor_pyspark(photos, tmp_path):
    script = """
import sys
sys.modules["pyspark"] = None
from cbir_spark.cli import main
query = "query photos/1.jpg --where width>1 --output hits"
for line in ("index photos", query, "drop photos/2.jpg", "duplicates", "status"):
    main([*line.split(), "--index", "index"])
main(["status", "--index", "main.photos.index"])
"""
    command = [sys.executable, "-c", script]
    environment = os.environ | {"PATH": "", "JAVA_HOME": ""}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].endswith("on S3: install cbir-spark[spark]."), done.stderr
    assert (len(stored(tmp_path / "index")), len(stored(tmp_path / "hits"))) == (9, 10)


def test_an_index_that_deltalake_has_rewritten_is_searched_and_updated(location, photos):
    index = ImageIndex.local(location)
    (photos / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    index.update(photos)
    DeltaTable(location).update(updates={"flatness": "0.125"})
    assert len(index.search(photos / "0.jpg", top=3)) == 3
    (photos / "1.jpg").unlink()
    assert index.update(photos).removed == 1
