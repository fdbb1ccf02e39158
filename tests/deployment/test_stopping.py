"""A command that cannot go on says so in one line."""

import os
import signal
import sys
import time

import pytest
from pictures import blobs, save
from servers import descendants, process, run, wait_until


@pytest.mark.parametrize(
    ("engine", "moment"),
    [("spark", "Starting Spark"), ("spark", "committed"), ("local", "committed")],
)
def test_ctrl_c_gets_one_line(tmp_path, engine, moment):
    for number in range(400):
        save(blobs(number), tmp_path / f"photos/{number}.jpg")
    # A test runner in the background passes on that Ctrl-C is to be ignored.
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from cbir_spark.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "index", "photos", "--index", "i", "--chunk-size", 2]
    log, child = tmp_path / "log", "java" if engine == "spark" else "loky"
    with process([*command, "--engine", engine], log, cwd=tmp_path) as job:
        wait_until(lambda: moment in log.read_text() and descendants(job.pid, child), moment)
        time.sleep(0.5)
        os.killpg(job.pid, signal.SIGINT)  # As a terminal does.
        assert job.wait(60) == 130
    *progress, last = log.read_text().splitlines()
    assert last.startswith("cbir: Interrupted")
    assert {line.split()[0] for line in progress} <= {"Starting", "Listing", "Read"}


def test_a_spark_without_delta_gets_one_line(tmp_path):
    save(blobs(1), tmp_path / "a.jpg")
    script = """
import contextlib, sys
from pyspark.sql import SparkSession
from cbir_spark.cli import main
for settings in ({}, {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}):
    spark = SparkSession.builder.config(map={"spark.ui.enabled": "false"} | settings).getOrCreate()
    with contextlib.suppress(SystemExit), contextlib.redirect_stderr(sys.stdout):
        main(["index", "a.jpg", "--index", "index", "--engine", "spark"])
    spark.stop()
"""
    lines = run([sys.executable, "-c", script], cwd=tmp_path).stdout.splitlines()
    assert [line.split(":")[1] for line in lines] == [" This Spark has no Delta Lake"] * 2
