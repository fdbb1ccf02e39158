"""Measure the audit on planted faults beside CleanVision, on untouched sets and on wrong labels.

    python benchmarks/audit.py DATA [--embeddings INDEX]

INDEX holds DATA/corel1k and DATA/objects, with the feature set embedding.
"""

import argparse
import contextlib
import io
import shutil
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import datasets
import numpy as np
import pandas as pd
from cleanvision import Imagelab
from figures import print_table
from PIL import Image, ImageEnhance, ImageFilter

from cbir_spark import Searcher

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from tables import rows_of, write_index

PLANTED, WRONG_LABELS, SEEDS = 20, 30, range(3)


def blank(image, rng):
    level = rng.choice([0, 255, rng.randrange(256), [rng.randrange(256) for _ in "RGB"]])
    noise = np.random.default_rng(rng.getrandbits(32)).normal(0, 2, (*image.size[::-1], 3))
    return Image.fromarray((noise + level).clip(0, 255).astype(np.uint8))


def tiny(image, rng):
    image.thumbnail((rng.randint(16, 64),) * 2)
    return image


FAULTS = {
    "blank": blank,
    "dark": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.uniform(0.05, 0.3)),
    "overexposed": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.uniform(2.5, 5)),
    "blurred": lambda image, rng: image.filter(ImageFilter.GaussianBlur(rng.uniform(3, 8))),
    "tiny": tiny,
}
CLEANVISION = "low_information", "dark", "light", "blurry", "odd_size"
FINDINGS = ("unreadable", *FAULTS)


def plant(source, folder, seed):
    """Copy a set, spoil some of its files, and return the fault of each file."""
    shutil.copytree(source, folder, copy_function=shutil.copyfile)
    rng, files = Random(seed), datasets.files(folder)
    truth = pd.Series("", list(map(str, files)))
    for number, file in enumerate(rng.sample(files, PLANTED * len(FINDINGS))):
        fault = truth[str(file)] = FINDINGS[number // PLANTED]
        if fault == "unreadable":
            file.write_bytes(file.read_bytes()[: int(file.stat().st_size * rng.uniform(0, 0.8))])
        else:
            FAULTS[fault](Image.open(file).convert("RGB"), rng).save(file, quality=90)
    return truth


def indexed(folder, location):
    """Index a folder as `cbir index` would, without starting Spark."""
    return quiet(write_index(location, rows_of(folder)))


def quiet(location):
    return Searcher(location, progress=lambda message: None)


def ours(searcher, paths):
    """Return a table (path, finding) that tells whether each was found."""
    rows = searcher.audit().to_pandas()
    return pd.DataFrame(
        {one: paths.isin(rows["path"][rows["finding"] == one]) for one in FINDINGS}, paths
    )


def cleanvision(paths):
    """Tell whether each path has any finding, which is kinder than asking for the right one."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        lab = Imagelab(filepaths=list(paths), verbose=False)
        lab.find_issues({name: {} for name in CLEANVISION}, verbose=False)
    return lab.issues[[f"is_{name}_issue" for name in CLEANVISION]].any(axis=1)


def timed(work, *arguments):
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def planted_faults(data, scratch):
    rows, seconds = [], np.zeros(2)
    for name in ("corel1k", "flowers"):
        scores = {"cbir-spark": [], "CleanVision": []}
        for seed in SEEDS:
            truth = plant(data / name, scratch / f"{name}-{seed}", seed)
            searcher = indexed(scratch / f"{name}-{seed}", scratch / f"{name}-{seed}-index")
            # A file that is cut short stops CleanVision.
            readable = truth.index[truth != "unreadable"]
            (own, own_time), (peer, peer_time) = (
                timed(ours, searcher, truth.index),
                timed(cleanvision, readable),
            )
            seconds += own_time, peer_time
            peer = pd.DataFrame(
                dict.fromkeys(FINDINGS, peer.reindex(truth.index, fill_value=False))
            )
            for tool, found in zip(scores.values(), (own, peer), strict=True):
                recalls = [found[one][truth == one].mean() for one in FINDINGS]
                tool.append([*recalls, found[truth == ""].any(axis=1).mean()])
        for tool, values in scores.items():
            worst = [*np.min(values, axis=0)[:-1], np.max(values, axis=0)[-1]]
            rows += [[name, tool, "Mean", *np.mean(values, axis=0)], [name, tool, "Worst", *worst]]
    print_table(["Set", "Tool", "Of the seeds", *FINDINGS, "Untouched, flagged"], rows)
    print(f"\nThe audit takes {seconds[0] / seconds[1]:.2f} of CleanVision's time.")


def untouched(data, searchers):
    rows = []
    for name, searcher in searchers.items():
        found = searcher.audit(labels="folder").to_pandas()
        counts, paths = (
            found["finding"].value_counts(),
            pd.Index(map(str, datasets.files(data / name))),
        )
        quality = found["path"][found["finding"].isin(FINDINGS)].nunique()
        labels = [counts.get(one, 0) for one in ("label_doubtful", "label_conflict")]
        rows.append([name, len(paths), quality, cleanvision(paths).sum(), *labels])
    print_table(["Set", "Images", "For quality", "By CleanVision", "Doubtful", "Conflicts"], rows)


def wrong_labels(folder, searcher, method):
    """Count, for each seed, the wrong labels among the top doubts and among all, and the doubts."""
    right = {str(file): file.parent.name for file in datasets.files(folder)}
    names, results = sorted(set(right.values())), []
    for seed in SEEDS:
        rng = Random(seed)
        wrong = {
            path: rng.choice([name for name in names if name != right[path]])
            for path in rng.sample(sorted(right), WRONG_LABELS)
        }
        found = searcher.audit(labels=right | wrong, method=method, where=list(right)).to_pandas()
        is_wrong = found["path"][found["finding"] == "label_doubtful"].isin(wrong)
        results.append([is_wrong.head(WRONG_LABELS).sum(), is_wrong.sum(), len(is_wrong)])
    return [folder.name, method, *(", ".join(map(str, one)) for one in np.transpose(results))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--embeddings", metavar="INDEX")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        planted_faults(given.data, scratch)
        sets = (*datasets.SETS, "objects")
        searchers = {name: indexed(given.data / name, scratch / name) for name in sets}
        untouched(given.data, searchers)
        trials = [(name, searchers[name], "regions") for name in ("corel1k", "flowers")]
        if given.embeddings:
            trials += [
                (name, quiet(given.embeddings), "embedding") for name in ("corel1k", "objects")
            ]
        rows = [wrong_labels(given.data / name, *rest) for name, *rest in trials]
        print_table(["Set", "Method", "Wrong, of the first 30", "Wrong, of all", "All"], rows)


if __name__ == "__main__":
    main()
