"""Leaks between splits and between indexes."""

import json
import shutil

import pandas as pd
import pytest
from pictures import photo, receipt, save, scanned, texture, window
from PIL import Image, ImageDraw

from cbir_spark import CbirError, ImageIndex
from cbir_spark.cli import main


def second_shot(seed):
    """The same scene, where something else stands in one corner."""
    shot = texture(seed)
    shot.paste(texture(seed + 1000).crop((0, 0, 30, 30)), (60, 60))
    return shot


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "test_of_mine/data"
    for seed in range(30):
        save(
            texture(seed),
            folder / ("Training", "Testing", "valid")[seed // 24 + seed // 27] / f"{seed}.jpg",
        )
    shutil.copy(folder / "Training/0.jpg", folder / "Testing/same.jpg")
    save(window(texture(1), 0.1, 0.1, 1, 1), folder / "Testing/crop.jpg")
    save(second_shot(2), folder / "Testing/shot.jpg")
    save(texture(24).reduce(2), folder / "valid/small.jpg")
    save(texture(3), folder / "Training/twin.png")
    return folder


def named(rows):
    ends = lambda path: "/".join(path.split("/")[-2:])  # noqa: E731
    return [(ends(r.path), r.split, ends(r.other_path), r.other_split, r.evidence) for r in rows]


@pytest.mark.contract
def test_each_kind_of_evidence_is_found_and_the_later_split_comes_first(index, data):
    ImageIndex.local(index._table.location.text).update(data)
    leaks = index.leaks()
    assert named(leaks) == [
        ("Testing/24.jpg", "test", "valid/small.jpg", "val", "copy"),
        ("Testing/crop.jpg", "test", "Training/1.jpg", "train", "copy"),
        ("Testing/same.jpg", "test", "Training/0.jpg", "train", "identical"),
        ("Testing/shot.jpg", "test", "Training/2.jpg", "train", "near"),
    ]
    assert leaks.to_pandas()["p_value"].notna().tolist() == [False, False, False, True]
    assert leaks.summary == (
        "3 of 6 test images are also in train; 1 of 6 test images is also in val; "
        "0 of 4 val images are also in train"
    )
    assert "unrelated images finds so good a match" in leaks.to_html()
    assert "near" not in set(index.leaks(alpha=0).to_pandas()["evidence"])


def test_splits_come_from_a_csv_or_a_table_and_keep_their_names(index, data, tmp_path, said):
    index.update(data)
    table = pd.DataFrame(
        {
            "File": ["0.jpg", "same.jpg", "1.jpg", "crop.jpg"],
            "Split": ["Validation", "train", "a", "A"],
        }
    )
    table.to_csv(tmp_path / "splits.csv", sep=";", index=False)
    for source in (table, tmp_path / "splits.csv"):
        assert named(index.leaks(splits=source)) == [
            ("Training/0.jpg", "Validation", "Testing/same.jpg", "train", "identical")
        ]
    assert any(line.startswith("31 images are in no split") for line in said)
    with pytest.raises(CbirError, match="only the split train"):
        index.leaks(where="path LIKE '%/Training/%'")


def test_one_index_is_checked_against_another(data, tmp_path, capsys):
    for name in ("Training", "Testing"):
        ImageIndex.local(tmp_path / name).update(data / name)
    own, other = (str(tmp_path / name) for name in ("Testing", "Training"))
    main(["leaks", "--index", own, "--against", other, "--format", "json"])
    out, err = capsys.readouterr()
    rows = list(map(json.loads, out.splitlines()))
    assert [row["evidence"] for row in rows] == ["copy", "identical", "near"]
    assert {(row["split"], row["other_split"]) for row in rows} == {(own, other)}
    assert err.endswith(f"3 of 6 images are also in {other}\n")
    assert not list(tmp_path.glob("*/_cbir_pairs"))


def test_every_member_of_a_cluster_is_reported(index, tmp_path):
    for number in range(40):
        crop = window(photo("coffee").reduce(3), number / 400, 0, 0.9 + number / 400, 1)
        save(crop, tmp_path / "data" / ("train" if number < 38 else "test") / f"{number}.jpg")
    index.update(tmp_path / "data")
    assert len(index.leaks()) == 2 * 38


def test_pages_of_one_template_and_equal_masks_are_no_leaks(index, tmp_path):
    folder, mask = tmp_path / "data", Image.new("L", (96, 96))
    ImageDraw.Draw(mask).ellipse((20, 20, 70, 60), 255)
    for number, split in enumerate(["train", "test"]):
        save(texture(number), folder / f"images/{split}/{number}.jpg")
        save(mask, folder / f"masks/{split}/{number}.png")
        save(receipt(["12.40", "97.15"][number]), folder / f"pages/{split}/bill-{split}.png")
        save(scanned(receipt("5.00", 1), number), folder / f"pages/{split}/scan-{split}.jpg")
    index.update(folder)
    leaks = index.leaks()
    assert named(leaks) == [("test/scan-test.jpg", "test", "train/scan-train.jpg", "train", "copy")]
    assert leaks.summary == "1 of 3 test images is also in train"


def test_many_identical_files_each_get_a_row_but_not_one_for_every_pair(index, tmp_path):
    first = save(texture(0), tmp_path / "data/train/0.jpg")
    (tmp_path / "data/test").mkdir()
    for number in range(1, 100):
        shutil.copy(first, tmp_path / "data" / ("train", "test")[number % 2] / f"{number}.jpg")
    index.update(tmp_path / "data")
    rows = index.leaks().to_pandas()
    assert (rows["path"].nunique(), rows["other_path"].nunique()) == (50, 50)
    assert len(rows) < 1000
