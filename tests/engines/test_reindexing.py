import os
import shutil
import threading
from random import Random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pictures import blobs, encoded, save
from tables import expected, set_in_every_row, stored

from cbir_spark import CbirError, ImageIndex, Searcher
from cbir_spark.errors import IndexBusyError
from cbir_spark.files import listing
from cbir_spark.indexing import upkeep

NAMES = [
    "_DSC0001.JPG",
    "_raw/a.jpg",
    ".hidden/a.JPEG",
    "a b.jpg",
    "a%20b.jpg",
    "a+b#c:d.jpg",
    "[1],{2}.jpg",
    'it\'s "so".jpg',
    "back\\slash.jpg",
    "${env:HOME}.jpg",
    "caf\u00e9 1.jpg",
    "cafe\u0301 2.jpg",
    "写真.jpg",
    "🙂.jpg",
    "<script>.jpg",
    "=1+1.jpg",
    "'; DROP TABLE t; --.jpg",
    "line\nbreak.jpg",
    "no-extension",
]


def counts(summary):
    """Those that are not zero, once they are seen to add up."""
    found = summary.counts()
    assert found.pop("listed") == sum(found.values()) - found["removed"]
    return {name: count for name, count in found.items() if count}


def spoil_unnoticed(file):
    """Reading the file now would show, but its size and time are as they were."""
    before = file.stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.contract
def test_any_name_is_indexed_and_removed_under_its_own_path(index, location, photos):
    files = [save(blobs(100 + number), photos / name) for number, name in enumerate(NAMES)]
    assert counts(index.update(photos)) == {"added": 10 + len(NAMES)}
    assert stored(location) == expected(photos)
    assert [hit.path for hit in index.search(files, top=1)] == list(map(str, files))
    for file in files:
        file.unlink()
    assert counts(index.update(photos, allow_mass_removal=True)) == {
        "unchanged": 10,
        "removed": len(NAMES),
    }


def test_only_what_changed_is_read_and_an_idle_run_writes_nothing(index, location, photos):
    (photos / "notes.txt").write_text("hello")
    (photos / "broken.jpg").write_bytes(encoded(blobs(1))[:900])
    assert counts(index.update(photos)) == {"added": 10, "skipped": 1, "failed": 1}
    version, rows = index.version, stored(location)
    for file in photos.iterdir():
        spoil_unnoticed(file)
    assert counts(index.update(f"file:{photos}/")) == {"unchanged": 10, "skipped": 1, "failed": 1}
    assert index.version == version
    added = save(blobs(50), photos / "new.jpg")
    assert index.update([photos, added]).changes["path"].tolist() == [str(added)]
    assert stored(location) == rows | expected(added)
    assert index.update(photos, retry_failed=True).changes["path"].tolist() == [
        str(photos / "broken.jpg")
    ]


@pytest.mark.parametrize("seed", range(2))
def test_after_any_changes_reindexing_equals_a_fresh_index(
    engine, index, location, photos, tmp_path, seed
):
    rng = Random(seed)
    for _ in range(4):
        for _ in range(rng.randint(2, 5)):
            file = rng.choice(sorted(path for path in photos.rglob("*") if path.is_file()))
            fresh = photos / rng.choice(["", "sub", "sub2"]) / f"{rng.randrange(20)}.jpg"
            fresh.parent.mkdir(exist_ok=True)
            match rng.choice(["add", "edit", "break", "rename", "delete"]):
                case "add":
                    save(blobs(rng.randrange(1000)), fresh)
                case "edit":
                    save(blobs(rng.randrange(1000)), file)
                case "break":
                    file.write_bytes(b"<html>")
                case "rename":
                    file.replace(fresh)
                case "delete":
                    file.unlink()
        counts(index.update(photos, chunk_size=rng.choice([None, 6])))
        assert stored(location) == expected(photos)
    ImageIndex(engine, tmp_path / "fresh").update(photos)
    assert stored(location) == stored(tmp_path / "fresh")


def test_a_dry_run_shows_the_plan_and_changes_nothing(index, location, photos):
    assert counts(index.update(photos, dry_run=True)) == {"added": 10}
    assert not location.exists()
    index.update(photos)
    version = index.version
    save(blobs(50), photos / "0.jpg")
    (photos / "1.jpg").rename(photos / "x.jpg")
    plan = index.update(photos, dry_run=True)
    assert index.version == version
    assert dict(
        zip(map(os.path.basename, plan.changes["path"]), plan.changes["outcome"], strict=True)
    ) == {"0.jpg": "updated", "x.jpg": "added", "1.jpg": "removed"}
    assert index.update(photos) == plan


