import csv
import io
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pandas as pd
import pytest
from pictures import blobs, photo, save, window
from PIL import Image
from servers import run
from tables import rows_of, write_index

from cbir_spark import CbirError, ImageIndex
from cbir_spark.cli import main
from cbir_spark.cli.printing import Format, print_rows


@pytest.fixture
def cbir(capsys):
    def run(*arguments):
        main([str(argument) for argument in arguments])  # Success raises no SystemExit.
        return capsys.readouterr().out

    return run


def test_any_name_comes_back_whole_from_a_csv(capsys):
    names = ["/a\rb.jpg", "/c\n.jpg", '/d,"e".jpg', "/f\r\n"]
    print_rows(pd.DataFrame({"path": names, "rank": 1}), Format.CSV)
    text = capsys.readouterr().out
    assert [row["path"] for row in csv.DictReader(io.StringIO(text, newline=""))] == names
    assert text.startswith("path,rank\n")


@pytest.mark.parametrize("name", ["page.html", "plot.png", "profile.json"])
def test_a_full_disk_leaves_the_old_file_and_is_named(collection, location, tmp_path, name):
    """The limit on a file's size stands in for the disk."""
    arguments = {
        "page.html": ["query", collection / "queries/cat.jpg", "--html"],
        "plot.png": ["evaluate", "--sample", 20, "--plot"],
        "profile.json": ["tune", "--sample", 40, "--generations", 1, "--profile"],
    }[name]
    (file := tmp_path / name).write_text("good")
    script = (
        "import resource; from cbir_spark.cli import main; from cbir_spark.files import writing\n"
        "def limited(*given, write=writing.write):\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); write(*given)\n"
        "writing.write = limited; main()"
    )
    words = [*arguments, file, "--overwrite", "--index", location]
    done = run([sys.executable, "-c", script, *words], check=False)
    assert (done.returncode, file.read_text(), os.listdir(tmp_path)) == (1, "good", [name])
    assert f"Cannot write {file}" in done.stderr
    assert "the disk is full" in done.stderr


def test_the_three_formats_hold_the_same_results(cbir, collection, location):
    command = ("query", collection / "queries/cat.jpg", "--index", location, "--top", 3, "--format")
    lines = [json.loads(line) for line in cbir(*command, "json").splitlines()]
    assert [line["rank"] for line in lines] == [1, 2, 3]
    assert [row["path"] for row in csv.DictReader(io.StringIO(cbir(*command, "csv")))] == [
        line["path"] for line in lines
    ]
    assert all(line["path"] in cbir(*command, "table") for line in lines)


def test_a_blank_query_is_flagged(location, tmp_path, capsys):
    blank = save(Image.new("RGB", (40, 40), "blue"), tmp_path / "blank.png")
    main(["query", str(blank), "--index", str(location), "--copies"])
    printed = capsys.readouterr()
    assert (printed.out, "little content" in printed.err) == ("", True)


