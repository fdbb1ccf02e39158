"""An image goes only together with its companions and its label."""

import io
import os
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pictures
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import blobs, decoded, encoded, photo, stamped
from PIL import Image, ImageDraw
from tables import rows_of, rows_of_files, write_index

from cbir_spark import CbirError, Searcher
from cbir_spark.files.fetching import fetch
from cbir_spark.files.filesystems import Storage

PHOTO, OTHER = encoded(photo("coffee")), encoded(photo("cat"))
LESSER = encoded(decoded(PHOTO), quality=60)
EMPTY = encoded(Image.new("L", (400, 267)), "PNG")
VIDEO = b"\0\0\0\x14ftypqt  " + bytes(2**21)


@pytest.fixture
def tmp_path(tmp_path):
    """Return a folder so deep that the search for companions reaches no other test's."""
    (deep := tmp_path / "so/very/far/down").mkdir(parents=True)
    return deep


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def duplicates(tmp_path, files, source="", members=(), progress=lambda message: None, **options):
    """Return the rows by path, with every path relative to the files' folder."""
    root = write(tmp_path / "set", files)
    images = rows_of_files(fetch([(f"{root}/{one}", 0, 0) for one in members], Storage()))
    index = write_index(tmp_path / "index", images if members else rows_of(root / source))
    rows = Searcher(index, progress=progress).duplicates(**options).to_pandas()
    rows["companions"] = [[os.path.relpath(one, root) for one in some] for some in rows.companions]
    return rows.replace(f"^{root}/", "", regex=True).set_index("path")


def going(rows):
    return rows["copy_of"][~rows["keep"]].to_dict()


@pytest.mark.parametrize(("name", "content"), [("xmp", "<crop/>"), ("MOV", VIDEO)], ids=str)
def test_of_identical_photos_the_one_with_a_sidecar_stays(tmp_path, name, content):
    rows = duplicates(tmp_path, {"a.jpg": PHOTO, "x/long.jpg": PHOTO, f"x/long.{name}": content})
    assert going(rows) == {"a.jpg": "x/long.jpg"}
    assert rows["companions"].to_dict() == {"x/long.jpg": [f"x/long.{name}"], "a.jpg": []}
    assert rows["best"]["x/long.jpg"]


@pytest.mark.parametrize("companion", ["images/{}.jpg.json", "images/{}.txt", "labels/{}.txt"])
@pytest.mark.parametrize("second", [PHOTO, LESSER], ids=["identical", "lesser"])
def test_a_copy_goes_only_if_its_companions_are_identical_too(tmp_path, companion, second):
    files = {"images/a.jpg": PHOTO, "images/b.jpg": second, "images/c.jpg": second}
    texts = {"a": "one", "b": "two", "c": "one"}
    files |= {companion.format(name): text for name, text in texts.items()}
    rows = duplicates(tmp_path, files, "images")
    assert going(rows) == {"images/c.jpg": "images/a.jpg"}
    assert rows["kept_for"].dropna().to_dict() == {"images/b.jpg": "companions"}
    assert rows["differences"]["images/b.jpg"].endswith("kept for its companions")
    assert rows["companions"]["images/b.jpg"] == [companion.format("b")]


@pytest.mark.parametrize(("last_byte", "goes"), [(b"0", True), (b"1", False)])
def test_a_large_companion_is_compared_to_its_end(tmp_path, last_byte, goes):
    files = {"a.jpg": PHOTO, "b.jpg": PHOTO, "a.MOV": VIDEO + b"0", "b.MOV": VIDEO + last_byte}
    assert bool(going(duplicates(tmp_path, files))) == goes


