"""What platforms and other programs do to an index, and data sets as they are really shipped."""

import os
import shutil
from pathlib import Path

import pytest
from archives import entries, images, write
from deltalake import DeltaTable
from pictures import blobs, save
from tables import paths_in_files, stored

from cbir_spark import CbirError, ImageIndex, Searcher
from cbir_spark.engines.snapshot import Detail
from cbir_spark.errors import Cause
from cbir_spark.files.archives import members
from cbir_spark.indexing import archive_members
from cbir_spark.table.folder import is_deltas

SHIPPED = (Path(__file__).parents[3] / "shared" / "data" / "archives").resolve()


@pytest.mark.contract
@pytest.mark.skipif(not SHIPPED.is_dir(), reason="the sample archives are not here")
def test_each_sample_archive_gives_three_rows_and_is_not_read_again(index, location, monkeypatch):
    summary = index.update(SHIPPED, archives=True).check()
    rows = [row for row in stored(location).values() if row["status"] == "indexed"]
    for archive in SHIPPED.iterdir():
        hashes = [row["content_hash"] for row in rows if row["path"].startswith(f"{archive}/")]
        assert len(hashes) == len(set(hashes)) == 3, archive
    assert summary.listed == summary.added + summary.skipped == len(stored(location))
    monkeypatch.setattr(members, "OpenArchive", None)
    version = index.version
    assert (index.update(SHIPPED).unchanged, index.version) == (len(rows), version)


def test_a_tar_with_no_end_is_indexed_and_loses_no_row(index, location, tmp_path, said):
    archive = write(tmp_path / "shards/a.tar", images(range(4)))
    index.update(archive.parent, archives=True)
    os.truncate(archive, entries(archive)["set/3.jpg"].place[0] - 512)
    for _ in range(2):
        assert index.update(archive.parent).check().removed == 0
        assert f"{archive} may be cut short" in said.pop()
    assert stored(location)[str(archive)]["cause"] == Cause.ARCHIVE_UNFINISHED
    write(archive, images(range(3)))
    assert index.update(archive.parent).check().removed == 1


def test_inner_archives_are_indexed_searched_and_proved(index, location, tmp_path):
    inner = write(tmp_path / "cats.zip", images([0, 1])).read_bytes()
    outer = write(tmp_path / "shards/a.tar.gz", {"cats.zip": inner} | images([1, 2]))
    summary = index.update(outer.parent, archives=True).check()
    assert (summary.listed, summary.added, summary.skipped) == (6, 4, 2)
    path = f"{outer}/cats.zip/set/0.jpg"
    assert [hit.path for hit in index.search(path, top=1)] == [path]
    assert [row.path for row in index.duplicates() if not row.keep] == [path.replace("0.j", "1.j")]
    assert index.update(outer.parent, exclude="cats.zip").check().removed == 3
    assert index.update(archives=False).check().removed == 3


def test_an_archive_that_earlier_readers_listed_is_opened_once_more(index, tmp_path, monkeypatch):
    archive = write(tmp_path / "shards/a.arrow", images(range(3)))
    (tmp_path / "shards/bad.tar").write_bytes(b"no tar")
    with monkeypatch.context() as patch:
        patch.setattr(archive_members, "_LISTING", "earlier")
        index.update(archive.parent, archives=True)
    changes = index.update(archive.parent).changes
    assert sorted(map(os.path.basename, changes["path"])) == ["a.arrow", "bad.tar"]
    assert index.update(archive.parent).changes.empty


@pytest.mark.contract
def test_a_file_of_any_date_is_indexed(index, location, photos):
    shutil.copy(photos / "1.jpg", late := photos / "late.jpg")
    (photos / "bad.jpg").write_bytes(b"<html>")
    for file in (late, photos / "bad.jpg"):
        os.utime(file, (0, 11 * 10**9))  # In 2318.
    index.update(photos).check()
    searcher = Searcher(location)
    assert "2318" in searcher.audit().with_groups(searcher.duplicates()).to_html()
    assert ImageIndex.local(location).update(photos).changes.empty


def test_an_index_with_deltas_features_is_read_tidied_and_erased(spark, location, photos):
    index, local = ImageIndex(spark, location), ImageIndex.local(location)
    local.update(photos)
    features = ["enableChangeDataFeed", "enableRowTracking", "randomizeFilePrefixes"]
    settings = ", ".join(f"delta.{name} = true" for name in features)
    spark.sql(f"ALTER TABLE delta.`{location}` SET TBLPROPERTIES ({settings})")
    (location / "_symlink_format_manifest").mkdir()
    (location / "_symlink_format_manifest/manifest").touch()
    save(blobs(50), photos / "0.jpg")
    index.update(photos, exclude="1.jpg", retain_days=0).check()
    assert list(location.glob("??/part-*"))
    assert str(photos / "1.jpg") not in paths_in_files(location)
    for reader in (index, local):
        assert [hit.path for hit in reader.search(blobs(50), top=1)] == [str(photos / "0.jpg")]


def test_the_embedded_engine_keeps_a_change_data_feed_going(index, location, photos):
    index.update(photos)
    DeltaTable(location).alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    (photos / "0.jpg").unlink()
    assert index.update(photos).check().removed == 1
    feed = DeltaTable(location).load_cdf(starting_version=3).read_all()
    paths, kinds = (feed[name].to_pylist() for name in ("path", "_change_type"))
    inserted = {path for path, kind in zip(paths, kinds, strict=True) if kind == "insert"}
    assert set(paths) - inserted == {str(photos / "0.jpg")}


def test_only_deltas_own_files_are_taken_for_its():
    part, prefixed = "part-00000-1f-c000.snappy.parquet", {"delta.randomizeFilePrefixes": "true"}
    own = [part, f".{part}.crc", "_change_data", f"_change_data/cdc{part[4:]}", "_delta_log/0.json"]
    assert all(is_deltas(name, {}) for name in own)
    assert (is_deltas(f"aZ/{part}", prefixed), is_deltas(f"aZ/{part}", {})) == (True, False)
    others = ["aZ/cat.jpg", f"results/{part}", "_change_data/notes.txt", "labels.parquet"]
    assert not any(is_deltas(name, prefixed) for name in others)


def test_a_full_disk_under_the_jvm_is_a_cbir_error(spark, tmp_path):
    if not os.path.exists("/dev/full"):
        pytest.skip("this system has no device that is always full")
    from py4j.protocol import Py4JJavaError

    stream = spark.sparkContext._jvm.java.io.FileOutputStream("/dev/full")
    table = ImageIndex(spark, tmp_path / "index")._table
    with pytest.raises(CbirError, match="the disk is full") as raised, table.translating_errors():
        stream.write(1)
    assert isinstance(raised.value.__cause__, Py4JJavaError)


def test_a_folder_that_only_spark_sees_is_not_taken_for_an_empty_one(spark, tmp_path):
    """A Connect server has a disk of its own, on which the same path holds the table."""
    table = ImageIndex(spark, tmp_path)._table
    assert table.listable_folder(Detail({}, 0, 0, str(tmp_path))) is None
    (tmp_path / "_delta_log").mkdir()
    assert table.listable_folder(Detail({}, 0, 0, str(tmp_path))) == str(tmp_path)
