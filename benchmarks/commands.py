"""Every command's time on one collection, through each interface. Run it with nothing else.

    python benchmarks/commands.py COLLECTION SCRATCH [--images N] [--only INTERFACE...]

COLLECTION has a folder for each label. With --images, so many are taken from it, evenly. For
`leaks`, a random tenth are the test split. The commands run in this order on one index for each
interface, so those after `duplicates` find its pairs stored. The API's are calls in one session,
and the others start from a cold shell, but for the server's, which is running.
"""

import argparse
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
from figures import print_table
from processes import OURS, command, compiled, shown, timed

from cbir_spark import ImageIndex
from cbir_spark.advice import flag

sys.path.append(str(OURS / "tests"))
from serving import serving

INTERFACES = ("shell", "api", "job", "server")
METHODS = {"index": "update", "query": "search"}


def steps(photos, files, scratch):
    """Yield each step's title, command, arguments and options."""
    query, other = files[0], files[-1]
    labelled = {"labels": "folder", "sample": 1000}
    yield "index", "index", [photos], {}
    yield "index, unchanged", "index", [photos], {}
    yield "status", "status", [], {}
    yield "query", "query", [query], {}
    yield "query, again", "query", [other], {}
    yield "query --copies", "query", [query], {"copies": True}
    yield "explain", "explain", [query, other], {}
    yield "duplicates", "duplicates", [], {}
    yield "leaks", "leaks", [], {"splits": scratch / "splits.csv"}
    yield "audit", "audit", [], {}
    yield "audit --labels", "audit", [], {"labels": "folder"}
    yield "outliers", "outliers", [], {}
    yield "evaluate", "evaluate", [], labelled
    yield "compare", "compare", ["regions", "mvv"], labelled
    yield "tune", "tune", [], labelled
    yield "export", "export", [], {"to": scratch / "clean"}
    yield "drop", "drop", [other], {}
    yield "move", "move", [photos, scratch / "moved"], {}


def flags(name, location, options):
    given = [part for option in options.items() for part in flag(*option).split(" ", 1)]
    written = ["--profile", location.with_suffix(".json"), "--overwrite"] * (name == "tune")
    return [*given, *written, *["--index", location] * (name != "explain")]


def on_the_shell(location, name, arguments, options):
    return command(name, *arguments, *flags(name, location, options)).seconds


def as_a_job(location, name, arguments, options):
    if not (job := OURS / "jobs" / f"{name}.py").exists():
        return None
    submit = ["spark-submit", "--properties-file", "conf/spark.properties", job]
    words = [*submit, *arguments, *flags(name, location, options)]
    return timed(lambda: subprocess.run(words, cwd=OURS, check=True, capture_output=True))


def by_the_api(index, name, arguments, options):
    if name == "compare":
        arguments = [{"method": one} for one in arguments]
    return timed(lambda: getattr(index, METHODS.get(name, name))(*arguments, **options))


def from_the_server(server, name, arguments, options):
    if name == "query":
        return timed(lambda: server.search(arguments[0].read_bytes(), **options).json["rows"])
    if name == "status":
        return timed(lambda: server.ask("/api/status").json["indexed"])
    if name == "explain":
        upload, result = arguments[0].read_bytes(), arguments[1]
        return timed(lambda: server.ask("/page/explanation", upload, result=result).json["html"])
    if name in ("duplicates", "leaks"):
        return timed(lambda: reviewed(server, name))
    if name == "audit":
        return timed(lambda: reviewed(server, "labels" if "labels" in options else "findings"))
    return None


def reviewed(server, review):
    answer = server.reviewed(review)
    assert answer["state"] == "done", answer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("collection", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--images", type=int)
    parser.add_argument("--only", nargs="+", choices=INTERFACES, default=INTERFACES)
    args = parser.parse_args()
    scratch, files = args.scratch / "commands", datasets.files(args.collection)
    shutil.rmtree(scratch, ignore_errors=True)
    photos, chosen = scratch / "photos", np.linspace(0, len(files) - 1, args.images or len(files))
    for file in (files[int(at)] for at in chosen):
        (photos / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, photos / file.parent.name)
    shutil.copytree(photos, scratch / "moved", copy_function=os.link)
    files = datasets.files(photos)
    tested = np.random.default_rng(0).random(len(files)) < 0.1
    splits = pd.DataFrame({"path": files, "split": np.where(tested, "test", "train")})
    splits.to_csv(scratch / "splits.csv", index=False)
    compiled(OURS, files[0])
    os.sync()

    def column(run):
        shutil.rmtree(scratch / "clean", ignore_errors=True)
        return {title: run(*step) for title, *step in steps(photos, files, scratch)}

    def served():
        ImageIndex.local(scratch / "server").update(photos)
        with serving(scratch / "server", scratch, "--splits", scratch / "splits.csv") as server:
            return column(partial(from_the_server, server))

    ways = {
        "shell": lambda: column(partial(on_the_shell, scratch / "shell")),
        "api": lambda: column(partial(by_the_api, ImageIndex.local(scratch / "api"))),
        "job": lambda: column(partial(as_a_job, scratch / "job")),
        "server": served,
    }
    times = pd.DataFrame({name: ways[name]() for name in args.only})
    rows = [
        [title, *("" if pd.isna(one) else shown(one) for one in row)]
        for title, row in times.iterrows()
    ]
    print_table([f"{len(files):,} images", *args.only], rows)


if __name__ == "__main__":
    main()
