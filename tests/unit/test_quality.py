"""A fault is a departure from an image's peers, and a trait that they share is their style."""

import json
from pathlib import Path

import numpy as np
import pytest
from pictures import PHOTOS, page, photo, save, window
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from tables import rows_of, write_index

from cbir_spark import CbirError, Searcher
from cbir_spark.cli import main
from cbir_spark.curation import picture_measures

SIZE = 240, 180


def lit(image, gain):
    return ImageEnhance.Brightness(image).enhance(gain)


def snapshot(seed):
    left, top = np.random.default_rng(seed).uniform(0, 0.3, 2)
    subject = photo(("astronaut", "coffee", "motorcycle")[seed % 3])
    return window(subject, left, top, left + 0.7, top + 0.7).resize(SIZE)


def discs(seed, level, size=SIZE, count=25):
    image, rng = Image.new("L", size), np.random.default_rng(seed)
    for x, y in rng.uniform(0, size, (count, 2)):
        ImageDraw.Draw(image).ellipse((x - 9, y - 7, x + 9, y + 7), level)
    return image


def with_noise(image, seed):
    noise = np.random.default_rng(seed).normal(4, 1.5, np.shape(image))
    return Image.fromarray((noise + image).clip(0, 255).astype(np.uint8))


def micrograph(seed):
    """Dim and soft."""
    cells = discs(seed, 70 + seed % 30, (256, 256))
    return with_noise(cells.filter(ImageFilter.GaussianBlur(2)), seed)


def numbered(name, draw, count):
    return {name.format(seed): draw(seed) for seed in range(count)}


def rows_for(folder, images):
    for name, image in images.items():
        save(image, folder / "images" / name)
    return rows_of(folder / "images")


def searcher_of(folder, images):
    return Searcher(write_index(folder / "index", rows_for(folder, images)), progress=[].append)


def named(result):
    return sorted((Path(row.path).name, row.finding) for row in result)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Three kinds in one folder. Each faulty file's name starts with its finding."""
    folder = tmp_path_factory.mktemp("kinds")
    images = {
        **numbered("photo-{}.jpg", snapshot, 120),
        **numbered("cells-{}.png", micrograph, 40),
        **numbered("mask-{}.png", lambda seed: discs(seed, 9, count=6), 40),
        **numbered("dark-photo-{}.jpg", lambda seed: lit(snapshot(200 + seed), 0.25), 12),
        **numbered("overexposed-photo-{}.jpg", lambda seed: lit(snapshot(3 * seed), 4), 12),
        "mask-empty.png": Image.new("L", SIZE),
        "dark-cells.png": lit(micrograph(100), 0.3),
        "blurred-cells.png": micrograph(129).filter(ImageFilter.GaussianBlur(7)),
        "blurred-photo.jpg": snapshot(300).filter(ImageFilter.GaussianBlur(3)),
        "tiny-photo.jpg": snapshot(301).resize((48, 36)),
    }
    rows = rows_for(folder, images)
    write_index(folder / "index", rows)
    return folder / "index", rows, sorted(images)


def test_each_kind_in_a_mixed_index_is_judged_by_its_own_peers(mixed):
    location, _, names = mixed
    faulty = [name for name in names if not name.startswith(("photo", "cells", "mask"))]
    assert named(Searcher(location).audit()) == [(name, name.split("-")[0]) for name in faulty]


def test_a_style_is_said_in_one_line_and_can_be_listed(mixed):
    location, _, names = mixed
    searcher = Searcher(location, progress=(messages := []).append)
    styles = named(searcher.audit(styles=True))
    dark = [name for name, trait in styles if trait == "dark"]
    assert set(dark) >= {name for name in names if name.startswith("cells")}
    assert ("mask-empty.png", "blank") in styles
    assert not any(name.startswith("photo") for name, _ in styles)

    line = f"{len(dark)} images are dark alike, which is taken as their style"
    assert line in searcher.audit().to_html()
    assert messages.count(f"{line}: `styles=True` lists them") == 1
    with pytest.raises(CbirError, match="drop `labels`"):
        searcher.audit(styles=True, labels="folder")


def test_the_command_names_the_flag_that_lists_styles(mixed, capsys):
    command = ["audit", "--index", str(mixed[0]), "--format", "json"]
    main(command)
    assert "which is taken as their style: --styles lists them" in capsys.readouterr().err
    main([*command, "--styles"])
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert rows == Searcher(mixed[0]).audit(styles=True).to_pandas().to_dict("records")


def test_the_order_of_the_rows_changes_nothing(mixed, tmp_path):
    location, rows, _ = mixed
    shuffled = write_index(tmp_path, rows.take(np.random.default_rng(0).permutation(len(rows))))
    for styles in (False, True):
        one, other = (list(Searcher(at).audit(styles=styles)) for at in (location, shuffled))
        assert one == other


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("has_noise", [True, False])
def test_a_blind_camera_is_no_style(suffix, has_noise, tmp_path):
    def frame(seed):
        return with_noise(Image.new("L", SIZE), seed) if has_noise else Image.new("L", SIZE, seed)

    night = numbered(f"night-{{}}.{suffix}", frame, 30)
    day = numbered(f"day-{{}}.{suffix}", snapshot, 6)
    assert named(searcher_of(tmp_path, night | day).audit()) == [
        (name, "blank") for name in sorted(night)
    ]


