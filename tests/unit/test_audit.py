import json
import shutil

import numpy as np
import pandas as pd
import pytest
from pictures import PHOTOS, blobs, page, photo, save, screenshot, small_object, stamped, window
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy.ndimage import uniform_filter1d
from scipy.spatial.distance import cdist
from tables import rows_of, write_index

from cbir_spark import CbirError, Searcher
from cbir_spark.cli import main
from cbir_spark.curation.label_probe import Probe, probed
from cbir_spark.curation.label_vote import Votes
from cbir_spark.curation.voters import choose_voters

LABEL_COLUMNS = ["label", "other_label", "copy_of"]


def lit(image, gain):
    return ImageEnhance.Brightness(image).enhance(gain)


def noisy(levels):
    noise = np.random.default_rng(0).normal(0, 3, (300, 400, 3))
    return Image.fromarray((noise + levels).clip(0, 255).astype(np.uint8))


def night_scene():
    image = lit(photo("rocket"), 0.12)
    for left in range(30, 400, 60):
        ImageDraw.Draw(image).ellipse((left, 200, left + 3, 203), "#ffe8b0")
    return image


def soft_background():
    image = photo("coffee").filter(ImageFilter.GaussianBlur(8))
    image.paste(window(photo("astronaut"), 0.3, 0.1, 0.6, 0.45), (140, 60))
    return image


def bird_in_the_sky():
    image = noisy((120, 170, 225))
    ImageDraw.Draw(image).line((200, 100, 206, 104, 212, 100), "black", 2)
    return image


def dark_object_on_white():
    return ImageOps.expand(lit(photo("coffee"), 0.25), 60, "white")


def dark_mode_screen():
    return ImageOps.colorize(page(0, (2880, 1800), 22).convert("L"), "#d4d4d4", "#1e1e1e")


def bar_chart():
    image = Image.new("RGB", (640, 480), "white")
    for bar, colour in enumerate(("gold", "cyan", "yellow", "cyan")):
        ImageDraw.Draw(image).rectangle(
            (60 + 140 * bar, 60 * bar + 40, 160 + 140 * bar, 440), colour
        )
    return image


