"""Buckets that are busy, far away or public, and the requests that a read takes."""

import json
from collections import Counter

import pyarrow as pa
import pytest
from archives import images, write
from pictures import blobs, encoded
from s3_proxy import SLOW_DOWN, Throttle, proxy, refusal
from servers import SECRET, run

from cbir_spark import CbirError, ImageIndex
from cbir_spark.files import listing, reading, throttling
from cbir_spark.files import s3 as buckets
from cbir_spark.files.filesystems import Storage
from cbir_spark.table.lease import S3Lease

IMAGE = encoded(blobs(1))


def through(endpoint):
    return Storage(endpoint, "us-east-1", "tester", SECRET)


@pytest.fixture(params=["boto3", "PyArrow alone"])
def has_boto3(request, monkeypatch):
    monkeypatch.setattr(buckets, "_has_boto3", lambda: request.param == "boto3")
    return request.param == "boto3"


def test_every_file_is_indexed_while_half_of_all_requests_are_throttled(s3, tmp_path, monkeypatch):
    for number in range(10):
        s3.put(f"slow/{number}.jpg", encoded(blobs(number)))
    for name, numbers in (("a.tar", [20, 21]), ("b.zip", [22, 23]), ("c.parquet", [24, 25])):
        s3.put(f"slow/{name}", write(tmp_path / name, images(numbers)).read_bytes())
    throttle = Throttle()
    with proxy(s3.port, throttle) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        index = ImageIndex.local("s3://bucket/slow-index")
        assert index.update("s3://bucket/slow", archives=True).check().added == 16
        assert index.status().indexed == 16
    assert throttle.refused > 30


def refusing_at_first(count, answer=SLOW_DOWN):
    """Return an `answer` that refuses each distinct request more often than any client retries."""
    asked = Counter()

    def refuse(request):
        asked[request] += 1
        return answer if asked[request] <= count else None

    return refuse


@pytest.mark.parametrize("answer", [SLOW_DOWN, refusal(429, "TooManyRequests", "Slow down.")])
def test_each_kind_of_request_outlasts_throttling(s3, monkeypatch, has_boto3, answer):
    monkeypatch.setattr(throttling, "_LONGEST_PAUSE", 0.01)
    path = s3.put("waited/a.jpg", IMAGE)
    with proxy(s3.port, refusing_at_first(5, answer)) as endpoint:
        storage = through(endpoint)
        files = listing.list_files(["s3://bucket/waited"], storage).files
        assert [file.content for file in reading.fetch_all(files, storage)] == [IMAGE]
    with proxy(s3.port, refusing_at_first(5, answer)) as endpoint:
        filesystem, inner = through(endpoint).open(path)
        with filesystem.open_input_file(inner) as file:  # The answer is longer than this range.
            assert file.read_at(4, len(IMAGE) - 4) == IMAGE[-4:]


def test_a_lease_outlasts_throttling_and_is_released(s3):
    with (
        proxy(s3.port, refusing_at_first(4)) as endpoint,
        S3Lease("s3://bucket/waited-index", through(endpoint)) as lease,
    ):
        lease.check()
    with S3Lease("s3://bucket/waited-index", Storage.configured()):
        pass


def test_throttling_that_does_not_end_stops_the_run(s3, monkeypatch):
    monkeypatch.setattr(throttling, "PATIENCE", 0)
    files, asked = [(f"s3://bucket/{number}.jpg", 1, 1) for number in range(32)], []
    with (
        proxy(s3.port, lambda request: asked.append(request) or SLOW_DOWN) as endpoint,
        pytest.raises(CbirError, match="SlowDown"),
    ):
        list(reading.fetch_all(files, through(endpoint)))
    assert len(asked) == len(files)


def test_a_wrong_endpoint_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(throttling.time, "sleep", pytest.fail)
    with pytest.raises(CbirError, match="check the endpoint"):
        listing.list_files(["s3://bucket/photos"], through("http://127.0.0.1:9"))


