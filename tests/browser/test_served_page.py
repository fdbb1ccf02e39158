"""Chromium against the real server."""

import base64
import csv
import shutil
from contextlib import contextmanager

import pytest
from pictures import blobs, photo, save
from PIL import Image, ImageOps
from playwright.sync_api import expect
from servers import run
from serving import TOKEN, serving

from cbir_spark import ImageIndex
from cbir_spark.curation import decisions

ODD = '=a, "b" <img src=x onerror=alert(1)> é#&%20+\'.png'


@pytest.fixture(scope="module")
def folder(collection, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served").resolve()
    photos = shutil.copytree(collection / "photos", folder / "my photos")
    for number in range(600):
        save(blobs(number), photos / f"blobs/{number:03}.png")
    shutil.copy(photos / "blobs/007.png", photos / "blobs" / ODD)
    shutil.copy(photos / "grass/detail-1.jpg", photos / "grass/line\nbreak.jpg")
    save(ImageOps.mirror(photo("coins")), photos / "<b>coins/a.jpg")
    save(photo("coins"), photos / "<b>coins/b.jpg")
    save(Image.new("RGB", (200, 150), "grey"), photos / "rocket/blank.jpg")
    shutil.move(photos / "blobs/100.png", photos / "coffee/stray.png")
    ImageIndex.local(folder / "the index").update(photos, features="keypoints").check()
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder / "the index", folder) as started:
        yield started


@contextmanager
def opened(browser, server, **options):
    context, trouble = (
        browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options),
        [],
    )
    context.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)
    context.on("weberror", lambda error: trouble.append(error.error))
    context.on("dialog", trouble.append)

    def check(asked):
        is_own = asked.url.removeprefix("blob:").startswith(f"http://127.0.0.1:{server.port}/")
        if not is_own or "token" in asked.url or asked.headers.get("referer"):
            trouble.append(asked)

    context.on("request", check)
    page = context.new_page()
    page.goto(server.link)
    yield page
    context.close()
    assert trouble == []


@pytest.fixture
def page(browser, server):
    with opened(browser, server) as page:
        yield page


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def results(page):
    return page.locator(".results figure:not(.marked)")


def test_the_grid_scrolls_filters_and_keeps_its_place(page):
    expect(page.locator(".count")).to_have_text("686 images")
    assert "token" not in page.url
    page.mouse.wheel(0, 9000)
    page.wait_for_url("**at=*")
    in_view = "document.elementFromPoint(90, 300).closest('figure')?.textContent.trim()"
    seen = page.wait_for_function(f"() => {in_view}").json_value()
    assert seen.startswith("blobs/")
    assert page.locator("figure").count() < 80
    page.reload()
    expect(page.get_by_text(seen.split(".png")[0] + ".png")).to_be_in_viewport()

    page.get_by_label("Label", exact=True).select_option(label="<b>coins (2)")
    expect(page.locator(".grid img")).to_have_count(2)
    page.get_by_label("Size").evaluate("() => location.hash += '&size=huge'")
    press(page, "Clear the filters")
    page.get_by_label("Finding").select_option(label="Look for faulty images…")
    page.get_by_label("Finding").select_option("blank")
    expect(page.locator(".grid figure")).to_have_text(["rocket/blank.jpg200 × 150"])
    page.go_back()
    expect(page.locator(".count")).to_have_text("686 images")


