"""What a scheduled job meets, with nobody watching."""

import os
import shutil
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from pictures import blobs, encoded, photo, save
from pyspark.sql.functions import col
from tables import DAMAGE, expected, paths_in_files, rows_of, rows_of_files, stored, write_index

from cbir_spark import CbirError, ImageIndex, Searcher
from cbir_spark.engines.choice import engine_for
from cbir_spark.engines.spark.delta_table import SparkTable
from cbir_spark.engines.writer import Rule
from cbir_spark.errors import DamagedIndexError
from cbir_spark.indexing import retries, row_builder, run
from cbir_spark.indexing.commits import NO_PATHS
from cbir_spark.table.history import Command
from cbir_spark.table.location import Location


def test_an_exclusion_holds_until_it_is_lifted(index, location, photos, tmp_path, said):
    save(blobs(50), photos / "private/a.jpg")
    (tmp_path / "link").symlink_to(photos)
    glob = f"{tmp_path}/link/private"
    index.update(tmp_path / "link", exclude=[glob, "*.gif"])
    assert [line for line in said if "matches no" in line] == [
        "The exclusion *.gif matches no file"
    ]
    version = index.version
    (tmp_path / "alias").symlink_to(photos / "private")
    private = str(tmp_path / "alias/a.jpg")
    frame = pd.DataFrame({"path": [private], "content": [encoded(blobs(50))]})
    for source in (photos, photos / "private", frame):
        assert index.update(source).added == 0
    assert (index.version, index.status().excluded) == (version, ["*.gif", glob])

    moved = photos.rename(tmp_path / "moved")
    index.move(photos, moved)
    assert index.update(moved).added == 0
    with pytest.raises(CbirError, match="does not exclude"):
        index.update(moved, unexclude="private")
    assert index.update(moved, unexclude=glob).added == 1

    assert index.drop(moved / "private") == 1
    assert f"exclude='{moved}/private'" in said[-1]
    with pytest.raises(CbirError, match="would exclude 10 of"):
        index.update(exclude="*.jpg")
    assert index.update(exclude="1.jpg").removed == 1
    assert len(stored(location)) == 9


def test_a_file_edited_at_the_same_size_is_read_again_after_a_move(index, location, tmp_path):
    for number in range(3):
        (tmp_path / "old").mkdir(exist_ok=True)
        blobs(number).save(tmp_path / f"old/{number}.bmp")
    index.update(tmp_path / "old")
    blobs(9).save(tmp_path / "old/0.bmp")
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copy)
    index.move(tmp_path / "old", tmp_path / "new")
    assert index.update(tmp_path / "new").changes["path"].tolist() == [str(tmp_path / "new/0.bmp")]
    assert stored(location) == expected(tmp_path / "new")


@pytest.mark.contract
def test_a_file_that_kills_its_worker_fails_by_name(index, location, photos, monkeypatch):
    """No file is known to do that, so the workers' decoder is made to die on two names."""

    class Deadly:
        @staticmethod
        def to_batches(*arguments, **options):
            from cbir_spark.imaging import decode
            from cbir_spark.indexing import row_builder

            def open_image(data, name, sound=decode.open_image):
                if name.endswith("segfault.jpg"):
                    os.kill(os.getpid(), 9)
                return bytearray(2**60) if name.endswith("memory.jpg") else sound(data, name)

            decode.open_image = open_image
            return row_builder.to_batches(*arguments, **options)

    monkeypatch.setattr(run, "row_builder", Deadly)
    deadly = [str(save(blobs(50), photos / f"{name}.jpg")) for name in ("memory", "segfault")]
    summary = index.update(photos)
    assert (summary.added, summary.failed) == (10, 2)
    failures = index.failures()
    assert (failures["path"].tolist(), failures["reason"].str.contains("kills").all()) == (
        deadly,
        True,
    )


def test_a_retry_does_not_hide_a_failed_night(index, photos, monkeypatch):
    index.update(photos)
    for number in range(8):
        (photos / f"bad-{number}.jpg").write_text("<html>")
    with pytest.raises(CbirError, match="8 of the 8 images read failed"):
        index.update(photos).check()
    save(blobs(50), photos / "late.jpg")
    for _ in range(2):
        assert "8 of the 8 images read failed" in index.update(photos).problems[0]
    assert index.update(photos, max_failures=8).problems == ()
    monkeypatch.setattr(retries, "HOURS", 0)  # The next night.
    assert index.update(photos, retry_failed=True).problems == ()
    assert index.status().reasons == [
        {"status": "failed", "reason": "the file holds HTML or XML, not an image", "files": 8}
    ]


