"""Re-indexing under faults, too long for CI. It exits with an error if a table comes out wrong.

    python benchmarks/faults.py DATA [kills] [races] [outage] [latency] [throttling]
        [--engine local|spark|both]

`kills` needs nothing more. The others need SeaweedFS's `weed` on the PATH. With `both`, each
engine in turn is killed and the other finishes its work, and the two race against each other.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from random import Random

import datasets
import psutil
import pyspark
from figures import print_table

from cbir_spark import ImageIndex
from cbir_spark.engines.spark.session import start_local

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
import servers
from s3_proxy import Throttle, proxy
from tables import expected, stored

SCENARIOS = ("kills", "races", "outage", "latency", "throttling")


def churn(photos, pool, rng):
    for file in rng.sample(sorted(photos.iterdir()), 20):
        file.unlink()
    for _ in range(160):
        shutil.copy(rng.choice(pool), photos / f"{rng.randrange(600)}.jpg")


def killed_run(photos, index, log, victim, rng):
    """Kill part of a run, a random while after a random commit. Returns its exit code."""
    master = "local-cluster[2,1,3072]" if victim == "executor" else "local[2]"
    command = ["spark-submit", "--master", master, "--properties-file", "conf/spark.properties"]
    command += ["--conf=spark.ui.enabled=false", "--conf=spark.sql.shuffle.partitions=2"]
    command += ["jobs/index.py", photos, "--index", index, "--chunk-size", 40]
    if is_embedded := victim in ("process", "worker"):
        command = [
            "cbir",
            "index",
            photos,
            "--index",
            index,
            "--chunk-size",
            4,
            "--engine",
            "local",
        ]
        command += ["--retain-days", 0]  # So that a kill may meet compaction and VACUUM.
    cluster = {
        "SPARK_HOME": pyspark.__path__[0],
        "SPARK_SCALA_VERSION": "2.13",
        "PYSPARK_PYTHON": sys.executable,
    }
    commits = rng.randint(victim in ("executor", "worker"), 25 if is_embedded else 2)
    with servers.process(command, log, **cluster) as job:
        servers.wait_until(lambda: "Listing" in log.read_text(), "the run to begin")
        servers.wait_until(lambda: log.read_text().count("committed") >= commits, "a commit")
        time.sleep(rng.uniform(0, 0.2 if is_embedded else 2 if commits else 8))
        assert job.poll() is None, log.read_text()
        children = psutil.Process(job.pid).children(recursive=True)
        if helper := {"executor": "CoarseGrainedExecutorBackend", "worker": "popen_loky"}.get(
            victim
        ):
            rng.choice(servers.descendants(job.pid, helper)).kill()
        else:
            job.send_signal(signal.SIGKILL)
        code = job.wait()
    psutil.wait_procs(children, 30)  # Under spark-submit, one of them holds the lock.
    return code


def kills(pool, scratch, count, engines):
    """Each round changes the source, kills a run, and runs again."""
    photos, index, rng = scratch / "photos", scratch / "killed", Random(0)
    photos.mkdir()
    for number, file in enumerate(rng.sample(pool, 300)):
        shutil.copy(file, photos / f"{number}.jpg")
    spark = start_local({}) if "spark" in engines else None

    def play(number):
        churn(photos, pool, rng)
        killed, next_one = engines[number % 2], engines[1 - number % 2]
        victims = ("driver", "executor") if killed == "spark" else ("process", "worker")
        victim = victims[number % 8 >= 6]
        code = killed_run(photos, index, scratch / "log", victim, rng)
        rerun = ImageIndex(spark if next_one == "spark" else None, index, progress=len)
        left = rerun.update(photos).check()
        assert stored(index) == expected(photos), f"round {number}"
        return f"{killed}: {victim}", code, left.added + left.updated

    print_table(["Killed", "Exit code", "Files left to the next run"], map(play, range(count)))
    yield f"{count} kills, each followed by a run"


def cbir_index(source, location, *options, **variables):
    command = ["cbir", "index", source, "--index", location, "--format", "json", *options]
    return servers.run(command, check=False, **variables)


def rows(spark, location):
    return ImageIndex(spark, location).images().toArrow().sort_by("path")


def races(spark, scratch, clean, engines):
    for location in (str(scratch / "raced"), "s3://bucket/raced"):
        with ThreadPoolExecutor() as pool:
            runs = list(
                pool.map(
                    lambda engine, place=location: cbir_index(
                        "s3://bucket/photos/0",
                        place,
                        "--chunk-size",
                        "5" if engine == "local" else "250",
                        "--engine",
                        engine,
                    ),
                    engines,
                )
            )
        assert sorted(run.returncode for run in runs) in ([0, 0], [0, 1]), runs
        assert all(run.returncode == 0 or "Another run" in run.stderr for run in runs), runs
        assert rows(spark, location) == clean
        yield f"Two runs at once on {'S3' if '://' in location else 'a folder'}"


def outage(spark, s3, scratch, clean, engines):
    command = [
        "cbir",
        "index",
        "s3://bucket/photos/0",
        "--index",
        "s3://bucket/outage",
        "--chunk-size",
        200,
        "--engine",
        engines[0],
    ]
    with servers.process(command, scratch / "log", CBIR_LEASE_SECONDS="20") as job:
        servers.wait_until(lambda: "committed" in (scratch / "log").read_text(), "a commit")
        time.sleep(0.7 if engines[0] == "spark" else 0.1)
        s3.gate.is_open = False
        assert job.wait(600) == 1
    print((scratch / "log").read_text(), file=sys.stderr)
    s3.gate.is_open = True
    time.sleep(22)
    summary = json.loads(
        cbir_index("s3://bucket/photos/0", "s3://bucket/outage", "--engine", engines[1]).stdout
    )
    assert min(summary["added"], summary["unchanged"]) >= 200
    assert rows(spark, "s3://bucket/outage") == clean
    yield "S3 gone mid-run, then a run"


def throttling(s3, scratch, engines):
    """Throttle from the first request until a minute after the first image is asked for."""
    ImageIndex.local(scratch / "unhindered").update("s3://bucket/photos/0")
    for engine in dict.fromkeys(engines):
        location, throttle = f"s3://bucket/throttled-{engine}", Throttle(60)
        options = ["--engine", engine, "--chunk-size", 50 if engine == "local" else 500]
        with proxy(s3.port, throttle) as endpoint:
            started = time.perf_counter()
            done = cbir_index("s3://bucket/photos/0", location, *options, AWS_ENDPOINT_URL=endpoint)
            seconds = time.perf_counter() - started
        assert done.returncode == 0, done.stderr
        assert stored(location) == stored(scratch / "unhindered")
        yield f"A minute of 503s on {engine} ({throttle.refused:,} of them, {seconds:.0f} s in all)"


def latency(spark, s3, scratch):
    """On a running Spark, so that its start does not hide the difference."""
    figures = []
    for title, folder in (("a folder", scratch), ("S3", "s3://bucket")):
        seconds = []
        for s3.gate.delay in (0, 0.05):
            started = time.perf_counter()
            added = (
                ImageIndex(spark, f"{folder}/delay-{s3.gate.delay}")
                .update("s3://bucket/photos")
                .added
            )
            seconds.append(time.perf_counter() - started)
        figures.append(
            [
                f"{added:,} images, table on {title}",
                *(f"{one:.0f} s" for one in seconds),
                f"{seconds[0] / seconds[1]:.0%}",
            ]
        )
    print_table(["Indexing from S3", "No delay", "50 ms a request", "Speed"], figures)


def on_s3(pool, scratch, wanted, stack, engines):
    (scratch / "s3").mkdir()
    s3 = stack.enter_context(servers.s3_server(scratch / "s3"))
    os.environ.update(s3.variables)
    uploads = [
        (f"photos/{lap}/{file.name}", file)
        for lap in range(15 if "latency" in wanted else 1)
        for file in pool
    ]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda upload: s3.put(upload[0], upload[1].read_bytes()), uploads))
    if "throttling" in wanted:
        yield from throttling(s3, scratch, engines)
    if set(wanted) == {"throttling"}:
        return
    spark = start_local({}, s3=True)
    ImageIndex(spark, "s3://bucket/clean").update("s3://bucket/photos/0")
    clean = rows(spark, "s3://bucket/clean")
    if "latency" in wanted:
        latency(spark if "spark" in engines else None, s3, scratch)
        s3.gate.delay = 0
    if "races" in wanted:
        yield from races(spark, scratch, clean, engines)
    if "outage" in wanted:
        yield from outage(spark, s3, scratch, clean, engines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--engine", choices=("local", "spark", "both"), default="both")
    args = parser.parse_args()
    engines = ["local", "spark"] if args.engine == "both" else [args.engine] * 2
    if "kills" in args.scenarios and len(args.scenarios) > 1:
        parser.error("run `kills` alone: the others need a JVM with S3's JARs")
    pool = datasets.files(args.data / "corel1k")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        scratch = Path(folder).resolve()
        passed = (
            kills(pool, scratch, args.kills, engines)
            if "kills" in args.scenarios
            else on_s3(pool, scratch, args.scenarios, stack, engines)
        )
        for title in passed:
            print(f"{title}: the table equals a clean build")


if __name__ == "__main__":
    main()
