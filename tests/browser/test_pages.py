import pytest
from pictures import photo, save, window
from tables import rows_of, write_index

from cbir_spark import Searcher, explain

HOSTILE = '"><img src=x onerror="window.hacked=1"><script>window.hacked=1<' + "x" * 80 + ".jpg"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    hostile = save(photo("coffee"), folder / "photos" / HOSTILE)
    crop = save(window(photo("coffee"), 0.2, 0.1, 1, 0.9), folder / "photos/crop.jpg")
    searcher = Searcher(write_index(folder / "index", rows_of(folder / "photos", ["keypoints"])))
    labels = {str(hostile): HOSTILE, str(crop): "cup"}
    return {
        "gallery": searcher.search(hostile),
        "copies": searcher.search(crop, copies=True),
        "parts": searcher.search(hostile, parts=True),
        "explanation": explain(hostile, crop),
        "review": searcher.audit(labels=labels).with_groups(searcher.duplicates()),
    }


@pytest.mark.parametrize("width", [1280, 375])
@pytest.mark.parametrize("form", ["to_html", "_repr_html_"])
@pytest.mark.parametrize("kind", ["gallery", "copies", "parts", "explanation", "review"])
def test_images_load_names_stay_text_and_nothing_overflows(browser, results, kind, form, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    requests = []
    page.on("request", requests.append)
    page.set_content(getattr(results[kind], form)())
    sizes = page.eval_on_selector_all(
        "img", "images => images.map(image => [image.naturalWidth, image.width])"
    )
    assert len(sizes) >= (2 if kind == "review" else 3)
    assert all(natural == 128 and shown > 60 for natural, shown in sizes)
    outlines = page.locator("polygon").count()
    assert outlines == (4 if kind in ("parts", "explanation") else 0)
    assert HOSTILE in page.inner_text("body")
    assert page.evaluate("window.hacked") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert requests == []
    page.close()
