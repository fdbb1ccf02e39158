"""Which files belong to an image by name."""

import os
import tarfile
import zipfile
from random import Random

import pytest

from cbir_spark.files.companions.links import links_under
from cbir_spark.files.companions.matching import Matcher
from cbir_spark.files.companions.samples import find_samples
from cbir_spark.files.filesystems import Storage

# Each sample has its image first. The files of different samples are not companions.
LAYOUTS = {
    "sidecars": ["a.jpg a.xmp a.jpg.json a.txt a.MOV a.png a.CR2", "ab.jpg", "a copy.jpg"],
    "any letter case": ["IMG_1.HEIC img_1.mov IMG_1.AAE", "IMG_10.HEIC"],
    "accents": ["caf\u00e9.jpg cafe\u0301.txt"],
    "Takeout": ["a.jpg a.jpg.supplemental-metadata.json", "a(1).jpg a.jpg(1).json"],
    "dots in a name": ["cat.1.jpg cat.1.txt", "cat.2.jpg", "2020.01.05.png", "2020.01.06.png"],
    "words after a dot": ["cat.black.jpg cat.black.txt", "cat.white.jpg cat.white.txt"],
    "Takeout's number last": ["b(1).jpg b.jpg.supplemental-metadata(1).json", "b.jpg"],
    "darktable": ["IMG_2.jpg IMG_2_01.jpg.xmp", "IMG_3.jpg"],
    "a folder that is one sample": ["7/image.png 7/mask.png 7/caption.txt"],
    "albums": ["2019/IMG_2.jpg", "2020/IMG_7.jpg", "cover.jpg", "Masked_ball/IMG_1.jpg"],
    "classes that sound like roles": ["box/1.jpg", "can/1.jpg", "unlabeled/1.jpg", "mask/1.jpg"],
    "super-resolution": ["HR/1.png LR/1.png"],
    "another data set": ["cats/all/1.jpg", "obj_masks/all/x/1.png"],
    "endings": ["a.jpg a_mask.png a.seg.png a_keypoints.json gt_a.txt", "a_2.jpg", "a_small.jpg"],
    "a word for each": ["image_7.png mask_7.png", "8_sat.jpg 8_mask.png", "image_8x.png"],
    "labels": ["images/a.jpg labels/a.txt masks/a.png", "images/b.jpg", "backup/a.jpg"],
    "splits": [
        "images/train/1.jpg labels/train/1.txt",
        "images/val/1.jpg labels/val/1.txt",
    ],
    "named splits": ["train/1.png trainannot/1.png", "val/1.png valannot/1.png"],
    "VOC": ["JPEGImages/a.jpg Annotations/a.xml SegmentationClass/a.png"],
    "any name, for what is no image": ["img/0.jpg key/0.json", "other/1.jpg"],
    "Cityscapes": [
        "leftImg8bit/val/ulm/u_1_leftImg8bit.png gtFine/val/ulm/u_1_gtFine_labelIds.png "
        "gtFine/val/ulm/u_1_gtFine_polygons.json"
    ],
    "Mapillary": ["images/a.jpg v1.2/labels/a.png v2.0/labels/a.png v2.0/instances/a.png"],
    "a sidecar of a mask": ["images/a.jpg masks/a.png masks/a.json"],
    "a preview among labels": [
        "a/1.jpg b/1.json",
        "a/2.jpg b/2.json",
        "a/3.jpg b/3.json",
        "b/x.jpg",
    ],
    "an image for each class": ["cat/a.jpg labels/a.txt", "dog/b.jpg labels/b.txt"],
    "a subfolder": ["photos/a.jpg photos/masks/a.png"],
    "a folder for each": ["1/images/x.png 1/masks/p.png 1/masks/q.png", "2/images/y.png"],
    "a folder named as its image": ["x/images/x.png x/masks/p.png x/masks/q.png"],
    "two folders for each": [f"{n}_img/x.png {n}_mask/y.png" for n in range(10)],
    "classes": ["cat/001.jpg cat/001.txt", "dog/001.jpg dog/001.txt", "bird/001.png"],
    "classes with a role's name": ["with_mask/1.jpg", "without_mask/1.jpg"],
    "splits with a role's name": ["seg_train/sea/1.jpg", "seg_test/sea/1.jpg"],
    "images with no labels": ["raw/1.png", "unlabeled/1.png"],
    "classes named by letters": ["A/1.png", "B/1.png", "C/1.png"],
    "projects": ["masking/images/1.jpg", "photo_album/images/1.jpg"],
    "classes in splits": ["a/cat/001.jpg a/cat/001.txt", "b/cat/001.jpg", "b/dog/001.png"],
    "mirrors": ["scans/a/1.jpg ocr/a/1.txt", "scans/b/1.jpg ocr/b/1.txt", "scans/c/1.jpg"],
    "numbered classes": ["cat/cat_001.png cat/cat_001.txt", "dog/dog_001.png", "owl/owl_001.jpg"],
    "a backup": ["photos/a.jpg photos/a.xmp", "backup/a.jpg backup/a.xmp"],
}


