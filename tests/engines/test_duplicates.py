import json
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pictures import blobs, encoded, photo, save, stamped, window
from PIL import Image, ImageOps
from tables import rows_of, stored, write_index

from cbir_spark import ImageIndex, Searcher
from cbir_spark.cli import main
from cbir_spark.copies.candidates import clusters
from cbir_spark.copies.workers import working_on
from cbir_spark.curation.pair_search import find_pairs, indexed_files


def by_best(groups):
    rows = groups.to_pandas()
    names = rows["path"].map(lambda path: Path(path).stem)
    return {
        members[rows["best"]].item(): sorted(members[~rows["best"]])
        for _, members in names.groupby(rows["group"])
    }


def going(groups):
    return {tail(row.path): tail(row.copy_of) for row in groups if not row.keep}


def tail(path):
    return "/".join(Path(path).parts[-2:])


def index_of(engine, location, *sources):
    for source in sources:
        write_index(location, rows_of(source))
    return ImageIndex(engine, location)


@pytest.mark.contract
def test_groups_do_not_depend_on_order_or_partitioning(
    engine, built, collection, tmp_path, monkeypatch
):
    groups = built[0].duplicates()
    kept = [row.path for row in groups if row.best]
    for subject in ("cat", "coffee", "rocket"):
        original = str(collection / "photos" / subject / "original.jpg")
        (number,) = [row.group for row in groups if row.path == original]
        assert original in kept
        assert {"bordered", "grey", "tilted"} < {
            Path(row.path).stem for row in groups if row.group == number
        }

    rows = rows_of(collection / "photos").sort_by("content_hash")
    for start in range(0, 81, 30):
        write_index(tmp_path, rows[start : start + 30])
    monkeypatch.setattr(clusters, "IMAGES_IN_A_CLUSTER", 4)
    assert list(ImageIndex(engine, tmp_path).duplicates()) == list(groups)


