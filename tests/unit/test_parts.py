import json
from pathlib import Path
from random import Random

import make_decoys
import make_hard_copies
import numpy as np
import pandas as pd
import pytest
from pictures import encoded, photo, save, screenshot
from PIL import Image, ImageDraw, ImageOps
from tables import rows_of, write_index

from cbir_spark import CbirError, Indexed, Searcher, explain
from cbir_spark.cli import main

PHOTOS = ("astronaut", "cat", "coffee", "motorcycle", "camera", "tissue")


def index_of(folder, **images):
    for name, image in images.items():
        save(image, folder / "photos" / f"{name}.jpg")
    return Searcher(write_index(folder / "index", rows_of(folder / "photos", ["keypoints"])))


def found(searcher, query, **options):
    return {Path(hit.path).stem: hit for hit in searcher.search(query, parts=True, **options)}


def bounds(outline):
    return pytest.approx([*np.min(outline, axis=0), *np.max(outline, axis=0)], abs=8)


def collage():
    canvas = Image.new("RGB", (800, 500), "white")
    canvas.paste(photo("cat").resize((300, 200)), (20, 30))
    canvas.paste(photo("coffee").resize((360, 240)), (400, 220))
    return canvas


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parts").resolve()


@pytest.fixture(scope="module")
def originals(folder):
    blank, tiny = Image.new("RGB", (300, 200), "blue"), photo().resize((12, 12))
    return index_of(folder, **{name: photo(name) for name in PHOTOS}, blank=blank, tiny=tiny)


@pytest.mark.parametrize("edit", make_hard_copies.EDITS, ids=lambda edit: edit.__name__)
def test_a_reuse_and_its_original_find_each_other(originals, edit, tmp_path):
    reuse = edit(photo("motorcycle"), lambda: photo("gravel"), Random(1))
    assert list(found(originals, reuse)) == ["motorcycle"]
    assert list(found(index_of(tmp_path, reuse=reuse, other=photo()), photo("motorcycle"))) == [
        "reuse"
    ]


def test_outlines_are_in_each_images_own_pixels(originals):
    hits = found(originals, collage())
    assert {name: hit.relation for name, hit in hits.items()} == {
        "cat": "inside",
        "coffee": "inside",
    }
    assert bounds(hits["coffee"].query_outline) == [400, 220, 760, 460]
    assert bounds(hits["coffee"].outline) == [0, 0, *photo("coffee").size]

    exif = Image.Exif()
    exif[0x0112] = 6  # Stored on its side.
    crop = ImageOps.mirror(photo("astronaut").crop((100, 20, 300, 180))).resize((500, 400))
    (hit,) = found(originals, encoded(crop.rotate(90, expand=True), exif=exif)).values()
    assert (hit.relation, bounds(hit.outline)) == ("contains", [100, 20, 300, 180])
    assert bounds(hit.query_outline) == [0, 0, 500, 400]


def test_only_the_area_that_two_collages_share_is_outlined(tmp_path):
    one, other = (photo(name).resize((600, 400)) for name in ("astronaut", "coffee"))
    one.paste(photo("motorcycle").resize((300, 200)), (250, 150))
    other.paste(photo("motorcycle").resize((300, 200)), (100, 60))
    (hit,) = found(index_of(tmp_path, other=other), one).values()
    assert hit.relation == "overlaps"
    assert np.ravel([np.min(hit.outline, 0), np.max(hit.outline, 0)]) == pytest.approx(
        [100, 60, 400, 260], abs=45
    )


def test_margins_that_run_on_around_other_photos_are_not_outlined(tmp_path):
    pages = [Image.new("RGB", (600, 600), "white") for _ in range(2)]
    for page, name in zip(pages, ("cat", "coffee"), strict=True):
        page.paste(photo("motorcycle").resize((600, 400)).crop((0, 130, 600, 270)))
        page.paste(photo(name).resize((400, 280)), (100, 200))
    (hit,) = found(index_of(tmp_path, page=pages[0]), pages[1]).values()
    assert hit.relation == "overlaps"
    assert max(y for _, y in hit.outline) < 240


