"""Speed and memory at full size, beside release 0.1.0 and the peers. Run it with nothing else.

    python benchmarks/scale.py DATA CORPUS COPIES RELEASED SCRATCH [--only PART...]

CORPUS is from make_corpus.py, and COPIES from make_copies.py over corel1k. RELEASED is a checkout
of release 0.1.0. The part `changes` rewrites 1% of CORPUS. SCRATCH needs 15 GB. The parts after
`index` use its tables.
"""

import argparse
import shutil
from functools import cached_property
from multiprocessing import Pool
from pathlib import Path
from unittest.mock import patch

import copies
import datasets
import numpy as np
import peers
from figures import print_table
from PIL import Image
from processes import KINDS, OURS, Usage, command, python, ratio, session, timed

from cbir_spark import ImageIndex, Searcher
from cbir_spark.api import duplicate_groups
from cbir_spark.engines.spark.session import start_local
from cbir_spark.features.region_statistics import PACKING
from cbir_spark.features.registry import with_defaults
from cbir_spark.files import reading
from cbir_spark.files.filesystems import Storage
from cbir_spark.imaging.decode import SIDE
from cbir_spark.indexing import row_builder

PARTS = (
    *("index", "photo", "spark", "memory", "small", "migration"),
    *("copies", "duplicates", "millions", "changes"),
)
PDQ_STRIDE = 10  # PDQ is timed on every tenth image, and its time multiplied.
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


class Benchmark:
    def __init__(self, args):
        self.args, self.scratch = args, args.scratch
        self.location, self.theirs = args.scratch / "index", args.scratch / "released"
        self.sources = [args.corpus, args.data / "corel1k"]
        corel, mosaics = (datasets.files(source) for source in self.sources[::-1])
        self.queries = [*sum(zip(corel[::20], mosaics[::5000], strict=False), ())]

    @cached_property
    def _spark(self):
        return start_local({})

    def both(self, engine, steps, title):
        """Prints each step's median, and gives the times. The first call stands alone."""
        runs = [
            session(checkout, engine, location, steps)
            for checkout, location in ((OURS, self.location), (self.args.released, self.theirs))
        ]
        times = [seconds for seconds, _ in runs]
        first = next(iter(steps))
        ratio(f"{title}, {first}, the first time", *(one[first].pop(0) for one in times))
        for name in steps:
            ratio(f"{title}, {name}", *(np.median(one[name]) for one in times))
        peaks = [[usage.worker, usage.total] for _, usage in runs]
        rows = [["Ours", *peaks[0]], ["Released", *peaks[1]]]
        print_table([f"{title}, peak GB", "A worker", "All processes"], rows)
        return times

    def index(self):
        files = [file for source in self.sources for file in datasets.files(source)]
        for file in files:  # Everyone starts with the files in the page cache.
            file.read_bytes()
        folders = sorted(self.args.corpus.iterdir())
        tenth = folders[: len(folders) // 10]
        jobs = {
            "A tenth": command("index", *tenth, "--index", fresh(self.scratch / "tenth")),
            "Ours": command("index", *self.sources, "--index", fresh(self.location)),
        }
        with Pool(2) as pool:
            phash = timed(lambda: pool.map(peers.phash, files, 500))
            pdq = PDQ_STRIDE * timed(lambda: pool.map(peers.pdq, files[::PDQ_STRIDE], 500))
        jobs["Released"] = command(
            "index", *self.sources, "--index", fresh(self.theirs), checkout=self.args.released
        )
        others = {"pHash": phash, "PDQ": pdq} | {name: job.seconds for name, job in jobs.items()}
        for name in ("pHash", "PDQ", "Released", "A tenth"):
            ratio(f"Index, against {name}", others["Ours"], others[name])
        print_table(
            ["Index job", *KINDS, "Idle", "Peak GB of a worker", "Of all processes"],
            [[name, *job.split(), job.worker, job.total] for name, job in jobs.items()],
        )
        sizes = gigabytes(self.location), gigabytes(self.theirs)
        print_table(["Table, GB", "Released", "Ratio"], [[*sizes, sizes[0] / sizes[1]]])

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
        self.both("spark", steps, "Spark")

    def memory(self):
        some = self.queries
        self.both("memory", {"query": some, "gallery": some[:10], "copies": some[:10]}, "Memory")

    def small(self):
        """From a cold shell, on 15 images."""
        photos, location = fresh(self.scratch / "few"), fresh(self.scratch / "few-index")
        for number, file in enumerate(self.queries[:28:2] + self.queries[:1]):
            (photos / str(number % 2)).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, photos / str(number % 2) / f"{number}.jpg")
        command("index", photos, "--index", location, checkout=self.args.released)
        for arguments in (["duplicates"], ["status"], ["evaluate"], ["query", self.queries[0]]):
            jobs = (
                command(*arguments, "--index", location, checkout=checkout)
                for checkout in (OURS, self.args.released)
            )
            ratio(f"{arguments[0]} on 15 images", *(job.seconds for job in jobs))

    def migration(self):
        location, steps = fresh(self.scratch / "migrated", self.theirs), {"query": self.queries[:4]}
        rows = []
        for state in ("Format 1", "Migrated"):
            if state == "Migrated":
                print(f"\nThe migration took {command('index', '--index', location).seconds:.0f} s")
            first, *rest = session(OURS, "spark", location, steps)[0]["query"]
            rows.append([state, first, np.median(rest)])
        print_table(["Spark", "The first query, s", "A warm one, s"], rows)
        fresh(location)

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
        """With the copies indexed too."""
        location = fresh(self.scratch / "with-copies", self.location)
        command("index", self.args.copies, "--index", location)
        truth, screened = copies.read_truth(self.args.copies, self.sources[1]), []
        screen, groups, rows = duplicate_groups.screened, [], []

        def timed_screen(*arguments):
            with Usage() as usage:
                pairs = screen(*arguments)
            screened.append(usage.seconds)
            return pairs

        engines = {"Local": Searcher, "Spark": lambda place: ImageIndex(self._spark, place)}
        for name, opened in engines.items():
            with patch.object(duplicate_groups, "screened", timed_screen):
                for _ in range(2):  # The first warms the engine up.
                    opened(self.scratch / "tenth").duplicates()
                with Usage() as usage:
                    groups.append(opened(location).duplicates().to_pandas())
            ratio(f"{name} screening, against a tenth of the rows", screened[-1], screened[-2])
            group = groups[-1].set_index("path")["group"]
            found = group.reindex(truth.index).array == group.reindex(truth["original"]).array
            rows.append([name, usage.seconds, found.mean(), usage.worker, usage.total])
        print_table(["Duplicates", "Seconds", "Recall", "Peak GB of a worker", "Of all"], rows)
        print(f"\nThe engines agree: {groups[0].equals(groups[1])}")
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
        self.both("spark", steps, "Re-index")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "corpus", "copies", "released", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    args.scratch.mkdir(exist_ok=True)
    # Numba compiles once for each installation, which no figure should include.
    python(
        OURS,
        "-c",
        "import sys, cbir_spark; cbir_spark.explain(*sys.argv[1:] * 2)",
        next(args.corpus.glob("*/*")),
    )
    benchmark = Benchmark(args)
    for part in args.only:
        getattr(benchmark, part)()


if __name__ == "__main__":
    main()
