import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pictures
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import blobs, encoded, photo, save, window
from PIL import Image, ImageOps
from tables import rows_of, write_index

from cbir_spark import CbirError, Indexed, Searcher
from cbir_spark.methods.regions import DEFAULT_WEIGHTS
from cbir_spark.methods.registry import METHODS

GREY = ("brick", "grass", "gravel")  # Far more like each other than ordinary photos are.

MODEL_FREE = [method for method in METHODS if method != "embedding"]


def subjects(hits):
    return [Path(hit.path).parent.name for hit in hits]


def with_column(rows, name, values):
    return rows.set_column(rows.column_names.index(name), name, pa.array(values, rows[name].type))


@pytest.mark.parametrize("method", MODEL_FREE)
def test_each_method_finds_the_image_itself_first(searcher, collection, method):
    query = collection / "photos/cat/detail-1.jpg"
    hits = searcher.search(query, method=method).to_pandas()
    assert list(hits.columns) == ["query", "rank", "path", "distance", "p_value"]
    assert hits["rank"].tolist() == list(range(1, 11))
    assert hits["path"][0] == str(query)
    assert hits["distance"].is_monotonic_increasing


@pytest.mark.parametrize("expand", [False, True])
def test_a_folder_of_queries_finds_each_ones_subject(searcher, collection, expand):
    hits = searcher.search(collection / "queries", top=3, expand=expand)
    assert subjects(hits) == ["cat"] * 3 + ["coffee"] * 3 + ["rocket"] * 3


def test_every_kind_of_query_gives_the_same_results(searcher, tmp_path):
    image = photo("coffee")
    file = save(image, tmp_path / "query.png")
    frame = pd.DataFrame({"path": ["q"], "content": [file.read_bytes()]})
    kinds = [
        str(file),
        file.as_uri(),
        file.read_bytes(),
        image,
        np.asarray(image),
        np.asarray(image) / 255,
        pd.DataFrame({"path": [7], "content": [np.asarray(image)]}),
        [image],
        frame,
    ]
    wanted = searcher.search(file).to_pandas().drop(columns="query")
    for query in kinds:
        pd.testing.assert_frame_equal(
            searcher.search(query).to_pandas().drop(columns="query"), wanted
        )


def test_an_indexed_image_is_a_query(searcher, collection):
    path = str(collection / "photos/cat/detail-1.jpg")
    assert list(searcher.search(Indexed(path))) == list(searcher.search(path))


def test_alpha_bounds_the_share_of_pairs_returned_and_more_returns_more(searcher, collection):
    counts = []
    for alpha in (0.01, 0.05, 0.2):
        hits = (
            searcher.search(collection / "photos", alpha=alpha).to_pandas().query("query != path")
        )
        unrelated = hits[hits["query"].str.contains("detail") | hits["path"].str.contains("detail")]
        assert 0.6 * alpha < len(unrelated) / (81 * 80) <= 1.2 * alpha
        assert (hits["p_value"] <= alpha).all()
        counts.append(len(hits))
    assert counts == sorted(set(counts))
    assert len(searcher.search(photo(), alpha=1)) == 81


def test_in_classic_alpha_keeps_those_that_no_test_rejects(searcher, collection):
    query = collection / "photos/grass/original.jpg"
    everything = searcher.search(query, method="classic", top=81).to_pandas()
    passed = searcher.search(query, method="classic", alpha=0.01).to_pandas()
    assert passed["path"].tolist() == everything.query("p_value > 0.01")["path"].tolist()
    assert str(query) in passed["path"].tolist()


def test_in_classic_targets_that_fail_the_gate_come_last(searcher, collection):
    hits = searcher.search(
        collection / "photos/astronaut/original.jpg", method="classic", top=81
    ).to_pandas()
    grey = hits[hits["path"].str.contains("brick|grass|gravel")]
    assert (grey["distance"] >= 1000).all()
    assert not grey["p_value"].any()


def test_a_filter_narrows_the_targets_before_the_top_is_taken(searcher, collection):
    bricks = list((collection / "photos/brick").iterdir())
    assert subjects(searcher.search(photo("cat"), top=5, where=bricks)) == ["brick"] * 5
    assert len(searcher.search(photo("cat"), where=[])) == 0


def test_a_listed_path_that_is_not_in_the_index_is_reported(searcher, collection, capsys):
    assert (
        len(searcher.search(photo(), where=[collection / "photos/cat/grey.jpg", "typo.jpg"])) == 1
    )
    assert "1 of the filter's 2 paths are not in the index: typo.jpg" in capsys.readouterr().err


def test_examples_resist_a_wrong_one(searcher, collection):
    examples = [
        collection / "photos" / name
        for name in ("cat/detail-1.jpg", "cat/detail-2.jpg", "galaxies/original.jpg")
    ]
    assert subjects(searcher.search(examples, examples=True, top=5)) == ["cat"] * 5


