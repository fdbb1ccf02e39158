"""Reading splits from folders, and making new ones."""

from hashlib import sha256
from random import Random

import pandas as pd
import pytest

from cbir_spark import CbirError
from cbir_spark.curation import splitting
from cbir_spark.curation.leaks.split_names import SplitFolders

SHARES = {"train": 0.8, "val": 0.1, "test": 0.1}


@pytest.mark.parametrize(
    "layout",
    [
        {"train/cat": "train", "valid/cat": "val", "Test/cat": "test"},
        {"Training/a": "train", "Testing/a": "test", "extra": None},
        {"seg_train/seg_train/sea": "train", "seg_test/seg_test/sea": "test", "seg_pred": None},
        {"images/train2017": "train", "images/val2017": "val", "images/test-dev2017": "test"},
        {"training_set/dogs": "train", "test_images": "test", "dev": "val"},
        {"train-00000-of-00002.parquet/image": "train", "validation-00000-of-00001.parquet": "val"},
        {"train": "train", "trainannot": "train", "test": "test", "testannot": "test"},
        {"TrainImages": "train", "TestImages": "test", "trainA": "train", "testA": "test"},
        {"train/train": "train", "test/train": "test", "test/car": "test"},
        {"a_test/train": "train", "a_train/val": "val"},
        {"car": None, "train": None, "test_tube": None, "valley": None, "bullet_train": None},
        {"latest": None, "contest": None, "trains": None, "devices": None, "medieval": None},
    ],
)
def test_folders_name_splits_in_their_usual_spellings(layout):
    files = {f"/home/dev/test/{folder}/1.jpg": split for folder, split in layout.items()}
    found = SplitFolders(files).splits(files)
    assert {path: found.get(path) for path in files} == files


@pytest.mark.parametrize(
    ("folder", "others", "rest"),
    [
        ("seg_train/seg_train/sea", ["seg_test/sea"], "sea"),
        ("train/train", ["train/car", "test/car"], "train"),
        ("trainannot", ["train", "test", "testannot"], "annot"),
        ("trainA", ["trainB", "testA", "testB"], "A"),
        ("labels/val", ["images/train"], "labels"),
        ("seg_pred", ["seg_train", "seg_test"], "seg_pred"),
    ],
)
def test_a_folder_loses_only_the_name_of_its_split(folder, others, rest):
    folders = SplitFolders(f"s3://b/d/{one}/1.jpg" for one in [folder, *others])
    assert "/".join(folders.within_split(f"s3://b/d/{folder}")) == rest


def images(seed, size, labels, largest=3):
    rng, rows = Random(seed), []
    while len(rows) < size:
        name, label = sha256(rng.randbytes(8)).hexdigest(), f"{rng.randrange(labels)}"
        rows += [(name, label, True)] * (rng.randint(2, largest) if rng.random() < 0.05 else 1)
    return pd.DataFrame(rows, columns=["set", "label", "count"])


def with_splits(some, shares=SHARES):
    return some.assign(split=some["set"].map(splitting.assign(some, shares)))


@pytest.mark.parametrize(
    ("size", "labels", "largest"), [(700, 1, 30), (5000, 6, 3), (900, 46, 2), (3000, 1000, 2)]
)
@pytest.mark.parametrize("seed", range(3))
def test_shares_hold_for_each_label_and_new_images_move_few(seed, size, labels, largest):
    later = with_splits(images(seed, size * 21 // 20, labels, largest))
    assert splitting.why_uneven(later, SHARES) is None
    sizes = pd.crosstab(later["label"], later["split"])[list(SHARES)]
    off = sizes - pd.DataFrame({name: sizes.sum(axis=1) * share for name, share in SHARES.items()})
    assert off.abs().max().max() <= 2 + 0.02 * size / labels
    assert later.equals(with_splits(later.sample(frac=1, random_state=0)).sort_index())
    earlier = with_splits(later[later["set"].isin(later["set"][:size])])
    assert (earlier["split"] != later["split"][earlier.index]).mean() < 0.05


def test_shares_that_cannot_be_reached_are_explained():
    video = pd.DataFrame({"set": ["a"] * 95 + list("bcdef"), "label": None, "count": True})
    why = splitting.why_uneven(with_splits(video), SHARES)
    assert why.startswith("The shares are train 95.0%, ")
    assert "sets of up to 95 images" in why
    assert "3 images are too few" in splitting.why_uneven(with_splits(video[-3:]), SHARES)


def test_shares_are_read_as_people_write_them():
    for given in ("train=80,val=10,test=10", " train = 80% , val=10%,test=10", SHARES):
        assert splitting.parsed_shares("split", given) == pytest.approx(SHARES)
    assert list(splitting.parsed_shares("split", "a=33,b=33,c=33,d=0")) == ["a", "b", "c"]
    for given in ("80,10,10", "train=80,test=10", "a=50,A=50", "a=110,b=-10", "=100", "a=nan", 80):
        with pytest.raises(CbirError, match="add up to 100"):
            splitting.parsed_shares("split", given)