def test_a_webdataset_sample_goes_only_as_a_whole(tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as shard:
        for key, label in enumerate("787"):
            for name, content in ((f"{key}.jpg", PHOTO), (f"{key}.cls", label.encode())):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
    members = [f"s.tar/{key}.jpg" for key in range(3)]
    rows = duplicates(tmp_path, {"s.tar": packed.getvalue()}, members=members)
    assert going(rows) == {"s.tar/2.jpg": "s.tar/0.jpg"}


@pytest.mark.parametrize("mask", ["images/{}_mask.png", "images/{}.png", "masks/{}.png"])
def test_a_mask_goes_only_with_its_photo(tmp_path, mask):
    photos = {"a": OTHER, "b": PHOTO, "c": LESSER, "d": encoded(photo("rocket"))}
    files = {f"images/{name}.jpg": content for name, content in photos.items()}
    rows = duplicates(tmp_path, files | {mask.format(name): EMPTY for name in photos})
    assert going(rows) == {"images/c.jpg": "images/b.jpg", mask.format("c"): mask.format("b")}
    assert rows["companions"][mask.format("d")] == ["images/d.jpg"]
    assert rows["kept_for"][mask.format("d")] == "companions"


# Each has an image's path and its annotation's.
UNUSUAL = [
    "images/a{}.jpg annotations/trimaps/a{}.png",
    "train2017/00{}.jpg annotations/panoptic_train2017/00{}.png",
    "Data/CLS/train/n01/a{}.jpg Annotations/CLS/train/n01/a{}.xml",
    "train_images/train_images/{}.jpg train_masks/train_masks/{}.png",
    "imagesTr/case_00{}_0000.jpg labelsTr/case_00{}.png",
    "frames/train_frame_{}.jpg masks/train_mask_{}.png",
    "images/a{}.jpg masks/a{}/0.png",
    "images/a{}.jpg masks/a{}/3.png",
    "a{}.jpg a{}_1stHO.png",
    "IMG_000{}.jpg IMG_O000{}.AAE",
    "a{}.jpg RAW/a{}.CR2",
    "training/images/a{}.jpg training/v2.0/labels/a{}.png",
    "training/images/a{}.jpg training/v2.0/polygons/a{}.json",
    "images/train/a{}.jpg polygons/train/a{}.json",
    "images/a{}.jpg a{}.json",
    "IMD{0}/IMD{0}_Dermoscopic_Image/IMD{0}.jpg IMD{0}/IMD{0}_lesion/IMD{0}_lesion.png",
    "IMD{0}/IMD{0}_Dermoscopic_Image/IMD{0}.jpg IMD{0}/IMD{0}_roi/R1.png",
    "training/images/{}_training.jpg training/1st_manual/{}_manual1.png",
    "bottle/test/broken/00{}.jpg bottle/ground_truth/broken/00{}_mask.png",
    "JPEGImages/480p/bear/{}.jpg Annotations/480p/bear/{}.png",
    "CelebA-HQ-img/{}.jpg CelebAMask-HQ-mask-anno/0/0000{}_hair.png",
    "ADE_{}.jpg ADE_{}/instance_000.png",
    "scans/a{}.jpg labels/reader/first/a{}.txt",
    "labeled_images/a{}.jpg masks/a{}.png",
    "samples/{}/photo.jpg samples/{}/prompt.txt",
    "album/a{}.jpg album/.comments/a{}.jpg.xml",
    "album/a{}.jpg album/.notes/a{}.txt",
    "scans/a{}.jpg _ocr/a{}.txt",
]


# No word in these says what the folders hold. The second sample lies in another split.
PARALLEL = [
    "scans/{1}/a{0}.jpg transcripts/{1}/a{0}.txt",
    "faces/{1}/{0}.jpg landmarks/{1}/{0}.pts",
    "fundus/{1}/{0}.jpg vessels/{1}/{0}.png",
    "clean/{1}_alley/frame_000{0}.jpg flow/{1}_alley/frame_000{0}.flo",
    "scans/{1}/north/day/a{0}.jpg ocr/{1}/north/day/a{0}.txt",
    "CUB_200_2011/images/001.{1}/a{0}.jpg text/001.{1}/a{0}.txt",
    "drive/fundus/{1}/a{0}.jpg vessels/{1}/a{0}.png",
    "faces/{1}/a{0}.jpg derived/landmarks/{1}/a{0}.pts",
    "driver_23/{1}.MP4/000{0}.jpg laneseg_label_w16/driver_23/{1}.MP4/000{0}.png",
    "{1}/a{0}.jpg vessels/{1}/a{0}.png",
    "scans/{1}/a{0}.jpg transcripts/a{0}.txt",
    "scans/a{0}.jpg transcripts/{1}/a{0}.txt",
]
# In these, an image and its annotation share only a number.
NUMBERED = [
    "out/rgb_010{0}.jpg out/bounding_box_2d_tight_010{0}.npy",
    "out/rgb_010{0}.jpg out/cam0_points_3d_010{0}.npy",
    "out/cam0_rgb_010{0}.jpg out/cam0_points_3d_010{0}.npy",
    "rgb/Camera_0/rgb_0010{0}.jpg classSegmentation/Camera_0/classgt_0010{0}.png",
    "scans/{1}/scan_00{0}.jpg transcripts/{1}/text_00{0}.txt",
    "fundus/{1}/eye_00{0}.jpg vessels/{1}/tree_00{0}.png",
    "fundus/eye_{0}.jpg vessels/tree_{0}.png",
    "scans/scan_9{0}.jpg transcripts/transcript_9{0}.txt",
    "scans/scan_00{0}.jpg transcripts/transcript_{0}.txt",
    "scans/scan_{0}.jpg scans/transcript_{0}.txt",
    "scans/scan({0}).jpg transcripts/transcript({0}).txt",
    "images/{1}/CLEVR_{1}_00000{0}.jpg scenes/CLEVR_new_00000{0}.json",
]


@pytest.mark.parametrize("layout", UNUSUAL + PARALLEL + NUMBERED)
def test_no_annotation_is_lost_in_an_unusual_layout(tmp_path, layout):
    image, annotation = layout.split()
    full = encoded(Image.new("L", (400, 267), 255), "PNG")
    samples = enumerate([(PHOTO, EMPTY), (PHOTO, full), (OTHER, EMPTY)], 1)
    files = {}
    for number, (picture, mask) in samples:
        content = mask if annotation.endswith(".png") else str(len(mask))
        place = number, "val" if number == 2 else "train"
        files |= {image.format(*place): picture, annotation.format(*place): content}
    assert going(duplicates(tmp_path, files)) == {}


@pytest.mark.parametrize(
    ("image", "annotation"),
    [
        ("{}.color.jpg", "{}.pose.txt"),
        (
            "{} holiday at the lake with grandma and all the cousins.jpg",
            "{} holiday at the lake with grandma and all t.json",
        ),
    ],
)
def test_a_file_beside_an_image_that_begins_alike_keeps_it(tmp_path, image, annotation):
    files = {image.format(name): PHOTO for name in ("hall", "yard")}
    files |= {annotation.format(name): name for name in ("hall", "yard")}
    assert going(duplicates(tmp_path, files)) == {}


def test_a_copy_in_another_split_goes_if_its_mirrored_annotation_is_identical(tmp_path):
    files = dict.fromkeys(["scans/val/a.jpg", "scans/val2/b.jpg"], PHOTO)
    files |= dict.fromkeys(["transcripts/val/a.txt", "transcripts/val2/b.txt"], "a cup")
    rows = duplicates(tmp_path, files)
    assert going(rows) == {"scans/val2/b.jpg": "scans/val/a.jpg"}
    assert rows["companions"]["scans/val2/b.jpg"] == ["transcripts/val2/b.txt"]


def test_a_namesake_in_a_mirror_does_not_take_the_labels_of_nearer_images(tmp_path):
    files = {f"new/set/scans/{name}.jpg": PHOTO for name in "ab"}
    files |= {"new/set/a.json": "1", "new/set/b.json": "2"}
    files |= {"old/set/a.jpg": OTHER, "old/set/b.jpg": encoded(photo("rocket"))}
    assert going(duplicates(tmp_path, files)) == {}


@pytest.mark.parametrize("ending", ["jpg", "png"])
def test_plain_copies_go_from_mirrored_splits_and_backups(tmp_path, ending):
    folders = enumerate(["all/cat", "all/dog", "holdout/cat", "holdout/dog"])
    seeds = {f"{name}/{n:03}.{ending}": 100 * kind + n for kind, name in folders for n in range(8)}
    form = "PNG" if ending == "png" else "JPEG"
    files = {name: encoded(scene(seed), form) for name, seed in seeds.items()}
    expected = {f"holdout/cat/001.{ending}": f"all/cat/002.{ending}"}
    expected |= {f"backup/{name}": name for name in files if name.startswith("all/dog")}
    files |= {spare: files[keeper] for spare, keeper in expected.items()}
    assert going(duplicates(tmp_path, files)) == expected


@pytest.mark.parametrize("classes", [2, 20])
def test_labels_in_one_folder_hold_for_images_in_many(tmp_path, classes):
    files = {f"images/c{n}/x{n}.jpg": encoded(blobs(n)) for n in range(classes)}
    files |= {"images/c0/a.jpg": PHOTO, "images/c1/b.jpg": PHOTO}
    files |= {"labels/a.txt": "1", "labels/b.txt": "2", "previews/b.jpg": OTHER}
    assert going(duplicates(tmp_path, files)) == {}


PAIRS = [
    "A/{}.jpg B/{}.jpg",
    "A/train/{}.jpg B/train/{}.jpg",
    "trainA/{}.jpg trainB/{}.jpg",
    "our485/high/{}.jpg our485/low/{}.jpg",
    "left/{}.jpg right/{}.jpg",
    "left/left_{}.jpg right/right_{}.jpg",
    "{}_left.jpg {}_right.jpg",
    "{}/left.jpg {}/right.jpg",
    "HR/{}.jpg LR/{}.jpg",
    "img_{}_HR.jpg img_{}_LR.jpg",
]


@pytest.mark.parametrize("layout", PAIRS)
def test_a_pair_goes_only_as_a_whole(tmp_path, layout):
    first, second = layout.split()
    rocket, astronaut = (encoded(photo(name)) for name in ("rocket", "astronaut"))
    pairs = [(PHOTO, OTHER), (PHOTO, rocket), (astronaut, OTHER), (PHOTO, OTHER)]
    files = {first.format(n): pair[0] for n, pair in enumerate(pairs)}
    files |= {second.format(n): pair[1] for n, pair in enumerate(pairs)}
    expected = {half.format(3): half.format(0) for half in (first, second)}
    assert going(duplicates(tmp_path, files)) == expected


@pytest.mark.parametrize(
    "layout",
    ["HR/{}.png LR/{}.png", "DIV2K_train_HR/000{}.png DIV2K_train_LR_bicubic/X2/000{}x2.png"],
)
def test_a_shrunken_half_of_a_pair_is_no_spare_copy(tmp_path, layout):
    files = {}
    for number, image in enumerate([photo("coffee"), photo("cat")]):
        halves = image, image.resize((image.width // 2, image.height // 2), Image.LANCZOS)
        names = (one.format(number) for one in layout.split())
        files |= {name: encoded(half, "PNG") for name, half in zip(names, halves, strict=True)}
    assert going(duplicates(tmp_path, files)) == {}


def scene(seed, view=0):
    """The views of one scene are different pictures, with a like amount of detail."""
    cells = np.random.default_rng(seed).integers(3, 40)
    levels = np.random.default_rng([seed, view]).integers(0, 256, (cells, cells, 3), np.uint8)
    return Image.fromarray(levels).resize((128, 96), Image.BICUBIC)


def test_pairs_under_any_names_are_known_by_their_sizes(tmp_path):
    views = enumerate(["hazy", "clear"])
    files = {f"{name}/{n}.jpg": encoded(scene(n, view)) for view, name in views for n in range(40)}
    files |= {"hazy/1.jpg": files["hazy/0.jpg"], "clear/3.jpg": files["clear/2.jpg"]}
    assert going(duplicates(tmp_path, files)) == {}


def test_plain_copies_go_from_classes_that_all_count_from_one(tmp_path):
    classes = enumerate(["cat", "dog", "left"])
    seeds = {f"{name}/{n:03}.jpg": 100 * kind + n for kind, name in classes for n in range(40)}
    files = {name: encoded(scene(seed)) for name, seed in seeds.items()}
    expected = {"cat/001.jpg": "cat/000.jpg", "dog/007.jpg": "cat/002.jpg"}
    expected |= {"left/003.jpg": "dog/003.jpg"}
    files |= {spare: files[keeper] for spare, keeper in expected.items()}
    assert going(duplicates(tmp_path, files)) == expected


def test_a_backup_and_a_lesser_export_go_for_their_originals(tmp_path):
    files = {}
    for number in range(30):
        original = encoded(scene(number), quality=95)
        files |= dict.fromkeys([f"all/{number}.jpg", f"backup/{number}.jpg"], original)
        files[f"web/{number}.jpg"] = encoded(decoded(original), quality=75)
    expected = {name: f"all/{Path(name).name}" for name in files if not name.startswith("all")}
    assert going(duplicates(tmp_path, files)) == expected


@pytest.mark.parametrize("link", ["all/z.jpg", "chosen/z.jpg", "all/best/z.jpg"])
def test_a_file_does_not_go_while_a_link_points_at_it(tmp_path, link):
    root = write(tmp_path / "set", dict.fromkeys(["all/a.jpg", "all/b.jpg", "all/c.jpg"], PHOTO))
    (root / link).parent.mkdir(exist_ok=True)
    (root / link).symlink_to(os.path.relpath(root / "all/b.jpg", (root / link).parent))
    assert going(duplicates(tmp_path, {})) == dict.fromkeys(["all/a.jpg", "all/c.jpg"], "all/b.jpg")


@pytest.mark.parametrize(
    ("names", "others"),
    [
        (["Rome 2023 (1)", "Rome 2023 (2)"], ["Budget 2023.xlsx"]),
        (["IMG_0412", "IMG_0413"], ["invoice_412.pdf", "invoice_977.pdf"]),
    ],
)
def test_a_number_that_agrees_by_chance_keeps_no_backup(tmp_path, names, others):
    photos = dict(zip(names, (PHOTO, OTHER), strict=True))
    files = {f"{at}/{name}.jpg": photos[name] for at in ("trip", "trip copy") for name in names}
    files |= {f"docs/{name}": "Not about any photo" for name in others}
    assert going(duplicates(tmp_path, files)).keys() == {f"trip copy/{one}.jpg" for one in names}


@pytest.mark.parametrize(
    "other",
    ["invoice (2).pdf", "_delta_log/00002.json", ".thumbnails/photo (2).png", ".git/x/photo (2)"],
)
def test_what_a_tool_has_named_or_numbered_keeps_no_copy(tmp_path, other):
    files = dict.fromkeys(["photo (1).jpg", "photo (2).jpg"], PHOTO)
    files |= dict.fromkeys([other, "photo (1).xmp"], "Some text")
    assert going(duplicates(tmp_path, files)) == {"photo (2).jpg": "photo (1).jpg"}


@pytest.mark.parametrize(("name", "goes"), [("{}.jpg.xml", True), ("{}", False)])
def test_a_hidden_file_goes_with_an_image_only_if_it_has_its_whole_name(tmp_path, name, goes):
    files = {f"{key}.jpg": PHOTO for key in "ab"}
    files |= {f".comments/{name.format(key)}": "a cup" for key in "ab"}
    assert going(duplicates(tmp_path, files)) == ({"b.jpg": "a.jpg"} if goes else {})


def test_a_link_to_a_folder_does_not_keep_its_copies(tmp_path):
    files = dict.fromkeys(["all/a.jpg", "all/b.jpg"], PHOTO)
    root = write(tmp_path / "set", files | dict.fromkeys(["all/a.txt", "all/b.txt"], "a cup"))
    (root / "latest").symlink_to("all")
    assert going(duplicates(tmp_path, {})) == {"all/b.jpg": "all/a.jpg"}


def test_an_image_does_not_leave_its_sidecar_for_a_copy_under_another_name(tmp_path):
    small = encoded(Image.new("RGB", (400, 267), "navy"), "PNG")
    files = {"a.bmp": encoded(decoded(small), "BMP"), "a_v2.png": small, "a.txt": "a swatch"}
    assert "a.bmp" not in going(duplicates(tmp_path, files))


def test_a_conversion_that_a_companion_names_stays_in_any_letter_case(tmp_path):
    files = {"A.JPG": PHOTO, "A.png": encoded(photo("coffee"), "PNG"), "A.JPG.json": "{}"}
    assert going(duplicates(tmp_path, files)) == {}


def test_a_conversion_that_a_link_points_at_stays(tmp_path):
    root = write(tmp_path / "set", {"a.jpg": PHOTO, "a.png": encoded(decoded(PHOTO), "PNG")})
    (root / "cover.png").symlink_to("a.png")
    assert going(duplicates(tmp_path, {})) == {}


def test_one_mask_does_not_go_for_another_of_its_photo(tmp_path):
    files = {"images/a.jpg": PHOTO, "road/a.png": EMPTY, "cars/a.png": EMPTY}
    assert going(duplicates(tmp_path, files)) == {}


def test_a_folder_of_previews_does_not_take_the_labels(tmp_path):
    files = {
        f"{folder}/{name}.jpg": PHOTO for folder in ("train", "preview_images") for name in "ab"
    }
    assert going(duplicates(tmp_path, files | {"labels/a.txt": "1", "labels/b.txt": "2"})) == {}


def test_masks_stay_where_their_photos_are_not_indexed(tmp_path):
    files = {"images/a.jpg": PHOTO, "images/b.jpg": OTHER, "masks/a.png": EMPTY}
    assert going(duplicates(tmp_path, files | {"masks/b.png": EMPTY}, "masks")) == {}


def test_masks_that_look_alike_are_no_group_if_their_photos_are_none(tmp_path):
    files = {"images/a.jpg": PHOTO, "images/b.jpg": OTHER}
    for name, right in (("a", 300), ("b", 302)):
        mask = Image.new("L", (400, 267))
        ImageDraw.Draw(mask).ellipse((100, 40, right, 200), 255)
        files[f"masks/{name}.png"] = encoded(mask, "PNG")
    assert duplicates(tmp_path, files).empty


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.jpg": PHOTO, "a.png": encoded(decoded(PHOTO), "PNG")}, {"a.png": "a.jpg"}),
        ({"a.jpg": PHOTO, "a.png": encoded(photo("coffee"), "PNG")}, {"a.jpg": "a.png"}),
        ({"a.jpg": PHOTO, "a.png": encoded(photo("coffee"), "PNG"), "a.jpg.json": "{}"}, {}),
    ],
)
def test_a_conversion_goes_unless_a_companion_names_it(tmp_path, files, expected):
    rows = duplicates(tmp_path, files | {"a.txt": "a cup"})
    assert going(rows) == expected
    assert not any(rows["companions"][~rows["keep"]])  # Those would be deleted with it.


@pytest.mark.parametrize(("link", "target"), [("a", "b"), ("b", "a")])
def test_a_companion_is_not_given_up_for_a_link_to_it(tmp_path, link, target):
    root = write(tmp_path / "set", {f"{target}.txt": "a cup"})
    (root / f"{link}.txt").symlink_to(root / f"{target}.txt")
    assert going(duplicates(tmp_path, {"a.jpg": PHOTO, "b.jpg": PHOTO})) == {}


def tinted(hue, seed):
    return encoded(Image.blend(blobs(seed), Image.new("RGB", (96, 64), hue), 0.7))


@pytest.mark.parametrize(
    ("hue", "expected"),
    [("yellow", {"blue/x.jpg": "yellow/x.jpg"}), ("blue", {"yellow/x.jpg": "blue/x.jpg"})],
)
def test_of_two_labels_the_one_that_the_neighbours_support_stays(tmp_path, hue, expected):
    hues = enumerate(["blue", "yellow"] * 20)
    files = {f"{name}/{seed}.jpg": tinted(name, seed) for seed, name in hues}
    files |= dict.fromkeys(["blue/x.jpg", "yellow/x.jpg"], tinted(hue, 99))
    assert going(duplicates(tmp_path, files, labels="folder")) == expected


def test_labels_that_the_neighbours_cannot_settle_both_stay(tmp_path):
    files = {f"{'ab'[seed % 2]}/{seed}.jpg": encoded(blobs(seed)) for seed in range(40)}
    files |= dict.fromkeys(["a/x.jpg", "b/x.jpg", "b/x2.jpg"], encoded(blobs(99)))
    rows = duplicates(tmp_path, files, labels="folder")
    assert going(rows) == {"b/x2.jpg": "b/x.jpg"}
    assert rows["kept_for"].dropna().to_dict() == {"b/x.jpg": "label"}


def test_a_labelled_file_does_not_go_for_an_unlabelled_one(tmp_path):
    rows = duplicates(tmp_path, {"a.jpg": PHOTO, "long.jpg": PHOTO}, labels={"long.jpg": "cup"})
    assert going(rows) == {"a.jpg": "long.jpg"}


def test_a_method_needs_labels(tmp_path):
    with pytest.raises(CbirError, match="only serves to check labels"):
        duplicates(tmp_path, {"a.jpg": PHOTO}, method="regions")


SUBJECTS = [stamped(pictures.blobs(seed, (128, 96)), str(seed)) for seed in range(2)]
SAVES = [encoded(subject) for subject in SUBJECTS]
SAVES += [encoded(decoded(data), quality=60) for data in SAVES]
MASKS = [encoded(Image.new("L", (128, 96), level), "PNG") for level in range(2)]
PARTS = {
    "images/{}.txt": [b"a cup", b"a mug"],
    "images/{}.jpg.json": [b"{}", b"[]"],
    "labels/{}.txt": [b"0", b"1"],
    "masks/{}.png": MASKS,
}


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(SAVES) - 1),
            st.dictionaries(st.sampled_from(list(PARTS)), st.integers(0, 1), max_size=2),
        ),
        min_size=4,
        max_size=9,
    ),
    st.sampled_from(["Reading", "Comparing", "Checking"]),
    st.lists(st.integers(0, 99), max_size=3),
)
def test_deleting_what_can_go_loses_no_picture_and_no_annotation(samples, moment, victims):
    files = {}
    for number, (save, parts) in enumerate(samples):
        files[f"images/{number}.jpg"] = SAVES[save]
        files |= {part.format(number): PARTS[part][choice] for part, choice in parts.items()}

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve() / "set"

        def present():
            """Return, for each subject, the annotations of each of its samples."""
            found = defaultdict(list)
            for number, (save, parts) in enumerate(samples):
                if (root / f"images/{number}.jpg").exists():
                    there = (
                        one for one in parts.items() if (root / one[0].format(number)).exists()
                    )
                    found[save % len(SUBJECTS)].append(set(there))
            return found

        def meanwhile(message):
            for victim in victims if message.startswith(moment) else ():
                (root / sorted(files)[victim % len(files)]).unlink(missing_ok=True)

        rows = duplicates(root.parent, files, progress=meanwhile)
        before = present()
        for path, companions in rows["companions"][~rows["keep"]].items():
            assert not rows["keep"].reindex(companions, fill_value=False).any()
            for name in (path, *companions):
                (root / name).unlink(missing_ok=True)
        after = present()
        for subject, annotated in before.items():
            assert all(any(one <= other for other in after[subject]) for one in annotated)
        assert all((root / keeper).exists() for keeper in going(rows).values())
        assert rows["keep"][rows["best"]].all()
