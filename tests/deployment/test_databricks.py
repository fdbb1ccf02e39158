import json
import re
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pytest
import yaml
from databricks.bundles.jobs import Job
from deltalake import DeltaTable, write_deltalake
from pictures import photo, save
from servers import ROOT, connect_server, run
from tables import rows_of, write_index

from cbir_spark.methods import profile

INDEX = "default.photo_index"


@pytest.fixture(scope="module")
def server_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("connect")


@pytest.fixture(scope="module")
def remote(server_folder):
    with connect_server(server_folder) as address:
        yield address


@pytest.fixture(scope="module")
def table(server_folder):
    """Not through a client, which would leave this process's later Sparks set up for Connect."""
    warehouse = server_folder / "warehouse"
    return lambda name: DeltaTable(warehouse / name).to_pyarrow_dataset().to_table().to_pandas()


@pytest.fixture(scope="module")
def serverless(remote):
    def cells(notebook, check=True, **widgets):
        values = json.dumps({name: str(value) for name, value in widgets.items()})
        done = run(
            [sys.executable, Path(__file__).with_name("serverless.py"), remote, values, notebook],
            check=check,
        )
        return (
            [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
            if check
            else done
        )

    return cells


@pytest.fixture(scope="module")
def quick_start(serverless, collection):
    """What the quick start shows. It also builds the index that the other tests read."""
    return serverless(
        "notebooks/quick_start.py",
        source=collection / "photos",
        index=INDEX,
        query=collection / "queries/cat.jpg",
    )


@pytest.fixture(scope="module")
def bundled_job():
    bundle = yaml.safe_load((ROOT / "conf/databricks.yml").read_text())
    assert set(re.findall(r"\$\{var\.(\w+)}", str(bundle))) == set(bundle["variables"])
    return bundle["resources"]["jobs"]["reindex"]


def test_the_quick_start_indexes_searches_and_explains(quick_start):
    summary, hits, _, explanation, resident, _ = quick_start
    assert "added=81" in summary["text"]
    assert "photos/cat/" in hits["text"]
    assert min(hits["images"], explanation["images"]) > 2
    assert resident["images"] == 13


def test_the_cleaning_notebook_gives_the_reason_for_each_image_left_out(
    serverless, table, collection, tmp_path
):
    folder = shutil.copytree(collection / "photos", tmp_path.resolve() / "photos")
    shutil.copy(folder / "grass/detail-1.jpg", folder / "coffee/stray.jpg")
    shutil.copy(folder / "brick/original.jpg", folder / "brick/original copy.jpg")
    save(photo("camera").point(lambda level: level // 6), folder / "cat/dark.jpg")
    (folder / "cat/empty.jpg").touch()
    notebook, index = (
        "notebooks/clean_duplicates.py",
        write_index(tmp_path / "index", rows_of(folder)),
    )

    def left_out(output, **widgets):
        serverless(notebook, index=index, output=f"default.{output}", labels="folder", **widgets)
        kept, rest = table(output), table(f"{output}_left_out")
        assert set(kept["path"]) == set(map(str, folder.glob("*/*"))) - set(rest["path"])
        return set(zip(rest["path"].str[len(f"{folder}/") :], rest["reason"], strict=True))

    unreviewed = left_out("clean", source=folder, folder=tmp_path / "clean")
    assert len(list(tmp_path.glob("clean/*/*.jpg"))) == len(table("clean"))
    assert {reason for _, reason in unreviewed} == {"duplicate", "unreadable"}
    assert ("brick/original copy.jpg", "duplicate") in unreviewed
    (tmp_path / "splits.csv").write_text("path,split\ncat/grey.jpg,train\ncat/tilted.jpg,test\n")
    assert left_out("strict", leave_out="all", splits=tmp_path / "splits.csv") == {
        ("cat/grey.jpg", "leak"),
        ("brick/original copy.jpg", "duplicate"),
        ("cat/dark.jpg", "dark"),
        ("cat/empty.jpg", "unreadable"),
        ("coffee/stray.jpg", "label_doubtful"),
    }

    keeps = {
        "brick/original copy": True,
        "cat/dark": True,
        "cat/tilted": True,
        "rocket/grey": False,
    }
    decisions, page = tmp_path / "keep.csv", tmp_path / "page.html"
    lines = (f"{folder}/{name}.jpg,{keep}\n" for name, keep in keeps.items())
    decisions.write_text("path,keep\n" + "".join(lines))
    reviewed = dict(left_out("reviewed", rule="best", decisions=decisions, page=page))
    assert [reviewed.get(f"{name}.jpg") for name in keeps] == [None, None, "copy", "review"]
    assert "Findings and duplicate groups" in page.read_text()


def test_the_listings_notebook_finds_the_catalogues_photo_in_a_crop(
    serverless, table, collection, tmp_path
):
    own = save(photo("motorcycle"), tmp_path / "own.jpg")
    listings = {"path": [str(collection / "reuses/crop.jpg"), str(own)], "seller": ["A-17", "B-2"]}
    write_deltalake(tmp_path / "listings", pa.table(listings))
    _, matches, best = serverless(
        "notebooks/check_listings.py",
        catalogue=collection / "photos/astronaut",
        index="default.catalogue",
        listings=f"delta.`{tmp_path}/listings`",
        output="default.reused",
    )
    assert matches["images"] >= 2
    assert ("A-17" in best["text"], "B-2" in best["text"]) == (True, False)
    assert str(collection / "photos/astronaut/original.jpg") in set(table("reused")["path"])


def test_the_tuning_notebook_writes_a_profile(serverless, quick_start, tmp_path):
    shown = serverless("notebooks/evaluate_and_tune.py", index=INDEX, profile=tmp_path / "p.json")
    assert [cell["type"] for cell in shown] == ["DataFrame", "Figure", "DataFrame", "DataFrame"]
    assert profile.load(tmp_path / "p.json")


def test_a_problem_in_the_update_fails_the_quick_start(serverless, tmp_path):
    for number in range(8):
        (tmp_path / f"{number}.jpg").touch()
    done = serverless("notebooks/quick_start.py", check=False, source=tmp_path, index="default.bad")
    assert "CbirError: 8 of the 8 images read failed" in done.stderr


def test_no_result_is_an_empty_frame_or_page(serverless, quick_start, collection, tmp_path):
    (tmp_path / "empty.py").write_text(
        f"""
from pyspark.sql.functions import col
from cbir_spark import ImageIndex
index, query = ImageIndex(spark, {INDEX!r}), {str(collection / "queries/cat.jpg")!r}
index.update(features="keypoints")
results = [
    index.search(query, alpha=0),
    index.search(query, where=[], copies=True),
    index.search(query, where=index.images().limit(0)),
    index.search(query, where=col("width") < 0),
    index.search(query, parts=True, where="width < 0"),
    index.audit(labels="folder", where="width < 0"),
    index.duplicates(since=index.version),
]
results[-1].save("default.no_groups")
[(result.to_spark().count(), "</html>" in result.to_html()) for result in results]
"""
    )
    assert serverless(tmp_path / "empty.py")[-1]["text"] == repr([(0, True)] * 7)


def test_the_client_does_refuse(serverless, tmp_path):
    (tmp_path / "caches.py").write_text("spark.range(1).cache()")
    assert "NotOnServerless" in serverless(tmp_path / "caches.py", check=False).stderr


def test_the_bundles_job_is_valid(bundled_job):
    job = Job.from_dict(bundled_job)
    assert job.max_concurrent_runs == 1
    (task,) = job.tasks
    assert job.schedule and task.max_retries and task.email_notifications.on_failure
    assert task.notification_settings.alert_on_last_attempt is False


def test_the_bundles_task_runs_and_ends_without_an_exit(
    bundled_job, serverless, quick_start, collection, tmp_path
):
    task = bundled_job["tasks"][0]["python_wheel_task"]
    values = {"${var.source}": str(collection / "queries"), "${var.index}": "default.nightly"}
    (tmp_path / "task.py").write_text(
        "import sys\nfrom importlib.metadata import distribution\n"
        "sys.argv[1:] = "
        f"{[values.get(word, word) for word in task['parameters']] + ['--read-with-spark']}\n"
        f"distribution({task['package_name']!r}).entry_points[{task['entry_point']!r}].load()()\n"
        "spark.table('default.nightly').count()"
    )
    assert serverless(tmp_path / "task.py")[-1]["text"] == "3"


def test_the_command_line_reaches_a_connect_server(remote, quick_start, collection):
    command = ["cbir", "query", collection / "photos/cat/tilted.jpg", "--index", INDEX, "--copies"]
    assert "cat/original.jpg" in run(command, SPARK_REMOTE=remote).stdout
