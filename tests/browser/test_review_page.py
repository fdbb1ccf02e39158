import csv
import io

import numpy as np
import pytest
from pictures import blobs, photo, save, stamped
from PIL import Image, ImageOps
from playwright.sync_api import expect
from tables import rows_of, write_index

from cbir_spark import Searcher
from cbir_spark.curation import decisions
from cbir_spark.report import review

AWKWARD = 'a, "b" <i>é<!--<script>.png'


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    """1,000 groups: one with an edit, one of 40 files, and pairs of identical ones."""
    folder = tmp_path_factory.mktemp("review").resolve()
    for number in range(999):
        for place in ("photos", "backup"):
            save(blobs(number, (48, 32)), folder / "all" / place / f"{number:03}.png")
    for number in range(38):
        save(blobs(500, (48, 32)), folder / f"all/crowd/copy-{number}.png")
    (folder / "all/backup/007.png").rename(folder / "all/backup" / AWKWARD)
    save(photo("coffee"), folder / "all/photos/coffee.jpg")
    save(ImageOps.mirror(stamped(photo("coffee"), "7", (300, 200))), folder / "all/photos/m.jpg")
    groups = Searcher(write_index(folder / "index", rows_of(folder / "all"))).duplicates()
    assert groups.to_pandas()["group"].max() == 1000
    (folder / "page.html").write_text(groups.to_html(), "utf-8")
    return folder, groups


@pytest.fixture
def page(browser, reviewed):
    context, trouble = browser.new_context(viewport={"width": 1400, "height": 900}), []
    context.set_default_timeout(10_000)
    context.on("weberror", trouble.append)
    context.on("console", trouble.append)
    context.on("request", lambda asked: asked.url.startswith("file:") or trouble.append(asked))
    opened = context.new_page()
    opened.goto((reviewed[0] / "page.html").as_uri())
    yield opened
    context.close()
    assert trouble == []


def downloaded(page, cell=None):
    with page.expect_download() as download:
        (cell or page).get_by_role("button", name="Export CSV").click()
    return download.value.path()


def exported(page, cell=None):
    with open(downloaded(page, cell), newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == decisions.COLUMNS
    return {path: {"True": True, "False": False}[keep] for path, keep, *_ in rows}


def leave_all_out(page):
    page.get_by_role("button", name="Leave all out").click()
    if (confirmation := page.get_by_role("button", name="Leave them out")).count():
        confirmation.click()


def keeps(page):
    return [box.is_checked() for box in page.locator(".item input").all()]


def test_a_reviewer_filters_enlarges_decides_reloads_and_exports(page, reviewed):
    folder, groups = reviewed
    page.get_by_role("searchbox").fill("/123.png")
    assert keeps(page) == [True, False]
    expect(page.locator("figure").first).to_contain_text("48 × 32 · ")
    expect(page.locator("figure").first).to_contain_text(" UTC")

    page.get_by_role("button", name="Enlarge").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("the same bytes")
    assert page.get_by_role("img", name="Picture A").bounding_box()["width"] > 600
    page.keyboard.press("a")
    expect(page.get_by_role("dialog")).to_contain_text("A group must keep one file")
    for key in ("b", "a", "Escape"):
        page.keyboard.press(key)
    assert keeps(page) == [False, True]

    page.reload()
    page.get_by_label("Show", exact=True).select_option("changed")
    assert keeps(page) == [False, True]
    changed = {f"{folder}/all/backup/123.png": False, f"{folder}/all/photos/123.png": True}
    assert exported(page) == {row.path: row.keep for row in groups} | changed
    assert f"{folder}/all/backup/{AWKWARD}" in exported(page)


def test_the_page_writes_what_python_does_and_loads_it_from_a_spreadsheet(page, reviewed, tmp_path):
    folder, groups = reviewed
    groups.save_decisions(tmp_path / "keep.csv")
    lines = [
        sorted(file.read_text().splitlines()) for file in (downloaded(page), tmp_path / "keep.csv")
    ]
    assert lines[0] == lines[1]

    def load(content):
        file = {"name": "keep.csv", "mimeType": "text/csv", "buffer": content}
        page.locator("input[type=file]").set_input_files(file)
        return expect(page.get_by_role("alert").first)

    known = decisions.read(tmp_path / "keep.csv").set_index("path")["content_hash"]
    spare = next(row.path for row in groups if row.path.endswith("/001.png") and not row.keep)
    quoted = AWKWARD.replace('"', '""')
    rows = [
        "Path;Keep;content_hash;label",
        f'"{folder}/all/backup/{quoted}";WAHR;;\'=cat',
        f"/moved/m.jpg;FALSCH;{known[f'{folder}/all/photos/m.jpg']};",
        f"{spare};TRUE;{'0' * 64};",
        "/elsewhere/a.jpg;FALSE;;dog",
    ]
    load("\r\n".join(rows).encode("utf-8-sig")).to_contain_text(
        "Loaded 2 decisions about these files. 1 have"
    )
    page.reload()
    load(b"path,keep\n\xe9.jpg,True").to_contain_text("not UTF-8")
    after = decisions.read(downloaded(page)).set_index("path")
    assert after.loc[f"{folder}/all/backup/{AWKWARD}"].tolist()[::2] == [True, "=cat"]
    assert after.loc["/elsewhere/a.jpg"].tolist() == [False, None, "dog", None]
    assert after["keep"][[f"{folder}/all/photos/m.jpg", spare]].tolist() == [False, False]


def test_the_keyboard_alone_reaches_every_page_and_changes_a_keep(page):
    for key in ("ArrowRight", "ArrowRight", "Space", "ArrowLeft", "Space"):
        page.keyboard.press(key)
    assert keeps(page)[:2] == [True, False]
    page.keyboard.press("z")
    assert keeps(page)[:2] == [True, True]
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("m.jpg")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("dialog")).to_contain_text("000.png")
    for key in ("Escape", "n", "n", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.get_by_role("spinbutton").first).to_have_value("2")