def test_small_print_thin_lines_and_identical_patterns_are_found(tmp_path):
    letter, chart, rng = (
        Image.new("RGB", (850, 1100), "white"),
        Image.new("RGB", (800, 600), "white"),
        Random(0),
    )
    for top in range(200, 700, 26):
        ImageDraw.Draw(letter).text(
            (80, top), make_hard_copies.words(rng, rng.randint(7, 13)), "black", font_size=17
        )
    ImageDraw.Draw(chart).line([(x, rng.randint(60, 540)) for x in range(60, 780, 35)], "navy", 3)
    squares = Image.fromarray((np.indices((300, 400)) // 20).sum(axis=0) % 2 > 0).convert("RGB")
    searcher = index_of(tmp_path, letter=letter, chart=chart, squares=squares)
    assert found(searcher, letter.crop((100, 250, 610, 800)))["letter"].relation == "contains"
    assert found(searcher, chart.crop((120, 120, 620, 500)))["chart"].relation == "contains"
    assert found(searcher, tmp_path / "photos/squares.jpg")["squares"].relation == "same"


def test_a_border_is_part_of_the_picture(tmp_path):
    bordered = ImageOps.expand(photo(), (150, 100), "black")
    searcher = index_of(tmp_path, bordered=bordered)
    assert found(searcher, bordered)["bordered"].relation == "same"
    hit = found(searcher, photo())["bordered"]
    assert (hit.relation, bounds(hit.outline)) == (
        "contains",
        [150, 100, 150 + photo().width, 100 + photo().height],
    )


def test_a_box_searches_one_area(originals):
    for box in ((390, 200, 780, 480), "450, 250,700,420"):
        assert list(found(originals, collage(), box=box)) == ["coffee"]
    hit = found(originals, collage(), box=(450, 250, 700, 420))["coffee"]
    assert (hit.relation, bounds(hit.query_outline)) == ("contains", [450, 250, 700, 420])


def test_an_indexed_image_is_a_query_without_its_file(tmp_path):
    searcher = index_of(
        tmp_path, collage=collage(), cat=photo(), coffee=ImageOps.mirror(photo("coffee"))
    )
    (tmp_path / "photos/collage.jpg").unlink()
    query = Indexed(tmp_path / "photos/collage.jpg")
    assert {name: hit.relation for name, hit in found(searcher, query).items()} == {
        "collage": "same",
        "cat": "inside",
        "coffee": "inside",
    }
    assert set(found(searcher, query, box=(0, 0, 350, 250))) == {"collage", "cat"}


def test_filters_top_alpha_and_frames_of_queries(originals, folder):
    assert list(found(originals, collage(), where=[folder / "photos/cat.jpg"])) == ["cat"]
    both = list(found(originals, collage()).values())
    assert list(found(originals, collage(), top=1).values()) == both[:1]
    assert list(found(originals, collage(), alpha=both[1].p_value / 2).values()) == both[:1]
    frame = pd.DataFrame(
        {"path": ["b", "a"], "content": [encoded(photo("camera")), encoded(photo("grass"))]}
    )
    assert [(hit.query, hit.rank, hit.relation) for hit in originals.search(frame, parts=True)] == [
        ("b", 1, "same")
    ]


def test_results_do_not_depend_on_how_the_index_is_cut(location, collection, monkeypatch):
    whole = Searcher(location).search(collection / "reuses", parts=True).to_pandas()
    monkeypatch.setattr("cbir_spark.engines.embedded.collection._LARGE_AT_ONCE", 7)
    cut = Searcher(location).search(collection / "reuses", parts=True).to_pandas()
    assert len(whole) > 20
    pd.testing.assert_frame_equal(whole, cut)


@pytest.mark.parametrize("kind", make_decoys.KINDS, ids=lambda kind: kind.__name__)
def test_what_unrelated_pictures_have_in_common_does_not_join_them(kind, tmp_path):
    decoys = {name: kind(photo(name), Random(name)) for name in PHOTOS[:4]}
    searcher = index_of(tmp_path, **decoys)
    for name, decoy in decoys.items():
        assert set(found(searcher, decoy, alpha=0.01)) <= {name}
    if kind in make_decoys.WITH_A_PHOTO:
        assert list(found(searcher, photo("motorcycle"))) == ["motorcycle"]


def test_a_crop_of_a_drawing_is_found_and_a_logo_can_be_asked_for(tmp_path):
    chart, rng = Image.new("RGB", (600, 400), "white"), Random(0)
    for number in range(40):
        corner = rng.randrange(560), rng.randrange(360)
        ImageDraw.Draw(chart).regular_polygon(
            (*corner, rng.randint(8, 30)), 3 + number % 3, number * 9, "navy"
        )
    searcher = index_of(
        tmp_path,
        chart=chart,
        marked=make_decoys.watermark(photo(), rng),
        logo=make_decoys.logo(photo("coffee"), rng),
    )
    assert list(found(searcher, chart.crop((150, 80, 500, 340)))) == ["chart"]
    assert "logo" in found(
        searcher, make_decoys.logo(photo("camera"), rng), box=(280, 285, 470, 350)
    )


@pytest.mark.parametrize("size", [(300, 200), (1, 1), (16, 16), (200_000, 1), (3000, 30)])
def test_a_blank_or_tiny_query_is_named_and_fails_nothing(originals, size, capsys):
    image = Image.new("RGB", size, "blue") if min(size) > 16 else photo().resize(size)
    hits = originals.search([image, photo()], parts=True)
    assert [hit.query for hit in hits] == ["image 2"]
    assert "image 1 has no keypoints" in capsys.readouterr().err
    assert "Nothing found for 1" in hits.to_html()
    assert len(originals.search(image, parts=True)) == 0
    assert len(originals.search(image, method="instances")) == 8
    assert "A has none" in explain(image, photo()).sharing


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"box": (0, 0, 9, 9)}, "add `parts=True`"),
        ({"parts": True, "copies": True, "method": "mvv"}, "leave out `method` and `copies`"),
        ({"parts": True, "box": (0, 0, 5000, 100)}, "outside image 1, which is 400 × 266"),
        *(
            ({"parts": True, "box": box}, "give left, top, right and bottom")
            for box in ("1,2,3", (50, 0, 10, 10), (0.1, 0.1, 0.5, 0.5), (-5, 0, 9, 9), "a,b,c,d", 7)
        ),
    ],
)
def test_a_bad_search_by_part_says_why(originals, options, message):
    with pytest.raises(CbirError, match=message):
        originals.search(photo(), **options)


