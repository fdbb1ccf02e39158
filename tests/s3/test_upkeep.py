"""Erasure and repair of a table on S3, where an error of the store must never pass for damage."""

from itertools import count

import pytest
from archives import images, write
from pyarrow import fs
from s3_proxy import proxy, refusal

from cbir_spark import CbirError, ImageIndex
from cbir_spark.files.filesystems import Storage


def objects(place):
    filesystem, root = Storage.configured().open(place)
    return {one.path for one in filesystem.get_file_info(fs.FileSelector(root, recursive=True))}


def test_a_refusal_during_a_repair_deletes_no_commit(s3, monkeypatch):
    s3.put("unrepaired/a.jpg", images([0])["set/0.jpg"])
    ImageIndex.local(place := "s3://bucket/unrepaired-index").update("s3://bucket/unrepaired")
    commits = {name for name in objects(place) if name.endswith("0.json")}
    denied = refusal(403, "AccessDenied", "Access Denied")

    def answer(request):
        return denied if request.method == "GET" and "_last_checkpoint" in request.key else None

    said = []
    with proxy(s3.port, answer) as endpoint, monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        with pytest.raises(CbirError, match="Cannot use the table"):
            ImageIndex.local(place, progress=said.append).update(repair=True)
    assert (len(said), commits <= objects(place)) == (1, True)
    assert ImageIndex.local(place).update(repair=True).check().unchanged == 1


def test_a_throttled_run_erases_and_reads_a_tiny_archive(s3, tmp_path, monkeypatch):
    for name, content in images(range(3)).items():
        s3.put(f"erased/{name}", content)
    ImageIndex.local(place := "s3://bucket/erased-index").update("s3://bucket/erased")
    (old,) = (name for name in objects(place) if "/part-" in name)
    s3.put("erased/tiny.zip", write(tmp_path / "tiny.zip", {"a": b"1"}).read_bytes())
    turns, slow = count(), refusal(503, "SlowDown", "Please reduce your request rate.")

    def answer(request):
        is_read = request.method == "GET" and request.key.endswith(".zip")
        return slow if is_read and next(turns) % 5 < 4 else None  # Arrow itself tries four times.

    with proxy(s3.port, answer) as endpoint, monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        index = ImageIndex.local(place)
        assert index.update("s3://bucket/erased", archives=True, exclude="0.jpg").check().removed
    assert old not in objects(place)
