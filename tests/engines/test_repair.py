"""`repair` keeps a damaged index's options and sound rows, and reads the rest again."""

import os
import shutil
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pictures import blobs, encoded, save
from tables import DAMAGE, paths_in_files, set_in_every_row, stored

from cbir_spark import CbirError, ImageIndex
from cbir_spark.engines.embedded import data_files
from cbir_spark.errors import DamagedIndexError
from cbir_spark.table import backup

OPTIONS = {"exclude": "private", "features": "correlogram", "archives": True, "retain_days": 30}


@pytest.fixture
def rows(location, photos):
    """Those of an index in two files, whose log has no checkpoint to stand in for a commit."""
    save(blobs(50), photos / "private/a.jpg")
    ImageIndex.local(location).update(photos, chunk_size=5, **OPTIONS)
    for checkpoint in location.glob("_delta_log/*checkpoint*"):
        checkpoint.unlink()
    return stored(location)


def assert_as_it_was(index, location, rows):
    status = index.status()
    assert (status.excluded, status.features) == (["private"], ["correlogram"])
    assert (status.archives, status.retention_days) == (True, 30)
    assert stored(location) == rows


@pytest.mark.parametrize("kind", DAMAGE)
def test_each_kind_of_damage_is_repaired(index, location, rows, kind):
    DAMAGE[kind](location)
    with pytest.raises(DamagedIndexError, match="repair"):
        index.search(blobs(1))
    summary = index.update(repair=True).check()
    assert summary.added == (5 if "table file" in kind else 0)
    assert_as_it_was(index, location, rows)
    version = index.version
    assert (index.update(repair=True).unchanged, index.version) == (10, version)


def test_sound_row_groups_of_a_damaged_file_are_kept(index, location, tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "_ROW_GROUP_BYTES", 1)
    for number in range(300):
        save(blobs(number % 3).resize((16, 16)), tmp_path / f"photos/{number}.png")
    index.update(tmp_path / "photos")
    rows = stored(location)
    DAMAGE["a table file is overwritten in part"](location)
    assert 0 < index.update(repair=True).added < 300
    assert stored(location) == rows


def test_rows_that_another_program_emptied_are_read_again(index, location, rows):
    set_in_every_row(location, packed="NULL")
    assert index.update(repair=True).added == 10
    assert_as_it_was(index, location, rows)


def test_a_repair_follows_drops_and_moves(index, location, photos, rows, tmp_path):
    index.update(other := save(blobs(60), tmp_path / "other/a.jpg").parent)
    index.drop(other)
    index.move(photos, moved := photos.rename(tmp_path / "moved"))
    shutil.rmtree(location / "_delta_log")
    assert index.update(repair=True).check().unchanged == 10
    assert set(stored(location)) == {str(file) for file in moved.glob("*.jpg")}


def test_with_no_record_of_the_options_nothing_is_indexed(index, location, photos, rows, tmp_path):
    shutil.rmtree(location / "_delta_log")
    (location / backup.NAME).unlink()
    before = os.listdir(location)
    with pytest.raises(CbirError, match="could index what was excluded"):
        index.update(photos, repair=True)
    assert os.listdir(location) == before
    with pytest.raises(CbirError, match="no index"):
        ImageIndex.local(tmp_path / "typo").update(photos, repair=True)
    assert not (tmp_path / "typo").exists()


def test_spark_repairs_a_table_that_only_it_reads(spark, location, rows, use_delta, monkeypatch):
    use_delta()
    monkeypatch.setattr("cbir_spark.engines.spark.delta_table.SparkTable._is_near", False)
    index = ImageIndex(spark, location)
    for kind, lost in (("a table file is cut short", 5), ("a commit is missing", 0)):
        DAMAGE[kind](location)
        assert index.update(repair=True).check().added == lost
        assert_as_it_was(index, location, rows)


def spoil_the_exclusions(checkpoint):
    rows = pq.read_table(checkpoint)
    pq.write_table(rows, checkpoint, compression="none", use_dictionary=False)
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b"cbir.exclude", b"cbir.exclufe"))


@pytest.mark.parametrize("has_expired", [False, True])
@pytest.mark.parametrize(
    "spoil", [os.unlink, partial(os.truncate, length=99), spoil_the_exclusions]
)
def test_a_checkpoint_is_not_trusted(index, location, photos, rows, spoil, has_expired):
    index.update(repair=True)
    version, (checkpoint,) = index.version, location.glob("_delta_log/*.checkpoint.parquet")
    spoil(checkpoint)
    (location / (f"_delta_log/{0:020}.json" if has_expired else backup.NAME)).unlink()
    assert index.update(photos, repair=True).check().unchanged == 10
    assert_as_it_was(index, location, rows)
    assert has_expired or index.version == version


def test_the_backup_follows_another_programs_compaction(index, location, photos, rows):
    index.update(pd.DataFrame({"path": ["key"], "content": [encoded(blobs(60))]}))
    DeltaTable(location).optimize.compact()
    DeltaTable(location).vacuum(0, dry_run=False, enforce_retention_duration=False)
    index.update(photos)
    shutil.rmtree(location / "_delta_log")
    assert (index.update(repair=True).check().added, len(stored(location))) == (0, 11)


def test_what_cannot_be_read_again_is_a_problem(index, location, rows, tmp_path):
    index.update(pd.DataFrame({"path": ["key"], "content": [encoded(blobs(60))]}))
    index.update(single := save(blobs(61), tmp_path / "single.jpg"))
    for file in (single, *location.glob("*.parquet")):
        file.unlink()
    problems = index.update(repair=True).problems
    assert f"{single} does not exist" in problems[0]
    assert problems[1].startswith("2 rows were lost")
    assert stored(location) == rows


def test_a_repair_leaves_another_table_alone(tmp_path):
    write_deltalake(tmp_path, pa.table({"path": ["a"]}))
    DeltaTable(tmp_path).create_checkpoint()
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(CbirError, match="not a cbir index"):
        ImageIndex.local(tmp_path).update(repair=True)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_cut_commit_before_the_checkpoint_is_named_and_blocks_no_erasure(index, location, photos):
    index.update(photos, chunk_size=4)
    os.truncate(location / f"_delta_log/{2:020}.json", 200)
    with pytest.raises(DamagedIndexError, match=f"{2:020}.json"):
        index.update(exclude="0.jpg")
    assert str(photos / "0.jpg") not in paths_in_files(location)
    assert index.update(repair=True).check().unchanged == 9


def test_what_a_repair_gave_up_is_erased_with_an_exclusion(index, location, photos):
    index.update(photos)
    (file,) = location.glob("*.parquet")
    file.write_bytes(file.read_bytes().replace(b"indexed", b"indexee"))
    index.update(repair=True, exclude="0.jpg").check()
    assert (file.exists(), len(stored(location))) == (False, 9)