@pytest.fixture
def tmp_path(tmp_path):
    """Return a folder so deep that the search for companions reaches no other test's."""
    (deep := tmp_path / "so/very/far/down").mkdir(parents=True)
    return deep


def samples_of(layout):
    return [one.split() if "copy" not in one else [one] for one in layout]


def written(root, names, size=100):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(bytes(size))
    return root


def found(root, names):
    """Return each file's sample, with the image first."""
    samples = find_samples([f"{root}/{name}" for name in names], Storage())
    parts = ([one.image, *(part.path for part in one.companions)] for one in samples)
    return [[path.removeprefix(f"{root}/") for path in some] for some in parts]


@pytest.mark.parametrize("container", ["", ".zip", ".tar"])
@pytest.mark.parametrize("kind", LAYOUTS)
def test_every_part_of_a_sample_leads_to_all_of_it(tmp_path, kind, container):
    samples = samples_of(LAYOUTS[kind])
    names = [name for sample in samples for name in sample]
    root = folder = written(tmp_path / "set", names)
    if container:
        root = tmp_path / f"set{container}"
        with zipfile.ZipFile(root, "w") if container == ".zip" else tarfile.open(root, "w") as file:
            for name in names:
                (file.write if container == ".zip" else file.add)(folder / name, name)
    for image, *companions in samples:
        whole = [image, *sorted(companions)]
        assert found(root, whole) == [whole] * len(whole)


def test_a_webdataset_key_ends_at_its_first_dot(tmp_path):
    names = ["k.0.jpg", "k.1.jpg", "k.cls"]
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        shard.add(written(tmp_path / "set", names), "")
    assert found(tmp_path / "shard.tar", ["k.1.jpg"]) == [names]


def test_a_numbered_file_above_is_no_companion_of_every_class(tmp_path):
    names = ["cat/001.jpg", "dog/001.jpg"]
    assert found(written(tmp_path, [*names, "split_001.csv"]), names) == [[one] for one in names]


def test_the_files_of_a_table_beside_the_images_are_no_companions(tmp_path):
    names = ["set/0.jpg", "set/1.jpg"]
    table = ["index/_delta_log/0.json", "index/part-00000-a-c000.parquet"]
    assert found(written(tmp_path, names + table), names) == [[one] for one in names]


def test_an_image_in_a_tables_folder_keeps_its_sidecar(tmp_path):
    names = ["a.jpg", "a.xmp"]
    assert found(written(tmp_path, [*names, "_delta_log/0.json"]), names[:1]) == [names]


def test_a_shard_is_no_companion_of_a_member_with_its_name(tmp_path):
    with tarfile.open(tmp_path / "000.tar", "w") as shard:
        shard.add(written(tmp_path / "set", ["000.jpg"]), "")
    assert found(tmp_path / "000.tar", ["000.jpg"]) == [["000.jpg"]]


def test_masks_under_any_name_are_known_by_their_size(tmp_path):
    written(tmp_path, ["x/1.png", "x/2.png", "z/1.png"], 5000)
    written(tmp_path, ["y/2.png"], 200)
    assert found(tmp_path, ["x/1.png", "y/2.png"]) == [["x/1.png"], ["x/2.png", "y/2.png"]]


@pytest.mark.parametrize("previews", [".thumbnails", "previews"])
def test_a_thumbnail_does_not_take_its_images_label(tmp_path, previews):
    written(tmp_path, ["train/cat/a.jpg", "labels/a.txt", f"{previews}/a.jpg"])
    (sample,) = find_samples([f"{tmp_path}/train/cat/a.jpg"], Storage())
    assert f"{tmp_path}/labels/a.txt" in {one.path for one in sample.companions}


