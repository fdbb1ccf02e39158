"""The libraries that people train with load an export, with the right labels."""

import json
import os
import subprocess
import sys

from pictures import save, texture
from PIL import Image

from cbir_spark import ImageIndex

LABELS = ["cat", "Sea lion", "é"]
# In a process of its own, since `datasets` here would be the module of the benchmarks.
LOAD = """
import json, sys
from pathlib import Path
import datasets, webdataset

files, shards = sys.argv[1:]
found = {"imagefolder": [], "webdataset": [], "shards in datasets": []}
for split, rows in datasets.load_dataset("imagefolder", data_dir=files).items():
    name = rows.features["label"].int2str
    found["imagefolder"] += [(split, name(row["label"]), row["image"].width) for row in rows]
for split, rows in datasets.load_dataset("webdataset", data_dir=shards).items():
    found["shards in datasets"] += [(split, row["label.txt"], row["jpg"].width) for row in rows]
for shard in Path(shards).glob("*.tar"):
    samples = webdataset.WebDataset(str(shard), shardshuffle=False).decode("pil")
    for image, number, label in samples.to_tuple("jpg", "cls", "label.txt"):
        assert number == ["Sea lion", "cat", "é"].index(label)
        found["webdataset"].append((shard.name.partition("-")[0], label, image.width))
print(json.dumps(found))
"""


def test_datasets_and_webdataset_load_the_images_and_no_masks(tmp_path):
    for number in range(30):
        label = LABELS[number % 3]
        save(texture(number, 60 + number), tmp_path / f"data/images/{label}/{number}.jpg")
        save(Image.new("L", (9, 9), number), tmp_path / f"data/masks/{label}/{number}.png")
        (tmp_path / f"data/images/{label}/{number}.txt").write_text("A caption")
    index = ImageIndex.local(tmp_path / "index")
    index.update(tmp_path / "data")
    options = {"labels": "folder", "split": "train=60,val=20,test=20"}
    index.export(tmp_path / "shards", as_="tar", **options)
    expected = sorted(
        [row.split, row.label, Image.open(row.path).width]
        for row in index.export(tmp_path / "files", **options)
        if row.path.endswith(".jpg")
    )
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache")}
    command = [sys.executable, "-P", "-c", LOAD, tmp_path / "files", tmp_path / "shards"]
    done = subprocess.run(command, env=os.environ | offline, stdout=subprocess.PIPE, check=True)
    for loader, rows in json.loads(done.stdout).items():
        named = [[split.removesuffix("idation"), *rest] for split, *rest in rows]
        assert sorted(named) == expected, loader