def test_a_profile_changes_the_distance(searcher, tmp_path):
    weights = {"shares.patterns": 1}
    (tmp_path / "p.json").write_text(json.dumps({"recipe": 1, "weights": weights}), "utf-8-sig")
    assert (
        list(searcher.search(photo(), profile=tmp_path / "p.json"))
        == list(searcher.search(photo(), profile=weights))
        != list(searcher.search(photo()))
    )


def test_copies_are_found_from_the_index_alone(tmp_path):
    edited = {
        "crop": window(photo("coffee"), 0.25, 0.2, 1, 0.95),
        "grey": photo("coffee").convert("L"),
    }
    for name, image in (edited | {"other": photo("cat")}).items():
        save(image, tmp_path / "photos" / f"{name}.jpg")
    searcher = Searcher(write_index(tmp_path / "index", rows_of(tmp_path / "photos")))
    shutil.rmtree(tmp_path / "photos")
    hits = searcher.search(ImageOps.mirror(photo("coffee")), copies=True)
    assert {Path(hit.path).stem: (hit.mirrored, hit.cropped) for hit in hits} == {
        "crop": (True, True),
        "grey": (True, False),
    }
    assert len(searcher.search(photo("rocket"), copies=True)) == 0


def test_all_copies_are_found_when_they_outnumber_the_candidates(tmp_path):
    for number in range(70):
        save(photo("coffee"), tmp_path / "photos" / f"{number}.jpg", quality=30 + number % 60)
    searcher = Searcher(write_index(tmp_path / "index", rows_of(tmp_path / "photos")))
    assert len(searcher.search(photo("coffee"), copies=True)) == 70


def test_all_grey_copies_are_found(tmp_path):
    for number in range(20):
        save(
            photo("coffee").convert("L"),
            tmp_path / f"photos/grey-{number}.jpg",
            quality=50 + number,
        )
    for number in range(60):  # Nearer in colour, so only the layout proposes the grey ones.
        save(pictures.shuffled_tiles(photo("coffee"), number), tmp_path / f"photos/{number}.jpg")
    searcher = Searcher(write_index(tmp_path / "index", rows_of(tmp_path / "photos")))
    assert [hit.differences for hit in searcher.search(photo("coffee"), copies=True)] == [
        "grey"
    ] * 20


def test_a_crowd_of_something_else_does_not_cut_a_search_short(tmp_path):
    for number in range(60):
        decoy = pictures.shuffled_tiles(photo("coffee"), 1)
        save(decoy, tmp_path / f"photos/decoy-{number}.jpg", quality=35 + number)
    for number in range(4):
        crop = window(photo("coffee"), 0.35, 0.3, 1, 1)
        save(crop, tmp_path / f"photos/crop-{number}.jpg", quality=80 + number)
    searcher = Searcher(write_index(tmp_path / "index", rows_of(tmp_path / "photos")))
    found = [Path(hit.path).stem for hit in searcher.search(photo("coffee"), copies=True)]
    assert sorted(found) == [f"crop-{number}" for number in range(4)]


def test_saved_again_is_said_only_when_the_files_prove_it(tmp_path):
    original = save(photo("coffee"), tmp_path / "original.jpg")
    picture = Image.open(original)
    save(picture, tmp_path / "photos/saved.jpg", quality=60)
    save(pictures.stamped(picture, "7", size=12), tmp_path / "photos/stamped.jpg", quality=60)
    searcher = Searcher(write_index(tmp_path / "index", rows_of(tmp_path / "photos")))

    def said(query):
        return {Path(hit.path).stem: hit.differences for hit in searcher.search(query, copies=True)}

    wanted = {"saved": "saved again", "stamped": "differs in detail"}
    assert said(original) == said(original.read_bytes()) == said(picture) == wanted
    (tmp_path / "photos/saved.jpg").unlink()
    assert said(original)["saved"] == "looks the same, but a file is gone"


@pytest.mark.parametrize(
    "edit",
    [lambda image, n: image, lambda image, n: window(image, n / 900, 0, 1, 1 - n % 7 / 150)],
    ids=["saved again", "cropped"],
)
def test_a_crowd_does_not_move_other_images_p_values(rows, searcher, collection, tmp_path, edit):
    for number in range(50):
        image = edit(photo("motorcycle"), number)
        save(image, tmp_path / f"crowd/{number}.jpg", quality=45 + number)
    write_index(tmp_path / "index", rows)
    crowded = Searcher(write_index(tmp_path / "index", rows_of(tmp_path / "crowd")))
    before, after = (
        one.search(collection / "photos/cat", alpha=0.02) for one in (searcher, crowded)
    )
    assert len(before) > 10
    assert len(after) == pytest.approx(len(before), rel=0.15)


