"""The server follows its index, and keeps its decisions."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from pictures import blobs, encoded, save
from serving import serving

from cbir_spark import ImageIndex
from cbir_spark.curation import decisions


def test_no_request_fails_or_sees_two_versions_while_the_index_changes(own, tmp_path):
    index, photos = own
    sizes, is_done = {index.version: 22}, threading.Event()

    def client(_):
        seen = []
        while not is_done.is_set():
            found = server.search(path=photos / "cat/original.jpg", top=99)
            assert (found.status, server.ask("/page/tiles").status) == (200, 200), found.content
            seen.append((found.json["version"], len(found.json["rows"])))
        return seen

    with serving(tmp_path / "index", tmp_path) as server, ThreadPoolExecutor(2) as clients:
        answers = clients.map(client, range(2))
        try:
            for number in range(4):
                save(blobs(number), photos / f"new/{number}.jpg")
                save(blobs(50 + number), photos / "cat/grey.jpg")
                index.update(photos, retain_days=0).check()
                sizes[index.version] = 23 + number
                server.reaches(index.version)
        finally:
            is_done.set()
        seen = {pair for some in answers for pair in some}
        assert len(seen) == len(dict(seen)) > 1
        assert all(sizes.get(version, size) == size for version, size in seen)
        assert server.ask("/api/images").json["total"] == 26


def test_an_excluded_image_stops_being_served(own, tmp_path):
    index, photos = own
    with serving(tmp_path / "index", tmp_path) as server:
        grey = str(photos / "cat/grey.jpg")
        assert grey in {row["path"] for row in server.reviewed("duplicates")["rows"]}
        index.update(photos, exclude="grey.jpg")
        assert server.ask("/api/image", path=grey).refusal == (404, "not_indexed")
        server.reaches(index.version)
        for route in ("/api/images", "/page/tiles", "/api/reviews/duplicates"):
            assert b"grey.jpg" not in server.ask(route).content
        assert server.search(path=grey).refusal == (404, "not_indexed")


def test_an_empty_index_is_served_until_it_has_images(collection, tmp_path):
    (tmp_path / "photos").mkdir()
    index = ImageIndex.local(tmp_path / "index")
    index.update(tmp_path / "photos")
    query = collection / "queries/cat.jpg"
    with serving(tmp_path / "index", tmp_path) as server:
        assert server.ask("/api/images").json["total"] == 0
        assert server.search(query.read_bytes()).json["rows"] == []
        assert server.reviewed("duplicates")["rows"] == []
        shutil.copy(query, tmp_path / "photos")
        index.update(tmp_path / "photos")
        server.reaches(index.version)
        assert len(server.search(query.read_bytes()).json["rows"]) == 1


def decide(server, *changes, **more):
    return server.ask("/api/decisions", {"changes": list(changes), **more})


def test_decisions_from_many_clients_and_two_servers_all_survive_a_kill(own, tmp_path):
    _, photos = own
    files, keep = sorted(map(str, photos.glob("*/*"))), tmp_path / "keep.csv"
    keep.write_text("Path;Keep\n/elsewhere/a.jpg;FALSCH\n")
    (tmp_path / "other").mkdir()
    with (
        serving(tmp_path / "index", tmp_path, "--decisions", keep) as one,
        serving(tmp_path / "index", tmp_path / "other", "--decisions", keep) as other,
        ThreadPoolExecutor(6) as clients,
    ):
        changes = ({"path": path, "keep": False} for path in files)
        answers = clients.map(decide, [one, other] * 11, changes)
        assert {answer.status for answer in answers} == {200}
    assert sorted(decisions.read(keep)["path"]) == ["/elsewhere/a.jpg", *files]
    with serving(tmp_path / "index", tmp_path, "--decisions", keep) as server:
        assert len(server.ask("/api/decisions").json["rows"]) == 22


def test_a_decision_follows_its_content_and_rests_on_what_was_seen(own, tmp_path):
    index, photos = own
    grey, tilted, original = (
        str(photos / f"cat/{one}.jpg") for one in ("grey", "tilted", "original")
    )
    with serving(tmp_path / "index", tmp_path) as server:
        first = server.ask("/api/decisions").json["revision"]
        decide(server, {"path": grey, "keep": False}, {"path": tilted, "label": "=dog"})
        assert decide(server, {"path": original, "keep": False}, revision=first).status == 409
        both = {"path": original, "keep": False}, {"path": "/etc/hostname", "keep": False}
        assert decide(server, *both).refusal == (404, "not_indexed")

        shutil.move(tilted, moved := str(photos / "coffee/moved.jpg"))
        save(blobs(0), photos / "cat/grey.jpg")
        answer = decide(server, {"path": original, "keep": False}, keepers=[{"path": tilted}])
        assert answer.refusal == (409, "conflict")
        assert server.ask("/api/decisions").json["lost"][0]["path"] == tilted
        index.update(photos)
        server.reaches(index.version)
        state = server.ask("/api/decisions").json
        assert state["rows"] == [{"path": moved, "keep": None, "label": "=dog"}]
        assert "--labels folder" in state["command"]

        decide(server, {"path": grey, "keep": True}, {"path": moved, "label": None})
        rows = decisions.read(tmp_path / "index-decisions.csv")
        assert rows[["path", "keep"]].to_numpy().tolist() == [[grey, True]]

        (photos / "cat/grey.jpg").unlink()
        index.update(photos)
        server.reaches(index.version)
        assert "--decisions" not in server.ask("/api/decisions").json["command"]


def test_keys_that_name_no_file_have_folders_and_get_a_manifest(tmp_path):
    keys = ["k/1", "k/j/2", "3"]
    rows = pd.DataFrame({"path": keys, "content": [encoded(blobs(seed)) for seed in range(3)]})
    ImageIndex.local(tmp_path / "index").update(rows)
    with serving(tmp_path / "index", tmp_path) as server:
        assert server.ask("/api/images").json["counts"]["folder"] == [["k", 2]]
        assert server.ask("/api/decisions").json["command"].endswith("--to clean.csv")
