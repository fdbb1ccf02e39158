"""Embeddings and the search by words, beside transformers in float32.

    python benchmarks/embedding.py DATA SCRATCH [--only PART...] [--sets NAME...]

It needs the extra `embedding`. Run it with nothing else. `words` uses the index that `siglip` left.
"""

import argparse
import hashlib
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, write_deltalake
from figures import print_table
from processes import command, python, ratio, timed
from sklearn.metrics import average_precision_score

from cbir_spark import Searcher
from cbir_spark.features.embedding import model, towers, vectors

PARTS = ("dino", "siglip", "words", "scan", "install")
SETS, ALPHAS = ("objects", "holidays", "corel1k"), (0.001, 0.01, 0.05)
NAMED_SETS = ("objects", "corel1k", "flowers")  # Their folders' names describe their images.
# None is among the product's own sample texts, and no set shows any.
ABSENT = (
    *("giraffe", "koala", "dolphin", "wheelchair", "accordion", "microwave oven", "toilet"),
    *("tennis racket", "traffic cone", "snowman", "chess board", "fire extinguisher", "syringe"),
    *("wind turbine", "excavator", "lipstick", "sewing machine", "ice hockey", "spreadsheet"),
    *("a man playing golf", "a pile of tyres", "graduation ceremony", "bathtub", "asdfgh"),
)
LARGE = 250_000

# As the model's own page has it, in batches. PyTorch takes every core.
BARE_LOOP = """
import sys, numpy, torch
from pathlib import Path
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

name, out, *folders = sys.argv[1:]
files = sorted(str(file) for folder in folders for file in Path(folder).glob("*/*"))
processor, network = AutoImageProcessor.from_pretrained(name), AutoModel.from_pretrained(name)
embed, found = getattr(network, "vision_model", network), []
with torch.inference_mode():
    for start in range(0, len(files), 8):
        images = [Image.open(file).convert("RGB") for file in files[start : start + 8]]
        found.append(embed(**processor(images, return_tensors="pt")).pooler_output.numpy())
numpy.save(out, numpy.concatenate(found))
"""


def mean_average_precision(queries, targets, labels):
    """Every image is a query, left out of its own results."""
    scores, is_other = queries @ targets.T, ~np.eye(len(labels), dtype=bool)
    each = zip(labels == labels[:, None], scores, is_other, strict=True)
    return np.mean([average_precision_score(same[kept], one[kept]) for same, one, kept in each])


def written_like(location, rows, own):
    """Write rows as an index with the settings of another."""
    shutil.rmtree(own, ignore_errors=True)
    settings = DeltaTable(location).metadata().configuration
    kept = {name: value for name, value in settings.items() if "cbir" in name}
    DeltaTable.create(own, rows.schema, configuration=kept, raise_if_key_not_exists=False)
    write_deltalake(own, rows, mode="append")
    return Searcher(own, progress=lambda message: None)