def test_a_dropped_picture_a_result_and_a_box_each_start_a_search(page, folder, collection):
    drop = """text => {
        const dataTransfer = new DataTransfer();
        const bytes = Uint8Array.from(atob(text), c => c.charCodeAt(0));
        dataTransfer.items.add(new File([bytes], "my cat.jpg", {type: "image/jpeg"}));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(drop, base64.b64encode((collection / "queries/cat.jpg").read_bytes()).decode())
    for _ in range(2):
        expect(results(page).first).to_contain_text("cat/")
        expect(results(page).first).to_contain_text("unrelated images comes this near")
        page.reload()

    results(page).filter(has_text="cat/original.jpg").get_by_role("button").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(f"{folder}/my photos/cat/original.jpg")
    picture = dialog.get_by_role("img", name="Picture A")
    page.wait_for_function(
        "() => document.querySelector('.stage image').href.baseVal.startsWith('blob:')"
    )
    page.keyboard.press("+")
    assert float(picture.get_attribute("viewBox").split()[2]) == pytest.approx(451 / 1.5)
    press(page, "Explain")
    expect(dialog).to_contain_text("B contains A")
    press(page, "Find similar")
    page.get_by_label("Method").select_option("copies")
    expect(results(page)).to_have_count(4)

    page.get_by_label("Method").select_option("parts")
    expect(results(page).first).to_contain_text("the same picture")
    page.locator(".results .marked button").first.click()
    press(page, "Search a box")
    area = picture.bounding_box()
    page.mouse.move(area["x"] + 0.3 * area["width"], area["y"] + 0.1 * area["height"])
    page.mouse.down()
    page.mouse.move(area["x"] + 0.7 * area["width"], area["y"] + 0.8 * area["height"], steps=3)
    page.mouse.up()
    expect(page.get_by_role("button", name="Only a box")).to_be_visible()
    containing = "cat/original.jpg#"
    expect(results(page).filter(has_text=containing)).to_contain_text("contains the query")

    other = page.context.new_page()
    other.goto(page.url)
    expect(results(other).filter(has_text=containing)).to_contain_text("contains the query")
    for _ in range(4):
        page.go_back()
    expect(page.get_by_role("button", name="Like my cat.jpg")).to_be_visible()
    expect(results(page)).to_have_count(60)


def test_what_cannot_be_done_says_why(page, server, browser):
    page.get_by_role("searchbox").fill("red bus")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("--model google/siglip2-base-patch16-224")
    file = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"no picture"}
    page.locator("input[type=file]").set_input_files(file)
    expect(page.get_by_role("status")).to_contain_text("not an image")
    page.get_by_role("link", name="Leaks").click()
    expect(page.get_by_role("status")).to_contain_text("split")

    with opened(browser, server._replace(link=server.link + "x")) as stranger:
        stranger.get_by_label("Token").fill(TOKEN)
        stranger.keyboard.press("Enter")
        expect(stranger.locator(".count")).to_have_text("686 images")


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_no_view_overflows_and_each_follows_the_theme(width, theme, browser, server):
    size = {"width": width, "height": 740}
    with opened(browser, server, viewport=size, color_scheme=theme) as page:
        for view in ("Explore", "Duplicates", "Findings", "Labels"):
            page.get_by_role("link", name=view).click()
            page.locator("main:visible button.well").first.click()
            assert page.get_by_role("button", name="Close").bounding_box()["x"] < width
            page.keyboard.press("Escape")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        paper = page.evaluate("getComputedStyle(document.querySelector('.app')).backgroundColor")
        assert (paper == "rgb(255, 255, 255)") == (theme == "light")


def test_a_review_outlives_a_kill_and_a_second_tab_and_is_exported(browser, folder, tmp_path):
    photos, keep = folder / "my photos", tmp_path / "my decisions.csv"

    def card(page, text):
        return page.locator("figure").filter(has=page.locator("div[title]", has_text=text))

    def saved():
        return {row.path: (row.keep, row.label) for row in decisions.read(keep).itertuples()}

    first = serving(folder / "the index", tmp_path, "--decisions", keep)
    with first as server, opened(browser, server) as page:
        page.get_by_role("link", name="Duplicates").click()
        page.get_by_role("searchbox").fill("onerror")
        other = page.context.new_page()
        expect(page.locator(".item")).to_have_count(1)
        other.goto(page.url)
        expect(other.locator(".item")).to_have_count(1)
        card(page, "onerror").get_by_role("checkbox").click()
        expect(card(page, "onerror").get_by_role("checkbox")).to_be_checked()
        assert saved() == {f"{photos}/blobs/{name}": (True, None) for name in (ODD, "007.png")}
        card(other, "007.png").get_by_role("checkbox").click()
        expect(card(other, "007.png").get_by_role("checkbox")).not_to_be_checked()
        card(page, "onerror").get_by_role("checkbox").click()
        expect(page.get_by_role("alert").first).to_contain_text("A group must keep one file")

        page.get_by_role("searchbox").fill("coins")
        press(page, "Leave all out")
        expect(page.get_by_role("dialog")).to_contain_text("1 has no proof")
        press(page, "Leave them out")
        expect(page.locator(".totals")).to_contain_text("2 of them with no proof")
        page.keyboard.press("z")
        expect(page.locator(".totals")).to_contain_text("1 of them with no proof")

        page.get_by_role("link", name="Labels").click()
        stray = card(page, "stray.png")
        expect(stray.get_by_role("group").locator("img")).to_have_count(10)
        stray.get_by_role("checkbox").focus()
        page.keyboard.press("l")
        expect(page.locator(".totals")).to_contain_text("1 relabelled")
        page.get_by_role("link", name="Findings").click()
        expect(card(page, "blank.jpg")).to_be_visible()
        server.process.kill()
        card(page, "blank.jpg").get_by_role("checkbox").click()
        expect(page.get_by_role("alert").first).to_contain_text("That was not saved")
        expect(card(page, "blank.jpg").get_by_role("checkbox")).to_be_checked()

    second = serving(folder / "the index", tmp_path, "--decisions", keep)
    with second as server, opened(browser, server) as page:
        page.get_by_role("link", name="Duplicates").click()
        page.get_by_label("Show", exact=True).select_option("changed")
        expect(page.locator(".matching")).to_have_text("2 files match:")
        command = page.locator(".command").inner_text()
    rows = csv.DictReader(
        run(["bash", "-c", f"{command} --format csv"], tmp_path).stdout.splitlines(True)
    )
    left_out = {row["path"]: row["reason"] for row in rows if not row["exported"]}
    assert left_out == {
        f"{photos}/blobs/007.png": "review",
        f"{photos}/grass/line\nbreak.jpg": "duplicate",
    }
    assert (tmp_path / "clean/blobs/stray.png").exists()


def test_the_export_is_what_the_page_shows_whichever_review_comes_first(browser, tmp_path):
    twins = {"train/a/1.png": 1, "test/a/1 again.png": 1, "train/a/2.png": 2, "train/b/22.png": 2}
    for name, seed in twins.items():
        save(blobs(seed), tmp_path / "photos" / name)
    index = ImageIndex.local(tmp_path / "index")
    index.update(tmp_path / "photos")
    keep = tmp_path / "index-decisions.csv"

    def exported():
        rows = index.export(tmp_path / "clean", decisions=keep, dry_run=True)
        return {row.path.rpartition("/")[2] for row in rows if row.exported}

    with serving(tmp_path / "index", tmp_path) as server, opened(browser, server) as page:

        def click(name, becomes):
            title = page.locator(f"div[title$='/{name}']")
            box = page.locator("figure").filter(has=title).get_by_role("checkbox")
            expect(box).to_be_checked(checked=not becomes)
            box.click()
            expect(box).to_be_checked(checked=becomes)

        page.get_by_role("link", name="Leaks").click()
        click("1 again.png", True)
        assert exported() == {"1.png", "1 again.png", "2.png"}
        click("1.png", False)
        assert exported() == {"1 again.png", "2.png"}
        page.get_by_role("link", name="Labels").click()
        click("22.png", True)
        assert exported() == {"1 again.png", "2.png", "22.png"}
        click("22.png", False)
        assert len(decisions.read(keep)) == 2
    (tmp_path / "photos/train/a/1.png").unlink()
    index.update(tmp_path / "photos")
    assert exported() == {"1 again.png", "2.png"}


def test_a_file_that_goes_during_the_review_does_not_count_as_kept(browser, tmp_path):
    best = save(photo("coins"), tmp_path / "photos/a.jpg")
    save(ImageOps.mirror(photo("coins")), tmp_path / "photos/b.jpg")
    index = ImageIndex.local(tmp_path / "index")
    index.update(tmp_path / "photos")
    with serving(tmp_path / "index", tmp_path) as server, opened(browser, server) as page:
        page.get_by_role("link", name="Duplicates").click()
        other = page.locator("figure", has_text="b.jpg").get_by_role("checkbox")
        expect(other).to_be_checked()
        best.unlink()
        other.click()
        expect(page.get_by_role("alert").first).to_contain_text("A group must keep one file")
        expect(other).to_be_checked()
        index.update(tmp_path / "photos")
        press(page, "Make it again")
        expect(page.get_by_text("There is nothing to review.")).to_be_visible()
