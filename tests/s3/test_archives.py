import pandas as pd
from archives import images, write
from s3_proxy import proxy, refusal

from cbir_spark import ImageIndex
from cbir_spark.files.filesystems import Storage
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
