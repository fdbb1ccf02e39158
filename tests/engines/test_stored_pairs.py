"""What comparing has found is stored, shared between commands, and never changes a result."""

import shutil
from collections import Counter
from random import Random

import pyarrow.parquet as pq
import pytest
from pictures import blobs, photo, receipt, save, scanned, stamped, window
from PIL import Image
from tables import stored

from cbir_spark import ImageIndex
from cbir_spark.copies import inspection
from cbir_spark.copies.candidates import clusters, coarse_correlation
from cbir_spark.copies.pages.ink_layout import InkLayout
from cbir_spark.copies.proof import relation
from cbir_spark.copies.verification import rough_match
from cbir_spark.curation import picture_measures
from cbir_spark.engines import pool
from cbir_spark.errors import UnreadableError
from cbir_spark.table.stored_pairs import FOLDER


@pytest.fixture
def copies(photos):
    """Three of the photos have a lesser copy."""
    for number in range(3):
        save(blobs(number), photos / "again" / f"copy-{number}.png")
        save(photo(("cat", "coffee", "rocket")[number]), photos / f"large-{number}.jpg")
    save(photo("cat").reduce(2), photos / "again/small.jpg")
    return photos


@pytest.fixture
def compared(monkeypatch):
    """It counts each kind of comparison that this process makes."""
    calls = Counter()
    monkeypatch.setattr(pool, "SECONDS_ALONE", float("inf"))

    def count(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: calls.update([name]) or function(*given))

    count(coarse_correlation, "best_fits")
    count(rough_match, "match_thumbnails")
    count(relation, "prove")
    return calls


def rows(result):
    return result.to_pandas().to_dict("records")


def fresh(location, tmp_path):
    shutil.rmtree(other := tmp_path / "fresh", ignore_errors=True)
    shutil.copytree(location, other, ignore=shutil.ignore_patterns(FOLDER))
    return ImageIndex.local(other, progress=lambda line: None)


def test_a_second_command_compares_nothing_and_a_change_only_what_is_new(
    index, location, copies, compared
):
    index.update(copies)
    first = rows(index.duplicates())
    assert min(compared.values()) >= 4
    compared.clear()
    assert rows(ImageIndex.local(location).duplicates()) == first
    assert not compared
    save(photo("coffee").reduce(2), copies / "again/coffee.jpg")
    index.update(copies)
    assert len(index.duplicates()) == len(first) + 2
    assert compared["prove"] == 1
    assert compared["match_thumbnails"] <= 2


def test_only_a_new_page_has_its_ink_traced(index, tmp_path, monkeypatch):
    traced, trace = [], InkLayout.of
    for number, total in enumerate(("9.50", "12.00", "7.25")):
        save(receipt(total), tmp_path / f"pages/{number}.png")
    index.update(tmp_path / "pages")
    index.duplicates()
    monkeypatch.setattr(pool, "SECONDS_ALONE", float("inf"))
    monkeypatch.setattr(InkLayout, "of", lambda row: traced.append(row.get("path")) or trace(row))
    save(receipt("1.10"), tmp_path / "pages/new.png")
    index.update(tmp_path / "pages")
    index.duplicates()
    assert set(traced) - {None} == {str(tmp_path / "pages/new.png")}


def test_the_audit_measures_only_new_pictures(index, location, copies, tmp_path, monkeypatch):
    index.update(copies)
    index.audit()
    seen, measure = [], picture_measures.measure
    save(Image.new("RGB", (200, 200), "grey"), copies / "blank.png")
    shutil.copy(copies / "blank.png", copies / "again/blank.png")
    index.update(copies)
    monkeypatch.setattr(pool, "SECONDS_ALONE", float("inf"))
    monkeypatch.setattr(picture_measures, "measure", lambda row: seen.append(1) or measure(row))
    found = rows(ImageIndex.local(location).audit())
    assert len(seen) == 1
    assert [row["finding"] for row in found].count("blank") == 2
    assert found == rows(fresh(location, tmp_path).audit())


