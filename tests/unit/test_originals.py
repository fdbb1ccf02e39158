"""Which of two files is the original, and to which of them an edit is laid."""

import re

import pytest
from pictures import decoded, encoded, photo, stamped, window
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from cbir_spark import explain
from cbir_spark.arrays import take
from cbir_spark.copies.groups.component import Component
from cbir_spark.copies.groups.keepers import is_better
from cbir_spark.features.feature_set import compute
from cbir_spark.features.registry import ALWAYS_READ
from cbir_spark.imaging.decode import decode
from cbir_spark.imaging.image_file import ImageFile

NAMES = ["coffee", "cat", "motorcycle"]


def better(original, copy):
    """The copy is preferred, so that the original can win only by what the files show."""
    files = {"original": original, "copy": copy}
    records = {}
    for name, data in files.items():
        picture = decode(data)
        records[name] = take(compute(ALWAYS_READ, [picture]), 0) | {
            "content_hash": name,
            "path": name,
            "size": len(data),
            "format": ImageFile(data).format,
            "frames": 1,
            "is_lost": False,
            "preference": int(name == "original"),
        }
    component = Component(records, {}, lambda name: ImageFile(files[name]))
    winners = [one for one, other in (files, reversed(files)) if is_better(component, one, other)]
    return ", ".join(winners)


def saved(image, quality):
    return encoded(image, quality=quality) if quality else encoded(image, "PNG")


GLOBAL_EDITS = {
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
    "more contrast": lambda image: ImageEnhance.Contrast(image).enhance(1.2),
    "gamma": lambda image: image.point(lambda level: round(255 * (level / 255) ** 0.75)),
    "saturated": lambda image: ImageEnhance.Color(image).enhance(1.4),
    "softened": lambda image: image.filter(ImageFilter.GaussianBlur(0.6)),
    "sharpened": lambda image: image.filter(ImageFilter.UnsharpMask(1.5, 80)),
}


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("coffee", 80, 97), ("cat", 90, 75), ("motorcycle", 85, None), ("cat", None, 95)],
)
@pytest.mark.parametrize("edit", GLOBAL_EDITS)
def test_an_original_beats_its_retoned_or_filtered_copy_and_both_stay(edit, name, first, second):
    original = saved(photo(name), first)
    copy = saved(GLOBAL_EDITS[edit](decoded(original)), second)
    assert better(original, copy) == "original"
    found = explain(original, copy)
    assert "marked" not in found.differences
    assert "A" not in found.redundant


@pytest.mark.parametrize("edit", ["brightened", "darkened", "softened"])
def test_what_an_edit_loses_shows_between_two_lossless_files(edit):
    original = photo("coffee")
    assert better(saved(original, None), saved(GLOBAL_EDITS[edit](original), None)) == "original"


def test_a_turned_and_brightened_copy_is_not_the_original():
    original = encoded(photo("coffee"), quality=80)
    copy = GLOBAL_EDITS["brightened"](decoded(original)).transpose(Image.Transpose.ROTATE_90)
    assert better(original, encoded(copy, quality=95)) == "original"


def inked(image, draw, ink, opacity):
    mask = Image.new("L", image.size)
    draw(ImageDraw.Draw(mask), round(255 * opacity))
    return Image.composite(Image.new("RGB", image.size, ink), image, mask)


def word(draw, level):
    draw.text((90, 110), "SAMPLE", level, font_size=44)


def tiles(draw, level):
    for top in range(10, 400, 70):
        draw.text((-top % 60, top), "stock     " * 6, level, font_size=20)


def ring(draw, level):
    draw.ellipse((150, 90, 230, 170), None, level, 10)


MARKS = {
    "a translucent word": lambda image: inked(image, word, "white", 0.35),
    "tiled words": lambda image: inked(image, tiles, "white", 0.3),
    "a dark logo": lambda image: inked(image, ring, "black", 0.5),
    "a caption": lambda image: stamped(image, "example.org", (30, 200), 24),
    "a word on a smaller copy": lambda image: ImageOps.scale(inked(image, word, "white", 0.5), 0.7),
    "a word on a crop": lambda image: window(inked(image, word, "white", 0.5), 0.1, 0.05, 1, 1),
}


@pytest.mark.parametrize(
    ("name", "quality"), [("coffee", 85), ("motorcycle", 85), ("tissue", None)]
)
@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_is_laid_to_the_copy(mark, name, quality):
    original = saved(photo(name), quality)
    copy = saved(MARKS[mark](decoded(original)), quality)
    assert better(original, copy) == "original"
    assert "marked" in explain(original, copy).differences.split(", ")
    assert "A is marked" in explain(copy, original).differences


def test_a_photo_is_not_marked_by_the_detail_that_its_censored_copy_lacks():
    original = encoded(photo("motorcycle"))
    censored, box = decoded(original), (150, 100, 220, 170)
    censored.paste(censored.crop(box).filter(ImageFilter.GaussianBlur(5)), box)
    assert better(original, encoded(censored)) == "original"
    assert "A is marked" not in explain(original, encoded(censored)).differences


def on_a_blurred_pad(image):
    pad = image.resize((image.width + 40, image.height)).filter(ImageFilter.GaussianBlur(12))
    pad.paste(image, (20, 0))
    return pad


SURROUNDS = {
    "a white border": (lambda image: ImageOps.expand(image, 40, "white"), "bordered"),
    "black bars": (lambda image: ImageOps.expand(image, (0, 30), "black"), "bordered"),
    "a border beyond the photo": (lambda image: ImageOps.expand(image, 90, "navy"), "bordered"),
    "a blurred pad": (on_a_blurred_pad, "framed"),
}


@pytest.mark.parametrize(("name", "scale"), [("coffee", 1), ("motorcycle", 0.8)])
@pytest.mark.parametrize("surround", SURROUNDS)
def test_a_surround_does_not_count_toward_what_a_crop_shows(surround, name, scale):
    around, word = SURROUNDS[surround]
    original = encoded(photo(name))
    crop = window(decoded(original), 0.15, 0.2, 0.815, 0.862)
    copy = encoded(ImageOps.scale(around(crop), scale))
    assert better(original, copy) == "original"
    for said, who in ((explain(original, copy), ""), (explain(copy, original), "A is ")):
        shown = re.search(rf"{who}cropped to (\d+)%, {who}{word}", said.differences)
        assert int(shown[1]) == pytest.approx(44, abs=2)


@pytest.mark.parametrize("size", [(9, 7), (30, 26), (400, 12)])
def test_a_tiny_pair_is_compared_without_error(size):
    small = photo().resize(size)
    assert better(encoded(small), encoded(GLOBAL_EDITS["darkened"](small))) != "original, copy"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("edit", [ImageFilter.GaussianBlur(0.4), ImageFilter.UnsharpMask(1, 20, 0)])
def test_an_original_does_not_go_for_its_faintly_filtered_copy_of_more_bytes(name, edit):
    original = encoded(photo(name), quality=75)
    assert (
        "A" not in explain(original, encoded(decoded(original).filter(edit), quality=95)).redundant
    )
