"""Excluded images leave the table's files at once. Other rows keep the retention."""

import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pictures import blobs, save
from tables import paths_in_files, stored

from cbir_spark import CbirError, ImageIndex, Searcher
from cbir_spark.api import searches
from cbir_spark.table import folder


@pytest.fixture
def private(index, photos):
    """An image that came in version 2, after the others."""
    index.update(photos)
    file = save(blobs(50), photos / "private/a.jpg")
    index.update(photos)
    return str(file)


@pytest.mark.contract
def test_an_excluded_image_is_in_no_file_when_the_command_returns(
    index, location, photos, private, said
):
    (photos / "0.jpg").unlink()
    index.update(photos)
    stray = shutil.copy(photos / "1.jpg", location)
    (location / "part-00000-killed-c000.snappy.parquet").write_bytes(b"PAR1 half of a file")
    assert index.update(photos, exclude="private").check().removed == 1
    assert said[-1].endswith("so versions 2 to 4 have gone")
    assert private not in paths_in_files(location)
    assert len(Searcher(location, version=1).search(blobs(1))) == 10
    with pytest.raises(CbirError, match="held excluded images"):
        Searcher(location, version=3).search(blobs(1))
    version = index.version
    index.update(photos)
    assert (index.version, len(stored(location)), os.path.exists(stray)) == (version, 9, True)


def test_an_exclusion_that_names_no_image_costs_no_version(index, location, photos, private):
    (photos / "notes.txt").write_text("No image")
    index.update(photos)
    index.drop(private)
    index.update(exclude=["*.txt", "typo"]).check()
    assert len(Searcher(location, version=2).search(blobs(1), top=20)) == 11


def test_it_goes_too_if_it_was_dropped_or_moved_before(index, location, photos, private, tmp_path):
    moved = photos.rename(tmp_path / "moved")
    index.move(photos, moved)
    index.drop(moved / "private")
    index.update(exclude=moved / "private").check()
    assert not any("private" in path for path in paths_in_files(location))


def test_the_next_run_finishes_for_one_that_was_killed(
    index, location, photos, private, monkeypatch
):
    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folder, "delete", die)
        index.update(photos, exclude="private")
    assert private in paths_in_files(location)
    index.update(photos).check()
    assert private not in paths_in_files(location)


def test_a_removal_that_was_held_back_is_erased_once_it_is_confirmed(index, location, photos):
    index.update(photos)
    assert "none was removed" in index.update(photos, exclude="[0-7].jpg").problems[0]
    index.update(photos, allow_mass_removal=True).check()
    assert len(paths_in_files(location)) == 2


@pytest.mark.contract
def test_a_query_that_runs_meanwhile_still_answers(engine, index, location, photos, monkeypatch):
    ImageIndex.local(location).update(photos)
    earlier, rank, waiting = index.search(blobs(1)), searches.rank, ["3.jpg"]

    def rank_after_an_exclusion(*arguments):
        if waiting:
            ImageIndex.local(location).update(exclude=waiting.pop())
        return rank(*arguments)

    monkeypatch.setattr(searches, "rank", rank_after_an_exclusion)
    hits = ImageIndex(engine, location).search(iter([blobs(1)]), method="mvv")
    assert next(iter(hits)).path == str(photos / "1.jpg")
    for result in (hits, earlier):
        assert result.to_html().count("<img") == 1 + 9


def thumbnails_in_files(location):
    return set(pq.read_table(list(location.glob("*.parquet")))["thumbnail"].to_pylist())


def test_an_exclusion_that_comes_again_erases_again(index, location, photos, private, said):
    index.update(photos, exclude="private")
    index.update(photos, unexclude="private")
    index.drop(private)
    index.update(photos, exclude="private")
    assert private not in paths_in_files(location)


@pytest.mark.parametrize("in_one_run", [True, False])
def test_a_picture_that_is_moved_under_an_exclusion_goes(index, location, photos, in_one_run):
    index.update(photos)
    thumbnail = stored(location)[str(photos / "0.jpg")]["thumbnail"]
    (photos / "private").mkdir()
    (photos / "0.jpg").rename(photos / "private/0.jpg")
    if not in_one_run:
        save(blobs(60), photos / "0.jpg")  # Such as the same with a face hidden.
        index.update(photos)
    index.update(photos, exclude="private").check()
    assert thumbnail not in thumbnails_in_files(location)


def test_among_files_of_one_size_and_time_a_deletion_keeps_the_retention(index, location, tmp_path):
    folder = tmp_path / "scans"
    for number, name in enumerate(["0", "1", "2", "3", "private/4"]):
        os.utime(save(blobs(number), folder / f"{name}.bmp"), (1e9, 1e9))
    index.update(folder, exclude="private")
    before = {Path(path).stem: row["thumbnail"] for path, row in stored(location).items()}
    (folder / "0.bmp").unlink()
    index.update(folder).check()
    assert before["0"] in thumbnails_in_files(location)
    (folder / "1.bmp").rename(folder / "private/1.bmp")
    index.update(folder).check()
    assert before["1"] not in thumbnails_in_files(location)


def test_only_the_versions_that_went_are_named(index, location, photos, private, said):
    index.drop(private)
    index.update(save(blobs(60), photos / "new.jpg"))
    index.update(photos)
    index.update(photos, exclude="private")
    assert said[-1].endswith("so versions 2, 5 to 6 have gone")
    assert len(Searcher(location, version=4).search(blobs(1), top=20)) == 11
