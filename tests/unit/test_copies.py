from itertools import combinations

import numpy as np
import pictures
import pytest
from pictures import PHOTOS, encoded, photo, window
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from cbir_spark import explain
from cbir_spark.arrays import take
from cbir_spark.imaging.decode import decode
from cbir_spark.imaging.describe import content_hash, describe
from cbir_spark.imaging.detail import detail
from cbir_spark.matching.copies import proposal
from cbir_spark.matching.copies.confirmation import confirm
from cbir_spark.matching.copies.groups import form_groups


def record(image, **options):
    data = encoded(image, **options)
    return take(describe([decode(data)]), 0) | {
        "content_hash": content_hash(data),
        "size": len(data),
        "data": data,
    }


def captioned(image):
    ImageDraw.Draw(image).text((30, 200), "example.org", "white", font_size=28)
    return image


EDITS = {
    "saved again": lambda image: image,
    "scaled to 50%": lambda image: ImageOps.scale(image, 0.5),
    "stretched": lambda image: image.resize((300, image.height)),
    "turned 90°": lambda image: image.transpose(Image.Transpose.ROTATE_270),
    "turned 180°": lambda image: image.transpose(Image.Transpose.ROTATE_180),
    "mirrored": ImageOps.mirror,
    "tilted 7°": lambda image: window(
        image.rotate(7, Image.Resampling.BICUBIC), 0.09, 0.09, 0.91, 0.91
    ),
    "cropped to 4": lambda image: window(image, 0.3, 0.05, 0.95, 0.75),
    "bordered": lambda image: ImageOps.pad(image, (400, 460), color="grey"),
    "grey": lambda image: image.convert("L"),
    "other tone": lambda image: ImageEnhance.Contrast(image).enhance(0.7),
    "marked": captioned,
}


@pytest.mark.parametrize("name", ["coffee", "cat", "tissue"])
@pytest.mark.parametrize("words", EDITS)
def test_an_edited_copy_is_confirmed_either_way_and_described(name, words):
    original, copy = record(photo(name)), record(EDITS[words](photo(name)), quality=70)
    assert confirm(copy, original)
    assert words in confirm(original, copy).differences()


def test_the_alignment_places_a_crop():
    evidence = explain(photo("coffee").crop((100, 40, 380, 240)), photo("coffee")).copy
    corners = evidence.alignment @ [[0, 280], [0, 200], [1, 1]]
    assert corners[:2].ravel() == pytest.approx([100, 380, 40, 240], abs=2)


DIFFERENT = {
    "photos": lambda: [photo(name) for name in PHOTOS],
    "solid colours": lambda: [
        Image.new("RGB", (90, 60), colour) for colour in ("black", "white", "blue")
    ],
    "gradients": lambda: [
        Image.linear_gradient("L"),
        ImageOps.colorize(Image.linear_gradient("L"), "red", "white"),
    ],
    "small objects": lambda: [
        pictures.small_object(shape, colour)
        for shape in ("ellipse", 3, 4, 6)
        for colour in ("red", "blue", "black")
    ],
    "small photos on white": lambda: [
        ImageOps.expand(photo(name).resize((60, 60)), 170, "white") for name in PHOTOS
    ],
    "pages": lambda: [pictures.page(seed) for seed in range(4)],
    "pages of small print": lambda: [pictures.page(seed, (1275, 1650), 14) for seed in range(3)],
    "screenshots": lambda: [
        pictures.screenshot(seed, messages) for seed in range(3) for messages in (2, 7, 8)
    ],
    "shuffled tiles": lambda: [
        photo(),
        *(pictures.shuffled_tiles(photo(), tiles, tiles) for tiles in (2, 3, 4, 8)),
    ],
    "overlapping parts": lambda: [window(photo(), 0, 0, 0.65, 1), window(photo(), 0.35, 0, 1, 1)],
}


@pytest.mark.parametrize("kind", DIFFERENT)
def test_different_pictures_are_not_copies(kind):
    records = [record(image) for image in DIFFERENT[kind]()]
    assert [
        (a, b) for a, b in combinations(range(len(records)), 2) if confirm(records[a], records[b])
    ] == []


@pytest.mark.parametrize(
    "image", [pictures.page(0), pictures.screenshot(0), pictures.small_object(3, "red")]
)
def test_a_drawing_or_page_saved_again_is_a_copy(image):
    assert confirm(record(image, format="PNG"), record(image, quality=70))


def groups_of(images):
    records = {name: record(image) for name, image in images.items()}
    details = {name: detail(one["data"], one["content_box"]) for name, one in records.items()}
    return {
        member.content_hash: member.keeper
        for member in form_groups(records, list(combinations(records, 2)), details)
    }, records


def test_a_blend_does_not_chain_two_pictures_together():
    start, end = photo("coffee"), photo("cat").resize(photo("coffee").size)
    keepers, records = groups_of(
        {f"{step:02}": Image.blend(start, end, step / 20) for step in range(21)}
    )
    assert keepers["00"] != keepers["20"]
    assert all(confirm(records[keeper], records[member]) for member, keeper in keepers.items())


@pytest.mark.parametrize("name", ["coffee", "cat", "tissue"])
def test_the_keeper_is_the_original(name):
    copies = {
        words: EDITS[words](photo(name))
        for words in ("scaled to 50%", "cropped to 4", "bordered", "grey", "marked")
    }
    copies |= {
        "enlarged": ImageOps.scale(photo(name), 2),
        "blurred": photo(name).filter(ImageFilter.GaussianBlur(1)),
    }
    keepers, _ = groups_of(copies | {"the original": photo(name)})
    assert keepers == dict.fromkeys([*copies, "the original"], "the original")


@pytest.mark.parametrize("count", [1, 5, 33, 9000])
def test_nearest_agrees_with_sorting_all_distances(count):
    rng = np.random.default_rng(count)
    queries, targets = rng.random((140, 12), np.float32), rng.random((count, 12), np.float32)
    _, found, _ = proposal.nearest(queries, targets, 7)
    assert np.array_equal(
        found.reshape(140, -1),
        np.square(queries[:, None] - targets).sum(axis=2).argsort(axis=1)[:, :7],
    )
