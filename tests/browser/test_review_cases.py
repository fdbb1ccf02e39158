"""What a reviewer must be told, and kept from, on a static page and on the server's."""

import csv
import shutil
from contextlib import ExitStack

import pytest
from pictures import blobs, photo, save, stamped
from PIL import ImageOps
from playwright.sync_api import expect
from serving import serving

from cbir_spark import ImageIndex, explain
from cbir_spark.curation import decisions


@pytest.fixture(scope="module")
def folder(collection, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases").resolve()
    photos = shutil.copytree(collection / "photos", folder / "photos")
    shutil.move(photos / "brick/detail-2.jpg", photos / "retina/stray.jpg")
    shutil.copy(photos / "grass/detail-1.jpg", photos / "gravel/twin.jpg")
    save(photo("coins"), photos / "coins/gone.jpg")
    save(ImageOps.mirror(photo("coins")), photos / "coins/left.jpg")
    for name, mark in {"plain": "", "marked": "7"}.items():
        frames = [photo("camera"), photo("motorcycle").resize((400, 400))]
        frames.append(stamped(frames[0].rotate(90), mark, (300, 100), 30))
        frames[0].save(photos / f"coins/{name}.png", save_all=True, append_images=frames[1:])
    save(photo("tissue"), photos / "lonely/only.jpg")
    ImageIndex.local(folder / "index").update(photos).check()
    (photos / "coins/gone.jpg").unlink()
    return folder


@pytest.fixture(scope="module")
def links(folder):
    index = ImageIndex.local(folder / "index")
    labelled = index.audit(labels="folder").with_groups(index.duplicates(labels="folder"))
    for name, result in {"duplicates": index.duplicates(), "labels": labelled}.items():
        (folder / f"{name}.html").write_text(result.to_html(), "utf-8")
    with serving(folder / "index", folder) as server:
        yield {
            "static": lambda name: (folder / f"{name}.html").as_uri(),
            "served": lambda name: f"{server.link}&view={name}",
        }


@pytest.fixture(params=["static", "served"])
def review(request, browser, links, folder):
    (folder / "index-decisions.csv").unlink(missing_ok=True)
    expect.set_options(timeout=60_000)
    with ExitStack() as stack:
        context, errors = stack.enter_context(browser.new_context()), []
        context.on("weberror", lambda error: errors.append(error.error))

        def opened(name):
            page = context.new_page()
            page.goto(links[request.param](name))
            expect(page.locator(".item input:enabled").first).to_be_visible()
            return page

        yield opened
    assert errors == []


def card(page, name):
    return page.locator("figure").filter(has=page.locator("figcaption > div[title]", has_text=name))


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def test_leaving_out_and_resetting_all_ask_first_and_the_totals_follow(review):
    page = review("duplicates")
    totals = page.locator(".totals")
    expect(totals).to_contain_text("1 file is left out")
    page.get_by_role("searchbox").fill("cat/")
    press(page, "Leave all out")
    expect(page.get_by_role("dialog")).to_contain_text(
        "4 more files will be left out, and 4 have no"
    )
    press(page, "Cancel")
    expect(totals).to_contain_text("0 changed")
    press(page, "Leave all out")
    press(page, "Leave them out")
    expect(totals).to_contain_text("5 files are left out")
    expect(totals).to_contain_text("4 of them with no proof")
    press(page, "Reset all")
    expect(page.get_by_role("dialog")).to_contain_text("takes back 4 decisions")
    press(page, "Reset them")
    expect(totals).to_contain_text("0 changed")


def test_a_file_that_has_gone_does_not_count_as_kept(review):
    page = review("duplicates")
    card(page, "left.jpg").get_by_role("checkbox").click()
    expect(page.get_by_role("alert").first).to_contain_text("A group must keep one file")


def test_a_conflict_is_one_card_with_both_labels_and_keeps_a_side(review):
    page = review("labels")
    item = page.locator(".item").filter(has=card(page, "twin.jpg"))
    expect(item).to_have_count(1)
    for label in ("grass", "gravel"):
        expect(item).to_contain_text(f'labelled "{label}"')
    for box in [box for box in item.get_by_role("checkbox").all() if box.is_checked()]:
        box.click()
    expect(page.get_by_role("alert").first).to_contain_text("A group must keep one file")


def test_a_doubtful_label_shows_its_voters_and_one_key_changes_it(review, folder):
    page = review("labels")
    expect(page.get_by_text("The labels of 1 images cannot be put to a vote")).to_be_visible()
    stray = card(page, "stray.jpg")
    expect(stray.get_by_role("group").locator("span").first).to_have_text("brick")
    stray.get_by_role("checkbox").focus()
    page.keyboard.press("l")
    expect(stray.get_by_role("button", name="Label it “brick”")).to_have_attribute(
        "aria-pressed", "true"
    )
    file = folder / "index-decisions.csv"
    if page.url.startswith("file:"):
        with page.expect_download() as download:
            press(page, "Export CSV")
        file = download.value.path()
    labels = decisions.read(file).set_index("path")["label"].dropna().to_dict()
    assert labels == {f"{folder}/photos/retina/stray.jpg": "brick"}


def test_the_filter_matches_what_a_card_shows_and_holds_after_back(review, folder):
    page = review("duplicates")
    search, matching = page.get_by_role("searchbox"), page.locator(".matching")
    for words, files in {
        "photos": 0,
        "needs review": 0,
        "700 × 700": 3,
        f"{folder}/photos/cat": 5,
    }.items():
        search.fill(words)
        expect(matching).to_contain_text(f"{files} files match")
    page.goto("about:blank")
    page.go_back()
    expect(search).to_have_value(f"{folder}/photos/cat")
    expect(page.locator(".item")).to_have_count(1)


def test_space_does_nothing_to_a_card_that_is_filtered_out(review):
    page = review("duplicates")
    card(page, "cat/grey.jpg").get_by_role("checkbox").focus()
    page.get_by_role("searchbox").evaluate(
        "box => { box.value = 'coffee'; box.dispatchEvent(new Event('input', {bubbles: true})); }"
    )
    page.keyboard.press("Space")
    expect(page.locator(".item")).to_have_count(1)
    page.reload()
    expect(page.locator(".totals")).to_contain_text("0 changed")


def test_animations_show_the_frame_that_differs(review):
    page = review("duplicates")
    card(page, "marked.png").get_by_role("button", name="Enlarge").click()
    expect(page.get_by_role("dialog")).to_contain_text("This is frame 3")
    ring = page.get_by_role("dialog").locator("circle").first
    place = [float(ring.get_attribute(name)) for name in ("cx", "cy")]
    assert place == pytest.approx([308, 118], abs=14)


def test_another_indexs_files_are_exported_only_if_asked(browser, tmp_path):
    own, other = (save(blobs(0), tmp_path / f"{name}/a.png") for name in ("the new", "old"))
    for file in (own, other):
        ImageIndex.local(f"{file.parent}-index").update(file.parent)
    groups = ImageIndex.local(tmp_path / "old-index").duplicates(
        against=tmp_path / "the new-index", prefer="old"
    )
    groups.save_decisions(tmp_path / "keep.csv")
    assert decisions.read(tmp_path / "keep.csv")["path"].tolist() == [str(other)]
    (tmp_path / "page.html").write_text(groups.to_html(), "utf-8")
    page = browser.new_page()
    page.goto((tmp_path / "page.html").as_uri())

    def exported():
        with page.expect_download() as download:
            press(page, "Export CSV")
        with open(download.value.path(), newline="") as file:
            return {row["path"]: row["keep"] for row in csv.DictReader(file)}

    assert exported() == {str(other): "True"}
    page.get_by_label("the other index").check()
    assert exported() == {str(other): "True", str(own): "False"}
    page.close()


def test_a_gallery_enlarges_with_the_full_path_and_the_chance_in_words(browser, folder, collection):
    page = browser.new_page()
    page.set_content(
        ImageIndex.local(folder / "index").search(collection / "queries/cat.jpg").to_html()
    )
    page.locator("figure:not(.marked) button").first.click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(f"{folder}/photos/cat/")
    expect(dialog).to_contain_text("unrelated images comes this near")
    expect(dialog).not_to_contain_text("thumbnail")
    page.keyboard.press("ArrowRight")
    expect(dialog).to_contain_text("#2 ")
    page.close()


def test_an_explanation_starts_with_its_answer(folder):
    found = explain(folder / "photos/cat/original.jpg", folder / "photos/cat/tilted.jpg")
    start = found.to_html().partition("<h2>")[0]
    assert "B is a copy of A" in start
    assert "keypoints match" in start
