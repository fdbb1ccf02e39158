"""Groups and what can go, with every pair confirmed and the workers' part run in this process."""

import os
import tempfile
from itertools import combinations
from operator import itemgetter
from pathlib import Path

import pandas as pd
import pictures
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import decoded, encoded, photo, save, stamped, window
from PIL import ExifTags, Image, ImageFilter, ImageOps
from tables import rows_of

from cbir_spark.arrays import take
from cbir_spark.copies import comparison, duplicates
from cbir_spark.copies.memo import Memo
from cbir_spark.copies.verification import thumbnails
from cbir_spark.copies.workers import COMPONENT_COLUMNS
from cbir_spark.features.registry import layouts
from cbir_spark.files.filesystems import Storage
from cbir_spark.table import schema


class Index:
    def __init__(self, *sources):
        self.stored = pd.DataFrame()
        self.messages, self.memo = [], Memo()
        for source in sources:
            self.add(source)

    def add(self, source):
        rows = rows_of(source).to_pandas().query("status == 'indexed'")
        self.stored = pd.concat([self.stored, rows]).drop_duplicates("path", keep="last")

    def map_files(self, work, items, meter):
        return work(items, Storage())

    def map_components(self, work, pictures, meter):
        rows = self.stored[list(COMPONENT_COLUMNS)].merge(pictures, on=["path", "content_hash"])
        return [
            result
            for _, some in rows.groupby("component")
            for result in work(schema.from_pandas(some, layouts()), Storage())
        ]

    def report(self, preferred=(), pairs=None, meanwhile=None):
        """By file name. `preferred` are names too. `meanwhile` is called with each message."""
        rows = schema.from_pandas(
            self.stored.drop_duplicates("content_hash")[list(thumbnails.COLUMNS)], layouts()
        )
        records = [take(rows, row) for row in range(len(rows["content_hash"]))]
        tried = (pairs or (lambda some: combinations(some, 2)))(records)
        ends = [
            (one["content_hash"], other["content_hash"], match.packed())
            for one, other in (sorted(pair, key=itemgetter("content_hash")) for pair in tried)
            if (match := thumbnails.verify(one, other))
        ]
        files = self.stored[["path", "content_hash", "size"]].assign(
            second=self.stored["modified"],
            is_row=self.stored["modified"].isna(),
            preference=[int(Path(path).name not in preferred) for path in self.stored["path"]],
            wanted=True,
            counterpart=True,
            is_chosen=True,
            is_flat=False,
            label=None,
            supported_label=None,
        )
        pairs = pd.DataFrame(ends, columns=["first", "second", "match"], dtype=object)
        progress = meanwhile or self.messages.append
        found = duplicates.report(files.reset_index(drop=True), pairs, self, progress)
        return found.set_axis([Path(path).name for path in found["path"]])


def written(folder, **contents):
    """Names end in their extension, after an underscore."""
    folder.mkdir(exist_ok=True, parents=True)
    for name, data in contents.items():
        (folder / ".".join(name.rsplit("_", 1))).write_bytes(data)
    return folder


def going(rows):
    return {name: Path(kept).name for name, kept in rows["copy_of"][~rows["keep"]].items()}


def best(rows):
    return rows.index[rows["best"]].tolist()


ORIGINAL = encoded(photo("coffee"), quality=85)
PICTURE = decoded(ORIGINAL)


def test_copies_go_edits_stay_and_each_row_says_why(tmp_path):
    crop = encoded(window(PICTURE, 0.2, 0.2, 1, 1))
    written(
        tmp_path,
        original_jpg=ORIGINAL,
        the_same_bytes_jpg=ORIGINAL,
        saved_jpg=encoded(PICTURE, quality=60),
        pixels_png=encoded(PICTURE, "PNG"),
        half_webp=encoded(ImageOps.scale(PICTURE, 0.5), "WEBP"),
        crop_jpg=crop,
        crop_saved_jpg=encoded(decoded(crop), quality=50),
    )
    rows = Index(tmp_path).report()
    assert (rows["group"].unique().tolist(), best(rows)) == ([1], ["original.jpg"])
    assert rows[["keep", "relation", "differences"]].T.to_dict("list") == {
        "original.jpg": [True, None, ""],
        "crop.jpg": [True, "edited", "cropped to 64%"],
        "crop_saved.jpg": [False, "resaved", "saved again"],
        "half.webp": [False, "resaved", "scaled to 50%"],
        "pixels.png": [False, "resaved", "saved again"],
        "saved.jpg": [False, "resaved", "saved again"],
        "the_same_bytes.jpg": [False, "identical", "identical file"],
    }
    assert going(rows).pop("crop_saved.jpg") == "crop.jpg"
    assert set(going(rows).values()) == {"crop.jpg", "original.jpg"}
    assert rows["correlation"].between(0.9, 1.001).all()


