"""What the server refuses."""

import http.client
import io
import signal
import socket
import sys

import psutil
import pytest
from PIL import Image
from servers import run, wait_until
from serving import TOKEN, serving

from cbir_spark.server.guard import MOST_BYTES
from cbir_spark.server.site import MOST_SEARCHES


def test_it_listens_on_loopback_and_prints_no_lasting_token(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
    own = server.link.partition("#token=")[2]
    assert server.ask("/api/status", headers={"Authorization": f"Bearer {own}"}).status == 200
    assert TOKEN not in server.log.read_text()
    assert server.log.read_text().count(own) == 1


@pytest.mark.parametrize("given", [None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", "Bearer é"])
def test_all_but_the_pages_own_code_needs_the_token(given, server, collection):
    headers = {"Authorization": given}
    for route in (*server.ask("/openapi.json").json["paths"], "/openapi.json", "/page/tiles", "//"):
        assert server.ask(route, headers=headers, token=TOKEN).refusal == (401, "no_token")
    page = server.ask("/", headers=headers)
    assert page.status == 200
    assert str(collection).encode() not in page.content
    assert page.headers["Referrer-Policy"] == "no-referrer"
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_another_sites_name_or_origin_is_refused(server):
    for host in ("example.org", f"localhost.example.org:{server.port}", "", "[bad"):
        assert server.ask("/", headers={"Host": host}).refusal == (403, "wrong_host")
    for origin in ("http://example.org", "null", "http://127.0.0.1:1"):
        assert server.ask("/api/status", headers={"Origin": origin}).refusal == (
            403,
            "wrong_origin",
        )
    tunnel = {"Host": "localhost:9", "Origin": "http://localhost:9"}
    assert server.ask("/api/status", headers=tunnel).status == 200
    assert server.ask("/api/nothing").refusal == (404, "not_found")
    assert server.ask("/api/search").refusal == (405, "wrong_method")


def test_only_indexed_images_are_opened_and_no_url_is_fetched(server, collection):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.jpg"
        outside = collection / "queries/cat.jpg"
        dotted = f"{collection}/photos/cat/../../queries/cat.jpg"
        for path in (outside, dotted, f"file://{outside}", url, collection / "photos", "", "\0"):
            assert server.ask("/api/image", path=path).refusal == (404, "not_indexed")
            assert server.search(path=[path]).refusal == (404, "not_indexed")
        for reading in (f"read_text('{outside}')", f"read_csv('{url}')"):
            where = f"path IN (SELECT * FROM {reading})"
            assert server.search(outside.read_bytes(), where=where).status == 400
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_file_that_has_been_replaced_is_not_served(own, tmp_path):
    _, photos = own
    (tmp_path / "secret.txt").write_text("a secret")
    (photos / "cat/grey.jpg").unlink()
    (photos / "cat/grey.jpg").symlink_to(tmp_path / "secret.txt")
    with serving(tmp_path / "index", tmp_path) as server:
        answer = server.ask("/api/image", path=photos / "cat/grey.jpg")
        assert answer.refusal == (410, "file_unavailable")
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0


def begun(server, length):
    """A search whose body has yet to come."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.putrequest("POST", "/api/search")
    connection.putheader("Authorization", f"Bearer {TOKEN}")
    connection.putheader("Content-Length", length)
    connection.endheaders()
    return connection


def test_what_is_past_a_limit_is_refused_before_any_work(server, collection):
    assert begun(server, MOST_BYTES + 1).getresponse().status == 413
    for route in ("/api/search", "/api/decisions"):
        chunks = (bytes(2**20) for _ in range(33))
        assert server.ask(route, chunks).refusal == (413, "too_large")
    Image.new("1", (8000, 7000)).save(vast := io.BytesIO(), "PNG")
    assert server.search(vast.getvalue()).refusal == (413, "too_large")
    assert server.search(text=list(map(str, range(101)))).refusal == (413, "too_large")

    query = (collection / "queries/cat.jpg").read_bytes()
    waiting = [begun(server, 10) for _ in range(MOST_SEARCHES)]
    wait_until(lambda: server.search(query).status == 429, "a refusal", 20)
    assert server.ask("/api/status").status == 200
    for connection in waiting:
        connection.close()
    wait_until(lambda: server.search(query).status == 200, "room", 20)


def test_what_keeps_it_from_starting_gets_one_line(server, location, tmp_path):
    (tmp_path / "notes.csv").write_text("path,keep,note\na.jpg,True,mine\n")
    causes = {
        ("--port", server.port): f"Cannot listen on port {server.port}",
        ("--port", 0, "--decisions", tmp_path / "notes.csv"): "the column 'note'",
        ("--port", 0, "--decisions", tmp_path / "none/keep.csv"): "No file can be written",
    }
    for options, cause in causes.items():
        command = [sys.executable, "-m", "cbir_spark", "serve", "--index", location, *options]
        done = run(command, tmp_path, check=False)
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
        assert cause in done.stderr
