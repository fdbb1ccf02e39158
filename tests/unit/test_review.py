"""What the review page is given. tests/browser tries the page itself."""

import json
import re

import numpy as np
import pytest
from pictures import blobs, page, photo, save, stamped, window
from PIL import Image, ImageEnhance, ImageOps
from tables import rows_of, write_index

from cbir_spark import CbirError, Searcher
from cbir_spark.report import pages, review


def data_of(html):
    return json.loads(re.search(r'<script type="application/json">(.*?)</script>', html)[1])


def searcher_of(folder):
    return Searcher(write_index(folder.with_name("index"), rows_of(folder)))


EDITS = {
    "none": lambda image: image,
    "halved": lambda image: image.reduce(2),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90, expand=True),
    "cropped": lambda image: window(image, 0.12, 0.07, 0.95, 1),
    "bordered": lambda image: ImageOps.expand(image, 30),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
}


def worst_place(html, name):
    """In the pixels of the file of that name, of the page's only pair."""
    data = data_of(html)
    ((best, other),) = data["items"]
    found = other["comparison"]
    if data["files"][best["file"]]["path"].endswith(name):
        return found["place"], found["closeUps"]
    return [*found["place"], 1] @ np.reshape(found["alignment"], (3, 2)), found["closeUps"]


@pytest.mark.parametrize("edit", EDITS)
def test_the_place_that_differs_most_is_found_through_an_edit(edit, tmp_path):
    save(photo("coffee"), tmp_path / "photos/a.jpg")
    save(EDITS[edit](stamped(photo("coffee"), "7", (300, 200), 16)), tmp_path / "photos/b.jpg")
    place, close_ups = worst_place(searcher_of(tmp_path / "photos").duplicates().to_html(), "a.jpg")
    assert place == pytest.approx([304, 210], abs=8)
    assert len(set(close_ups)) == 2


def test_one_digit_on_a_large_page_is_found(tmp_path):
    for digit in "", "3":
        form = stamped(page(0, (1700, 2200), 26), f"Account 4{digit}", (900, 30), 22, "black")
        save(form, tmp_path / f"photos/{digit or 'none'}.png")
    place, _ = worst_place(searcher_of(tmp_path / "photos").duplicates().to_html(), "3.png")
    assert place == pytest.approx([1005, 44], abs=12)


def test_a_file_that_has_changed_since_is_shown_by_its_thumbnail(tmp_path):
    save(photo("coffee"), tmp_path / "photos/a.jpg")
    save(stamped(photo("coffee"), "SOLD", (280, 200), 24), tmp_path / "photos/b.jpg")
    groups = searcher_of(tmp_path / "photos").duplicates()
    save(photo("rocket"), tmp_path / "photos/b.jpg")
    html = groups.to_html()
    assert len(data_of(html)["previews"]) == 1
    assert worst_place(html, "a.jpg") == (pytest.approx([310, 215], abs=35), [])


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """150 pairs of identical files, a crowd of 450, and last by its path an edited pair."""
    folder = tmp_path_factory.mktemp("many").resolve() / "photos"
    for number in range(750):
        save(blobs(min(number // 2, 150), (48, 32)), folder / f"{number:03}.png")
    save(photo("cat"), folder / "x.jpg")
    save(ImageOps.mirror(photo("cat")), folder / "y.jpg")
    return searcher_of(folder)


def paths_on(html):
    data = data_of(html)
    return [data["files"][one["file"]]["path"] for item in data["items"] for one in item]


def test_a_notebook_pages_through_whole_groups_with_the_doubtful_first(many):
    groups = many.duplicates()
    parts = [paths_on(groups.page(number)._repr_html_()) for number in (1, 2)]
    assert list(map(len, parts)) == [302, 400]
    assert {path[-5:] for path in parts[0][:2]} == {"x.jpg", "y.jpg"}
    assert groups._repr_html_() == groups.page(1)._repr_html_()
    assert "the first 400 of 450 files" in groups.page(2).to_html()
    with pytest.raises(CbirError, match="from 1 to 2"):
        groups.page(3)


def test_the_export_holds_the_files_that_did_not_fit_on_the_page(many, monkeypatch):
    monkeypatch.setattr(review, "IN_A_FILE", review.IN_A_FILE._replace(files=10))
    groups = many.duplicates()
    html = groups.to_html()
    assert len(paths_on(html)) == 10
    exported = {file["path"]: file["keep"] for file in data_of(html)["files"]}
    assert exported == {row.path: row.keep for row in groups}


def test_a_notebook_pages_through_every_hit_once(searcher, collection):
    hits = searcher.search(collection / "photos/cat", top=81)
    parts = [hits.page(number).to_html() for number in range(1, hits.page(1).count + 1)]
    ranks = [int(rank) for html in parts for rank in re.findall(r">#(\d+) ·", html)]
    assert ranks == hits.to_pandas()["rank"].tolist()
    assert [".page(" in html for html in parts] == [True, True, False]


def test_the_examples_count_toward_a_cells_cards(many):
    examples = [blobs(seed) for seed in range(60)]
    assert many.search(examples, examples=True, top=700)._repr_html_().count("<img") == 400


def test_a_cell_of_large_noisy_pictures_stays_under_ten_megabytes(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (12, 900, 900, 3), np.uint8)
    for number, pixels in enumerate(noise.repeat(2, axis=0)):
        save(Image.fromarray(pixels), tmp_path / f"photos/{number}.jpg")
    assert 2e6 < len(searcher_of(tmp_path / "photos").duplicates()._repr_html_()) < 4e6


def test_groups_of_another_index_do_not_share_a_page_with_findings(many, searcher):
    with pytest.raises(CbirError, match="another index"):
        searcher.audit().with_groups(many.duplicates(where=[]))


def test_a_review_page_may_be_written_over_like_any_other(searcher, tmp_path):
    (tmp_path / "page.html").write_text(searcher.audit().to_html())
    assert pages.is_ours(tmp_path / "page.html")