def dated():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2019:05:01 10:00:00"}
    return encoded(photo("coffee"), quality=80, exif=exif)


def heic():
    pytest.importorskip("pillow_heif").register_heif_opener()
    return encoded(photo("coffee"), "HEIF", quality=60)


def large():
    return encoded(photo("coffee").resize((1600, 1068)).effect_spread(2), quality=70)


def eleven_pages():
    first, *rest = (pictures.page(seed, (425, 550), 9) for seed in range(11))
    return encoded(first, "TIFF", save_all=True, append_images=rest, compression="tiff_lzw")


def on_photo(edit, **options):
    return lambda: ORIGINAL, lambda image: encoded(edit(image), **options)


DERIVED = {
    "saved better, without its date": (dated, lambda image: encoded(image, quality=98)),
    "exported from HEIC": (heic, lambda image: encoded(image, quality=95)),
    "a sharpened thumbnail": (
        large,
        lambda image: encoded(ImageOps.scale(image, 0.25).filter(ImageFilter.SHARPEN), quality=98),
    ),
    "a sharpened thumbnail of a soft photo": (
        lambda: encoded(photo("coffee").filter(ImageFilter.GaussianBlur(1.5))),
        lambda image: encoded(ImageOps.scale(image, 0.5).filter(ImageFilter.UnsharpMask(1, 150))),
    ),
    "the first page": (eleven_pages, lambda image: encoded(image, "PNG")),
    "decoded, with more text": on_photo(
        lambda image: image, format="TIFF", description="From a JPEG"
    ),
    "enlarged": on_photo(lambda image: ImageOps.scale(image, 2)),
    "enlarged in blocks": on_photo(lambda image: ImageOps.scale(image, 2, 0), format="PNG"),
    "blurred": on_photo(lambda image: image.filter(ImageFilter.GaussianBlur(1)), quality=97),
    "dithered": on_photo(lambda image: image.convert("P"), format="GIF"),
    "captioned": on_photo(lambda image: stamped(image, "example.org"), quality=95),
    "mirrored": on_photo(ImageOps.mirror, quality=95),
    "turned": on_photo(lambda image: image.transpose(Image.Transpose.ROTATE_90), quality=95),
    "turned and mirrored": on_photo(
        lambda image: image.transpose(Image.Transpose.TRANSPOSE), quality=95
    ),
    "grey": on_photo(lambda image: image.convert("L"), quality=100),
    "bordered": on_photo(lambda image: ImageOps.expand(image, 40, "black")),
    "cropped and enlarged": on_photo(lambda image: ImageOps.scale(window(image, 0.2, 0, 1, 1), 2)),
} | {name: on_photo(surround) for name, surround in pictures.SURROUNDS.items()}


@pytest.mark.parametrize("kind", DERIVED)
def test_the_original_is_kept_and_is_best(tmp_path, kind):
    make, derive = DERIVED[kind]
    first = make()
    rows = Index(written(tmp_path, the_original_img=first, a_img=derive(decoded(first)))).report()
    assert best(rows) == ["the_original.img"]
    assert rows["keep"]["the_original.img"]
    assert "best is cropped" not in rows["differences"]["a.img"]


def test_a_blend_does_not_chain_two_pictures_together(tmp_path):
    start, end = photo("coffee"), photo("cat").resize(photo("coffee").size)
    for step in range(21):
        save(Image.blend(start, end, step / 20), tmp_path / f"{step}.jpg")
    rows = Index(tmp_path).report()
    assert rows["group"].get("0.jpg", "start") != rows["group"].get("20.jpg", "end")
    assert len(rows) > 15
    assert rows["keep"].all()


def form(digit):
    return stamped(pictures.page(0), f"Account 407{digit}", (80, 40), 15, "black")


def test_in_a_crowd_each_copy_goes_for_its_own_original(tmp_path):
    for digit in range(8):
        kept = save(form(digit), tmp_path / f"{digit}.jpg")
        save(Image.open(kept), tmp_path / f"{digit}-saved.jpg", quality=70)
    assert going(Index(tmp_path).report()) == {f"{n}-saved.jpg": f"{n}.jpg" for n in range(8)}


