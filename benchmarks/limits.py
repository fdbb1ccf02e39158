"""Archives at and past their limits, and how their time grows. Linux only.

    python benchmarks/limits.py CORPUS SCRATCH [--only oversized|growth] [--sizes 250 2500]

CORPUS is from make_corpus.py. `oversized` indexes each input beside ten sound images, on each
engine. A worker is killed if it passes 1 GB, as it would be on a cluster.
In `growth`, a tenth of the images have a lesser copy in the archive.
"""

import argparse
import io
import json
import shutil
import sys
import tarfile
import zipfile
from itertools import islice
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
from figures import print_table
from PIL import Image
from processes import OURS, command

sys.path.append(str(OURS / "tests"))
import archives

MIB = 2**20
KINDS = ("tar", "tar.gz", "tar.xz", "zip", "parquet", "arrow")
WORKER_GB = 1


def cbir(*arguments):
    """Its rows and its seconds."""
    job = command(*arguments, "--format", "json")
    return list(map(json.loads, job.output.splitlines())), job.seconds


def zip_bomb(path, jpeg, method):
    archive = zipfile.ZipFile(path, "w", method, compresslevel=1)
    with archive, archive.open("a.jpg", "w", force_zip64=True) as member:
        member.write(jpeg)
        for _ in range(1536):
            member.write(bytes(MIB))


def tar_bomb(path, jpeg):
    header = tarfile.TarInfo("a.jpg")
    header.size = 5 * 2**30
    with pa.output_stream(path, "zstd") as stream:
        stream.write(header.tobuf() + jpeg.ljust(MIB, b"\0"))
        for _ in range(header.size // MIB):
            stream.write(bytes(MIB))


def many_members(path, jpeg):
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(2_000_001):
            archive.writestr(str(number), b"")


def table(path, jpeg, images, size, is_noise=True, **options):
    """Each image is padded, and all are in one row group or batch."""
    padding = Random(0).randbytes if is_noise else bytes
    cells = pa.array([jpeg + padding(size) for _ in range(images)], pa.large_binary())
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"image": cells}), path, **options)
    else:
        archives.write_table(path, pa.table({"image": cells}), row_group_size=images, **options)


OVERSIZED = {
    "A bzip2 member of 1.5 GiB": ("zip", zip_bomb, zipfile.ZIP_BZIP2),
    "A zstd tar of 5 GiB": ("tar.zst", tar_bomb),
    "A zip of 2,000,001 members": ("zip", many_members),
    "A Parquet row group of 418 MB": ("parquet", table, 400, 1_030_000),
    "A Parquet cell of 300 MiB": ("parquet", table, 1, 300 * MIB, False),
    "An Arrow batch of 500 MB": ("arrow", table, 480, 1_030_000),
    "An Arrow batch of 800 MiB": ("arrow", table, 8, 100 * MIB),
}


def oversized(files, scratch):
    for title, (ending, write, *arguments) in OVERSIZED.items():
        shutil.rmtree(folder := scratch / "oversized", ignore_errors=True)
        (source := folder / "source").mkdir(parents=True)
        for file in files[:10]:
            shutil.copy(file, source)
        write(source / f"input.{ending}", files[10].read_bytes(), *arguments)
        for engine in ("local", "spark"):
            index = "--index", folder / engine, "--engine", engine, "--format", "json"
            job = command("index", source, "--archives", *index, cap=WORKER_GB, check=False)
            counts = json.loads(job.output)
            facts = counts["added"] - 10, counts["failed"], job.seconds, job.worker, job.killed
            yield title, engine, *facts
        shutil.rmtree(folder)


def growth(files, scratch, sizes):
    def timed(kind, size):
        members = [(f"{number}.jpg", file.read_bytes()) for number, file in enumerate(files[:size])]
        for name, content in members[::10]:
            Image.open(io.BytesIO(content)).save(lesser := io.BytesIO(), "JPEG", quality=60)
            members.append((f"copy of {name}", lesser.getvalue()))
        Random(0).shuffle(members)
        shutil.rmtree(folder := scratch / "growth", ignore_errors=True)
        options = {"tar.xz": {"preset": 0}, "tar.gz": {"compresslevel": 1}}.get(kind, {})
        options |= {"row_group_size": 1000} if kind in ("parquet", "arrow") else {}
        archive = archives.write(folder / f"a.{kind}", dict(members), **options)
        _, indexing = cbir("index", archive, "--index", folder / "index", "--archives")
        rows, grouping = cbir("duplicates", "--index", folder / "index")
        assert sum(not row["keep"] for row in rows) >= 0.9 * size // 10
        return indexing, grouping

    for kind in KINDS:
        small, large = (timed(kind, size) for size in sizes)
        yield kind, large[0], large[0] / small[0], large[1], large[1] / small[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("corpus", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", choices=("oversized", "growth"))
    parser.add_argument("--sizes", type=int, nargs=2, default=(250, 2500))
    args = parser.parse_args()
    everything = (
        file for folder in sorted(args.corpus.iterdir()) for file in sorted(folder.iterdir())
    )
    files = list(islice(everything, max(args.sizes)))
    if args.only != "growth":
        header = [
            "Input",
            "Engine",
            "Indexed",
            "Failed",
            "Seconds",
            "Peak GB of a worker",
            "Killed",
        ]
        print_table(header, oversized(files, args.scratch))
    if args.only != "oversized":
        header = ["Archive", "`index`, s", "Over a tenth", "`duplicates`, s", "Over a tenth"]
        print_table(header, growth(files, args.scratch, args.sizes))


if __name__ == "__main__":
    main()