def test_the_command_prints_outlines_and_says_how_to_add_keypoints(
    originals, folder, tmp_path, capsys
):
    query = ["query", str(save(collage(), tmp_path / "q.jpg")), "--parts", "--box", "0,0,340,260"]
    main([*query, "--index", str(folder / "index"), "--format", "json"])
    assert bounds(json.loads(capsys.readouterr().out)["query_outline"]) == [20, 30, 320, 230]
    plain = write_index(tmp_path / "plain", rows_of(tmp_path / "q.jpg"))
    with pytest.raises(SystemExit):
        main([*query, "--index", str(plain)])
    assert f"`cbir index --index {plain} --features keypoints`" in capsys.readouterr().err


def test_explain_finds_the_part_either_way_and_draws_it():
    forward, backward = explain(collage(), photo()), explain(photo(), collage())
    assert (forward.shared.relation, backward.shared.relation) == ("inside", "contains")
    assert bounds(backward.shared.outline) == [20, 30, 320, 230]
    assert forward.to_html().count("<path") > 20
    assert explain(photo(), photo("coffee")).shared is None


def test_instances_rank_another_view_above_a_picture_of_like_colours(tmp_path):
    scene = photo("motorcycle")
    tiles = (
        np.asarray(scene.resize((396, 264)))
        .reshape(22, 12, 33, 12, 3)
        .swapaxes(1, 2)
        .reshape(-1, 12, 12, 3)
    )
    shuffled = np.random.default_rng(0).permutation(tiles).reshape(22, 33, 12, 12, 3).swapaxes(1, 2)
    other_view = make_hard_copies.photographed(
        ImageOps.grayscale(scene).convert("RGB"), lambda: photo("grass"), Random(0)
    )
    searcher = index_of(
        tmp_path, shuffled=Image.fromarray(shuffled.reshape(264, 396, 3)), view=other_view
    )
    firsts = [
        next(iter(searcher.search(scene, method=method))).path
        for method in ("regions", "instances")
    ]
    assert [Path(path).stem for path in firsts] == ["shuffled", "view"]


def drawn_panel(seed):
    rng, panel = Random(seed), Image.new("RGB", (400, 300), "white")
    draw = ImageDraw.Draw(panel)
    for _ in range(14):
        left, top = rng.randrange(340), rng.randrange(240)
        box = left, top, left + rng.randint(30, 130), top + rng.randint(30, 100)
        draw.ellipse(box, rng.choice([None, "gold", "teal", "tomato"]), "black", 3)
    return ImageOps.expand(panel.crop((4, 4, 396, 296)), 4, "black")


def strip_of(panels):
    strip = Image.new("RGB", (440, 20 + 320 * len(panels)), "white")
    for number, panel in enumerate(panels):
        strip.paste(panel.resize((400, 300)), (20, 20 + 320 * number))
    return strip


@pytest.mark.parametrize("is_wide", [False, True], ids=["tall", "wide"])
def test_one_panel_finds_its_place_in_a_long_strip_and_in_no_other(tmp_path, is_wide):
    def laid(image):
        return image.transpose(Image.Transpose.TRANSPOSE) if is_wide else image

    panels = [*map(drawn_panel, range(14)), photo("coffee").resize((400, 300)), drawn_panel(14)]
    other = strip_of([drawn_panel(seed) for seed in range(20, 36)])
    searcher = index_of(tmp_path, comic=laid(strip_of(panels)), other=laid(other))
    for number, edit in (0, ImageOps.mirror), (6, ImageOps.grayscale), (14, ImageOps.grayscale):
        hits = found(searcher, ImageOps.scale(edit(laid(panels[number])), 0.7))
        assert {name: hit.relation for name, hit in hits.items()} == {"comic": "contains"}
        centre = np.mean(hits["comic"].outline, axis=0)[:: -1 if is_wide else 1]
        assert centre == pytest.approx([220, 170 + 320 * number], abs=25)
    assert found(searcher, laid(drawn_panel(99))) == {}


def test_a_long_screenshot_is_not_found_by_another_of_the_same_app(tmp_path):
    searcher = index_of(tmp_path, chat=screenshot(0, 60, (800, 4900)))
    for seed in range(1, 6):
        assert found(searcher, screenshot(seed, 8, (800, 800))) == {}