def test_a_small_file_that_fits_two_pictures_stays(tmp_path):
    large = ImageOps.scale(PICTURE, 3).effect_spread(2)
    first = save(stamped(large, "1", (600, 700), 10), tmp_path / "1.png")
    save(ImageOps.scale(Image.open(first), 1 / 8), tmp_path / "small.png")
    assert going(Index(tmp_path).report()) == {"small.png": "1.png"}
    save(stamped(large, "7", (600, 700), 10), tmp_path / "7.png")
    rows = Index(tmp_path).report()
    assert going(rows) == {}
    assert "saved again" not in rows["differences"].tolist()


@pytest.mark.parametrize("edit", ["stamped", "saved"])
def test_a_crowds_comparisons_grow_with_its_size_and_not_its_square(tmp_path, monkeypatch, edit):
    small = decoded(encoded(ImageOps.scale(PICTURE, 0.5), quality=92))
    for number in range(40):
        image = stamped(small, f"{number}") if edit == "stamped" else small
        save(image, tmp_path / f"{number}.jpg", quality=85 if edit == "stamped" else 40 + number)
    save(ImageOps.scale(PICTURE, 0.5), tmp_path / "original.jpg", quality=92)
    compared, compare = [], comparison.proved
    monkeypatch.setattr(comparison, "proved", lambda *pair: compared.append(1) or compare(*pair))
    rows = Index(tmp_path).report(pairs=lambda records: ((records[0], one) for one in records[1:]))
    assert len(compared) < 6 * len(rows)
    assert (len(rows), best(rows)) == (41, ["original.jpg"])
    assert len(going(rows)) == (0 if edit == "stamped" else 40)


@pytest.mark.parametrize("backup", [ORIGINAL, encoded(PICTURE, quality=60)], ids=["same", "lesser"])
@pytest.mark.parametrize("fate", ["gone", "changed"])
def test_a_backup_stays_when_its_original_is_no_more(tmp_path, backup, fate):
    index = Index(written(tmp_path, a_jpg=ORIGINAL, backup_jpg=backup))
    assert going(index.report()) == {"backup.jpg": "a.jpg"}
    (tmp_path / "a.jpg").unlink()
    if fate == "changed":
        save(photo("cat"), tmp_path / "a.jpg")
    rows = index.report()
    assert (going(rows), best(rows)) == ({}, ["backup.jpg"])
    assert rows["relation"]["a.jpg"] == "unverified"
    assert rows["differences"]["a.jpg"] == f"{fate} since it was indexed"
    assert any("index is behind" in message for message in index.messages)


@pytest.mark.parametrize("moment", ["Comparing", "Checking"])
@pytest.mark.parametrize("fate", [Path.unlink, lambda file: save(photo("cat"), file)])
@pytest.mark.parametrize(
    ("victims", "expected"),
    [
        (["0.jpg"], {"half.jpg": "twin.jpg"}),
        (["0.jpg", "twin.jpg"], {}),
        (["twin.jpg"], {"half.jpg": "0.jpg"}),
        (["half.jpg"], {"twin.jpg": "0.jpg"}),
    ],
)
def test_no_verdict_rests_on_a_file_that_changes_during_the_run(
    tmp_path, moment, fate, victims, expected
):
    half = encoded(ImageOps.scale(PICTURE, 0.5))
    index = Index(written(tmp_path, **{"0_jpg": ORIGINAL}, twin_jpg=ORIGINAL, half_jpg=half))
    waiting = list(victims)

    def meanwhile(message):
        while message.startswith(moment) and waiting:
            fate(tmp_path / waiting.pop())

    rows = index.report(meanwhile=meanwhile)
    assert going(rows) == expected
    assert best(rows) == [min({"0.jpg", "twin.jpg"} - set(victims), default="half.jpg")]


def test_a_copy_that_has_been_overwritten_stays(tmp_path):
    index = Index(written(tmp_path, a_jpg=ORIGINAL, backup_jpg=ORIGINAL))
    save(photo("cat"), tmp_path / "backup.jpg")
    assert going(index.report()) == {}


def test_a_file_that_cannot_be_read_stays_and_replaces_none(tmp_path):
    index = Index(
        written(tmp_path, a_jpg=ORIGINAL, b_jpg=ORIGINAL, c_jpg=encoded(PICTURE, quality=60))
    )
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / name).unlink()
        (tmp_path / name).mkdir()
    assert set(index.report()["keep"]) == {True}
    assert any("could not be read" in message for message in index.messages)


