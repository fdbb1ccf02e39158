"""The HTTP API gives what Python does."""

import io
import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest
from pictures import blobs, encoded, photo, save
from PIL import ExifTags, Image
from servers import ROOT
from serving import serving

from cbir_spark import ImageIndex, Indexed, Searcher


def rows_of(hits):
    return json.loads(json.dumps(hits.to_pandas().to_dict("records")))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top": 3, "method": "mvv", "expand": True},
        {"alpha": 0.05, "where": "width > 200"},
        {"copies": True},
        {"parts": True, "box": "20,20,400,280"},
    ],
    ids=str,
)
def test_a_search_gives_the_rows_that_python_does(options, server, location, collection):
    searcher, file = Searcher(location), collection / "photos/cat/original.jpg"
    found = server.search(file.read_bytes(), **options).json
    assert found["version"] == searcher.version
    assert found["rows"] == rows_of(searcher.search(file.read_bytes(), **options))
    assert found["rows"]
    if "box" not in options:
        expected = rows_of(searcher.search(Indexed(str(file)), **options))
        assert server.search(path=file, **options).json["rows"] == expected


def test_eight_clients_at_once_get_the_same_rows(server, collection):
    files = sorted(collection.glob("photos/*/detail-1.jpg"))[:8]
    alone = [server.search(file.read_bytes()).json for file in files]
    with ThreadPoolExecutor(8) as clients:
        together = list(clients.map(lambda file: server.search(file.read_bytes()).json, files * 3))
    assert together == alone * 3


def test_a_box_is_searched_by_any_method(server, collection):
    collage = Image.new("RGB", (800, 300))
    for name, left in (("cat", 0), ("brick", 400)):
        collage.paste(photo(name).resize((400, 300)), (left, 0))
    collage.save(content := io.BytesIO(), "PNG")
    for name, box in {"cat": "0,0,400,300", "brick": "400,0,900,300"}.items():
        assert f"/{name}/" in server.search(content.getvalue(), box=box).json["rows"][0]["path"]
    assert "outside" in server.search(content.getvalue(), box="900,0,950,50").json["message"]


def test_status_and_images(server, location, collection):
    expected = json.loads(json.dumps(asdict(Searcher(location).status())))
    assert server.ask("/api/status").json == expected
    file = collection / "photos/cat/original.jpg"
    answer = server.ask("/api/image", path=file)
    assert (answer.content, answer.headers["Content-Type"]) == (file.read_bytes(), "image/jpeg")
    small = Image.open(io.BytesIO(server.ask("/api/image", path=file, side=100).content))
    assert small.size == (123, 82)


def test_the_description_has_every_option_of_a_query(server):
    described = server.ask("/openapi.json").json
    names = {one["name"] for one in described["paths"]["/api/search"]["post"]["parameters"]}
    assert names >= {"text", "path", "top", "alpha", "where", "method", "copies", "parts", "box"}
    assert not any(path.startswith("/page") for path in described["paths"])
    assert described["components"]["securitySchemes"]["HTTPBearer"]["scheme"] == "bearer"


@pytest.mark.parametrize(
    ("image", "options", "words"),
    [
        (b"", {}, "nothing to look for"),
        (b'{"text": "cat"}', {}, "no form or JSON"),
        (b"", {"text": "cat"}, "`cbir index --index"),
        (None, {"tpo": 3}, "tpo"),
        (None, {"top": 0}, "`top` cannot be 0"),
        (None, {"alpha": "nan"}, "`alpha` cannot be"),
        (None, {"profile": "/etc/hostname"}, "profile"),
        (None, {"method": "embedding"}, "lack the embedding features"),
        (None, {"where": "nothing > 1"}, "no column nothing"),
        (None, {"size": "vast"}, "no size 'vast'"),
    ],
)
def test_an_error_is_json_with_a_cause(image, options, words, server, collection):
    image = (collection / "queries/cat.jpg").read_bytes() if image is None else image
    answer = server.search(image, **options)
    assert answer.refusal == (400, "bad_request")
    assert words in answer.json["message"]


