import io
import tarfile

import pandas as pd
import pytest
from pictures import encoded, texture
from s3_proxy import proxy, refusal

from cbir_spark import CbirError, ImageIndex
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.listing import list_files


def objects(prefix):
    storage = Storage.configured()
    found = {}
    for path, _, _ in list_files([prefix], storage).files:
        filesystem, inner = storage.open(path)
        found[path.removeprefix(f"{prefix}/")] = filesystem.open_input_file(inner).read()
    return found


@pytest.fixture
def source(s3):
    pictures = {f"{'ab'[n % 2]}/{n}.jpg": encoded(texture(n)) for n in range(6)}
    for name, content in (pictures | {"a/copy.jpg": pictures["a/0.jpg"], "b/1.txt": b"b"}).items():
        s3.put(f"to-export/{name}", content)
    ImageIndex.local("s3://bucket/export-index").update("s3://bucket/to-export")
    return pictures | {"b/1.txt": b"b"}


def test_every_form_is_written_to_a_bucket_and_the_pairs_are_stored_there(source):
    index = ImageIndex.local("s3://bucket/export-index")
    index.export("s3://bucket/exported/files")
    found = objects("s3://bucket/exported/files")
    assert found == source | {"_SUCCESS": found["_SUCCESS"]}
    assert objects("s3://bucket/export-index/_cbir_pairs")

    index.export("s3://bucket/exported/tar", as_="tar")
    shard = objects("s3://bucket/exported/tar")["shard-000000.tar"]
    with tarfile.open(fileobj=io.BytesIO(shard)) as tar:
        assert {tar.extractfile(one).read() for one in tar} == set(source.values())

    index.export("s3://bucket/exported/list/a.parquet")
    assert len(pd.read_parquet(io.BytesIO(objects("s3://bucket/exported/list")["a.parquet"]))) == 6
    for place, options, words in [
        ("s3://bucket/exported", {}, "holds other files"),
        ("s3a://bucket/to-export/clean", {}, "inside the source"),
        ("s3://bucket/links", {"as_": "links"}, "no links"),
    ]:
        with pytest.raises(CbirError, match=words):
            index.export(place, **options)


def test_an_export_that_was_cut_off_says_so_and_resumes(s3, source, monkeypatch):
    place, written, refused = "s3://bucket/cut-off", [], ["cut-off/b/5.jpg"]

    def answer(request):
        if request.method == "PUT" and request.key in refused:
            return refusal(403, "AccessDenied", "Access Denied")
        written.extend([request.key] * (request.method == "PUT"))
        return None

    with proxy(s3.port, answer) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        index = ImageIndex.local("s3://bucket/export-index")
        with pytest.raises(CbirError, match="Cannot write to"):
            index.export(place)
        assert {"_UNFINISHED", "_SUCCESS"} & objects(place).keys() == {"_UNFINISHED"}
        refused.clear()
        index.export(place)
        assert objects(place).keys() == {"_SUCCESS", *source}
    assert written.count("cut-off/a/0.jpg") == 1
