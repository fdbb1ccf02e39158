"""Speed and memory at full size, beside the peers and the last release. Run it with nothing else.

    python benchmarks/scale.py DATA CORPUS COPIES SCRATCH [--only PART...]

CORPUS is from make_corpus.py, and COPIES from make_copies.py over corel1k. The part `changes`
rewrites 1% of CORPUS. SCRATCH needs 30 GB. The parts after `index` use its tables, but for `small`.
The release's own tables are built once and kept, and the one with keypoints takes 20 minutes.
It ends with the table of targets.
"""

import argparse
import hashlib
import io
import os
import shutil
import subprocess
import sys
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import copies
import datasets
import numpy as np
import pandas as pd
import peers
from deltalake import DeltaTable, write_deltalake
from figures import print_table
from PIL import Image
from processes import KINDS, OURS, command, compiled, ratio, released, session, shown, timed

from cbir_spark import ImageIndex, Searcher
from cbir_spark.features.region_statistics import PACKING
from cbir_spark.features.registry import with_defaults
from cbir_spark.files import reading
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging.decode import SIDE
from cbir_spark.indexing import row_builder
from cbir_spark.table import stored_pairs

PARTS = (
    *("index", "delta", "memory", "shell", "parts", "duplicates", "curation", "changes"),
    *("spark", "small", "photo", "copies", "millions"),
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


def _listing(sources):
    """The least that a run must do to know that nothing has changed."""
    folders = (folder for source in sources for folder in os.scandir(source) if folder.is_dir())
    entries = (entry for folder in folders for entry in os.scandir(folder))
    return [(one.path, (facts := one.stat()).st_size, facts.st_mtime_ns) for one in entries]


def _mirror_one_in_a_hundred(corpus):
    """Spread over every table file."""
    for folder in os.scandir(corpus):
        for name in sorted(os.listdir(folder))[50::100]:
            file = os.path.join(folder, name)
            Image.open(file).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(file, quality=85)


def _read_through(*tables):
    """Everyone starts with the files in the page cache."""
    for file in (file for table in tables for file in table.glob("*.parquet")):
        file.read_bytes()


def _recall(job, truth):
    group = pd.read_csv(io.StringIO(job.output), index_col="path")["group"]
    return (
        group.reindex(truth.index).to_numpy() == group.reindex(truth["original"]).to_numpy()
    ).mean()


class Benchmark:
    def __init__(self, args):
        self.args, self.scratch = args, args.scratch
        self.location, self.hashes = args.scratch / "local", args.scratch / "phash.npy"
        self.sources = [args.corpus, args.data / "corel1k"]
        corel, mosaics = (datasets.files(source) for source in self.sources[::-1])
        self.queries = [*sum(zip(corel[::20], mosaics[::5000], strict=False), ())]

        self.release, self.targets, self.first_run = released(args.scratch), [], None

    def target(self, work, ours, against, theirs, most):
        self.targets.append([work, shown(ours), f"{against}: {shown(theirs)}", ours / theirs, most])
        print(self.targets[-1], file=sys.stderr)

    def released_table(self, name, *options):
        if not (location := self.scratch / f"released-{name}").exists():
            command("index", *self.sources, "--index", location, *options, root=self.release)
        return location

    def in_a_session(self, engine, location, steps, root=OURS):
        """Print each step's median, and give those. The first call stands alone."""
        _read_through(location)
        seconds, usage = session(engine, location, steps, root)
        first = seconds[next(iter(steps))].pop(0)
        medians = {name: float(np.median(times)) for name, times in seconds.items()}
        figures = {"first": first, "second": seconds[next(iter(steps))][0], **medians}
        figures |= {"Peak GB of a worker": usage.worker, "Of all processes": usage.total}
        print_table([engine, *figures], [[root.name, *figures.values()]])
        return figures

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
        self.first_run = jobs["local"].seconds
        self.target("The whole index run, embedded", self.first_run, "pHash", phash, 0.8)
        self.target("The whole index job, on Spark", jobs["spark"].seconds, "pHash", phash, 1.1)
        for one in ENGINES:
            others = {"PDQ": pdq, "a tenth": jobs[f"tenth-{one}"].seconds}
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

    def changes(self):
        """From a cold shell. Spark's session is running."""
        again = partial(command, "index", *self.sources, "--index", self.location)
        _read_through(self.location)
        laps = []
        for _ in range(3):
            _mirror_one_in_a_hundred(self.args.corpus)
            os.sync()
            laps.append(again().seconds)
        work, first = "A re-index with 1% changed, embedded", self.first_run or np.nan
        self.target(work, np.median(laps), "The first run", first, 0.08)
        quiet, listing = in_turn([again, partial(_listing, self.sources)], 5)
        self.target("A re-index with nothing changed, embedded", quiet, "Listing", listing, 3)
        self.in_a_session("spark", self.scratch / "spark", {"update": [self.sources] * 3})

    def delta(self):
        some, table = self.queries, self.released_table("plain")
        steps = {"query": some[:10], "gallery": some[10:15], "copies": some[15:22]}
        # The bare job is timed in the release's session, since ours would speed it up too.
        theirs = self.in_a_session("delta", table, steps | {"bare": [0] * 9}, self.release)
        ours = self.in_a_session("delta", self.scratch / "spark", steps)
        self.target("Through Delta, a warm query", ours["query"], "A bare job", theirs["bare"], 2)
        works = {"first": "the first query", "gallery": "with its gallery", "copies": "`--copies`"}
        for name, work in works.items():
            self.target(f"There, {work}", ours[name], "Released", theirs[name], 0.4)

    def spark(self):
        some = self.queries
        steps = {"query": some[:8], "gallery": some[8:11], "copies": some[11:16], "batch": [some]}
        figures = self.in_a_session("spark", self.scratch / "spark", steps)
        self.against_phash("spark", figures["query"])

    def memory(self):
        some = self.queries
        steps = {"query": some, "gallery": some[:10], "copies": some[:10], "batch": [some]}
        theirs = self.in_a_session("memory", self.released_table("plain"), steps, self.release)
        ours = self.in_a_session("memory", self.location, steps)
        self.target("A query in memory", ours["query"], "Released", theirs["query"], 0.3)
        self.against_phash("local", ours["query"])

    def shell(self):
        tables = {OURS: self.location, self.release: self.released_table("plain")}
        query = partial(command, "query", self.queries[0], "--index")
        ours, theirs = in_turn([partial(query, at, root=root) for root, at in tables.items()], 5)
        self.target("A query from a cold shell", ours, "Released", theirs, 0.25)

    def parts(self):
        """Both read the release's table, as it is."""
        table, photos = (
            self.released_table("keypoints", "--features", "keypoints"),
            self.queries[::2],
        )
        for engine, place, some in (
            ("memory", "in memory", photos[::2]),
            ("spark", "on Spark", photos[::7]),
        ):
            theirs = self.in_a_session(engine, table, {"parts": some}, self.release)
            ours = self.in_a_session(engine, table, {"parts": some, "instances": some})
            self.target(f"`--parts` {place}", ours["parts"], "Released", theirs["parts"], 0.33)
            self.target(f"`instances` {place}", ours["instances"], "`--parts`", ours["parts"], 1.5)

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
        """With the copies indexed too, from a cold shell, on the engine that each would choose."""
        truth, jobs = copies.read_truth(self.args.copies, self.sources[1]), {}
        for root, table in {
            OURS: self.location,
            self.release: self.released_table("plain"),
        }.items():
            location = fresh(self.scratch / "with-copies", table)
            fresh(location / stored_pairs.FOLDER)
            command("index", self.args.copies, "--index", location, root=root)
            jobs[root] = command("duplicates", "--index", location, "--format", "csv", root=root)
            fresh(location)
        rows = [[root.name, _recall(job, truth), job.total] for root, job in jobs.items()]
        print_table(["duplicates", "Recall", "Peak GB of all processes"], rows)
        ours, theirs = (job.seconds for job in jobs.values())
        self.target("`duplicates`, with no pairs stored", ours, "Released", theirs, 0.5)

    def curation(self):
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

        print(f"\nThe last two agree: {changed.output == afresh.output}")
        fresh(location)

    def millions(self):
        """Each row ten times, with only what a query and a plan read."""
        location, rows = fresh(self.scratch / "millions"), []
        ImageIndex.local(location).update(self.queries[0])
        unread = {"thumbnail", *PACKING.parts}
        stored = DeltaTable(self.location).to_pyarrow_dataset()
        images = stored.to_table([name for name in stored.schema.names if name not in unread])
        for copy in range(10):
            paths = [f"/{copy}{path}" for path in images["path"].to_pylist()]
            hashes = [hashlib.sha256(path.encode()).hexdigest() for path in paths]
            named = images.drop(["path", "content_hash"])
            named = named.append_column("path", [paths]).append_column("content_hash", [hashes])
            write_deltalake(location, named, mode="append", schema_mode="merge")
        for table in (self.location, location):
            plan = command("index", "--index", table, "--dry-run")
            rows.append([DeltaTable(table).count(), plan.seconds, plan.total])
        print_table(["Rows", "Seconds to plan a run", "Peak GB"], rows)
        for engine in ("memory", "delta"):
            self.in_a_session(engine, location, {"query": self.queries[:4]})
        fresh(location)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "corpus", "copies", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    args.scratch.mkdir(exist_ok=True)
    benchmark = Benchmark(args)
    for root in (OURS, benchmark.release):
        compiled(root, benchmark.queries[0])
    for part in args.only:
        getattr(benchmark, part)()
    print_table(["Work", "Time", "Against", "Ratio", "Target"], benchmark.targets)


if __name__ == "__main__":
    main()
