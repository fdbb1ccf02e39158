"""Re-saves among many look-alikes, which thumbnails cannot tell apart."""

from pathlib import Path

import pictures
import pytest
from pictures import decoded, encoded, photo, stamped
from PIL import ImageOps
from tables import rows_of, write_index

from cbir_spark import Searcher
from cbir_spark.copies import comparison
from cbir_spark.copies.groups.component import Component
from cbir_spark.copies.groups.neighbours import Neighbours
from cbir_spark.engines import pool
from cbir_spark.imaging.image_file import ImageFile

FORM = pictures.page(0, (360, 440), 12)
MEMBERS = {
    "form": lambda number: stamped(FORM, f"Invoice {4000 + number}", (80, 40), 12, "black"),
    "caption": lambda number: stamped(photo("coffee"), f"Day {number}", (10, 220), 16),
    "screenshot": lambda number: pictures.screenshot(number, 3, (560, 340)),
}
SAVES = {
    "poor.jpg": lambda image: encoded(image, quality=40),
    "fine.jpg": lambda image: encoded(image, quality=95),
    "half.jpg": lambda image: encoded(ImageOps.scale(image, 0.5), quality=80),
    "small.png": lambda image: encoded(ImageOps.scale(image, 0.6), "PNG"),
    "web.webp": lambda image: encoded(image, "WEBP", quality=75),
}


def crowd(kind, size):
    """Return the files by name, and the name of each re-save's original."""
    files = {f"{number}.jpg": encoded(MEMBERS[kind](number)) for number in range(size)}
    originals = {name: f"{7 * place + 3}.jpg" for place, name in enumerate(SAVES)}
    files |= {name: SAVES[name](decoded(files[original])) for name, original in originals.items()}
    return files, originals


@pytest.mark.parametrize("kind", MEMBERS)
def test_among_300_lookalikes_a_resaves_nearest_neighbour_is_its_original(kind):
    files, originals = crowd(kind, 300)
    component = Component({name: {} for name in files}, {}, lambda name: ImageFile(files[name]))
    nearest = Neighbours(component).of(sorted(originals), sorted(files.keys() - originals.keys()))
    assert {name: found[0] for name, found in nearest.items()} == originals


@pytest.mark.parametrize("kind", MEMBERS)
def test_the_resaves_in_a_crowd_go_after_a_few_comparisons_for_each_file(
    kind, tmp_path, monkeypatch
):
    files, originals = crowd(kind, 40)
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    searcher = Searcher(write_index(tmp_path / "index", rows_of(tmp_path)))
    compared, compare = [], comparison.proved
    monkeypatch.setattr(comparison, "proved", lambda *pair: compared.append(1) or compare(*pair))
    monkeypatch.setattr(pool, "SECONDS_ALONE", float("inf"))
    going = searcher.duplicates().to_pandas().query("not keep")
    assert {Path(row.path).name: Path(row.copy_of).name for row in going.itertuples()} == originals
    assert len(compared) < 10 * len(files)


@pytest.mark.parametrize("originals_are_new", [False, True])
def test_a_lookup_finds_a_resave_among_lookalikes(tmp_path, originals_are_new):
    files, originals = crowd("screenshot", 200)
    for name, data in files.items():
        is_new = name in (originals.values() if originals_are_new else originals)
        (folder := tmp_path / ("new" if is_new else "old")).mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    old, new = (
        Searcher(write_index(tmp_path / f"{age}-index", rows_of(tmp_path / age)))
        for age in ("old", "new")
    )
    found = new.duplicates(against=old).to_pandas().query("relation == 'resaved'")
    assert {Path(one.path).name: Path(one.copy_of).name for one in found.itertuples()} == originals
    for pair in originals.items():
        query, wanted = pair[::-1] if originals_are_new else pair
        assert wanted in [Path(row.path).name for row in old.search(files[query], copies=True)]