def test_sources_are_kept_apart_dropped_and_moved(index, location, photos, tmp_path):
    other = save(blobs(50), tmp_path / "photos2" / "a.jpg")
    index.update(other.parent)
    assert counts(index.update(photos)) == {"added": 10}
    moved = shutil.copytree(photos, tmp_path / "it's moved", copy_function=shutil.copy)
    with pytest.raises(CbirError, match="are not at"):
        index.move(photos, other.parent)
    shutil.rmtree(photos)
    photos.symlink_to(moved)
    assert index.move(photos, moved) == 10
    assert counts(index.update(moved)) == {"unchanged": 10}
    assert stored(location) == expected(moved) | expected(other)
    assert index.drop(moved) == 10
    assert list(stored(location)) == [str(other)]
    assert [run["run"].split("-")[0] for run in index.status().runs] == [
        "drop",
        "move",
        "index",
        "index",
    ]
    with pytest.raises(CbirError, match="nothing under"):
        index.drop(photos)


def test_excluded_files_are_counted_and_leave_the_index(index, location, photos):
    save(blobs(50), photos / "deep/thumbs/a.jpg")
    index.update(photos)
    summary = index.update(photos, exclude=["thumbs", "[12].jpg", f"{photos}/3.*", "photos"])
    assert counts(summary) == {"unchanged": 7, "skipped": 4, "removed": 4}


def test_an_emptied_or_vanished_source_removes_nothing_unless_told(index, location, photos):
    index.update(photos)
    (photos / "renamed").mkdir()
    for file in photos.glob("*.jpg"):
        file.rename(photos / "renamed" / file.name)
    assert counts(index.update(photos)) == {"added": 10, "removed": 10}
    for file in list(photos.rglob("*.jpg"))[:6]:
        file.unlink()
    assert "6 of the 10" in index.update(photos).problems[0]
    for number in range(3):
        save(blobs(50 + number), photos / f"new-{number}.jpg")
    assert index.update(photos).problems
    index.update(features="correlogram")
    # The lost images are now a minority, and must still be guarded.
    assert "none was removed" in index.update(photos).problems[0]
    shutil.rmtree(photos)
    with pytest.raises(CbirError, match="does not exist"):
        index.update(photos)
    assert len(stored(location)) == 13
    assert counts(index.update(photos, allow_mass_removal=True)) == {"removed": 13}
    assert len(index.search(blobs(1))) == len(index.duplicates()) == len(index.outliers()) == 0


@pytest.mark.contract
def test_a_file_that_cannot_be_read_keeps_its_row_and_is_tried_again(
    index, location, photos, monkeypatch
):
    index.update(photos)
    before, unreadable, vanishing = (
        stored(location),
        save(blobs(50), photos / "0.jpg"),
        save(blobs(51), photos / "new.jpg"),
    )
    list_files = listing.list_files

    def list_then_disturb(*arguments):
        found = list_files(*arguments)
        vanishing.unlink()
        unreadable.unlink()
        unreadable.mkdir()  # Even root cannot read this.
        return found

    with monkeypatch.context() as patch:
        patch.setattr(listing, "list_files", list_then_disturb)
        assert counts(index.update(photos)) == {"unchanged": 9, "failed": 1, "skipped": 1}
    assert {path: row["thumbnail"] for path, row in stored(location).items()} == {
        path: row["thumbnail"] for path, row in before.items()
    }
    assert index.failures()["path"].tolist() == [str(unreadable)]
    unreadable.rmdir()
    save(blobs(50), unreadable)
    assert counts(index.update(photos)) == {"unchanged": 9, "updated": 1}
    assert stored(location) == expected(photos)


def test_an_index_inside_its_source_is_not_listed(engine, photos):
    index = ImageIndex(engine, photos / "index")
    index.update(photos)
    assert counts(index.update(photos)) == {"unchanged": 10}


@pytest.mark.contract
def test_other_peoples_tables_and_folders_are_refused_untouched(engine, photos, tmp_path):
    write_deltalake(tmp_path / "delta", pa.table({"id": [1, 2]}))
    pq.write_to_dataset(pa.table({"id": [1, 2]}), tmp_path / "parquet")
    if engine:
        engine.range(3).write.saveAsTable("default.theirs")
    save(blobs(1), tmp_path / "camera/_DSC1.JPG")
    before = sorted(tmp_path.rglob("*"))
    for taken in (
        *(["default.theirs"] if engine else []),
        photos,
        photos / "0.jpg",
        *(tmp_path / name for name in ("delta", "parquet", "camera")),
    ):
        with pytest.raises(CbirError, match=r"not a cbir index|other files"):
            ImageIndex(engine, taken).update(photos)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_stopped_run_resumes_and_a_second_one_is_turned_away(engine, index, location, photos):
    def after_a_chunk(message):
        if "committed 4" in message:
            with pytest.raises(IndexBusyError):
                index.update(photos)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ImageIndex(engine, location, progress=after_a_chunk).update(photos, chunk_size=4)
    assert counts(index.update(photos)) == {"unchanged": 4, "added": 6}
    assert stored(location) == expected(photos)