@pytest.mark.parametrize("seed", range(2))
def test_after_any_changes_the_result_is_that_of_a_fresh_search(
    index, location, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(clusters, "IMAGES_IN_A_CLUSTER", 2)  # So that not every cluster is probed.
    rng, folder = Random(seed), tmp_path / "set"

    def picture():
        image = blobs(rng.randrange(12), (160, 120))
        return rng.choice(
            [
                lambda: image,
                lambda: image.reduce(2),
                lambda: window(image, rng.random() / 5, 0, 1, 0.9),
                lambda: stamped(blobs(0, (160, 120)), str(rng.randrange(99)), size=10),
                lambda: scanned(receipt("9.50"), rng.randrange(2)).reduce(2),
            ]
        )()

    for changes in (40, 1, 6):
        for _ in range(changes):
            save(picture(), folder / f"{rng.randrange(50)}.jpg", quality=rng.choice([70, 90]))
        rng.choice(sorted(folder.iterdir())).unlink()
        index.update(folder)
        index.duplicates(where="size % 2 = 0")
        assert rows(index.duplicates()) == rows(fresh(location, tmp_path).duplicates())


@pytest.mark.contract
def test_the_engines_share_what_is_stored(engine, location, copies, said):
    ImageIndex.local(location).update(copies)
    first = rows(ImageIndex(engine, location).duplicates())
    assert rows(ImageIndex.local(location, progress=said.append).duplicates()) == first
    assert not any(line.startswith("Comparing") for line in said)
    assert ImageIndex(engine, location).update(copies, retain_days=0).problems == ()
    assert (location / FOLDER / "verified").exists()


def test_a_keeper_is_checked_whatever_is_stored(index, copies):
    index.update(copies)
    (spare,) = (row for row in index.duplicates() if row.path.endswith("small.jpg"))
    assert (spare.keep, spare.copy_of) == (False, str(copies / "large-0.jpg"))
    save(photo("astronaut"), copies / "large-0.jpg")
    assert all(row.keep for row in index.duplicates() if row.path == spare.path)


def test_a_failed_read_is_not_remembered(index, copies, monkeypatch):
    def fail(*_):
        raise UnreadableError(inspection.State.UNREADABLE)

    index.update(copies)
    with monkeypatch.context() as patch:
        patch.setattr(inspection, "read_intact", fail)
        assert all(row.keep for row in index.duplicates())
    assert not all(row.keep for row in index.duplicates())


def hashes_in(location):
    tables = (pq.read_table(file).to_pylist() for file in (location / FOLDER).glob("*"))
    return repr(list(tables))


def test_an_excluded_image_leaves_no_trace_even_from_a_search_under_way(index, location, copies):
    index.update(copies)
    private = stored(location)[str(copies / "again/small.jpg")]["content_hash"]
    index.duplicates()
    assert private in hashes_in(location)
    index.update(exclude="small.jpg").check()
    assert private not in hashes_in(location)

    private = stored(location)[str(copies / "again/copy-0.png")]["content_hash"]

    def exclude_meanwhile(line):
        if line.startswith("Checking"):
            index.update(exclude="copy-0.png")

    ImageIndex.local(location, progress=exclude_meanwhile).duplicates()
    assert private not in hashes_in(location)


def test_what_is_damaged_or_cannot_be_stored_is_found_again(index, location, copies, compared):
    index.update(copies)
    pinned = ImageIndex.local(location, version=index.version)
    first = rows(pinned.duplicates())
    assert not (location / FOLDER).exists()
    compared.clear()
    assert (rows(pinned.duplicates()), compared) == (first, {})
    index.duplicates()
    for file in (location / FOLDER).iterdir():
        content = bytearray(file.read_bytes())
        content[40:44] = b"rot!"
        file.write_bytes(content)
    assert rows(index.duplicates()) == first
    shutil.rmtree(location / FOLDER)
    (location / FOLDER).write_text("No folder can be made here.")
    assert rows(index.duplicates()) == first
