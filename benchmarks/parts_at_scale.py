"""The search by part among 250,000 images: its recall, its false matches, and a batch's time.

    parts_at_scale.py DATA REUSES SCRATCH

REUSES is from make_hard_copies.py over corel1k, with objects as the backdrops. It uses the table
that the part `parts` of scale.py left in SCRATCH.
"""

import argparse
from pathlib import Path

from copies import read_truth
from parts import judged, report, write_sheets
from processes import ratio, timed

from cbir_spark import Searcher


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "reuses", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    args = parser.parse_args()
    searcher = Searcher(args.scratch / "released-keypoints")
    truth = read_truth(args.reuses, args.data / "corel1k")
    queries = list(truth.index)
    matches = judged(searcher.search(queries, parts=True).to_pandas(), truth)
    write_sheets(matches, args.scratch, "scale")
    report("Among 251,000", {"Parts": matches}, truth)
    some = queries[::10]
    one_by_one = timed(lambda: [searcher.search(one, parts=True) for one in some])
    ratio(
        "100 queries at once, against one by one",
        timed(lambda: searcher.search(some, parts=True)),
        one_by_one,
    )


if __name__ == "__main__":
    main()