def white_sky():
    image = photo("grass")
    image.paste("white", (0, 0, image.width, image.height * 2 // 5))
    return image


FAULTY = {
    "blank/black": Image.new("RGB", (400, 300)),
    "blank/white": Image.new("RGB", (400, 300), "white"),
    "blank/lens cap": noisy(4),
    "blank/wall": noisy(200 - 40 * np.square(np.mgrid[-1:1:300j, -1:1:400j]).sum(0)[..., None]),
    "dark/a little": lit(photo("cat"), 0.3),
    "dark/nearly black": lit(photo("coffee"), 0.05),
    "overexposed/blown": lit(photo("astronaut"), 3),
    "overexposed/washed out": photo("coffee").point(lambda level: min(level + 140, 255)),
    "blurred/a little": photo("astronaut").filter(ImageFilter.GaussianBlur(3)),
    "blurred/greatly": photo("cat").filter(ImageFilter.GaussianBlur(12)),
    "blurred/enlarged": photo("coffee").resize((40, 27)).resize((600, 400)),
    "blurred/shaken": Image.fromarray(uniform_filter1d(np.asarray(photo("motorcycle")), 25, 1)),
    "tiny/thumbnail": photo("cat").resize((60, 40)),
}
SOUND = {name: photo(name) for name in PHOTOS} | {
    "night scene": night_scene(),
    "soft background": soft_background(),
    "bird in the sky": bird_in_the_sky(),
    "white sky": white_sky(),
    "page": page(0),
    "one word": stamped(Image.new("RGB", (2480, 3508), "white"), "Notes", (900, 700), 48, "black"),
    "dark mode": dark_mode_screen(),
    "bar chart": bar_chart(),
    "flag": ImageOps.expand(Image.new("RGB", (600, 133), "white"), (0, 133), "#ed2939"),
    "swatch": ImageOps.expand(Image.new("RGB", (400, 600), "#3a5f8a"), (200, 100), "white"),
    "screenshot": screenshot(0),
    "object on white": small_object(5, "navy"),
    "dark object on white": dark_object_on_white(),
    "bordered": ImageOps.expand(photo("cat"), 120, "white"),
}


def searcher_of(folder, messages=None):
    location = write_index(folder.with_name("index"), rows_of(folder))
    return Searcher(location, progress=([] if messages is None else messages).append)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed").resolve() / "photos"
    for name, image in (FAULTY | {f"sound/{name}": one for name, one in SOUND.items()}).items():
        save(image, folder / f"{name}.jpg")
    (folder / "unreadable").mkdir()
    (folder / "unreadable/cut.jpg").write_bytes((folder / "sound/cat.jpg").read_bytes()[:4000])
    (folder / "unreadable/notes.txt").write_text("Not an image, and so no finding.")
    return folder, searcher_of(folder)


def test_each_fault_gets_its_own_finding_and_sound_pictures_get_none(mixed):
    folder, searcher = mixed
    rows = searcher.audit().to_pandas()
    assert {row.finding for row in searcher.audit().only("blank")} == {"blank"}
    assert list(rows.columns) == ["path", "finding", "score", "detail", *LABEL_COLUMNS]
    assert rows[LABEL_COLUMNS].to_numpy().tolist() == [[None] * 3] * len(rows)
    expected = [
        (f"{folder}/{name}.jpg", name.split("/")[0]) for name in [*FAULTY, "unreadable/cut"]
    ]
    assert sorted(zip(rows["path"], rows["finding"], strict=True)) == sorted(expected)
    assert rows["score"].between(0.5, 1).all()
    assert rows["path"][rows["finding"] == "dark"].iloc[0].endswith("nearly black.jpg")
    details = rows.set_index("finding")["detail"]
    assert details["unreadable"] == "the image is cut short"
    assert details["tiny"].startswith("60 × 40 pixels")


def test_a_filter_holds_for_unreadable_files_too(mixed):
    folder, searcher = mixed
    dark, cut = str(folder / "dark/a little.jpg"), str(folder / "unreadable/cut.jpg")
    for chosen in ([dark], [cut], [cut, dark], []):
        assert [row.path for row in searcher.audit(where=iter(chosen))] == chosen


def test_the_command_prints_findings_and_writes_one_page_with_the_groups(mixed, tmp_path, capsys):
    folder, searcher = mixed
    command = ["audit", "--index", str(folder.with_name("index")), "--format", "json"]
    main([*command, "--html", str(tmp_path / "review.html"), "--groups"])
    printed = capsys.readouterr()
    rows = list(map(json.loads, printed.out.splitlines()))
    assert rows == searcher.audit().to_pandas().to_dict("records")
    assert "1 unreadable, 4 blank, 2 dark, 2 overexposed, 4 blurred, 1 tiny" in printed.err
    html = (tmp_path / "review.html").read_text()
    assert all(words in html for words in ("<h2>Group 1<", "<h2>blurred<", "No picture"))
    for flags, advice in ((["--groups"], "give --html"), (["--method", "mvv"], "add --labels")):
        with pytest.raises(SystemExit):
            main([*command, *flags])
        assert advice in capsys.readouterr().err


def test_a_clean_collection_has_no_finding(searcher):
    findings = searcher.audit(labels="folder")
    assert (len(findings), findings.to_pandas()["score"].dtype) == (0, float)
    assert "No findings" in findings.to_html()


def test_a_wrong_label_is_doubted_and_its_copies_do_not_vouch_for_it(collection, tmp_path):
    folder = shutil.copytree(collection / "photos", tmp_path.resolve() / "photos")
    stray = (folder / "grass/detail-1.jpg").rename(folder / "coffee/stray.jpg")
    for quality in (50, 60, 70, 80):
        save(Image.open(stray), folder / f"coffee/stray-{quality}.jpg", quality=quality)
    rows = searcher_of(folder).audit(labels="folder").to_pandas()
    rows = rows[rows["score"] > 0.5]
    assert sorted(rows["path"]) == sorted(map(str, folder.glob("coffee/stray*")))
    assert set(rows["finding"]) == {"label_doubtful"}
    assert rows["detail"].str.match(r'labelled "coffee", but .* \d "grass" and 0 "coffee"').all()
    assert rows[LABEL_COLUMNS].to_numpy().tolist() == [["coffee", "grass", None]] * len(rows)


def test_copies_with_different_labels_conflict(tmp_path):
    folder, messages = tmp_path.resolve() / "photos", []
    for name in ("cat/a", "cat/b", "dog/c"):
        save(photo("cat"), folder / f"{name}.jpg")
    save(photo("coffee"), folder / "cup/d.jpg")
    save(ImageOps.mirror(window(photo("coffee"), 0.1, 0, 1, 1)), folder / "mug/e.jpg")
    for name in ("f", "g"):
        save(photo("rocket"), folder / f"rocket/{name}.jpg")
    searcher = searcher_of(folder, messages)
    rows = searcher.audit(labels="folder").to_pandas()
    assert set(rows["finding"]) == {"label_conflict"}
    scores = dict(zip(rows["path"].str[-5], rows["score"], strict=True))
    assert scores == {"a": 0.5, "b": 0.5, "c": 1, "d": 1, "e": 1}
    assert rows["detail"][0] == f'labelled "cup", but its copy {folder}/mug/e.jpg is labelled "mug"'
    assert rows.loc[0, LABEL_COLUMNS].tolist() == ["cup", "mug", f"{folder}/mug/e.jpg"]
    assert any("cannot be put to a vote" in message for message in messages)
    assert not len(searcher.audit(labels={"cat/a.jpg": "cat", "cup/d.jpg": "cup"}))


def test_labels_that_the_method_cannot_predict_are_not_doubted(tmp_path):
    messages = []
    for seed in range(120):
        save(blobs(seed, (24, 16)), tmp_path / f"photos/{seed % 6}/{seed}.png")
    rows = searcher_of(tmp_path / "photos", messages).audit(labels="folder").to_pandas()
    assert "label_doubtful" not in set(rows["finding"])
    assert "need the method embedding" in messages[-1]


@pytest.mark.parametrize("errors", [0, 30, 200])
def test_the_vote_gives_the_chance_that_a_label_is_wrong(errors):
    """Overlapping clusters of unequal size. The chances sum to the errors, or a little less."""
    rng = np.random.default_rng(errors)
    truth = rng.choice(8, 1000, p=np.arange(2, 10) / 44)
    points = 4.5 * np.eye(8)[truth] + rng.normal(size=(1000, 8))
    given = truth.copy()
    given[:errors] = (truth[:errors] + rng.integers(1, 8, errors)) % 8
    distances = cdist(points, points)
    nearest, frequency = distances.argsort()[:, 1:51], np.bincount(given) / 1000
    found = np.take_along_axis(distances, nearest, 1)
    wrong = Votes(given, given[nearest], found, frequency, frequency).verdicts().wrong
    doubted = wrong > 0.5
    assert doubted[:errors].sum() >= 0.8 * errors
    assert doubted[errors:].sum() <= 2 + 0.1 * errors
    assert 0.8 * doubted[:errors].sum() <= wrong[doubted].sum() <= doubted[:errors].sum() + 2


def labelled(labels):
    numbers = np.arange(len(labels))
    return pd.DataFrame({"label": labels, "content_hash": numbers, "copy_set": numbers})


def test_a_large_collection_votes_by_a_sample_that_holds_every_label():
    voters = choose_voters(labelled(["common"] * 60_000 + ["rare"] * 5))
    assert voters["label"].value_counts().to_dict() == {"common": 19_995, "rare": 5}
    with pytest.raises(CbirError, match="50,001 labels are too many"):
        choose_voters(labelled(np.arange(100_002) // 2))


@pytest.mark.parametrize("errors", [0, 60])
def test_a_probe_finds_wrong_labels_where_most_directions_are_noise(errors):
    rng = np.random.default_rng(errors)
    truth = rng.integers(0, 4, 1000)
    points = (
        np.hstack([4.5 * np.eye(4)[truth], np.zeros((1000, 60))]) + rng.normal(size=(1000, 64))
    ) / 9
    given = truth.copy()
    given[:errors] = (truth[:errors] + 1) % 4
    images = labelled(given).set_axis(list(map(str, range(1000))))
    scores = Probe.of(points.astype(np.float32), images, images).scores(images.index, points)
    wrong, winner, _ = probed(scores, given)
    doubted = (wrong >= 0.05) & (winner != given)
    assert doubted[:errors].sum() >= 0.95 * errors
    assert doubted[errors:].sum() <= 2 + 0.1 * errors
