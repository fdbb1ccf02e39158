"""Measure the recall of the search by part when the index and the query use different OpenCVs.

    pip install --no-deps --target OTHER 'opencv-python-headless>=5'
    parts_across_opencv.py DATA REUSES OTHER SCRATCH

REUSES is as for parts.py. The installed OpenCV and the one in OTHER each index corel1k, and each
queries both indexes with the same sample of reuses.
"""

import argparse
import io
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
from figures import print_table
from parts import judged, read_truth


def python(libraries, *arguments):
    path = os.pathsep.join(map(str, [*libraries, *sys.path]))
    command, environment = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "reuses", "other", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--each", type=int, default=20, help="Reuses of each kind.")
    args = parser.parse_args()
    originals = args.data / "corel1k"
    truth = read_truth(args.reuses, originals).groupby("edit").sample(args.each, random_state=0)
    versions = {
        python(libraries, "-c", "import cv2; print(cv2.__version__)").decode().strip(): libraries
        for libraries in ([], [args.other])
    }
    if len(versions) == 1:
        parser.error("OTHER holds no other version of OpenCV.")

    def cbir(version, *arguments):
        return python(versions[version], "-m", "cbir_spark", *arguments, "--engine", "local")

    rows = []
    for written in versions:
        index = "--index", args.scratch / f"opencv-{written}"
        cbir(written, "index", originals, *index, "--features", "keypoints")
        for queried in versions:
            found = cbir(queried, "query", *truth.index, *index, "--parts", "--format", "csv")
            kinds = judged(pd.read_csv(io.BytesIO(found)), truth)["kind"]
            recall = (kinds == "original").sum() / len(truth)
            others = ((kinds == kind).sum() for kind in ("same scene", "unrelated"))
            rows.append([written, queried, recall, *others])
    header = ["Indexed with", "Queried with", f"Recall of {len(truth)}"]
    print_table([*header, "Matches, same scene", "Matches, unrelated"], rows)


if __name__ == "__main__":
    main()
