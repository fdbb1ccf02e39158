"""The same images as files, tar shards, one zip and Parquet: their ranks, and the time to index.

    python benchmarks/shipping.py CORPUS SCRATCH [--rounds 2]

CORPUS is from make_corpus.py, of which the first 25,000 are taken. Run it with nothing else.
"""

import argparse
import shutil
import tarfile
import time
import zipfile
from collections import defaultdict
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from figures import print_table

from cbir_spark import ImageIndex, Searcher
from cbir_spark.engines.spark.session import start_local

FOLDERS, QUERIES = 25, 200


def write_tar(files, path):
    with tarfile.open(path, "w") as archive:  # In the pax format, as WebDataset writes it.
        for file in files:
            archive.add(file, file.name)


def write_zip(files, path):
    with zipfile.ZipFile(path, "w") as archive:
        for file in files:
            archive.write(file, file.name)


def write_parquet(files, path):
    cells = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    pq.write_table(pa.table({"image": cells}), path, row_group_size=100)  # As Hugging Face does.


def ship(folders, scratch):
    shards = [sorted(folder.iterdir()) for folder in folders]
    whole = [[file for shard in shards for file in shard]]
    forms = {
        "Tar shards": (write_tar, "tar", shards),
        "Parquet": (write_parquet, "parquet", shards),
        "One zip": (write_zip, "zip", whole),
    }
    for name, (write, ending, parts) in forms.items():
        if not (scratch / name).exists():
            (scratch / name).mkdir(parents=True)
            for number, files in enumerate(parts):
                write(files, scratch / name / f"{number:04}.{ending}")
    return {"Files": folders} | {name: [scratch / name] for name in forms}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("corpus", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    folders = sorted(args.corpus.iterdir())[:FOLDERS]
    sources, spark, seconds = ship(folders, args.scratch), start_local({}), defaultdict(list)

    def index(name, source):
        shutil.rmtree(location := args.scratch / f"{name} index", ignore_errors=True)
        started = time.perf_counter()
        opened = ImageIndex(spark, location, progress=lambda message: None)
        opened.update(source, archives=name != "Files").check()
        return time.perf_counter() - started

    index("Warm-up", folders[:10])
    for number in range(args.rounds):  # Back and forth, since the JVM goes on warming up.
        for name in list(sources)[:: -1 if number % 2 else 1]:
            seconds[name].append(index(name, sources[name]))

    queries, ranks = datasets.files(args.corpus)[:QUERIES], {}
    for name in sources:
        hits = Searcher(args.scratch / f"{name} index").search(queries)
        ranks[name] = [(Path(hit.path).name, hit.distance, hit.p_value) for hit in hits]
    means = {name: np.mean(laps) for name, laps in seconds.items()}
    rows = (
        [one, means[one], means[one] / means["Files"], ranks[one] == ranks["Files"]]
        for one in means
    )
    print_table(["As", "Seconds", "Ratio", "The same ranks"], rows)
    print(dict(seconds))


if __name__ == "__main__":
    main()
