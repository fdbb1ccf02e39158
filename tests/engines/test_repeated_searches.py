"""What makes a search or a run quick must not change its outcome."""

import shutil
import time

import pandas as pd
import pytest
from pictures import blobs, encoded, save

from cbir_spark import ImageIndex, Searcher
from cbir_spark.engines import pool
from cbir_spark.engines.choice import engine_for
from cbir_spark.engines.embedded import collection as in_memory
from cbir_spark.engines.spark import caching
from cbir_spark.table.location import Location


def test_spark_caches_from_the_second_scan_and_follows_new_versions(
    spark, location, photos, use_delta, monkeypatch
):
    ImageIndex.local(location).update(photos)
    use_delta()
    # Only a local table has a log that can be looked into.
    monkeypatch.setattr("cbir_spark.engines.snapshot.Snapshot.is_latest", lambda self: False)
    index, query = ImageIndex(spark, location), blobs(20)
    first = index.search(query).to_pandas()
    frames = index._view.collection._cache._frames
    (frame,) = (one for columns, one in frames.items() if "packed" in columns)
    assert not frame.storageLevel.useDisk
    pd.testing.assert_frame_equal(index.search(query).to_pandas(), first)
    assert frame.storageLevel.useDisk
    monkeypatch.setattr(caching, "_IDLE_SECONDS", 0.1)
    pd.testing.assert_frame_equal(index.search(query).to_pandas(), first)
    for _ in range(100):
        time.sleep(0.1 * frame.storageLevel.useDisk)
    assert not frame.storageLevel.useDisk

    save(query, photos / "3.jpg")
    ImageIndex.local(location).update(photos)
    assert next(iter(index.search(query))).path == str(photos / "3.jpg")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.05},
        {"copies": True},
        {"method": "instances", "top": 3},
        {"method": "instances", "where": "width > 300"},
        {"parts": True, "where": "width > 300"},
    ],
)
def test_threads_and_batches_give_the_rows_of_one_pass(built_at, collection, options, monkeypatch):
    queries = [collection / "queries", collection / "reuses"]
    wanted = Searcher(built_at).search(queries, **options).to_pandas()
    assert len(wanted)
    monkeypatch.setattr(in_memory, "count_threads", lambda: 5)
    for name, size in {"_WORTH_A_THREAD": 7, "_LARGE_AT_ONCE": 4, "_FEW": 10}.items():
        monkeypatch.setattr(in_memory, name, size)
    pd.testing.assert_frame_equal(Searcher(built_at).search(queries, **options).to_pandas(), wanted)


@pytest.mark.contract
@pytest.mark.parametrize("repeats", [1, 30])
def test_the_sample_is_the_lowest_hashes_however_many_files_are_identical(
    engine, location, photos, repeats, use_delta
):
    contents = [
        path.read_bytes() + bytes(extra) for path in photos.iterdir() for extra in range(15)
    ]
    contents = contents[: 150 // repeats] * repeats * 3
    frame = pd.DataFrame({"path": list(map(str, range(len(contents)))), "content": contents})
    ImageIndex.local(location).update(frame)
    use_delta()
    images = engine_for(engine).images(Location.parse(location), None)
    lowest = sorted(set(images.rows(["content_hash"])["content_hash"]))[:5]
    assert images.sample(["packed"], 5)["content_hash"].tolist() == lowest


def test_workers_start_early_only_when_a_file_is_newer_than_the_table(index, photos, monkeypatch):
    started = []
    monkeypatch.setattr(pool, "start_workers", started.append)
    index.update(photos)
    assert len(started) == 1
    index.update(photos)
    save(blobs(20), photos / "3.jpg")
    index.update(photos, dry_run=True)
    assert len(started) == 1
    assert index.update(photos).updated == 1
    assert len(started) == 2
    started[0]()  # The rehearsal itself must not fail.


def test_a_few_changes_among_many_rows_leave_the_others_as_they_were(tmp_path, photos):
    small = [path.read_bytes() for path in sorted(photos.iterdir())]
    frame = pd.DataFrame({"path": [f"{n:03}" for n in range(300)], "content": small * 30})
    changed = ImageIndex.local(tmp_path / "changed")
    changed.update(frame)
    frame.loc[[0, 150, 151, 299], "content"] = small[5]
    assert changed.update(frame).updated == 4
    changed.drop("100")
    ImageIndex.local(tmp_path / "fresh").update(frame.drop(100))
    both = (engine_for(None).table(Location.parse(tmp_path / one)) for one in ("changed", "fresh"))
    one, other = (table.snapshot().read(["path", "packed", "mean", "thumbnail"]) for table in both)
    assert one.equals(other.sort_by("path"))


def test_an_index_built_again_in_its_place_is_not_answered_from_the_cache(
    spark, location, photos, use_delta
):
    use_delta()
    index, query = ImageIndex(spark, location), blobs(20)
    ImageIndex.local(location).update(photos)
    for _ in range(2):
        index.search(query)
    version = index._view.snapshot.version
    shutil.rmtree(location)
    save(query, photos / "new.jpg")
    ImageIndex(spark, location).update(photos)
    assert next(iter(index.search(query))).path == str(photos / "new.jpg")
    assert index._view.snapshot.version == version


def test_an_index_opened_at_a_version_describes_that_version(index, location, photos):
    index.update(photos)
    earlier, before = ImageIndex.local(location, version=index.version), index.status().failed
    (photos / "cut.jpg").write_bytes(encoded(blobs(1), "JPEG")[:300])
    index.update(photos)
    assert (earlier.status().failed, len(earlier.failures())) == (before, before)
    assert index.status().failed == before + 1


def test_the_changes_are_in_the_order_of_their_paths(index, tmp_path):
    files = [save(blobs(1), tmp_path / "set" / name) for name in ("a.jpg", "m/a.jpg", "z.jpg")]
    assert index.update(tmp_path / "set").changes["path"].tolist() == list(map(str, files))