def age(location, days):
    then = time.time() - days * 86_400
    for number, commit in enumerate(sorted((location / "_delta_log").glob("*.json"))):
        os.utime(commit, (then + number, then + number))


def test_the_last_version_can_be_read_after_a_quiet_week(
    spark, index, location, photos, monkeypatch
):
    index.update(photos)
    version = index.version
    age(location, 9)
    shutil.copy(photos / "1.jpg", photos / "again.jpg")
    index.update(photos)
    assert (
        len(
            ImageIndex(spark, location, version=version)
            .regions()
            .select("path")
            .distinct()
            .collect()
        )
        == 10
    )
    assert len(index.duplicates(since=version)) == 2
    age(location, 9)  # As if that run had not renewed the version.
    monkeypatch.setattr("cbir_spark.engines.spark.engine.MOST_BYTES_ON_DRIVER", -1)
    assert len(index.duplicates(since=version)) == 2


@pytest.fixture(scope="module")
def sound_by_engine():
    return {}


@pytest.fixture
def sound(engine, sound_by_engine, tmp_path_factory):
    if engine not in sound_by_engine:
        sound_by_engine[engine] = folder = tmp_path_factory.mktemp("sound")
        for number in range(6):
            save(blobs(number), folder / f"photos/{number}.jpg")
        ImageIndex(engine, folder / "index").update(folder / "photos", chunk_size=3)
    return sound_by_engine[engine]


@pytest.mark.contract
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_and_the_advice_restores_the_index(engine, sound, tmp_path, kind):
    location = shutil.copytree(sound / "index", tmp_path / "the index")
    if "overwritten" in kind:  # An object store has no such files beside the table's.
        [checksums.unlink() for checksums in location.glob(".*.crc")]
    if kind.startswith(("the first commit", "a commit is missing", "a commit lacks")):
        # A checkpoint stands in for the commits before it, and a killed run leaves none.
        [checkpoint.unlink() for checkpoint in location.glob("_delta_log/*checkpoint*")]
    name = DAMAGE[kind](location)
    index = ImageIndex(engine, location)
    for search in (index.search, lambda query: Searcher(location).search(query)):
        with pytest.raises(DamagedIndexError, match=f"its file {name} .* Restore"):
            search(blobs(1))

    if kind == "a table file is missing":
        with pytest.raises(DamagedIndexError):
            index.update(sound / "photos")
        shutil.rmtree(location)
        index.update(sound / "photos")
    else:
        (shutil.copytree if name == "_delta_log" else shutil.copy)(
            sound / "index" / name, location / name
        )
    assert [hit.path for hit in index.search(blobs(1), top=1)] == [str(sound / "photos/1.jpg")]


def test_a_dataframes_row_is_dropped_by_its_key(index, location, said):
    rows = [(key, encoded(blobs(1))) for key in ("shoes/1.jpg", "shoes/2.jpg", "hat.jpg", "x")]
    index.update(pd.DataFrame(rows, columns=["path", "content"]))
    assert (index.drop("hat.jpg"), index.drop("shoes/")) == (1, 2)
    assert list(stored(location)) == ["x"]
    assert not any("bring it back" in line for line in said)


def test_a_source_with_no_image_is_said_with_its_likely_cause(index, photos, tmp_path, said):
    (tmp_path / "shards").mkdir()
    for number in range(3):
        shutil.make_archive(tmp_path / f"shards/{number}", "tar", photos)
    (problem,) = index.update(tmp_path / "shards").problems
    assert "None of the 3 files" in problem
    assert ".tar: to index the images inside them, add `archives=True`" in problem
    said.clear()
    assert index.update([photos, tmp_path / "shards"]).problems == ()
    assert problem in said