@pytest.mark.contract
def test_an_audit_finds_the_same_on_each_engine(engine, collection, tmp_path):
    folder = shutil.copytree(collection / "photos", tmp_path.resolve() / "photos")
    shutil.copy(folder / "grass/detail-1.jpg", folder / "coffee/stray.jpg")
    save(photo("camera").point(lambda level: level // 6), folder / "cat/dark.jpg")
    for subject in ("cat", "brick"):
        (folder / subject / "empty.jpg").touch()
    index = index_of(engine, tmp_path / "index", folder)
    findings = index.audit(labels="folder")
    assert [(tail(row.path), row.finding) for row in findings] == [
        ("brick/empty.jpg", "unreadable"),
        ("cat/empty.jpg", "unreadable"),
        ("cat/dark.jpg", "dark"),
        ("coffee/stray.jpg", "label_doubtful"),
        ("coffee/stray.jpg", "label_conflict"),
        ("grass/detail-1.jpg", "label_conflict"),
    ]
    assert list(findings) == list(Searcher(tmp_path / "index").audit(labels="folder"))
    assert list(index.audit(where="path LIKE '%/cat/%'")) == list(findings)[1:3]


def test_keepers_new_images_and_other_indexes(engine, index, photos, tmp_path):
    save(photo("coffee"), photos / "coffee.jpg")
    save(ImageOps.scale(photo("coffee"), 2), photos / "a-large-coffee.jpg")
    save(photo("cat"), photos / "cat.jpg")
    shutil.copy(photos / "1.jpg", photos / "1 copy.jpg")
    for colour in ("black", "white"):
        save(Image.new("RGB", (50, 50), colour), photos / f"{colour}.jpg")
    index.update(photos)
    version = index.version
    assert by_best(index.duplicates()) == {"1": ["1 copy"], "coffee": ["a-large-coffee"]}

    save(window(photo("cat"), 0.2, 0.2, 1, 1), photos / "cat-crop.jpg")
    index.update(photos)
    assert by_best(index.duplicates(since=version)) == {"cat": ["cat-crop"]}
    assert len(index.duplicates(since=index.version)) == 0

    save(photo("cat").convert("L"), tmp_path / "test/leaked.jpg")
    shutil.copy(photos / "2.jpg", tmp_path / "test/same-two.jpg")
    save(photo("rocket"), tmp_path / "test/clean.jpg")
    test = ImageIndex(engine, write_index(tmp_path / "test-index", rows_of(tmp_path / "test")))
    leaks = test.duplicates(against=index)
    assert by_best(leaks) == {"2": ["same-two"], "cat": ["cat-crop", "leaked"]}
    assert list(Searcher(tmp_path / "test-index").duplicates(against=index)) == list(leaks)
    assert leaks.to_pandas()["index"].nunique() == 2
    assert leaks.to_html().count("<img") == 5


def test_a_file_is_kept_for_a_link_anywhere_in_its_source(index, tmp_path):
    for name in "abc":
        save(blobs(1), tmp_path / f"set/pool/2019/may/{name}.jpg")
    (tmp_path / "set/splits/train/cups").mkdir(parents=True)
    (tmp_path / "set/splits/train/cups/1.jpg").symlink_to("../../../pool/2019/may/b.jpg")
    index.update(tmp_path / "set")
    assert going(index.duplicates()) == {"may/a.jpg": "may/b.jpg", "may/c.jpg": "may/b.jpg"}
    version = index.version
    index.update(tmp_path / "set")
    assert index.version == version
    index.move(tmp_path / "set", (tmp_path / "set").rename(tmp_path / "moved"))
    assert going(index.duplicates()) == {"may/a.jpg": "may/b.jpg", "may/c.jpg": "may/b.jpg"}


def test_twenty_thousand_identical_icons_are_one_group(engine, tmp_path):
    icon = rows_of(save(blobs(1, (16, 16)), tmp_path / "icon.png"))
    rows = icon.take([0] * 20_000).set_column(
        0, "path", pa.array([f"/icons/{number:05}.png" for number in range(20_000)])
    )
    # As a DataFrame gives them.
    rows = rows.set_column(2, "modified", pa.nulls(20_000, rows["modified"].type))
    groups = ImageIndex(engine, write_index(tmp_path / "index", rows)).duplicates().to_pandas()
    assert (len(groups), groups["group"].nunique(), groups["keep"].sum()) == (20_000, 1, 1)


def test_the_command_ends_with_what_can_go(engine, tmp_path, capsys):
    first = save(photo("cat"), tmp_path / "photos/inbox/a.jpg")
    shutil.copytree(tmp_path / "photos/inbox", tmp_path / "photos/archive")
    lesser = save(Image.open(first), tmp_path / "photos/inbox/b.jpg", quality=50)
    save(ImageOps.mirror(Image.open(first)), tmp_path / "photos/inbox/c.jpg")
    index_of(engine, tmp_path / "index", tmp_path / "photos")
    arguments = ["--index", tmp_path / "index", "--output", tmp_path / "out", "--format", "json"]
    main(["duplicates", *map(str, arguments), "--prefer", "archive", "--prefer", "nowhere/*"])
    printed = capsys.readouterr()
    rows = [json.loads(line) for line in printed.out.splitlines()]
    assert [(tail(row["path"]), row["keep"], row["best"], row["relation"]) for row in rows] == [
        ("archive/a.jpg", True, True, None),
        ("inbox/c.jpg", True, False, "edited"),
        ("inbox/a.jpg", False, False, "identical"),
        ("inbox/b.jpg", False, False, "resaved"),
    ]
    freed = (first.stat().st_size + lesser.stat().st_size) / 1000
    assert printed.err.endswith(
        f"2 files can be deleted, which frees {freed:.1f} kB; 1 needs review\n"
    )
    assert "No indexed file matches the preferred nowhere/*" in printed.err
    assert set(stored(tmp_path / "out")) == {row["path"] for row in rows}


@pytest.mark.contract
def test_the_file_that_was_there_first_is_not_given_up_for_an_equal_one(engine, tmp_path):
    old, new = tmp_path / "the catalogue", tmp_path / "new"
    shutil.copy(save(photo("cat"), new / "a.jpg"), save(blobs(1), old / "the cat.jpg"))
    save(Image.open(save(photo("coffee"), new / "b.jpg")), old / "the coffee.png")
    save(photo("rocket"), tmp_path / "both/rocket.jpg")
    catalogue = index_of(engine, tmp_path / "1", old, tmp_path / "both")
    listings = index_of(engine, tmp_path / "2", new, tmp_path / "both")
    wanted = {"new/a.jpg": "the catalogue/the cat.jpg", "new/b.jpg": "the catalogue/the coffee.png"}
    shared = listings.duplicates(against=catalogue)
    assert (going(shared), len(shared)) == (wanted, 4)  # The rocket is no copy of itself.

    version = catalogue.version
    write_index(tmp_path / "1", rows_of(new))
    assert going(catalogue.duplicates(since=version)) == wanted
    twice = listings.duplicates(against=catalogue, prefer=new).to_pandas()
    assert twice["path"].is_unique
    assert twice.equals(
        Searcher(tmp_path / "2").duplicates(against=catalogue, prefer=new).to_pandas()
    )
    assert sorted(map(tail, twice["path"][twice["keep"]])) == sorted(wanted)


def test_crowds_hide_no_crop_and_are_reported_whole(engine, tmp_path):
    for name, saves in (("cat", 6), ("coffee", 40)):
        for number in range(saves):
            save(photo(name), tmp_path / f"old/{name}-{number}.jpg", quality=55 + number)
    for number in range(25):  # Each is a picture of its own, so they share no crowd key.
        caption = stamped(photo("tissue"), "MONDAY", (9 * number, 14 * number), 30)
        save(caption, tmp_path / f"old/tissue-{number}.jpg")
    for name in ("cat", "coffee", "tissue"):
        save(window(photo(name), 0.2, 0.1, 0.95, 0.85), tmp_path / f"new/{name}-crop.jpg")
    index = index_of(engine, tmp_path / "index", tmp_path / "old", tmp_path / "new")
    for since in (None, index.version - 1):
        groups = index.duplicates(since=since)
        in_memory = Searcher(tmp_path / "index")
        assert not engine or list(in_memory.duplicates(since=since)) == list(groups)
        group_of = {Path(row.path).stem: row.group for row in groups}
        sizes = Counter(group_of.values())
        assert [sizes[group_of[f"{name}-crop"]] for name in ("cat", "coffee")] == [7, 41]
        assert sizes[group_of["tissue-crop"]] > 1


@pytest.mark.parametrize("crowd", [160])
def test_new_near_copies_are_confirmed_against_a_few_each(engine, tmp_path, crowd):
    for number in range(crowd):
        image = stamped(blobs(1, (160, 120)), f"{number}", size=10)
        save(image, tmp_path / ("old" if number % 2 else "new") / f"{number}.jpg")
    old, new = (
        index_of(engine, tmp_path / f"{age}-index", tmp_path / age) for age in ("old", "new")
    )
    hashes = [row["content_hash"] for row in stored(tmp_path / "new-index").values()]
    files = pd.concat([indexed_files(one._view.snapshot) for one in (old, new)])
    with working_on(new._view, old._view) as workers:
        found, _ = find_pairs(new._view.collection, files, hashes, workers, print, old._view)
    assert len({*found["first"], *found["second"]}) == crowd
    assert len(found) <= 6 * crowd


def test_identical_rows_of_a_dataframe_go_by_their_hash(index):
    first = encoded(photo("cat"))
    rows = [("x/a", first), ("x/b", first), ("x/c", encoded(photo("cat"), quality=50))]
    index.update(pd.DataFrame(rows, columns=["path", "content"]))
    groups = index.duplicates()
    assert going(groups) == {"x/b": "x/a"}
    assert [row.relation for row in groups] == [None, "unverified", "identical"]
