from dataclasses import replace

import pandas as pd
import pytest
from archives import images, write
from s3_proxy import proxy, refusal

from cbir_spark import ImageIndex
from cbir_spark.errors import FileChangedError
from cbir_spark.files.archives import members
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.listing import list_files
from cbir_spark.indexing.archive_members import list_contents


def test_archives_and_tables_of_uris_are_read_from_s3(s3, tmp_path):
    for name, numbers in (("a.tar", [0, 1]), ("b.zip", [1, 2]), ("c.parquet/0.parquet", [3, 4])):
        s3.put(f"shards/{name}", write(tmp_path / name, images(numbers)).read_bytes())
    index = ImageIndex.local(tmp_path / "index")
    assert index.update("s3://bucket/shards", archives=True).check().added == 6
    version = index.version
    assert (index.update("s3://bucket/shards").unchanged, index.version) == (6, version)
    path = "s3://bucket/shards/c.parquet/0.parquet/image/set/4.jpg"
    assert [hit.path for hit in index.search(path, top=1)] == [path]
    spare = [row.path for row in index.searcher().duplicates() if not row.keep]
    assert spare == ["s3://bucket/shards/b.zip/set/1.jpg"]

    uris = [(s3.put("loose/5.jpg", images([5])["set/5.jpg"]),), ("s3a://bucket/loose/none.jpg",)]
    summary = index.update(pd.DataFrame(uris, columns=["path"]))
    assert (summary.added, summary.failed) == (1, 1)


def test_a_refused_read_is_not_taken_for_damage(s3, tmp_path):
    names = ("a.tar", "a.zip", "a.parquet")
    paths = [
        s3.put(f"denied/{one}", write(tmp_path / one, images([0])).read_bytes()) for one in names
    ]
    denied = refusal(403, "AccessDenied", "Access Denied")
    with proxy(s3.port, lambda request: denied if request.method == "GET" else None) as endpoint:
        configured = Storage.configured()
        storage = Storage(endpoint, "us-east-1", configured.access_key, configured.secret_key)
        assert all(isinstance(found, OSError) for found in list_contents(paths, storage))


def test_a_listed_archive_is_read_with_no_head_and_only_while_it_is_unchanged(s3, tmp_path):
    path = s3.put("headless/a.zip", write(tmp_path / "a.zip", images([0, 1])).read_bytes())
    asked = []
    with proxy(s3.port, asked.append) as endpoint:
        storage = replace(Storage.configured(), endpoint=endpoint)
        (archive,) = list_files(["s3://bucket/headless"], storage).files
        entries = members.contents_of(archive, storage).entries
        jobs = [members.Member(name, 0, archive, entry) for name, entry in entries.items()]
        assert {one.path: one.content for one in members.fetch(jobs, storage)} == images([0, 1])
        assert {one.method for one in asked if one.key.endswith(".zip")} == {"GET"}
        for others in ([0], [0, 1, 2]):
            s3.put("headless/a.zip", write(tmp_path / "a.zip", images(others)).read_bytes())
            with pytest.raises(FileChangedError):
                members.contents_of(archive, storage)
    assert archive[0] == path