def test_a_filter_may_be_a_column_and_labels_may_be_numbers(spark, built, collection):
    index = built[0]
    wide = index.search(photo(), where=col("width") > 600, top=81).to_pandas()["path"]
    assert (
        wide.tolist()
        == index.search(photo(), where="width > 600", top=81).to_pandas()["path"].tolist()
    )
    assert 0 < len(wide) < 81
    paths = sorted(map(str, collection.glob("photos/[bc]*/detail-*")))
    numbers = [None, *(position // 7 for position in range(1, len(paths)))]
    frame = pd.DataFrame({"path": paths, "label2": 5, "label": numbers})
    for labels in (frame, dict(zip(paths, numbers, strict=True))):
        assert set(index.evaluate(labels).per_class["label"]) == {"0", "1", "2"}


@pytest.mark.contract
def test_background_upkeep_does_not_stop_a_run(engine, location, photos, tmp_path):
    ImageIndex.local(location).update(photos, chunk_size=4)
    folder, done, path = str(location), str(tmp_path / "optimized"), str(photos / "0.jpg")
    schema = pa.schema({"path": pa.string()})

    def optimize_meanwhile(_=None):
        if not os.path.exists(done):
            os.mkdir(done)
            DeltaTable(folder).optimize.compact()
            stray = Path(folder, "part-00000-killed-c000.snappy.parquet")
            stray.touch()
            os.utime(stray, (0, 0))
            DeltaTable(folder).vacuum(dry_run=False, full=True)
        return [pa.record_batch([[path]], schema=schema)]

    table = engine_for(engine).table(Location.parse(location))
    with table.writing(table.detail(), Command.DROP) as writer:
        if engine:  # Spark computes the rows within its transaction.
            rows = engine_for(engine).map_to_rows(optimize_meanwhile, [0], schema)
        else:
            rows, writer.check_lease = pa.table({"path": [path]}), optimize_meanwhile
        writer.merge(rows, [Rule(values={"size": "7"})], pd.Index([path]), NO_PATHS)
    operations = [commit.operation for commit in table.history(4)]
    assert operations[1:] == ["VACUUM END", "VACUUM START", "OPTIMIZE"]
    assert (len(stored(location)), stored(location)[path]["size"]) == (10, 7)


def test_where_the_folder_cannot_be_listed_vacuum_still_spares_other_files(
    spark, photos, monkeypatch
):
    index = ImageIndex(spark, "default.guarded")
    index.update(photos, retain_days=0)
    folder = engine_for(spark).table(Location.parse("default.guarded")).detail().folder
    stray = shutil.copy(photos / "1.jpg", folder)
    (photos / "0.jpg").unlink()
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    assert "would delete 1.jpg" in index.update(photos).problems[0]
    assert os.path.exists(stray)

    # Now the dry run stops before it reaches that file.
    dry_run = SparkTable._dry_run
    monkeypatch.setattr("cbir_spark.engines.spark.writer.DRY_RUN_FILES", 1)
    monkeypatch.setattr(
        SparkTable, "_dry_run", lambda table: [name for name in dry_run(table) if "jpg" not in name]
    )
    index.update(photos, retain_days=0).check()
    assert os.path.exists(stray)
    assert str(photos / "0.jpg") not in paths_in_files(Path(folder))

    index.update(photos, retain_days=3, exclude="2.jpg").check()
    assert str(photos / "2.jpg") not in paths_in_files(Path(folder))
    assert (os.path.exists(stray), index.status().retention_days) == (True, 3)


def test_rows_from_earlier_decoders_are_read_again_once(index, location, photos, tmp_path):
    other = tmp_path / "other"
    for folder in (photos, other):
        save(blobs(50), folder / "a.png")
    (photos / "panorama.jpg").write_bytes(encoded(blobs(51))[:-2])
    right, rows = expected(photos) | expected(other), []
    for row in right.values():
        if row["path"].endswith(".png"):
            row = row | {"width": 1}
        elif "panorama" in row["path"]:
            (row,) = rows_of_failure(row)
        rows.append(row)
    write_index(location, rows_of(photos).from_pylist(rows, rows_of(photos).schema), format=1)
    assert len(index.search(blobs(1))) == 10
    summary = index.update(photos, max_failures=0)
    assert (summary.unchanged, summary.updated, summary.added, summary.problems) == (10, 1, 1, ())
    assert stored(location)[str(other / "a.png")]["width"] == 1
    assert (index.update(other).updated, stored(location)) == (1, right)
    version = index.version
    assert (index.update(photos).unchanged, index.version) == (12, version)


def rows_of_failure(row):
    batch = rows_of_files([row_builder.Fetched(row["path"], row["size"], 0, b"")])
    return [failed | {"modified": row["modified"]} for failed in batch.to_pylist()]
