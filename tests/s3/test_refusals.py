"""Buckets as they are found: odd keys, archived objects and narrow rights."""

import json
import re
import sys
from collections import Counter
from fnmatch import fnmatchcase

import pytest
from pictures import blobs, encoded
from s3_proxy import proxy, refusal
from servers import ROOT, SECRET, run

from cbir_spark import ImageIndex
from cbir_spark.files import listing, reading
from cbir_spark.files.filesystems import Storage
from cbir_spark.indexing import row_builder

IMAGE = encoded(blobs(1))


def rows_through(endpoint, source):
    storage = Storage(endpoint, "us-east-1", "tester", SECRET)
    files = sorted(listing.list_files([source], storage).files)
    batches = row_builder.to_batches(reading.fetch_all(files, storage), ())
    return {row["path"]: row for batch in batches for row in batch.to_pylist()}


def test_keys_with_empty_or_dot_parts_fail_one_by_one(s3):
    for key in ("a.jpg", "x/EMPTY/a.jpg", "DOT/a.jpg", "EMPTY/b.jpg", "x/EMPTY/notes.txt"):
        s3.put(f"odd/{key}", IMAGE)
    with proxy(
        s3.port, rewrite=lambda keys: keys.replace(b"EMPTY", b"").replace(b"DOT", b".")
    ) as endpoint:
        rows = rows_through(endpoint, "s3://bucket/odd")
    assert {path.removeprefix("s3://bucket/odd/"): row["status"] for path, row in rows.items()} == {
        "a.jpg": "indexed",
        "x//a.jpg": "failed",
        "./a.jpg": "failed",
        "/b.jpg": "failed",
        "x//notes.txt": "skipped",
    }
    assert "plain key" in rows["s3://bucket/odd/./a.jpg"]["reason"]


def test_an_empty_object_named_like_the_folder_hides_nothing(s3):
    image = s3.put("marked/a.jpg", IMAGE)

    def marker(request):
        headers = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT", "ETag": '"0"'}
        return (200, headers, b"") if request.key == "marked" else None

    with proxy(s3.port, marker) as endpoint:
        assert list(rows_through(endpoint, "s3://bucket/marked")) == [image]
        assert list(rows_through(endpoint, image)) == [image]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (
            refusal(403, "InvalidObjectState", "Not valid for the object's storage class"),
            "archived",
        ),
        (refusal(403, "AccessDenied", "Not authorized to perform: kms:Decrypt"), "KMS"),
        (refusal(400, "KMS.DisabledException", "The key is disabled."), "KMS"),
    ],
    ids=["archived", "denied by KMS", "key disabled"],
)
def test_many_refused_objects_in_a_row_are_no_outage(s3, answer, reason):
    sizes = [len(IMAGE)] * 40 + [100] * 40 + [2**20] * 2
    for number, size in enumerate(sizes):
        s3.put(f"cold/a/{number:02}.jpg", IMAGE.ljust(size)[:size])
    s3.put("cold/z.jpg", IMAGE)

    def refuse(request):
        return answer if request.method == "GET" and request.key.startswith("cold/a/") else None

    with proxy(s3.port, refuse) as endpoint:
        rows = rows_through(endpoint, "s3://bucket/cold")
    warm, refused = rows.pop("s3://bucket/cold/z.jpg"), rows.values()
    assert Counter(reason in row["reason"] and row["retry"] for row in refused) == {True: 82}
    assert warm["status"] == "indexed"


@pytest.mark.parametrize("on_spark", [False, True])
def test_the_documented_policy_is_enough_and_a_profile_is_read(s3, tmp_path, monkeypatch, on_spark):
    (block,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/storage.md").read_text(), re.DOTALL)
    listing_rule, *object_rules = json.loads(block)["Statement"]
    actions = {
        "GET": "GetObject",
        "HEAD": "GetObject",
        "PUT": "PutObject",
        "POST": "PutObject",  # It starts and ends a multipart upload.
        "DELETE": "DeleteObject",
    }

    def enforce(request):
        if request.prefix is not None:
            prefixes = listing_rule["Condition"]["StringLike"]["s3:prefix"]
            allowed = any(fnmatchcase(request.prefix, prefix) for prefix in prefixes)
        else:
            allowed = any(
                f"s3:{actions.get(request.method)}" in rule["Action"]
                and fnmatchcase(f"arn:aws:s3:::bucket/{request.key}", rule["Resource"])
                for rule in object_rules
            )
        return None if allowed else refusal(403, "AccessDenied", "Access Denied")

    for number in range(3):
        s3.put(f"photos/{number}.jpg", encoded(blobs(number)))
    (tmp_path / "credentials").write_text(
        f"[default]\naws_access_key_id = tester\naws_secret_access_key = {SECRET}\n"
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    session = "SparkSession.builder.getOrCreate()" if on_spark else "None"
    submit = ["spark-submit", "--properties-file", "conf/s3.properties"]
    (tmp_path / "job.py").write_text(
        "from pyspark.sql import SparkSession\nfrom cbir_spark import ImageIndex\n"
        f"index = ImageIndex({session}, 's3://bucket/index-{on_spark}')\n"
        "index.update('s3://bucket/photos', retain_days=0).check()\n"
        "index.update('s3://bucket/photos', exclude='2.jpg').check()\n"
        "print(*(hit.path for hit in index.search('s3://bucket/photos/1.jpg')))\n"
    )
    with proxy(s3.port, enforce) as endpoint:
        done = run(
            [*(submit if on_spark else [sys.executable]), tmp_path / "job.py"],
            AWS_ENDPOINT_URL=endpoint,
            AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "credentials"),
        )
    assert "s3://bucket/photos/1.jpg s3://bucket/photos/0.jpg\n" in done.stdout


def test_vacuum_runs_once_and_not_on_every_run(s3):
    for number in range(3):
        s3.put(f"swept/{number}.jpg", encoded(blobs(number)))
    said = []
    index = ImageIndex.local("s3://bucket/swept-index", progress=said.append)
    index.update("s3://bucket/swept", retain_days=0)
    s3.put("swept/0.jpg", encoded(blobs(9)))
    for _ in range(3):
        index.update("s3://bucket/swept").check()
    assert sum("past their retention" in line for line in said) == 1


def test_files_on_s3_are_proved_redundant(s3, tmp_path):
    original, *copies = (s3.put(f"twice/{name}.jpg", IMAGE) for name in "abc")
    index = ImageIndex.local(tmp_path / "index")
    index.update("s3://bucket/twice")
    s3.client.delete_object(Bucket="bucket", Key="twice/a.jpg")
    assert [(row.path, row.keep) for row in index.duplicates()] == [
        (copies[0], True),
        (original, True),
        (copies[1], False),
    ]