def test_without_a_lock_deltas_own_conflicts_keep_two_runs_apart(
    spark, index, location, photos, monkeypatch
):
    index.update(photos / "0.jpg")
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
    errors = []

    def run():
        try:
            ImageIndex(spark, location).update(photos)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=run) for _ in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert [type(error) for error in errors] in ([], [IndexBusyError])
    assert stored(location) == expected(photos)


def test_older_rows_are_upgraded_and_unreadable_ones_kept(
    engine, index, location, photos, tmp_path
):
    lost = save(blobs(50), tmp_path / "other/lost.jpg")
    index.update([photos, lost.parent])
    set_in_every_row(location, recipe="0", mean="NULL")
    lost.unlink()
    with pytest.raises(CbirError, match=r"11 of 11 .* `update\(\)`"):
        index.search(blobs(1))
    assert str(lost) in index.update().problems[0]
    assert stored(location)[str(lost)]["recipe"] == 0
    index.drop(lost)
    assert stored(location) == expected(photos)

    index.update(features="correlogram")
    assert len(index.search(blobs(1), method="correlogram")) == 10
    DeltaTable(location).alter.set_table_properties(
        {"cbir.format": "99"}, raise_if_not_exists=False
    )
    for action in (index.status, index.update, lambda: index.search(blobs(1))):
        with pytest.raises(CbirError, match="upgrade cbir-spark"):
            action()


@pytest.mark.contract
def test_old_versions_can_be_searched_until_they_are_vacuumed(engine, index, location, photos):
    index.update(photos)
    first, gone = index.version, photos / "3.jpg"
    thumbnail = stored(location)[str(gone)]["thumbnail"]
    gone.unlink()
    index.update(photos)
    assert next(iter(ImageIndex(engine, location, version=first).search(blobs(3)))).path == str(
        gone
    )

    stray = save(blobs(9), location / "stray.jpg")
    assert "stray.jpg" in index.update(photos, retain_days=0).problems[0]
    stray.unlink()
    index.update(photos)
    kept = pq.read_table(list(location.glob("*.parquet")), columns=["thumbnail"])
    assert thumbnail not in kept["thumbnail"].to_pylist()
    for opened in (
        ImageIndex(engine, location, version=first),
        ImageIndex(engine, location, version=99),
    ):
        with pytest.raises(CbirError, match="retention"):
            opened.search(blobs(3))
    with pytest.raises(CbirError, match="retention"):
        Searcher(location, version=first).search(blobs(3))
    version = index.version
    index.update(photos)
    assert index.version == version


def test_many_small_commits_are_compacted(index, location, photos, monkeypatch):
    monkeypatch.setattr(upkeep, "SPARE_FILES", 2)
    index.update(photos, chunk_size=4)
    assert len(DeltaTable(location).file_uris()) == 1
    assert stored(location) == expected(photos)


@pytest.mark.contract
def test_a_dataframe_adds_and_updates_by_content(engine, location):
    def frame(rows):
        if engine:
            return engine.createDataFrame(rows, "path string, content binary")
        return pd.DataFrame(rows, columns=["path", "content"])

    index = ImageIndex(engine, "default.from_frames" if engine else location)
    one, two, three = (encoded(blobs(seed)) for seed in range(3))
    first = frame(
        [("a", one), ("a", one), ("s3a://bucket/b", two), ("c.jpg", None), ("d", b"text")]
    )
    assert counts(index.update(first)) == {"added": 2, "failed": 1, "skipped": 1}
    version = index.version
    assert counts(index.update(first)) == {"unchanged": 2, "failed": 1, "skipped": 1}
    assert index.version == version
    assert counts(index.update(frame([("a", three)]))) == {"updated": 1}
    assert [hit.path for hit in index.search(frame([("q", three)]))] == ["a", "s3://bucket/b"]
    with pytest.raises(CbirError, match="different contents"):
        index.update(frame([("a", one), ("a", two)]))


def test_reading_through_spark_is_incremental_and_spares_what_it_cannot_see(
    spark, index, location, photos
):
    photos = photos.rename(photos.with_name("photos [2024]"))
    save(blobs(50), photos / "_DSC1.JPG")
    index.update(photos)
    for file in photos.glob("[5-9].jpg"):
        spoil_unnoticed(file)
    before = stored(location)
    changed = [
        save(blobs(60 + number), photos / name)
        for number, name in enumerate(["0.jpg", "sub/é 100% it's.jpg"])
    ]
    (photos / "1.jpg").unlink()
    del before[str(photos / "1.jpg")]
    assert counts(index.update(photos, read_with_spark=True)) == {
        "unchanged": 8,
        "added": 1,
        "updated": 1,
        "removed": 1,
    }
    assert stored(location) == before | expected(changed[0]) | expected(changed[1])
