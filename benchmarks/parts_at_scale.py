"""The search by part among 250,000 images: recall, false matches, time and memory.

    parts_at_scale.py DATA CORPUS REUSES SCRATCH

CORPUS is from make_corpus.py, and REUSES from make_hard_copies.py over corel1k, with objects as the
backdrops. It builds SCRATCH/keypoints, which is kept, since that takes half an hour.
"""

import argparse
import resource
from pathlib import Path

import numpy as np
from copies import read_truth
from figures import print_table
from parts import judged, report, write_sheets
from processes import Usage, command, ratio, timed

from cbir_spark import ImageIndex, Searcher
from cbir_spark.engines.spark.session import start_local

STEPS = ("memory", "spark", "recall", "instances")


def build(args):
    if not (args.scratch / "keypoints").exists():
        sources = args.corpus, args.data / "corel1k"
        command("index", *sources, "--index", args.scratch / "keypoints", "--features", "keypoints")


def against_regions(engine, index, queries):
    theirs = np.mean([timed(lambda one=one: index.search(one)) for one in queries][1:])
    first, *rest = (timed(lambda one=one: index.search(one, parts=True)) for one in queries)
    ratio(f"A query by part, {engine}, against one by regions", np.mean(rest), theirs)
    print(f"The first took {first:.1f} s, and the slowest of the rest {max(rest):.2f} s")
    return np.mean(rest)


def on_spark(args, index, truth):
    queries = list(truth.index)
    if "spark" in args.steps:
        one = against_regions("spark", index, queries[::170])
        many = timed(lambda: index.search(queries[::10], parts=True))
        ratio("100 queries, against one", many, one)
    if "recall" in args.steps:
        matches = judged(index.search(queries, parts=True).to_pandas(), truth)
        write_sheets(matches, args.scratch, "scale")
        report("Among 251,000", {"Parts": matches}, truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "corpus", "reuses", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    args = parser.parse_args()
    build(args)
    location, truth = args.scratch / "keypoints", read_truth(args.reuses, args.data / "corel1k")
    queries = list(truth.index)
    if "memory" in args.steps:
        against_regions("memory", Searcher(location), queries[::25])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(f"The searcher's peak: {peak / 1e9:.2f} GB")
    if "instances" in args.steps:
        searcher = Searcher(location)
        seconds = [
            timed(lambda one=one: searcher.search(one, method="instances"))
            for one in queries[::250]
        ]
        print_table(
            ["Instances in memory, s", "The first", "Later"],
            [["", seconds[0], np.mean(seconds[1:])]],
        )
        del searcher
    if {"spark", "recall"} & set(args.steps):
        with Usage() as usage:
            on_spark(args, ImageIndex(start_local({}), location), truth)
        print(f"A worker's peak: {usage.worker:.2f} GB")


if __name__ == "__main__":
    main()