def test_a_pair_is_aligned_for_flicking_and_ringed_where_it_differs(page):
    def stage():
        picture = Image.open(io.BytesIO(page.locator(".stage").screenshot())).convert("L")
        return np.asarray(picture.reduce(4), float)

    page.get_by_role("button", name="Enlarge").first.click()
    page.keyboard.press("f")
    ring = page.locator(".stage svg:visible circle").bounding_box()
    corner = page.locator(".stage").bounding_box()
    first = stage()
    page.keyboard.press("f")
    difference = abs(stage() - first)
    assert difference.mean() < 2
    row, column = np.unravel_index(difference.argmax(), difference.shape)
    assert 0 < 4 * column + corner["x"] - ring["x"] < ring["width"]
    assert 0 < 4 * row + corner["y"] - ring["y"] < ring["height"]


def test_it_fills_the_width_puts_the_doubtful_first_and_sorts(page):
    boxes = [item.bounding_box() for item in page.locator(".item").all()]
    assert max(box["x"] + box["width"] for box in boxes if box["y"] == boxes[0]["y"]) > 1370
    assert page.evaluate("document.documentElement.scrollHeight") < 6000
    expect(page.locator(".item").first).to_contain_text("mirrored")
    page.get_by_label("Sort").select_option("count")
    crowd = page.locator(".item").first
    assert crowd.locator("figure:visible").count() == 24
    crowd.get_by_role("button", name="Show more").click()
    assert crowd.locator("figure:visible").count() == 40


def test_leaving_all_out_keeps_the_best_of_each_group(page, reviewed):
    leave_all_out(page)
    assert exported(page) == {row.path: row.best for row in reviewed[1]}
    page.get_by_role("searchbox").fill("photos/")
    page.get_by_role("button", name="Keep all").click()
    page.get_by_role("searchbox").fill("backup/")
    leave_all_out(page)
    assert exported(page) == {row.path: "/photos/" in row.path for row in reviewed[1]}


def test_a_filter_matches_a_file_and_not_the_one_that_its_card_names(page):
    page.get_by_role("searchbox").fill("backup/123")
    expect(page.locator(".matching")).to_have_text("1 file matches:")
    expect(page.locator("figure").last).to_contain_text("adds nothing to backup/123.png")


def test_a_finding_in_one_cell_cannot_empty_a_group_in_another(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(review, "IN_A_CELL", review.IN_A_CELL._replace(files=2))
    dark = photo("coffee").point(lambda level: level // 4)
    whole = save(dark, tmp_path / "photos/whole.png")
    small = save(dark.reduce(2), tmp_path / "photos/small.png")
    searcher = Searcher(write_index(tmp_path / "index", rows_of(tmp_path / "photos")))
    both = searcher.audit().with_groups(searcher.duplicates())
    cells = "".join(both.page(number)._repr_html_() for number in (1, 2))
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{cells}", "utf-8")
    page = browser.new_page()
    page.goto((tmp_path / "notebook.html").as_uri())
    findings, group = page.locator(".review").all()
    group.get_by_role("button", name="Keep all").click()
    leave_all_out(findings)
    for cell in (findings, group):
        assert exported(page, cell) == {str(whole): True, str(small): False}
    page.close()


def test_two_tabs_cannot_empty_a_group_between_them(page):
    other = page.context.new_page()
    other.goto(page.url)
    page.locator(".item input").first.click()
    expect(other.locator(".item input").first).not_to_be_checked()
    other.locator(".item input").nth(1).click()
    assert keeps(other)[:2] == [False, True]


def test_a_key_that_starts_like_a_formula_is_exported_as_text(browser, tmp_path):
    for name in "ab":
        save(blobs(0), tmp_path / f"photos/{name}.png")
    rows = rows_of(tmp_path / "photos")
    rows = rows.set_column(0, "path", [["=1+1", "line\r\nbreak"]])
    page = browser.new_page()
    page.set_content(Searcher(write_index(tmp_path / "index", rows)).duplicates()._repr_html_())
    assert set(exported(page)) == {"'=1+1", "line\r\nbreak"}
    page.locator(".item input").last.click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be stored here")
    page.close()


def test_a_notebook_that_runs_no_script_still_shows_the_groups(browser, reviewed):
    page = browser.new_page(java_script_enabled=False)
    page.set_content(reviewed[1]._repr_html_())
    assert page.locator("img:visible").count() == 400
    assert page.get_by_role("button", name="Export CSV").count() == 0
    page.close()