def test_a_listed_file_takes_one_request(s3):
    sizes = (0, 100, len(IMAGE), 2**21)
    contents = [IMAGE.ljust(size)[:size] for size in sizes]
    for number, content in enumerate(contents):
        s3.put(f"once/{number}.jpg", content)
    files, asked = listing.list_files(["s3://bucket/once"], Storage.configured()).files, []
    with proxy(s3.port, asked.append) as endpoint:
        assert [file.content for file in reading.fetch_all(files, through(endpoint))] == contents
    assert [request.method for request in asked] == ["GET"] * len(sizes)


def test_an_object_is_read_as_it_is_now_and_not_as_it_was_listed(s3, has_boto3):
    now = {"emptied": b"", "grown": IMAGE + b"more", "shrunk": IMAGE[:-1]}
    for name in (*now, "vanished"):
        s3.put(f"changing/{name}", IMAGE)
    files = listing.list_files(["s3://bucket/changing"], Storage.configured()).files
    for name, content in now.items():
        s3.put(f"changing/{name}", content)
    s3.client.delete_object(Bucket="bucket", Key="changing/vanished")
    with proxy(s3.port) as endpoint:
        *found, gone = (file.content for file in reading.fetch_all(files, through(endpoint)))
    assert found == list(now.values())
    assert isinstance(gone, FileNotFoundError)


def test_buckets_in_two_regions_are_used_in_one_run(s3, monkeypatch):
    s3.client.create_bucket(Bucket="far")
    sources = [s3.put("near.jpg", IMAGE), s3.put("far.jpg", encoded(blobs(2)), "far")]

    def redirect(request):
        region = "eu-west-1" if request.key.partition("/")[0] == "far" else "us-west-2"
        status, headers, body = refusal(301, "PermanentRedirect", "Use the bucket's endpoint.")
        moved = status, headers | {"x-amz-bucket-region": region}, body
        return None if request.region == region else moved

    with proxy(s3.port, redirect) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        monkeypatch.setenv("AWS_REGION", "ap-south-1")
        index = ImageIndex.local("s3://far/index")
        assert index.update(sources).check().added == 2
        assert [hit.path for hit in index.search(sources[1], top=1)] == sources[1:]


def test_a_public_bucket_is_read_with_no_credentials(s3, tmp_path, monkeypatch):
    s3.client.create_bucket(Bucket="public")
    path = s3.put("photos/a.jpg", IMAGE, "public")
    ImageIndex.local("s3://public/index").update(path)
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION"):
        monkeypatch.delenv(f"AWS_{name}")
    for name in ("SHARED_CREDENTIALS_FILE", "CONFIG_FILE"):
        monkeypatch.setenv(f"AWS_{name}", str(tmp_path / "absent"))
    asked = []
    with proxy(s3.port, asked.append) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        # In a new process, since this one's workers have the keys in their environment.
        command = ["cbir", "index", "s3://public/photos", "--index", tmp_path / "index"]
        assert json.loads(run([*command, "--format", "json"]).stdout)["added"] == 1
        assert [hit.path for hit in ImageIndex.local("s3://public/index").search(path)] == [path]
        with pytest.raises(CbirError, match="credentials"):
            listing.list_files(["s3://bucket/private"], Storage.configured())
    assert [request for request in asked if request.region] == []


def test_the_programs_count_of_io_threads_stays_as_it_was(s3):
    before = pa.io_thread_count()
    with proxy(s3.port) as endpoint:
        assert listing.describe("s3://bucket/ready", through(endpoint))
    assert pa.io_thread_count() == before < reading.PARALLEL_READS


def test_a_program_may_end_just_after_a_scan(s3):
    script = """
import pyarrow as pa, pyarrow.dataset as ds, pyarrow.parquet as pq
from cbir_spark.files.filesystems import Storage
filesystem, path = Storage.configured().open("s3://bucket/scanned.parquet")
pq.write_table(pa.table({"a": range(200_000)}), path, filesystem=filesystem, row_group_size=5000)
batches = iter(ds.dataset([path] * 4, filesystem=filesystem).to_batches())
next(batches)
"""
    run(["python", "-c", script])