def test_the_filters_narrow_the_list_the_counts_and_a_search(tmp_path):
    photos = tmp_path / "photos"
    for number in range(12):
        folder = photos / ("test" if number % 4 == 0 else "train") / str(number % 3 * 5)
        save(blobs(number, (300, 200) if number < 5 else (96, 64)), folder / f"{number}.jpg")
    save(Image.new("RGB", (96, 64), "grey"), photos / "train/0/blank.jpg")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    blobs(50).save(photos / "train/0/turned.tiff", exif=exif)
    ImageIndex.local(tmp_path / "index").update(photos)
    with serving(tmp_path / "index", tmp_path) as server:

        def listed(**filters):
            found = server.ask("/api/images", **filters).json
            counts = {name: dict(pairs) for name, pairs in found["counts"].items()}
            return [row["path"].rpartition("/")[2] for row in found["rows"]], counts

        names, counts = listed(split="test")
        assert names == ["0.jpg", "8.jpg", "4.jpg"]
        assert counts["split"] == {"train": 11, "test": 3}
        assert counts["label"] == {"0": 1, "10": 1, "5": 1}
        assert counts["size"] == {"small": 1, "medium": 2}
        assert listed()[1]["folder"] == {f"{photos}/test": 3, f"{photos}/train": 11}
        assert listed(folder=photos / "train/1")[0] == []
        assert listed(folder=f"{photos}/train/", label="5", size="small")[0] == ["10.jpg", "7.jpg"]
        assert listed(offset=13, limit=5)[0] == ["7.jpg"]

        assert server.ask("/api/images", finding="blank").refusal == (400, "bad_request")
        assert server.reviewed("findings")["rows"][0]["finding"] == "blank"
        assert listed(finding="blank")[0] == ["blank.jpg"]
        assert listed(finding="dark")[0] == []
        found = server.search(path=photos / "test/0/0.jpg", label="5", where="width > 100").json
        assert {row["path"].rpartition("/")[2] for row in found["rows"]} == {"1.jpg", "4.jpg"}
        turned = server.ask("/api/image", path=photos / "train/0/turned.tiff", side=4096)
        assert Image.open(io.BytesIO(turned.content)).size == (64, 96)


@pytest.mark.parametrize("released", ["format_1", "format_2"])
def test_a_released_index_is_served_as_it_is(released, tmp_path):
    location = shutil.copytree(ROOT / "tests" / released / "index", tmp_path / "index")
    with serving(location, tmp_path) as server:
        listed = server.ask("/api/images").json
        assert server.ask("/page/tiles").json["html"].count("<img") == listed["total"] > 1
        assert server.search(path=listed["rows"][0]["path"]).json["rows"][0]["distance"] < 1e-3
        assert server.reviewed("findings")["state"] == "done"


def test_members_of_an_archive_are_served_under_the_labels_that_are_given(tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "set.zip", "w") as members:
        for name in "ab":
            members.writestr(f"{name}.jpg", encoded(blobs(0)))
    (tmp_path / "labels.csv").write_text("path,label\na.jpg,cat\nb.jpg,dog\n")
    ImageIndex.local(tmp_path / "index").update(archive, archives=True).check()
    with serving(tmp_path / "index", tmp_path, "--labels", "labels.csv") as server:
        (row,) = server.ask("/api/images", label="dog").json["rows"]
        assert server.ask("/api/image", path=row["path"]).content == encoded(blobs(0))
        assert [one["keep"] for one in server.reviewed("duplicates")["rows"]] == [True, True]
        assert {one["finding"] for one in server.reviewed("labels")["rows"]} == {"label_conflict"}
        decided = server.ask("/api/decisions", {"changes": [], "keepers": [{"path": row["path"]}]})
        assert f"--labels {tmp_path}/labels.csv" in decided.json["command"]
