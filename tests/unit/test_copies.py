import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pictures
import pytest
from pictures import PHOTOS, encoded, photo, window
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from cbir_spark import explain
from cbir_spark.arrays import take
from cbir_spark.copies.candidates import inverted_file, signatures
from cbir_spark.copies.candidates.nearest_neighbours import nearest
from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.verification import refinement
from cbir_spark.copies.verification.thumbnails import verify
from cbir_spark.features.feature_set import compute
from cbir_spark.features.registry import ALWAYS_READ
from cbir_spark.files.reading import content_hash
from cbir_spark.imaging.decode import decode


def record(image, **options):
    data = encoded(image, **options)
    return take(compute(ALWAYS_READ, [decode(data)]), 0) | {
        "content_hash": content_hash(data),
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
    files = encoded(photo(name), "PNG"), encoded(EDITS[words](photo(name)), quality=70)
    assert explain(*reversed(files)).copy
    assert words in explain(*files).differences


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
        (a, b) for a, b in combinations(range(len(records)), 2) if verify(records[a], records[b])
    ] == []


@pytest.mark.parametrize(
    "image", [pictures.page(0), pictures.screenshot(0), pictures.small_object(3, "red")]
)
def test_a_drawing_or_page_saved_again_is_a_copy(image):
    assert verify(record(image, format="PNG"), record(image, quality=70))


def reddened(image):
    """A large red shape, as a bus would be."""
    red, green, blue = image.convert("L").split() * 3
    body = Image.merge(
        "RGB",
        (red.point(lambda v: v + 70), green.point(lambda v: v - 40), blue.point(lambda v: v - 40)),
    )
    image.paste(body.crop((120, 90, 280, 190)), (120, 90))
    return image


@pytest.mark.parametrize("name", ["coffee", "cat", "motorcycle"])
def test_a_changed_colour_is_called_recoloured(name):
    bus = reddened(photo(name))
    red, green, blue = bus.crop((120, 90, 280, 190)).split()
    repainted = bus.copy()
    repainted.paste(Image.merge("RGB", (green, red.point(lambda v: v - 55), blue)), (120, 90))
    for other in (repainted, ImageOps.mirror(repainted), window(repainted, 0.1, 0.1, 1, 1)):
        found = explain(encoded(bus), encoded(other))
        assert "recoloured" in found.differences
        assert (found.relation, found.redundant) == ("edited", ())


@pytest.mark.parametrize("name", ["coffee", "cat", "tissue"])
@pytest.mark.parametrize("scale", [1, 0.8])
@pytest.mark.parametrize("surround", pictures.SURROUNDS)
def test_a_photo_in_a_surround_is_framed_and_not_cropped(name, scale, surround):
    framed = ImageOps.scale(pictures.SURROUNDS[surround](photo(name)), scale)
    found = explain(encoded(framed), encoded(photo(name)))
    assert "A is framed" in found.differences
    assert not found.copy.cropped


def test_the_files_show_a_black_bar_under_a_dark_photo():
    dark = photo("astronaut").crop((0, 0, 400, 300))
    dark.paste("black", (0, 280, 400, 300))
    original = encoded(dark)
    barred = ImageOps.expand(pictures.decoded(original), (0, 0, 0, 40))
    assert explain(original, encoded(barred)).differences == "framed"
    cut = pictures.decoded(encoded(barred)).crop((0, 0, 400, 300))
    assert explain(encoded(barred), encoded(cut, quality=80)).differences == "cropped to 88%"


def watermarked(image):
    draw = ImageDraw.Draw(image)
    for top in range(0, image.height, 45):
        draw.text((5, top), "PROOF PROOF PROOF", "white", font_size=40, stroke_width=1)
    return image


@pytest.mark.parametrize(
    ("first", "second", "check"),
    [
        (photo("cat"), photo("rocket"), "coarse layout"),
        (photo("coffee"), watermarked(photo("coffee")), "alignment|edge correlation|overlay"),
        (pictures.small_object(3, "red"), pictures.small_object(3, "blue"), "colour"),
        (Image.new("RGB", (9, 9)), Image.new("RGB", (10, 10)), "content"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_explanation_names_the_check_that_failed(first, second, check):
    found = explain(first, second)
    assert (found.copy, found.relation, found.redundant) == (None, None, ())
    assert re.fullmatch(f"({check}): .+", found.failed_check)
    assert found.failed_check in found.verdict


def test_a_shortlist_reaches_past_a_crowd():
    found = {
        "query": np.zeros(105, int),
        "distance": np.arange(105.0),
        "order": np.arange(105)[::-1],
        "perceptual_hash": np.r_[[7] * 100, :5],
    }
    assert signatures.shortlist(found, 3)["distance"].tolist() == [0, 1, 2, 99, 100, 101]


@pytest.mark.parametrize("count", [1, 5, 33, 9000])
def test_nearest_agrees_with_sorting_all_distances(count):
    rng = np.random.default_rng(count)
    queries, targets = rng.random((140, 12), np.float32), rng.random((count, 12), np.float32)
    _, found, _ = nearest(queries, targets, 7)
    assert np.array_equal(
        found.reshape(140, -1),
        np.square(queries[:, None] - targets).sum(axis=2).argsort(axis=1)[:, :7],
    )


@pytest.mark.parametrize(("asked", "length", "wanted"), [(0, 8, 3), (1, 1024, 5), (17, 59, 900)])
def test_nearest_takes_any_shapes(asked, length, wanted):
    rng = np.random.default_rng(asked)
    queries, targets = (rng.integers(0, 9, (size, length)) for size in (asked, 1201))
    _, _, distances = nearest(queries, targets, wanted)
    every = np.sort(np.square(queries[:, None] - targets).sum(axis=2))
    assert distances.tolist() == every[:, :wanted].ravel().tolist()
    assert not len(nearest(queries, targets[:0], wanted)[0])


def test_an_inverted_file_finds_near_copies_in_a_fraction_of_the_comparisons(monkeypatch):
    rng, compared = np.random.default_rng(0), []
    targets = rng.standard_normal((8000, 24), np.float32)
    queries = targets + 0.2 * rng.standard_normal(targets.shape, np.float32)

    def counted(asked, offered, wanted):
        compared.append(len(asked) * len(offered))
        return nearest(asked, offered, wanted)

    monkeypatch.setattr(inverted_file, "POINTS_IN_A_CLUSTER", 80)
    monkeypatch.setattr(inverted_file, "nearest", counted)
    query, target, _ = inverted_file.approximately_nearest(queries, targets, 1)
    assert np.sum(query == target) >= 0.99 * len(queries)
    assert sum(compared) < len(queries) * len(targets) / 5


@pytest.mark.parametrize("cells", range(24, 73, 6))
def test_a_picture_aligned_with_itself_is_seen_alike_on_any_grid(cells):
    grey = np.asarray(photo().convert("L").resize((128, 128)), np.float32)
    apart = refinement.aligned_view(grey, np.eye(3), cells) - refinement.own_view(grey, cells)
    assert abs(apart).max() < 4


def test_a_match_is_the_same_after_packing():
    match = verify(record(photo()), record(captioned(photo()).convert("L").rotate(90, expand=True)))
    unpacked = CopyMatch.unpacked(match.packed(), match.shapes)
    assert np.array_equal(unpacked.alignment, match.alignment)
    assert replace(unpacked, alignment=None) == replace(match, alignment=None)