def test_work_on_a_local_index_loads_no_spark(collection, location, tmp_path):
    commands = [
        ["query", str(collection / "queries")],
        ["duplicates", "--html", "groups.html"],
        ["compare", "regions", "mvv"],
        ["tune", "--generations", "1"],
        *([name] for name in ("status", "outliers", "evaluate")),
    ]
    script = (
        "import sys, cbir_spark.cli as cli\n"
        f"for command in {commands}: cli.main([*command, '--index', {str(location)!r}])\n"
        "assert 'pyspark' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "groups.html").read_text().count("<img") >= 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("index missing --index new", "does not exist"),
        ("query good.jpg --index missing", "no index at"),
        ("status --index missing", "no index at"),
        ("query missing.jpg --index INDEX", "does not exist"),
        ("query bad.jpg --index INDEX --engine spark", "HTML"),
        ("query good.jpg --index INDEX --alpha 5", "between 0 and 1"),
        ("query good.jpg --index INDEX --alpha -0.1", "between 0 and 1"),
        ("query good.jpg --index INDEX --html good.jpg", "wrong ending"),
        ("query good.jpg --index INDEX --version 99", "does not exist"),
        ("query good.jpg --index INDEX --engine local --where hash(path)>1", "--engine spark"),
        ("query good.jpg --index INDEX --profile bad.jpg", "not a profile"),
        ("evaluate --index INDEX --labels missing.csv", "Cannot read missing.csv"),
        ("evaluate --index INDEX --labels main.photos.labels --engine local", "--engine spark"),
        ("duplicates --index INDEX --engine local --output main.photos.out", "--engine spark"),
        ("duplicates --index INDEX --since 99", "does not exist"),
        ("compare regions magic --index INDEX", "no method"),
        ("explain good.jpg bad.jpg", "HTML"),
        ("demo --folder .", "other files"),
        (
            "index good.jpg --index new --engine spark",
            "Spark needs Java" if find_spec("pyspark") else "cbir-spark[spark]",
        ),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_exit(
    arguments, message, location, tmp_path, monkeypatch, capsys
):
    save(blobs(1), tmp_path / "good.jpg")
    (tmp_path / "bad.jpg").write_text("<html>")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    words = arguments.replace("INDEX", str(location)).split()
    if words[-1] == "spark":  # Another test may have started one in this process.
        done = run([sys.executable, "-m", "cbir_spark", *words], cwd=tmp_path, check=False)
        code, out, err = done.returncode, done.stdout, done.stderr
    else:
        with pytest.raises(SystemExit) as ended:
            main(words)
        code, (out, err) = ended.value.code, capsys.readouterr()
    (line,) = err.splitlines()
    assert (message in line, code, out) == (True, 1, ""), line
    assert not (tmp_path / "new").exists()


def test_names_stay_text_in_a_spreadsheet_and_on_a_terminal(capsys):
    rows = pd.DataFrame({"path": ["=1+1", "@x", "a\x1b[2Jb"], "t": [-1.5, 2, 3]})
    print_rows(rows, Format.CSV)
    assert capsys.readouterr().out.splitlines()[1:3] == ["'=1+1,-1.5", "'@x,2.0"]
    print_rows(rows, Format.TABLE)
    assert "a\\x1b[2Jb" in capsys.readouterr().out


def test_a_gallery_is_self_contained_and_escapes_names(cbir, tmp_path):
    image = save(blobs(1), tmp_path / "photos" / '<script>"x.jpg')
    cbir(
        "query",
        image,
        "--index",
        write_index(tmp_path / "index", rows_of(image)),
        "--html",
        tmp_path / "g.html",
    )
    page = (tmp_path / "g.html").read_text()
    assert "<script>" not in page
    assert page.count('src="data:image/jpeg') == page.count("src=") == 2


def test_only_a_page_of_our_own_is_replaced_unasked(cbir, collection, location, tmp_path, capsys):
    page, image = tmp_path / "index.html", collection / "queries/cat.jpg"
    for command in (("query", image, "--index", location), ("explain", image, image)):
        page.write_text("<!doctype html>\n<p>Someone's work")
        with pytest.raises(SystemExit):
            cbir(*command, "--html", page)
        assert ("--overwrite" in capsys.readouterr().err, "work" in page.read_text()) == (
            True,
            True,
        )
        cbir(*command, "--html", page, "--overwrite")
        cbir(*command, "--html", page)
        assert "<img" in page.read_text()


def test_a_spark_that_is_too_old_is_named():
    with pytest.raises(CbirError, match=r"Spark 3\.4\.1-amzn-2: use Spark 3\.5"):
        ImageIndex(SimpleNamespace(version="3.4.1-amzn-2"), "index")


def test_a_notebook_gallery_stays_well_under_ten_megabytes(searcher, collection):
    hits = searcher.search(collection / "photos", top=81)
    assert len(hits) == 81 * 81
    assert len(hits._repr_html_()) < 5e6
    assert "of 6,561 images" in hits._repr_html_()


def test_explain_gives_tests_a_sentence_and_the_alignment(cbir, tmp_path):
    whole, other = (
        save(photo("coffee"), tmp_path / "a.jpg"),
        save(photo("rocket"), tmp_path / "c.jpg"),
    )
    part = save(window(photo("coffee"), 0.25, 0, 1, 1), tmp_path / "b.jpg")
    found = json.loads(
        cbir("explain", whole, part, "--format", "json", "--html", tmp_path / "e.html")
    )
    assert found["copy"]["alignment"][0][2] == pytest.approx(-100, abs=2)
    assert found["sentence"].startswith("Both have much red")
    assert {"region", "channel", "f_ratio", "welch_t"} < found["tests"][0].keys()
    assert "<polygon" in (tmp_path / "e.html").read_text()
    assert "Neither is a copy" in cbir("explain", whole, other)