@pytest.mark.parametrize("kind", ["file", "folder", "hard"])
def test_no_name_of_a_file_goes_for_another_of_its_names(tmp_path, kind):
    real = written(tmp_path / "photos", the_real_file_jpg=ORIGINAL) / "the_real_file.jpg"
    link = written(tmp_path / "l") / "a"
    if kind == "hard":
        link.hardlink_to(real)
    else:
        link.symlink_to(real if kind == "file" else real.parent)
    index = Index(real.parent, link.parent, written(tmp_path / "x", b_jpg=ORIGINAL))
    rows = index.report()
    assert rows["path"][~rows["keep"]].tolist() == [str(tmp_path / "x/b.jpg")]
    assert kind == "hard" or rows["path"][rows["best"]].tolist() == [str(real)]


def test_a_preference_settles_ties_and_nothing_else(tmp_path):
    index = Index(
        written(
            tmp_path,
            a_jpg=ORIGINAL,
            archive_jpg=ORIGINAL,
            pixels_png=encoded(PICTURE, "PNG"),
            fine_jpg=encoded(PICTURE, quality=98),
            poor_jpg=encoded(PICTURE, quality=40),
        )
    )
    for preferred, kept in {
        "nothing": ["a.jpg"],
        "archive.jpg": ["archive.jpg"],
        "pixels.png": ["pixels.png"],
        "fine.jpg": ["a.jpg", "fine.jpg"],
        "poor.jpg": ["a.jpg"],
    }.items():
        rows = index.report([preferred])
        assert rows.index[rows["keep"]].tolist() == kept


def test_rows_of_a_dataframe_go_by_their_hash_alone(tmp_path):
    index = Index(
        written(tmp_path, a_jpg=ORIGINAL, b_jpg=ORIGINAL, c_jpg=encoded(PICTURE, quality=60))
    )
    index.stored = index.stored.assign(path=["a", "b", "c"], modified=pd.NaT)
    rows = index.report()
    assert going(rows) == {"b": "a"}
    assert rows["relation"]["c"] == "unverified"
    index.add(tmp_path / "a.jpg")
    assert going(index.report(["a"])) == {"b": "a"}  # No file goes for a mere row.


SUBJECTS = [stamped(pictures.blobs(seed // 2, (128, 96)), str(seed)) for seed in range(4)]
COPIERS = {
    "bytes": lambda data: data,
    "jpeg": lambda data: encoded(decoded(data), quality=70),
    "png": lambda data: encoded(decoded(data), "PNG"),
    "shrunk": lambda data: encoded(ImageOps.scale(decoded(data), 0.8)),
}
STEPS = ["new", *COPIERS, "link", "hard link", "folder link", "delete", "overwrite", "index"]


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 3)),
        min_size=6,
        max_size=14,
    ),
    st.integers(0, 4),
)
def test_deleting_every_file_that_can_go_loses_no_picture(steps, unseen):
    with tempfile.TemporaryDirectory() as scratch:
        root, index, subject_of, names = Path(scratch).resolve(), Index(), {}, []

        def present():
            return {subject_of[name.read_bytes()] for name in names if name.exists()}

        for number, (step, choice, subject) in enumerate([("new", 0, 0), *steps]):
            if step == "index" or number == len(steps) - unseen:
                for folder in sorted(root.iterdir()):  # A run each, so that links get rows.
                    index.add(folder)
            alive = [name for name in names if name.exists()]
            new = written(root / str(number)) / "a"
            old = alive[choice % len(alive)] if alive else None
            if step in ("new", "overwrite") or old is None:
                data = encoded(SUBJECTS[subject], quality=80 + choice % 15)
                subject_of[data] = subject
                (old if old and step == "overwrite" else new).write_bytes(data)
            elif step in COPIERS:
                new.write_bytes(COPIERS[step](old.read_bytes()))
                subject_of[new.read_bytes()] = subject_of[old.read_bytes()]
            elif step == "link":
                new.symlink_to(old)
            elif step == "hard link":
                new.hardlink_to(old.resolve())
            elif step == "folder link":
                new.symlink_to(old.parent)
                new /= old.name
            elif step == "delete":
                old.unlink()
            names.append(new)

        before, rows = present(), index.report()
        for path in rows["path"][~rows["keep"]]:
            os.unlink(path)
        assert present() == before
        assert all(map(os.path.exists, rows["copy_of"][~rows["keep"]]))
        assert (rows.groupby("group")["best"].sum() == 1).all()
        assert rows["keep"][rows["best"]].all()
