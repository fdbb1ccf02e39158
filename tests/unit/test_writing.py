"""Pages from one template are not copies, and two scans of one page are."""

from pathlib import Path

import pictures
import pytest
from pictures import decoded, encoded, photo, receipt, save, scanned, screenshot, stamped, window
from PIL import ImageDraw, ImageEnhance, ImageFilter, ImageOps
from tables import rows_of, write_index

from cbir_spark import Searcher, explain


def indexed(tmp_path, images):
    for name, image in images.items():
        save(image, tmp_path / "set" / f"{name}.jpg")
    return Searcher(write_index(tmp_path / "index", rows_of(tmp_path / "set")))


def stems(paths):
    return sorted(Path(path).stem for path in paths)


def groups(index, **options):
    rows = index.duplicates(**options).to_pandas()
    return sorted(stems(paths) for _, paths in rows.groupby("group")["path"])


TEMPLATES = {
    "receipt": lambda text: receipt(f"12.{text}0"),
    "form": lambda text: stamped(pictures.page(0), f"Account 407{text}2", (80, 40), 18, "black"),
    "screen": lambda text: stamped(pictures.screenshot(0), f"{text} new", (300, 750), 18, "black"),
    "dark bar": lambda text: stamped(pictures.screenshot(0), f"{text} new", (900, 20), 18),
    "light bar": lambda text: ImageOps.invert(TEMPLATES["dark bar"](text)),
    "dark screen": lambda text: ImageOps.invert(TEMPLATES["screen"](text)),
}


@pytest.mark.parametrize("kind", TEMPLATES)
def test_pages_that_differ_in_one_digit_are_no_group(tmp_path, kind):
    images = {digit: TEMPLATES[kind](digit) for digit in "1257"}
    images["small"] = ImageOps.scale(decoded(encoded(images["5"])), 0.75)
    assert groups(indexed(tmp_path, images)) == [["5", "small"]]


