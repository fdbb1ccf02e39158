"""Azure and Google Cloud Storage, as mocks on loopback. Azure's answers are shaped as Azurite's."""

import base64

import pytest
from pictures import blobs, encoded
from pyarrow import fs
from s3_proxy import proxy

from cbir_spark import CbirError
from cbir_spark.errors import Cause
from cbir_spark.files import filesystems, listing, reading
from cbir_spark.files.filesystems import Storage

IMAGE = encoded(blobs(1))
KEY = base64.b64encode(b"not a real key").decode()
DATE = "Sat, 02 Jan 2027 12:00:00 GMT"
ANSWERED = {"x-ms-request-id": "0", "x-ms-version": "2025-11-05"}
BLOB = ANSWERED | {
    "Last-Modified": DATE,
    "ETag": '"0x1"',
    "x-ms-creation-time": DATE,
    "x-ms-blob-type": "BlockBlob",
    "x-ms-server-encrypted": "true",
    "Content-Length": len(IMAGE),
}

needs_azure = pytest.mark.skipif(not hasattr(fs, "AzureFileSystem"), reason="from PyArrow 16")


def azure(endpoint):
    return Storage(azure_connection=f"AccountName=me;AccountKey={KEY};BlobEndpoint={endpoint}/me;")


def blob(request):
    if request.key != "me/box/photos/a b.jpg":
        return 404, ANSWERED | {"x-ms-error-code": "BlobNotFound"}, b""
    whole = {"Content-Range": f"bytes 0-{len(IMAGE) - 1}/{len(IMAGE)}"}
    return (200, BLOB, b"") if request.method == "HEAD" else (206, BLOB | whole, IMAGE)


@needs_azure
@pytest.mark.parametrize(
    "folder",
    [
        "abfss://box@me",
        "abfs://box@me.dfs.core.windows.net",
        "abfss://box@me.blob.core.windows.net",
        "abfss://box@me.dfs.core.chinacloudapi.cn",
        "abfss://me.blob.core.windows.net/box",
    ],
)
def test_an_azure_uri_names_its_container_and_account(folder):
    with proxy(9, blob) as endpoint:
        assert reading.read(f"{folder}/photos/a b.jpg", azure(endpoint)) == IMAGE


@needs_azure
def test_an_azure_uri_with_no_account_is_refused():
    with pytest.raises(CbirError, match="container@account"):
        Storage().open("abfss://box/photos")


@needs_azure
@pytest.mark.parametrize(
    ("status", "code", "reason"),
    [
        (403, "AuthorizationFailure", Cause.READ_REFUSED.reason),
        (401, "InvalidAuthenticationInfo", Cause.READ_REFUSED.reason),
        (409, "BlobArchived", "the object is archived: restore it"),
    ],
)
def test_refusals_from_azure_are_no_outage(status, code, reason):
    files = [(f"abfss://box@me/KMS.{number}.jpg", 1, 1) for number in range(40)]
    with proxy(9, lambda _: (status, ANSWERED | {"x-ms-error-code": code}, b"")) as endpoint:
        found = list(reading.fetch_all(files, azure(endpoint)))
        with pytest.raises(CbirError, match=code) as raised:
            listing.list_files(["abfss://box@me/photos"], azure(endpoint))
    assert [reading.refusal(file.content) for file in found] == [reason] * len(files)
    assert KEY not in str(raised.value) + repr(azure(endpoint))


@needs_azure
def test_a_busy_azure_is_waited_for():
    busy = [(503, ANSWERED | {"x-ms-error-code": "ServerBusy", "retry-after-ms": 1}, b"")] * 9
    with proxy(9, lambda request: busy.pop() if busy else blob(request)) as endpoint:
        assert reading.read("abfss://box@me/photos/a b.jpg", azure(endpoint)) == IMAGE


def test_an_outage_of_gcs_is_reported_and_throttling_is_waited_for(monkeypatch):
    monkeypatch.setattr(filesystems, "_GCS_RETRY_SECONDS", 0.1)
    with pytest.raises(CbirError, match="Cannot list"):
        listing.list_files(["gs://anonymous@bucket/photos"], Storage(gcs_endpoint="127.0.0.1:9"))
    answers = [(403, {}, b""), (429, {}, b""), (503, {}, b""), (429, {}, b"")]
    with proxy(9, lambda _: answers.pop()) as endpoint, pytest.raises(PermissionError):
        reading.read("gs://anonymous@bucket/a.jpg", Storage(gcs_endpoint=endpoint))
