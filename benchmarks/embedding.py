"""The method `embedding`: its ranking, its alpha, and its indexing beside a bare loop.

    python benchmarks/embedding.py DATA

It needs the extra `embedding`. Run it with nothing else.
"""

import argparse
import tempfile
from pathlib import Path

import pyarrow.compute as pc
from deltalake import DeltaTable, write_deltalake
from figures import print_table
from processes import command, python, ratio

from cbir_spark import Searcher
from cbir_spark.features.embedding import model

SETS, ALPHAS = ("objects", "corel1k"), (0.001, 0.01, 0.05)

# As the model's own page has it, in batches. PyTorch takes every core.
BARE_LOOP = """
import sys, torch
from pathlib import Path
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

name, *folders = sys.argv[1:]
files = [file for folder in folders for file in sorted(Path(folder).glob("*/*"))]
processor, network = AutoImageProcessor.from_pretrained(name), AutoModel.from_pretrained(name)
with torch.inference_mode():
    for start in range(0, len(files), 8):
        images = [Image.open(file).convert("RGB") for file in files[start : start + 8]]
        network(**processor(images, return_tensors="pt")).pooler_output.numpy()
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    folders = [parser.parse_args().data / name for name in SETS]
    weights = model.folder_of(model.resolve(model.DEFAULT))  # Fetched before any timing.
    with tempfile.TemporaryDirectory() as scratch:
        ours = command(
            "index", *folders, "--index", scratch, "--features", "embedding", "--engine", "spark"
        )
        bare = python("-c", BARE_LOOP, weights, *folders)
        ratio("The whole index job, against a bare loop", ours.seconds, bare.seconds)
        print_table(["Peak GB of a worker", "Of all processes"], [[ours.worker, ours.total]])
        for folder in folders:
            report(folder.name, only(folder, Path(scratch)))


def only(folder, location):
    """An index of one set, so that its p-values are its own."""
    whole, own = DeltaTable(location), location / f"_{folder.name}"
    rows = whole.to_pyarrow_dataset().to_table(
        filter=pc.starts_with(pc.field("path"), f"{folder}/")
    )
    kept = {name: value for name, value in whole.metadata().configuration.items() if "cbir" in name}
    DeltaTable.create(own, rows.schema, configuration=kept, raise_if_key_not_exists=False)
    write_deltalake(own, rows, mode="append")
    return Searcher(own, progress=lambda message: None)


def report(name, searcher):
    rows = []
    for method, expand in (("regions", False), ("embedding", False), ("embedding", True)):
        found = searcher.evaluate(method=method, expand=expand)
        passed = (f"{found.by_alpha['false_match_rate'][alpha]:.4f}" for alpha in ALPHAS)
        rows.append([method + ", expanded" * expand, found.per_query["mAP"].mean(), *passed])
    print_table([name, "mAP", *(f"Share returned at {alpha}" for alpha in ALPHAS)], rows)


if __name__ == "__main__":
    main()
