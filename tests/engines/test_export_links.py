"""Exports of data sets that are put together by symbolic links."""

import pytest
from pictures import save, texture
from tables import files_in


@pytest.fixture
def yolo(tmp_path):
    for number in range(6):
        split = "train" if number < 4 else "val"
        save(texture(number), tmp_path / f"d/images/{split}/{number}.jpg")
        (labels := tmp_path / f"d/labels/{split}").mkdir(parents=True, exist_ok=True)
        (labels / f"{number}.txt").write_text(str(number))
    return tmp_path / "d"


def assert_each_image_has_its_label(folder):
    found = files_in(folder)
    images = [name for name in found if name.endswith(".jpg")]
    labels = {name.replace("images/", "labels/").replace(".jpg", ".txt") for name in images}
    assert len(images) == 6
    assert set(found) == {"_SUCCESS", *images, *labels}
    assert all(found[name].decode() == name[-5] for name in labels)


@pytest.mark.parametrize(
    "links",
    [
        {"images/test": "images/val", "labels/test": "labels/val"},
        {"images/val/0.jpg": "images/train/0.jpg", "labels/val/0.txt": "labels/train/0.txt"},
    ],
)
def test_a_label_that_a_link_repeats_stays_named_like_its_image(index, yolo, tmp_path, links):
    for link, target in links.items():
        (yolo / link).symlink_to(yolo / target)
    index.update(yolo)
    index.export(tmp_path / "out", split="train=50,val=50")
    assert_each_image_has_its_label(tmp_path / "out")


@pytest.mark.parametrize("store", ["disk/far/away/store", "store"])
@pytest.mark.parametrize("sources", [["images"], ["images/train", "images/val"]])
def test_labels_beside_a_source_that_is_a_link_travel(index, yolo, tmp_path, store, sources):
    (real := tmp_path / store).parent.mkdir(parents=True, exist_ok=True)
    (yolo / "images").rename(real)
    (yolo / "images").symlink_to(real)
    index.update([yolo / one for one in sources])
    index.export(tmp_path / "out")
    assert_each_image_has_its_label(tmp_path / "out")


def test_a_link_within_a_linked_folder_is_a_leak(index, tmp_path):
    for number in range(6):
        save(texture(number), tmp_path / f"d/{'train' if number < 4 else 'val'}/{number}.jpg")
    (tmp_path / "d/val/0.jpg").symlink_to(tmp_path / "d/train/0.jpg")
    (tmp_path / "d/test").symlink_to(tmp_path / "d/val")
    index.update(tmp_path / "d")
    leaks = {(row.path, row.other_split) for row in index.leaks()}
    assert (str(tmp_path / "d/test/0.jpg"), "train") in leaks