@pytest.mark.parametrize(
    "profile",
    [
        {term: weight / 3 for term, weight in DEFAULT_WEIGHTS.items()},
        dict.fromkeys(DEFAULT_WEIGHTS, 1),
        {"shares.palette": 0.2, "welch.colour.value": 0.1},
    ],
    ids=["scaled", "equal", "two terms"],
)
def test_alpha_holds_for_a_profile_on_an_index_too_small_to_calibrate(rows, tmp_path, profile):
    few = rows.take([row for row in range(len(rows)) if "detail" in rows["path"][row].as_py()][:39])
    searcher, queries = Searcher(write_index(tmp_path, few)), few["path"].to_pylist()
    hits = searcher.search(queries, alpha=0.001, profile=profile).to_pandas()
    folders = hits[["query", "path"]].apply(lambda paths: paths.str.split("/").str[-2])
    unrelated = (folders["query"] != folders["path"]) & ~folders.isin(GREY).all(axis=1)
    assert unrelated.sum() == 0
    assert (hits["query"] != hits["path"]).any()


def test_the_searcher_notices_a_newer_version_unless_pinned(rows, tmp_path):
    location = write_index(tmp_path / "index", rows)
    live, pinned = Searcher(location), Searcher(location, version=1)
    live.search(blobs(1))
    added = save(blobs(1), tmp_path / "new/blobs.png")
    write_index(location, rows_of(added))
    assert next(iter(live.search(blobs(1)))).path == str(added)
    assert str(added) not in pinned.search(blobs(1)).to_pandas()["path"].tolist()
    assert (live.version, pinned.version) == (2, 1)


def test_the_order_of_rows_does_not_matter(rows, searcher, collection, tmp_path):
    shuffled = rows.take(np.random.default_rng(0).permutation(len(rows)))
    for part in (shuffled[:30], shuffled[30:]):
        write_index(tmp_path, part)
    assert list(Searcher(tmp_path).search(collection / "queries")) == list(
        searcher.search(collection / "queries")
    )


@pytest.mark.parametrize("method", MODEL_FREE)
@pytest.mark.parametrize("size", [0, 1, 3])
def test_a_tiny_index_still_gives_p_values(rows, tmp_path, method, size):
    hits = (
        Searcher(write_index(tmp_path, rows[:size]))
        .search(Image.new("RGB", (9, 9)), method=method)
        .to_pandas()
    )
    assert len(hits) == size
    assert hits["p_value"].between(0, 1).all()


def test_a_column_whose_name_is_spoilt_is_not_read_as_nulls(rows, tmp_path):
    (file,) = write_index(tmp_path, rows).glob("*.parquet")
    spoilt = [name.replace("textured", "texturXd") for name in rows.column_names]
    pq.write_table(pq.read_table(file).rename_columns(spoilt), file)
    with pytest.raises(CbirError, match=f"damaged: its file {file.name}"):
        Searcher(tmp_path).search(photo())


def test_part_of_an_index_is_never_searched(rows, tmp_path):
    older = write_index(tmp_path / "older", with_column(rows, "recipe", [0] + [1] * 80))
    with pytest.raises(CbirError, match=r"1 of 81 .* `update"):
        Searcher(older).search(photo())
    with pytest.raises(CbirError, match="newer release"):
        Searcher(write_index(tmp_path / "newer", with_column(rows, "recipe", [2] * 81))).search(
            photo()
        )
    with pytest.raises(CbirError, match="upgrade cbir-spark"):
        Searcher(write_index(tmp_path / "format", rows, format=99))
    plain = write_index(
        tmp_path / "plain", rows.drop_columns(["correlogram", "correlogram_version"])
    )
    with pytest.raises(CbirError, match="features='correlogram'"):
        Searcher(plain).search(photo(), method="correlogram")


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        (photo(), {"alpha": 1.5}, "between 0 and 1"),
        (photo(), {"alpha": float("nan")}, "between 0 and 1"),
        (photo(), {"top": 0}, "1 or more"),
        (photo(), {"method": "magic"}, "choose from regions"),
        (photo(), {"copies": True, "alpha": 0.1}, "leave out `alpha`"),
        (photo(), {"examples": True}, "at least 3"),
        (photo(), {"profile": {"shares.patterns": -1}}, "from 0 up"),
        (photo(), {"where": "hash(path) > 3"}, "Only Spark"),
        (encoded(photo())[:5000], {}, "cut short"),
        (np.zeros((3, 20, 20)), {}, "channels last"),
        (Indexed("/nowhere.jpg"), {}, "not in the index"),
        (
            pd.DataFrame({"path": "a", "content": [encoded(blobs(n)) for n in (1, 2)]}),
            {},
            "both called",
        ),
        (pd.DataFrame({"path": [None], "content": [b"x"]}), {}, "`path`"),
        ([], {}, "no image"),
        (7, {}, "cannot be a int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_search_says_why(searcher, query, options, message):
    with pytest.raises(CbirError, match=message):
        searcher.search(query, **options)
