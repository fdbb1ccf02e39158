import doctest
import inspect
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from deltalake import write_deltalake
from pictures import blobs, photo, save
from PIL import Image
from tables import stored

import cbir_spark
from cbir_spark import CbirError, ImageIndex, Indexed, Searcher
from cbir_spark.cli import main
from cbir_spark.features.segmentation import REGIONS
from cbir_spark.methods.registry import METHODS

# tests/model has the one that needs a model.
OPTIONS = [{"method": method} for method in METHODS if method != "embedding"] + [
    {"alpha": 0.05},
    {"alpha": 0},
    {"expand": True},
    {"examples": True},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_spark_and_both_searchers_give_the_same_results(spark, built, collection, options):
    index, folder = built
    on_spark = index.search(collection / "queries", **options).to_pandas()
    pd.testing.assert_frame_equal(
        Searcher(folder).search(collection / "queries", **options).to_pandas(),
        on_spark,
        check_exact=True,
    )
    if options == {"method": "regions"}:
        pd.testing.assert_frame_equal(
            index.searcher().search(collection / "queries").to_pandas(), on_spark, check_exact=True
        )


def test_copies_on_spark_are_those_in_memory(spark, built):
    index, folder = built
    hits = list(index.search([photo("coffee"), blobs(1)], copies=True))
    assert {Path(hit.path).stem for hit in hits} == {"original", "tilted", "bordered", "grey"}
    assert hits == list(Searcher(folder).search([photo("coffee"), blobs(1)], copies=True))


@pytest.mark.contract
def test_filters_apply_before_the_top_is_taken(engine, built, collection):
    index, _ = built
    bricks = pd.DataFrame({"path": list(collection.glob("photos/brick/*"))})
    if engine:
        bricks = engine.read.format("binaryFile").load(str(collection / "photos/brick"))
    for reader in (index, index.searcher()):
        for where in ("path LIKE '%/brick/%'", bricks):
            assert [
                Path(hit.path).parent.name
                for hit in reader.search(photo("cat"), top=4, where=where)
            ] == ["brick"] * 4
    with pytest.raises(CbirError, match="filter is not valid"):
        index.search(photo(), where="colour = 3")


def test_regions_have_a_row_each_in_dataframes_and_sql(spark, built, collection):
    index, _ = built
    index.create_regions_view("default.regions_of_photos")
    assert (
        index.regions().count()
        == spark.table("default.regions_of_photos").count()
        == 81 * len(REGIONS)
    )
    path = str(collection / "photos/retina/original.jpg")
    main_colour = (
        spark.table("default.regions_of_photos")
        .where(f"path = '{path}' AND region = 'red'")
        .first()
    )
    assert main_colour.share > 0.4
    assert main_colour.hue_x_mean > 0.3


def test_the_score_column_agrees_with_search(spark, built):
    index, _ = built
    scored = index.images().withColumn("score", index.score(photo())).where("score.p_value <= 0.1")
    assert sorted(map(tuple, scored.select("path", "score.distance").collect())) == sorted(
        (hit.path, hit.distance) for hit in index.search(photo(), alpha=0.1)
    )


@pytest.mark.contract
def test_results_are_saved_with_their_version_and_overwrite_nothing(built, collection, tmp_path):
    index, folder = built
    hits = index.search(Indexed(str(collection / "photos/cat/original.jpg")), top=3)
    hits.save(tmp_path / "hits")
    for taken, overwrite in (
        (tmp_path / "hits", False),
        (folder, True),
        (collection / "photos", True),
    ):
        with pytest.raises(CbirError):
            hits.save(taken, overwrite)
    assert [row["index_version"] for row in stored(tmp_path / "hits").values()] == [
        index.version
    ] * 3
    index.search(blobs(1), copies=True).save(tmp_path / "hits", overwrite=True)
    assert stored(tmp_path / "hits") == {}


@pytest.mark.contract
def test_labels_from_folders_a_csv_and_a_table_agree(engine, built, collection, tmp_path):
    index, _ = built
    files = sorted((collection / "photos").glob("*/*"))
    labels = pd.DataFrame(
        {
            "path": [f"{file.parent.name}/{file.name}" for file in files] + ["typo.jpg"],
            "label": [file.parent.name for file in files] + ["x"],
        }
    )
    labels.to_csv(tmp_path / "labels.csv", index=False)
    table = "default.labels" if engine else tmp_path / "labels"
    if engine:
        engine.createDataFrame(labels).write.saveAsTable(table)
    else:
        write_deltalake(table, labels)
    by_folder = index.evaluate()
    assert by_folder.overall["value"][0] > 0.7
    for source in (tmp_path / "labels.csv", table):
        evaluation = index.evaluate(source)
        pd.testing.assert_frame_equal(evaluation.overall, by_folder.overall)
        assert evaluation.unmatched == ("typo.jpg",)


def test_a_mislabelled_image_is_its_labels_first_outlier(built, collection):
    index, _ = built
    labels = {str(file): file.parent.name for file in (collection / "photos").glob("*/*")}
    stray = str(collection / "photos/coffee/original.jpg")
    found = index.outliers(labels=labels | {stray: "grass"}, top=1)
    assert {row.label: row.path for row in found}["grass"] == stray
    assert found.to_html().count("<img") == 9


def test_the_commands_run_in_a_session_that_they_leave_open(spark, built, tmp_path, capsys):
    def cbir(*arguments):
        main([*map(str, arguments), "--index", str(built[1]), "--format", "json"])
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    profile = tmp_path / "profile.json"
    assert cbir("status")[0]["indexed"] == 81
    assert cbir("tune", "--generations", 2, "--profile", profile)[0]["degrees"] == 2 * 41 - 2
    assert cbir("compare", profile, "classic+expand")[0]["better"] == "A"
    assert len(cbir("evaluate", "--plot", tmp_path / "plot.png")) == 5 * (1 + 9)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert [row["rank"] for row in cbir("outliers", "--top", 2)] == [1, 2]
    query = save(photo(), tmp_path / "query.jpg")
    assert (
        len(cbir("query", query, "--profile", profile, "--output", "default.hits"))
        == spark.table("default.hits").count()
        == 10
    )


def test_the_index_command_fails_when_someone_should_look(photos, location, capsys):
    (photos / "bad.jpg").touch()
    with pytest.raises(SystemExit) as ended:
        main(
            [
                "index",
                str(photos),
                "--index",
                str(location),
                "--max-failures",
                "0",
                "--format",
                "csv",
            ]
        )
    printed = capsys.readouterr()
    assert ended.value.code == 1
    assert printed.out == "listed,added,updated,unchanged,skipped,failed,removed\n11,10,0,0,0,1,0\n"
    assert "bad.jpg (the file is empty)" in printed.err


def test_the_examples_in_the_help_run_as_written(spark, collection, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for subject in ("cat", "coffee", "rocket"):
        shutil.copytree(collection / "photos" / subject, f"photos/{subject}")
    shutil.copy("photos/cat/grey.jpg", "query.jpg")
    shutil.copy("photos/cat/tilted.jpg", "other.jpg")
    names = {name: getattr(cbir_spark, name) for name in cbir_spark.__all__} | {"spark": spark}
    quick = "search explain images regions create_regions_view score searcher failures update"
    publics = [
        ImageIndex,
        Searcher,
        Indexed,
        *(getattr(ImageIndex, name) for name in quick.split()),
    ]
    for public in publics:
        for example in doctest.DocTestParser().get_examples(inspect.getdoc(public)):
            exec(example.source, names)
    assert (len(names["hits"]), names["near"].count() > 0) == (10, True)
    assert "photos/cat/grey.jpg" in " ".join(names["copies"]["path"])


def test_a_search_by_part_is_the_same_on_both_engines_and_can_be_saved(
    spark, built, collection, tmp_path
):
    index, folder = built
    queries = [collection / "reuses", Indexed(collection / "photos/cat/detail-1.jpg")]
    hits = index.search(queries, parts=True)
    pd.testing.assert_frame_equal(
        hits.to_pandas(), Searcher(folder).search(queries, parts=True).to_pandas()
    )

    frame = spark.read.format("binaryFile").load(str(collection / "reuses"))
    originals = index.search(frame, parts=True, where="path LIKE '%/original.jpg'")
    assert [hit.path.split("/")[-2] for hit in originals] == [
        "cat",
        "coffee",
        "rocket",
        "astronaut",
    ]
    originals.save(tmp_path / "parts")
    saved = spark.read.format("delta").load(str(tmp_path / "parts"))
    assert sorted(row.outline for row in saved.collect()) == sorted(
        hit.outline for hit in originals
    )
    nothing = index.search(Image.new("RGB", (90, 90)), parts=True).to_spark()
    assert (nothing.count(), nothing.dtypes) == (0, saved.drop("index_version").dtypes)
