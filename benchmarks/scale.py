"""Speed and memory at full size, on both engines and beside the peers. Run it with nothing else.

    python benchmarks/scale.py DATA CORPUS COPIES SCRATCH [--only PART...]

CORPUS is from make_corpus.py, and COPIES from make_copies.py over corel1k. The part `changes`
rewrites 1% of CORPUS. SCRATCH needs 20 GB. The parts after `index` use its tables, but for `small`.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
from functools import cached_property
from multiprocessing import Pool
from pathlib import Path

import copies
import datasets
import numpy as np
import pandas as pd
import peers
from figures import print_table
from PIL import Image
from processes import KINDS, command, python, ratio, session, timed

from cbir_spark import ImageIndex, Searcher
from cbir_spark.engines.spark.session import start_local
from cbir_spark.features.region_statistics import PACKING
from cbir_spark.features.registry import with_defaults
from cbir_spark.files import reading
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging.decode import SIDE
from cbir_spark.indexing import row_builder
from cbir_spark.table import stored_pairs

PARTS = (
    *("index", "photo", "spark", "memory", "small"),
    *("copies", "duplicates", "millions", "changes"),
)
PDQ_STRIDE = 10  # PDQ is timed on every tenth image, and its time multiplied.
ENGINES = ("local", "spark")
_BATCH = 16


def in_turn(functions, repeats):
    """Medians from alternate runs, after one to warm up, so that drift affects all alike."""
    laps = [[timed(function) for function in functions] for _ in range(repeats + 1)]
    return np.median(laps[1:], axis=0)


def fresh(location, copy_of=None):
    shutil.rmtree(location, ignore_errors=True)
    return shutil.copytree(copy_of, location) if copy_of else location


def gigabytes(location):
    return sum(file.stat().st_size for file in location.glob("*.parquet")) / 1e9


def _copying(sources, target):
    """Return the seconds of `cp -r`. It leaves the sources cached, and nothing to be written."""
    fresh(target).mkdir()
    for source in sources:
        for file in datasets.files(source):
            file.read_bytes()
    os.sync()
    seconds = timed(lambda: subprocess.run(["cp", "-r", *sources, target], check=True))
    fresh(target)
    os.sync()
    return seconds


class Benchmark:
    def __init__(self, args):
        self.args, self.scratch = args, args.scratch
        self.location, self.hashes = args.scratch / "local", args.scratch / "phash.npy"
        self.sources = [args.corpus, args.data / "corel1k"]
        corel, mosaics = (datasets.files(source) for source in self.sources[::-1])
        self.queries = [*sum(zip(corel[::20], mosaics[::5000], strict=False), ())]

    @cached_property
    def _spark(self):
        return start_local({})

    def in_a_session(self, engine, steps):
        """Print each step's median, and give those. The first call stands alone."""
        seconds, usage = session(engine, self.scratch / engine, steps)
        first = seconds[next(iter(steps))].pop(0)
        medians = {name: float(np.median(times)) for name, times in seconds.items()}
        peaks = {"Peak GB of a worker": usage.worker, "Of all processes": usage.total}
        figures = {"The first call, s": first, **medians, **peaks}
        print_table([engine, *figures], [["", *figures.values()]])
        return medians

    def index(self):
        files = [file for source in self.sources for file in datasets.files(source)]
        for file in files:  # Everyone starts with the files in the page cache.
            file.read_bytes()
        folders = sorted(self.args.corpus.iterdir())
        sizes = {"": self.sources, "tenth-": folders[: len(folders) // 10]}
        jobs = {
            name: command("index", *sources, "--index", fresh(self.scratch / name), "--engine", one)
            for one in ENGINES
            for prefix, sources in sizes.items()
            for name in [prefix + one]
        }
        with Pool(2) as pool:
            phash = timed(lambda: np.save(self.hashes, pool.map(peers.phash, files, 500)))
            pdq = PDQ_STRIDE * timed(lambda: pool.map(peers.pdq, files[::PDQ_STRIDE], 500))
        for one in ENGINES:
            others = {"pHash": phash, "PDQ": pdq, "a tenth": jobs[f"tenth-{one}"].seconds}
            for name, seconds in others.items():
                ratio(f"Index, {one}, against {name}", jobs[one].seconds, seconds)
        print_table(
            ["Index job", *KINDS, "Idle", "Peak GB of a worker", "Of all processes", "Table, GB"],
            [
                [name, *job.split(), job.worker, job.total, gigabytes(self.scratch / name)]
                for name, job in jobs.items()
            ],
        )

    def photo(self):
        (file,) = (self.args.data / "photos").glob("*.jpg")

        def ours():  # In a batch, as a worker does it.
            files = reading.fetch_all([(str(file), 1, 0)] * _BATCH, Storage())
            return list(row_builder.to_batches(files, with_defaults()))

        def reduced_decode():
            for _ in range(_BATCH):
                image = Image.open(file)
                image.draft("RGB", (SIDE, SIDE))
                image.load()

        times = in_turn([ours, reduced_decode], 15) / _BATCH
        ratio("An 8-megapixel JPEG, against its reduced decode", *times)

    def spark(self):
        some = self.queries
        steps = {"query": some[:6], "gallery": some[6:9], "copies": some[9:12], "batch": [some]}
        self.against_phash("spark", self.in_a_session("spark", steps)["query"])

    def memory(self):
        some = self.queries
        steps = {"query": some, "gallery": some[:10], "copies": some[:10], "batch": [some]}
        self.against_phash("local", self.in_a_session("local", steps)["query"])

    def against_phash(self, engine, seconds):
        """The peer hashes the query, and counts the differing bits of every image in NumPy."""
        packed = np.packbits(np.load(self.hashes), axis=1).view(np.uint64).ravel()

        def query():
            asked = np.packbits(peers.phash(self.queries[0])).view(np.uint64)
            return np.argpartition(np.bitwise_count(packed ^ asked), 10)[:10]

        ratio(f"A warm query, {engine}, against pHash", seconds, timed(query, 50))

    def small(self):
        """From a cold shell, on 15 images."""
        photos = fresh(self.scratch / "few")
        for number, file in enumerate(self.queries[:28:2] + self.queries[:1]):
            (photos / str(number % 2)).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, photos / str(number % 2) / f"{number}.jpg")
        places = {one: fresh(self.scratch / f"few-{one}") for one in ENGINES}
        for arguments in (["index", photos], ["query", self.queries[0]], ["duplicates"]):
            jobs = (command(*arguments, "--index", places[one], "--engine", one) for one in ENGINES)
            ratio(f"{arguments[0]} on 15 images, against Spark", *(job.seconds for job in jobs))

    def copies(self):
        truth = copies.read_truth(self.args.copies, self.sources[1])
        found, others, false = copies.judge(
            Searcher(self.location).search(self.args.copies, copies=True).to_pandas(), truth
        )
        print_table(
            ["Recall", "Matches to another file", "Of another photograph"],
            [[found.mean(), len(others), len(false)]],
        )

    def duplicates(self):
        """With the copies indexed too: each command that needs the pairs, from a cold shell."""
        location, out = fresh(self.scratch / "with-copies", self.location), self.scratch / "out"
        command("index", self.args.copies, "--index", location)
        sources, splits = [*self.sources, self.args.copies], self.scratch / "splits.csv"
        files = [file for source in sources for file in datasets.files(source)]
        tested = np.random.default_rng(0).random(len(files)) < 0.1
        pd.DataFrame({"path": files, "split": np.where(tested, "test", "train")}).to_csv(splits)
        rows = []

        def run(title, against, *arguments, index=location, engine="local"):
            job = command(*arguments, "--index", index, "--engine", engine, "--format", "csv")
            rows.append([title, job.seconds, job.seconds / against, job.worker, job.total])
            print(rows[-1], file=sys.stderr)
            return job

        tenth = self.scratch / "tenth-local"
        for place in (tenth, location):
            fresh(place / stored_pairs.FOLDER)
        small = run("duplicates, on a tenth", np.inf, "duplicates", index=tenth)
        first = run("duplicates, over that", small.seconds, "duplicates")
        assert run("duplicates again", first.seconds, "duplicates").output == first.output
        for title in ("leaks", "leaks again"):
            run(title, first.seconds, "leaks", "--splits", splits)
        copying = _copying(sources, out)
        for engine in ENGINES:
            title = f"export, {engine}, over the {copying:.1f} s of cp -r"
            run(title, copying, "export", "--to", out, engine=engine)
            fresh(out)
            os.sync()

        (added := fresh(self.scratch / "added")).mkdir()
        for number, file in enumerate(files[:: len(files) // 100][:100]):
            Image.open(file).reduce(2).save(added / f"copy-{number}.jpg")
        command("index", added, "--index", location)
        changed = run("duplicates, with 100 more", first.seconds, "duplicates")
        fresh(location / stored_pairs.FOLDER)
        afresh = run("The same afresh, on Spark", first.seconds, "duplicates", engine="spark")
        print_table(["Work", "Seconds", "Ratio", "Peak GB of a worker", "Of all"], rows)

        truth = copies.read_truth(self.args.copies, self.sources[1])
        group = pd.read_csv(io.StringIO(first.output), index_col="path")["group"]
        found = group.reindex(truth.index).array == group.reindex(truth["original"]).array
        print(
            f"\nRecall: {found.mean():.3f}. The last two agree: {changed.output == afresh.output}"
        )
        fresh(location)

    def millions(self):
        """Each row ten times, with only what a query reads."""
        whole = ImageIndex(self._spark, self.location)
        images, index = whole.images(), ImageIndex(self._spark, fresh(self.scratch / "millions"))
        index.update(self.queries[0])
        for copy in range(10):
            changed = dict.fromkeys(("thumbnail", *PACKING.parts), "NULL") | {
                "path": f"concat('/{copy}', path)",
                "content_hash": f"sha2(concat(content_hash, {copy}), 256)",
            }
            rows = images.selectExpr(
                *(
                    f"CAST({changed.get(name, name)} AS {kind}) AS {name}"
                    for name, kind in images.dtypes
                )
            )
            rows.write.format("delta").mode("append").save(str(self.scratch / "millions"))
        times = in_turn([lambda one=one: one.search(self.queries[0]) for one in (index, whole)], 2)
        ratio(f"A warm query on {index.images().count():,} rows, against a tenth", *times)
        fresh(self.scratch / "millions")

    def changes(self):
        steps = {"changed": [self.sources] * 2, "unchanged": [self.sources] * 3}
        for engine in ENGINES:
            self.in_a_session(engine, steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "corpus", "copies", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    args.scratch.mkdir(exist_ok=True)
    # Numba compiles once for each installation, which no figure should include.
    python(
        "-c",
        "import sys, cbir_spark; cbir_spark.explain(*sys.argv[1:] * 2)",
        next(args.corpus.glob("*/*")),
    )
    benchmark = Benchmark(args)
    for part in args.only:
        getattr(benchmark, part)()


if __name__ == "__main__":
    main()
