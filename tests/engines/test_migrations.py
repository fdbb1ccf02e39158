"""The indexes that earlier releases wrote, read, upgraded and grown."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from pictures import blobs, save
from released import FOLDER, GOLDEN, SOURCE, assert_answers, contents
from tables import expected, stored

from cbir_spark import ImageIndex, Searcher
from cbir_spark.engines.embedded.writer import ArrowWriter
from cbir_spark.engines.spark.writer import SparkWriter
from cbir_spark.features.region_statistics import PACKING
from cbir_spark.table import migrations, schema


@pytest.fixture
def location(tmp_path):
    # With new times, since Spark takes a commit's age from its file.
    return shutil.copytree(FOLDER / "index", tmp_path / "index", copy_function=shutil.copy)


@pytest.mark.parametrize("is_remote", [False, True], ids=["from its files", "through Delta"])
def test_it_answers_untouched_at_every_version(spark, index, location, is_remote, use_delta):
    if is_remote:
        use_delta()
    before = contents(location)
    for method in ("regions", "mvv", "correlogram"):
        assert_answers(index, GOLDEN["methods"][method], method=method)
    assert_answers(ImageIndex(spark, location, version=1), GOLDEN["versions"]["1"])
    status = index.status()
    assert (status.format, status.indexed, status.failed, status.outdated) == (1, 6, 1, 0)
    assert [row.path for row in index.duplicates(since=1)] == [
        f"{SOURCE}/a.jpg",
        f"{SOURCE}/later.jpg",
    ]
    score = index.score(FOLDER / "images/b.jpg").alias("score")
    scored = spark.read.format("delta").load(str(location)).select(score)
    assert scored.where("score.distance IS NOT NULL").count() == 6
    assert index.update(dry_run=True).changes.empty
    assert contents(location) == before


@pytest.mark.contract
def test_an_upgrade_needs_no_image_and_outlives_a_kill_after_each_commit(
    engine, index, location, use_delta, monkeypatch
):
    use_delta()  # Searcher reads the files.
    writer, method = (SparkWriter, "_execute") if engine else (ArrowWriter, "_commit")
    before, commit, kills = stored(location), getattr(writer, method), 0

    def commit_and_die(*arguments):
        version = DeltaTable(location).version()
        commit(*arguments)
        if DeltaTable(location).version() > version:
            raise KeyboardInterrupt

    monkeypatch.setattr(writer, method, commit_and_die)
    while Searcher(location).status().format < migrations.FORMAT:
        with pytest.raises(KeyboardInterrupt):
            index.update()
        kills += 1
        assert_answers(Searcher(location), GOLDEN["methods"]["correlogram"], method="correlogram")
        assert_answers(Searcher(location), GOLDEN["methods"]["regions"])
        assert_answers(index, GOLDEN["methods"]["regions"])
    assert (kills, index.update().problems) == (5, ())

    rows = list(stored(location).values())
    after = {row["path"]: row for row in rows}
    for path, row in before.items():
        is_suspect = path.endswith(("e.png", "broken.jpg"))
        assert after[path]["retry"] == is_suspect
        assert all(after[path][name] == row[name] for name in row.keys() - {"retry", "reason"})
        assert after[path]["correlogram_version"] == (1 if row["status"] == "indexed" else None)
    images = pa.Table.from_pylist([row for row in rows if row["share"]], schema.whole())
    arrays = schema.from_arrow(images)
    assert (arrays["packed"] == PACKING.pack(arrays)).all()
    assert_answers(index, GOLDEN["methods"]["regions"])
    functions = engine.catalog.listFunctions() if engine else []
    assert not [one for one in functions if one.name.startswith("cbir_")]
    assert index.failures()["path"].tolist() == [f"{SOURCE}/broken.jpg"]
    assert_answers(ImageIndex(engine, location, version=2), GOLDEN["versions"]["2"])


@pytest.mark.contract
def test_a_run_over_its_source_reads_only_what_may_have_been_misread(index, location, tmp_path):
    photos = shutil.copytree(FOLDER / "images", tmp_path / "photos")
    (photos / "gone.jpg").unlink()
    index.move(SOURCE, photos)
    plan, summary = index.update(photos, dry_run=True), index.update(photos).check()
    read = [str(photos / name) for name in ("broken.jpg", "e.png")]
    assert plan.changes["path"].tolist() == summary.changes["path"].tolist() == read
    assert stored(location)[read[1]] == expected(photos, ["correlogram"])[read[1]]
    assert index.update(photos).changes.empty


@pytest.mark.contract
def test_an_index_of_format_2_gains_its_causes_and_grows(engine, tmp_path, use_delta):
    use_delta()
    folder = FOLDER.with_name("format_2")
    golden = json.loads((folder / "golden.json").read_text())
    location = shutil.copytree(folder / "index", tmp_path / "second", copy_function=shutil.copy)
    index, before = ImageIndex(engine, location), stored(location)
    assert_answers(index, golden["regions"])
    assert [run["run"] for run in index.status().runs] == golden["runs"]
    failures = index.failures()
    assert list(failures["cause"]) == ["removal_held_back", "no_file", "bad_image", "bad_archive"]

    new = save(blobs(1), tmp_path / "new/a.jpg")
    assert index.update(new.parent).check().added == 1
    after = stored(location)
    assert after.pop(str(new)) == expected(new, ["keypoints"])[str(new)]
    causes = {Path(path).name: cause for path, row in after.items() if (cause := row.pop("cause"))}
    assert after == before
    assert causes == {
        "a.jpg": "removal_held_back",
        "never.jpg": "no_file",
        "broken.jpg": "bad_image",
        "cut.zip": "bad_archive",
        "empty.zip": "archive_empty",
        "sound.zip": "archive_opened",
        "notes.txt": "not_an_image",
    }
    status = Searcher(location).status()
    assert (status.format, status.archives, status.excluded) == (3, True, ["gone.jpg"])