def test_nor_are_blind_frames_that_are_too_noisy_to_be_blank(tmp_path):
    def frame(seed):
        levels = np.random.default_rng(seed).normal(15, 10, (120, 160))
        return Image.fromarray(levels.clip(0, 255).astype(np.uint8))

    night = numbered("night-{:02}.jpg", frame, 30)
    assert named(searcher_of(tmp_path, night).audit()) == [(name, "dark") for name in night]


def test_masks_of_zeros_and_ones_are_not_blank_but_a_black_photo_beside_them_is(tmp_path):
    masks = numbered("mask-{}.png", lambda seed: discs(seed, 1), 10)
    images = masks | numbered("photo-{}.jpg", snapshot, 10) | {"cap.jpg": Image.new("RGB", SIZE)}
    assert named(searcher_of(tmp_path, images).audit()) == [("cap.jpg", "blank")]


def test_a_few_lights_do_not_excuse_a_dimmed_image_whose_peers_have_as_few(tmp_path):
    def sparse(seed):
        return with_noise(discs(seed, 250, count=1), seed)

    images = numbered("{}.png", sparse, 20) | {"dimmed.png": lit(sparse(30), 0.3)}
    assert named(searcher_of(tmp_path, images).audit()) == [("dimmed.png", "dark")]


def test_black_frames_among_light_screens_are_blank(tmp_path):
    screens = numbered("{}.png", lambda seed: ImageOps.invert(discs(seed, 255, count=5)), 20)
    findings = searcher_of(tmp_path, screens | {"black.png": Image.new("L", SIZE)}).audit()
    assert [(Path(row.path).name, row.finding) for row in findings] == [("black.png", "blank")]


def test_a_dimmed_drawing_is_dark_however_crisp(tmp_path):
    drawings = numbered("{}.png", lambda seed: ImageOps.invert(discs(seed, 255, count=85)), 20)
    findings = searcher_of(tmp_path, drawings | {"0.png": lit(drawings["0.png"], 0.25)}).audit()
    assert [(Path(row.path).name, row.finding) for row in findings] == [("0.png", "dark")]


def test_a_handful_of_images_gets_its_faults_reported(tmp_path):
    dark = numbered("dark-{}.jpg", lambda seed: lit(snapshot(seed), 0.2), 4)
    found = named(searcher_of(tmp_path, dark | {"sound.jpg": snapshot(9)}).audit())
    assert found == [(name, "dark") for name in dark]


def test_identical_files_do_not_make_a_style(tmp_path):
    dark = dict.fromkeys(map("dark-{:02}.jpg".format, range(30)), lit(snapshot(0), 0.2))
    found = named(searcher_of(tmp_path, dark | numbered("{}.jpg", snapshot, 6)).audit())
    assert found == [(name, "dark") for name in dark]


def test_pages_neither_are_overexposed_nor_excuse_a_photo_that_is(tmp_path):
    images = {
        **numbered("page-{}.png", page, 10),
        **numbered("photo-{}.jpg", snapshot, 110),
        "blown.jpg": lit(snapshot(201), 3),
    }
    assert named(searcher_of(tmp_path, images).audit()) == [("blown.jpg", "overexposed")]


def test_a_grey_image_is_overexposed_if_its_peers_are_grey_too(tmp_path):
    images = numbered("{}.png", lambda seed: snapshot(seed).convert("L"), 30)
    images["blown.png"] = lit(images.pop("1.png"), 4)
    assert named(searcher_of(tmp_path, images).audit()) == [("blown.png", "overexposed")]


def test_a_large_night_scene_is_not_dark_although_the_thumbnail_dims_its_lights(tmp_path):
    night = lit(photo("rocket").resize((3000, 2000)), 0.08)
    for x, y in np.random.default_rng(0).uniform(0, 2000, (60, 2)):
        ImageDraw.Draw(night).ellipse((x - 5, y - 5, x + 5, y + 5), "#ffe8b0")
    images = numbered("{}.jpg", snapshot, 10) | {"night.jpg": night}
    assert named(searcher_of(tmp_path, images).audit()) == []


def test_among_small_images_none_is_tiny_or_blurred(tmp_path):
    images = {
        f"{name}{side}.png": photo(name).resize((side, side))
        for name in PHOTOS
        for side in (32, 64)
    }
    assert searcher_of(tmp_path, images).audit().summary == "No findings"


def test_icons_among_more_photos_are_not_tiny_but_a_shrunken_photo_is(tmp_path):
    images = {
        **numbered("icon-{}.jpg", lambda seed: snapshot(seed).resize((32, 32)), 100),
        **numbered("photo-{}.jpg", lambda seed: snapshot(500 + seed), 400),
        "shrunk.jpg": snapshot(0).resize((48, 36)),
    }
    assert named(searcher_of(tmp_path, images).audit()) == [("shrunk.jpg", "tiny")]


def test_the_strongest_edges_are_those_that_sorting_finds():
    across, down = np.random.default_rng(0).standard_normal((2, 37, 53), np.float32)
    slopes = np.multiply.outer(across, picture_measures._DIRECTIONS[0])
    slopes += np.multiply.outer(down, picture_measures._DIRECTIONS[1])
    squares = np.sort(np.square(slopes[2:-2, 2:-2]).reshape(-1, 16), axis=0)[-16:]
    found = picture_measures._by_direction(across, down)
    assert found == pytest.approx(np.sqrt(squares.mean(axis=0)), rel=1e-5)