class Benchmark:
    def __init__(self, args):
        self.data, self.scratch, self.sets = args.data, args.scratch, args.sets

    def only(self, name, location):
        """An index of one set, so that its p-values are its own."""
        is_inside = pc.starts_with(pc.field("path"), f"{self.data / name}/")
        rows = DeltaTable(location).to_pyarrow_dataset().to_table(filter=is_inside)
        return written_like(location, rows, self.scratch / "one-set")

    def dino(self):
        location = self.beside_transformers(model.DEFAULT, "dino", ("spark", "local"))
        for name in self.sets:
            searcher, rows = self.only(name, location), []
            for method, expand in (("regions", False), ("embedding", False), ("embedding", True)):
                found = searcher.evaluate(method=method, expand=expand)
                passed = (f"{found.by_alpha['false_match_rate'][alpha]:.4f}" for alpha in ALPHAS)
                rows.append(
                    [method + ", expanded" * expand, found.per_query["mAP"].mean(), *passed]
                )
            print_table([name, "mAP", *(f"Share returned at {alpha}" for alpha in ALPHAS)], rows)

    def siglip(self):
        self.beside_transformers(model.FOR_TEXT, "siglip", ("local",))

    def beside_transformers(self, name, short, engines):
        weights = model.folder_of(towers.resolve(name))  # Fetched and converted before any timing.
        folders, location = [self.data / one for one in self.sets], self.scratch / short
        bare = python("-c", BARE_LOOP, weights, out := self.scratch / f"{short}.npy", *folders)
        rows = [["transformers", bare.seconds, 1, None, bare.total]]
        for engine in engines:
            shutil.rmtree(location, ignore_errors=True)
            job = command(
                "index", *folders, "--index", location, "--model", name, "--engine", engine
            )
            rows.append([engine, job.seconds, bare.seconds / job.seconds, job.worker, job.total])
        print_table([name, "Seconds", "Times as fast", "Peak GB of a worker", "Of all"], rows)

        paths, ours = Searcher(location).vectors()
        theirs, rows = np.load(out), []
        theirs /= np.linalg.norm(theirs, axis=1, keepdims=True)
        # An index that an earlier release began: every other vector is in float32.
        mixed = np.where(np.arange(len(ours))[:, None] % 2, ours, theirs)
        for folder in folders:
            some = np.array([Path(path).is_relative_to(folder) for path in paths])
            labels = np.array([Path(path).parent.name for path in paths])[some]
            pairs = (theirs, theirs), (ours, ours), (ours, theirs), (ours, mixed)
            scores = (mean_average_precision(a[some], b[some], labels) for a, b in pairs)
            rows.append([folder.name, *(f"{score:.4f}" for score in scores)])
        print_table(["mAP", "float32", "Ours", "Our queries in float32", "In a mix"], rows)
        return location

    def words(self):
        location, rows = self.scratch / "siglip", []
        command("index", *(self.data / name for name in NAMED_SETS), "--index", location)
        for name in NAMED_SETS:
            searcher, folders = self.only(name, location), sorted((self.data / name).iterdir())
            words = {one.name.replace("_", " "): one.name for one in folders}
            hits = searcher.search(text=[*words, *ABSENT], alpha=1).to_pandas()
            hits["is_right"] = hits["path"].str.split("/").str[-2] == hits["query"].map(words)
            named, absent = hits[hits["query"].isin(words)], hits[hits["query"].isin(ABSENT)]
            each = (one for _, one in named.groupby("query"))
            score = np.mean([average_precision_score(one.is_right, -one.distance) for one in each])
            for alpha in ALPHAS:
                wrong, right = (named["p_value"].le(alpha).groupby(named["is_right"]).mean()).array
                found = absent["p_value"].le(alpha).sum() / len(ABSENT)
                rows.append([name, score, str(alpha), f"{wrong:.4f}", right, found])
        heads = ["mAP", "Alpha", "Share of other classes", "Recall", "Results of an absent text"]
        print_table(["Class names", *heads], rows)

    def scan(self):
        """The rows of `siglip` are repeated, with no thumbnails and some noise in their vectors."""
        rows = DeltaTable(self.scratch / "siglip").to_pyarrow_dataset().to_table()
        rows = rows.drop_columns("thumbnail").take(np.arange(LARGE) % len(rows))
        points = vectors.decode(rows["embedding"].to_pylist()).astype(np.float32)
        points += 30 * np.random.default_rng(0).standard_normal(points.shape, np.float32)
        changed = {
            "path": [f"/{number}.jpg" for number in range(LARGE)],
            "content_hash": [hashlib.sha256(b"%d" % number).hexdigest() for number in range(LARGE)],
            "embedding": vectors.encode(points),
        }
        whole = DeltaTable(self.scratch / "siglip").to_pyarrow_dataset()
        changed["thumbnail"] = whole.to_table(["thumbnail"])[0].take(np.arange(LARGE) % 1000)
        columns = [changed.get(name) or rows[name] for name in whole.schema.names]
        large = pa.table(columns, schema=whole.schema)
        searcher = written_like(self.scratch / "siglip", large, self.scratch / "large")
        del rows, points, changed, columns, large
        first, held = timed(lambda: searcher.search(text="cat")), towers.resolve(model.FOR_TEXT)
        laps = [
            (
                timed(lambda one=one: searcher.search(text=one)),
                timed(lambda one=one: embed(held, one)),
            )
            for one in ABSENT
        ]
        ratio(f"A warm query among {LARGE:,}, against embedding its text", *np.median(laps, axis=0))
        batch = timed(lambda: searcher.search(text=ABSENT)) / len(ABSENT)
        print_table(["The first query, s", "Each of 24 in one call, s"], [[first, batch]])

    def install(self):
        rows = []
        for extras in ("", "embedding-runtime", "embedding"):
            rows.append([extras or "No extra", installed_bytes(extras) / 1e9])
        print_table(["Install", "GB"], rows)


def embed(held, words):
    return towers.of_texts(held, [words], print)


def installed_bytes(extra):
    """The size of the package's requirements, as they are installed beside this script."""
    from importlib import metadata

    from packaging.requirements import Requirement

    seen, waiting = set(), [("cbir-spark", ""), ("cbir-spark", extra)]
    while waiting:
        if (one := waiting.pop()) not in seen:
            seen.add(one)
            for needed in map(Requirement, metadata.requires(one[0]) or ()):
                if not needed.marker or needed.marker.evaluate({"extra": one[1]}):
                    waiting += [(needed.name, own) for own in ("", *needed.extras)]
    files = {file.locate() for name, _ in seen for file in metadata.files(name)}
    return sum(file.stat().st_size for file in files if file.suffix != ".pyc")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", nargs="+", default=SETS)
    args = parser.parse_args()
    args.scratch.mkdir(exist_ok=True)
    for part in args.only:
        getattr(Benchmark(args), part)()


if __name__ == "__main__":
    main()