EDITS = {
    "stamped": lambda page: stamped(page, "PAID", (150, 300), 60, "red"),
    "annotated": lambda page: stamped(page, "Received 3 May", (60, 15), 20, "blue"),
    "blurred": lambda page: page.filter(ImageFilter.GaussianBlur(1.2)),
    "sharpened": lambda page: page.filter(ImageFilter.SHARPEN),
    "paler": lambda page: ImageEnhance.Contrast(page).enhance(0.6),
    "black and white": lambda page: page.convert("L").point(lambda level: 255 * (level > 150)),
    "trimmed": lambda page: window(page, 0.03, 0.03, 0.97, 0.98),
    "upside down": lambda page: scanned(page, 1).rotate(180),
    "on its side": lambda page: scanned(page, 2).rotate(90, expand=True),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_a_page_is_a_copy(tmp_path, edit):
    images = {"a": receipt("12.50"), "b": EDITS[edit](receipt("12.50")), "c": receipt("70.25")}
    assert groups(indexed(tmp_path, images)) == [["a", "b"]]


def test_another_caption_on_a_photo_is_an_edit(tmp_path):
    images = {text: stamped(photo("coffee"), text, size=18) for text in ("MONDAY", "FRIDAY")}
    assert groups(indexed(tmp_path, images)) == [["FRIDAY", "MONDAY"]]


def test_questionnaires_with_crosses_in_other_places_are_no_group(tmp_path):
    images = {
        f"{row}": stamped(receipt(), "X", (20, 60 + 36 * row), 22, "black") for row in (1, 5, 9)
    }
    assert groups(indexed(tmp_path, images)) == []


def test_a_red_stamp_does_not_make_a_grey_page_the_best(tmp_path):
    index = indexed(tmp_path, {"clean": receipt(), "a": EDITS["stamped"](receipt())})
    assert stems(row.path for row in index.duplicates() if row.best) == ["clean"]


def test_a_blank_form_does_not_join_those_that_are_filled_in(tmp_path):
    images = {total or "blank": receipt(total) for total in ("", "112.50", "470.25", "936.81")}
    assert groups(indexed(tmp_path, images)) == []


@pytest.mark.parametrize("side", [32, 128, 400])
def test_a_small_copy_does_not_join_two_pages(tmp_path, side):
    images = {"a": receipt("18.50", 1), "b": receipt("16.50", 1)}
    images["small"] = ImageOps.contain(receipt("18.60", 1), (side, side))
    index = indexed(tmp_path, images)
    assert all(row.keep for row in index.duplicates())
    assert groups(index) in ([], [["a", "small"]], [["b", "small"]])


def test_a_thumbnail_does_not_join_pages_that_do_not_match_each_other(tmp_path):
    lines = {"a": "Paid by card 4411, thank you", "b": "Refund of 20.00 in cash is due"}
    images = {name: stamped(receipt("", 1), lines[name], (50, 730), 22, "black") for name in lines}
    images["small"] = ImageOps.contain(images["a"], (64, 64))
    assert groups(indexed(tmp_path, images)) in ([["a", "small"]], [["b", "small"]])


def test_a_thumbnail_goes_with_its_own_page_and_brings_in_no_other(tmp_path):
    images = {f"{seed}": pictures.page(seed) for seed in range(3)}
    images["small"] = ImageOps.contain(decoded(encoded(images["1"])), (128, 128))
    assert groups(indexed(tmp_path, images)) == [["1", "small"]]


@pytest.mark.parametrize(("number", "is_copy"), [("1350", True), ("paid", False)])
def test_print_too_small_to_read_may_be_marked_but_not_overwritten(number, is_copy):
    def form(text):
        return stamped(pictures.page(1, (1275, 1650), 16), text, (80, 40), 16, "black")

    small = ImageOps.scale(stamped(form(number), "ok", (1205, 20), 24, "#999"), 0.25)
    found = explain(encoded(form("1350")), encoded(small))
    assert bool(found.copy) == is_copy
    assert not is_copy or "marked" in found.differences


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    papers = {"a": ("12.50", 0), "b": ("47.15", 0), "c": ("12.50", 1), "d": ("90.00", 2)}
    names = ["x/a1", "y/a2", "x/a3", "y/b1", "x/c1", "x/c2", "y/d1"]
    images = {name: scanned(receipt(*papers[name[2]]), seed) for seed, name in enumerate(names)}
    return indexed(tmp_path_factory.mktemp("scans"), images)


def test_scans_of_one_paper_are_a_group_and_none_can_go(scans):
    assert groups(scans) == [["a1", "a2", "a3"], ["c1", "c2"]]
    assert all(row.keep and "marked" not in row.differences for row in scans.duplicates())
    assert "closeUps" in scans.duplicates().to_html()


def test_a_new_scan_is_found_in_another_index(scans, tmp_path):
    new = indexed(tmp_path, {"new": scanned(receipt("47.15"), 20)})
    assert groups(new, against=scans) == [["b1", "new"]]


@pytest.mark.parametrize(("total", "expected"), [("47.15", ["b1"]), ("63.88", [])])
def test_a_search_for_copies_finds_the_same_paper_alone(scans, total, expected):
    query = encoded(scanned(receipt(total), 21))
    assert stems(row.path for row in scans.search(query, copies=True)) == expected


@pytest.mark.parametrize("edit", [ImageOps.mirror, lambda page: ImageOps.scale(page, 0.25)])
def test_a_search_finds_a_copy_of_print_that_is_too_fine_for_thumbnails(tmp_path, edit):
    index = indexed(tmp_path, {seed: pictures.page(seed, (1275, 1650), 16) for seed in (1, 2)})
    query = encoded(edit(decoded((tmp_path / "set" / "1.jpg").read_bytes())), quality=80)
    assert stems(row.path for row in index.search(query, copies=True)) == ["1"]


def test_only_scans_of_one_paper_can_conflict_in_their_labels(scans):
    rows = scans.audit(labels="folder").to_pandas()
    assert {name[0] for name in stems(rows["path"][rows["finding"] == "label_conflict"])} == {"a"}


def test_pages_of_one_template_may_have_different_labels(tmp_path):
    index = indexed(tmp_path, {"paid/a": receipt("12.50"), "due/b": receipt("12.70")})
    assert "label_conflict" not in [row.finding for row in index.audit(labels="folder")]


def test_an_explanation_goes_by_the_writing():
    assert "two pages" in explain(receipt("12.50"), receipt("12.70")).failed_check
    assert explain(*(encoded(scanned(receipt("12.50"), seed)) for seed in (5, 6))).copy


@pytest.mark.parametrize("ink", ["white", "black"])
def test_screenshots_that_differ_in_a_bright_bubble_are_two_pages(ink):
    def with_bubble(text):
        ImageDraw.Draw(image := screenshot(1, 6, (900, 640))).rectangle(
            (400, 570, 860, 625), "orange"
        )
        return stamped(image, text, (420, 586), 18, ink)

    one, other = map(
        with_bubble, ("Meet at 14:30, gate code 8812", "Paid 250 EUR to Anna today ok")
    )
    assert explain(one, other).copy is None
    assert explain(one, encoded(one, quality=80)).copy is not None
