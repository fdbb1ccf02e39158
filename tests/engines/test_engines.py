"""Each engine gives the same rows for every command, and continues the other's table."""

import shutil
from functools import partial
from pathlib import Path

import pytest
from pictures import blobs, save
from released import FOLDER
from turns import take_turns

from cbir_spark import ImageIndex, Indexed
from cbir_spark.cli import main
from cbir_spark.engines.choice import engine_for
from cbir_spark.engines.spark import engine as spark_engine
from cbir_spark.errors import IndexBusyError
from cbir_spark.table.history import Command
from cbir_spark.table.location import Location


@pytest.fixture
def on_both(spark, capsys):
    def run(*arguments):
        printed = []
        for engine in ("local", "spark"):
            main([*map(str, arguments), "--format", "json", "--engine", engine])
            printed.append(capsys.readouterr().out)
        assert printed[0] == printed[1]
        return printed[0].splitlines()

    return run


@pytest.mark.parametrize(
    "command",
    [
        "duplicates --prefer grey.jpg",
        "duplicates --since 1",
        "outliers",
        "outliers --labels folder --top 2",
        "evaluate --expand",
        "compare mvv regions --sample 60",
        "tune --generations 2 --overwrite",
    ],
)
def test_a_command_prints_the_same(on_both, built_at, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(on_both(*command.split(), "--index", built_at)) >= 5


def test_the_engines_take_turns_at_a_table(spark, tmp_path, monkeypatch):
    def put(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)

    def delete(name):
        (tmp_path / name).unlink()

    for place in take_turns(spark, tmp_path, put, delete, tmp_path, monkeypatch):
        names = {file.name.strip(".").removesuffix(".crc") for file in Path(place).glob("*part-*")}
        assert len(names) == 1  # The others have been vacuumed, with their checksums.


@pytest.mark.parametrize("holder", ["spark", "local"])
def test_a_second_writer_is_refused_across_engines(spark, location, photos, holder):
    ImageIndex.local(location).update(photos)
    first, second = (spark, None) if holder == "spark" else (None, spark)
    table = engine_for(first).table(Location.parse(location))
    with table.writing(None, Command.INDEX), pytest.raises(IndexBusyError):
        ImageIndex(second, location).drop(photos)


def test_through_delta_the_answers_are_those_from_the_tables_files(
    spark, built, collection, use_delta
):
    """Delta reads every table that is not in a local folder."""
    queries = [collection / "queries", Indexed(collection / "photos/cat/grey.jpg")]
    some = [collection / f"photos/cat/detail-{number}.jpg" for number in range(1, 8)]
    searches = [{"expand": True}, {"copies": True}, {"where": some}, {"where": "width > 400"}]
    wanted = [built[0].search(queries, **options).to_html() for options in searches]
    use_delta()
    index = ImageIndex(spark, built[1])
    assert [index.search(queries, **options).to_html() for options in searches] == wanted


def test_odd_names_are_found_by_literals(spark, tmp_path, use_delta, monkeypatch):
    names = ["it's", "a\\b", "${x}", "%20 [1]", "\\u0041", "é😀", "line\nbreak", *"abcdefgh"]
    for number, name in enumerate(names):
        save(blobs(number), tmp_path / "photos" / f"{name}.jpg")
    location = tmp_path / "[index] {1}"
    ImageIndex.local(location).update(tmp_path / "photos")
    queries = [Indexed(tmp_path / "photos" / f"{name}.jpg") for name in names]
    as_large = partial(monkeypatch.setattr, spark_engine, "MOST_BYTES_ON_DRIVER", -1)
    for change in (lambda: None, as_large, use_delta):
        change()
        hits = ImageIndex(spark, location).search(queries, top=1)
        assert [hit.path for hit in hits] == [str(query.path) for query in queries]
        assert hits.to_html().count("<img") == 2 * len(names)


def test_the_status_is_the_same_after_failures_and_changes(on_both, location, photos):
    index = ImageIndex.local(location)
    (photos / "empty.jpg").touch()
    (photos / "notes.txt").write_text("No image")
    index.update(photos, exclude="9.jpg", retain_days=3)
    save(blobs(20), photos / "1.jpg")
    (photos / "2.jpg").unlink()
    index.update(photos)
    assert '"deleted": 1' in on_both("status", "--index", location)[0]
    assert len(on_both("status", "--failures", "--index", location)) == 1


def test_a_released_index_gives_the_same(on_both, tmp_path):
    location = shutil.copytree(FOLDER / "index", tmp_path / "index", copy_function=shutil.copy)
    for command in (["status"], ["duplicates"], ["query", FOLDER / "images/a.jpg", "--copies"]):
        assert on_both(*command, "--index", location)