def test_a_cached_preview_does_not_take_the_edits_of_the_image_above_it(tmp_path):
    edits = "shoot/CaptureOne/Settings153/a.jpg.cos"
    written(tmp_path, ["shoot/a.jpg", edits, "shoot/CaptureOne/Cache/a.jpg"])
    (sample,) = find_samples([f"{tmp_path}/shoot/a.jpg"], Storage())
    assert f"{tmp_path}/{edits}" in {one.path for one in sample.companions}


def test_a_label_that_fits_two_images_is_doubtful(tmp_path):
    written(tmp_path, ["left/1.jpg", "right/1.jpg", "labels/1.txt"])
    for sample in find_samples(
        [f"{tmp_path}/{side}/1.jpg" for side in ("left", "right")], Storage()
    ):
        assert [one.is_doubtful for one in sample.companions] == [True]


def test_folders_are_listed_once_however_many_files_they_hold(tmp_path, monkeypatch):
    images = [f"images/{number}.jpg" for number in range(200)]
    root = written(tmp_path / "a/b/c", [*images, *(f"labels/{n}.txt" for n in range(200))])
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert all(len(sample) == 2 for sample in found(root, images))
    assert len(listed) == len(set(listed)) < 10


@pytest.mark.parametrize("asked", [1, 300])
def test_each_class_costs_one_listing_in_each_mirror(tmp_path, monkeypatch, asked):
    samples = [[f"scans/c{n}/001.jpg", f"transcripts/c{n}/001.txt"] for n in range(300)]
    root = written(tmp_path / "a/b/c", [name for sample in samples for name in sample])
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert found(root, [image for image, _ in samples[:asked]]) == samples[:asked]
    assert len(listed) == len(set(listed)) < 2 * asked + 10


def test_a_link_anywhere_in_the_sources_is_a_doubtful_companion(tmp_path):
    root = written(tmp_path, ["pool/x/a.jpg", "pool/x/b.jpg", "sets/one/labels/b.txt"])
    (root / "sets/one/images").symlink_to(root / "pool/x")
    (root / "sets/cover.jpg").symlink_to("one/images/a.jpg")
    images = [f"{root}/pool/x/{name}.jpg" for name in "ab"]
    samples = find_samples(images, Storage(), links_under([str(root)]))
    assert [[(one.path, one.is_doubtful) for one in sample.companions] for sample in samples] == [
        [(f"{root}/sets/cover.jpg", True)],
        [(f"{root}/sets/one/labels/b.txt", True)],
    ]


def test_the_frames_of_a_video_do_not_all_claim_a_label_whose_frame_is_gone(tmp_path):
    frames = [f"images/v1_f{number}.jpg" for number in range(100)]
    root = written(tmp_path, [*frames, "labels/v1_f100.txt"])
    assert found(root, frames) == [[frame] for frame in frames]


@pytest.mark.parametrize("seed", range(40))
def test_passing_over_bare_folders_changes_no_sample(tmp_path, monkeypatch, seed):
    rng = Random(seed)
    folders = ["", "cat/", "dog/", "x/cat/", "x/", "masks/", "labels/cat/", ".notes/", "cat/a/"]
    stems = ["a", "b", "1", "02", "img_1", "a_mask", "a.b", "left", "right", "cat", "README"]
    images = {
        f"{folder}{stem}.{ending}"
        for folder in rng.sample(folders, 3)
        for ending in [rng.choice(["jpg", "png"])]
        for stem in rng.sample(stems, rng.randint(1, 4))
    }
    others = [f"{rng.choice(folders)}{rng.choice(stems)}.txt" for _ in range(rng.randrange(3))]
    root = written(tmp_path / "p/q/r", [*images, *others])

    def samples():
        some = find_samples([f"{root}/{name}" for name in sorted(images)], Storage())
        return [vars(sample) for sample in some]

    quick = samples()
    monkeypatch.setattr(Matcher, "_is_bare", lambda *_: False)
    monkeypatch.setattr(Matcher, "_possible_homes", lambda self, folder, _: self.nearby(folder))
    assert quick == samples()
