import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from pictures import blobs, encoded
from s3_proxy import proxy, refusal
from servers import SECRET, run
from turns import take_turns

from cbir_spark import CbirError, ImageIndex
from cbir_spark.errors import IndexBusyError
from cbir_spark.files import listing, reading
from cbir_spark.files.filesystems import Storage
from cbir_spark.indexing import row_builder
from cbir_spark.table.lease import S3Lease


def upload(s3, prefix, count):
    return [s3.put(f"{prefix}/{number}.jpg", encoded(blobs(number))) for number in range(count)]


def test_images_queries_and_the_table_can_all_be_on_s3(s3, engine):
    top = "all" if engine else "whole"
    files = [*upload(s3, f"{top}", 5), s3.put(f"{top}/é a+b%20#?.jpg", encoded(blobs(9)))]
    s3.put(f"{top}2/other.jpg", encoded(blobs(10)))
    index = ImageIndex(engine, f"s3://bucket/{top}/index")
    assert index.update(f"s3a://bucket/{top}/").added == 6
    assert [hit.path for hit in index.search(files[-1], top=1)] == files[-1:]

    version = index.version
    summary = index.update(f"s3://bucket/{top}")
    assert (summary.listed, summary.unchanged, index.version) == (6, 6, version)
    s3.put(f"{top}/0.jpg", encoded(blobs(20)))
    s3.client.delete_object(Bucket="bucket", Key=f"{top}/1.jpg")
    summary = index.update(f"s3://bucket/{top}", read_with_spark=bool(engine))
    assert (summary.updated, summary.unchanged, summary.removed) == (1, 4, 1)
    with pytest.raises(CbirError, match="other files"):
        ImageIndex(engine, f"s3://bucket/{top}2").update(f"s3://bucket/{top}")
    for entry in s3.client.list_objects_v2(Bucket="bucket", Prefix=f"{top}/index")["Contents"]:
        assert (
            SECRET.encode()
            not in s3.client.get_object(Bucket="bucket", Key=entry["Key"])["Body"].read()
        )


def test_the_engines_take_turns_at_a_table(s3, spark, tmp_path, monkeypatch):
    def put(name, content):
        s3.put(f"turns/{name}", content)

    def delete(name):
        s3.client.delete_object(Bucket="bucket", Key=f"turns/{name}")

    take_turns(spark, "s3://bucket/turns", put, delete, tmp_path, monkeypatch)
    keys = s3.client.list_objects_v2(Bucket="bucket", Prefix="turns/o")["Contents"]
    assert sum("/part-" in entry["Key"] for entry in keys) == 2


def test_with_no_jvm_results_are_saved_and_joined_and_a_searcher_follows(s3):
    files = upload(s3, "embedded", 3)
    index = ImageIndex.local("s3://bucket/the index é")
    index.update(files[:2])
    searcher = index.searcher()
    index.update(files)
    searcher.refresh()
    hits = searcher.search(files[2], where="width > 1")
    hits.save("s3://bucket/hits")
    assert [row.rank_joined for row in hits.join("s3://bucket/hits")] == [1, 2, 3]
    assert len(index.status().runs) == 2


def test_with_no_jvm_a_store_that_refuses_is_not_taken_for_damage(s3):
    ImageIndex.local("s3://bucket/refused-index").update(upload(s3, "refused", 2))
    denied = refusal(403, "AccessDenied", "Access Denied")
    for part in ("part-", ".json", "checkpoint.parquet"):
        with (
            proxy(s3.port, lambda asked, part=part: denied if part in asked.key else None) as url,
            pytest.MonkeyPatch.context() as patch,
            pytest.raises(CbirError, match="Cannot") as error,
        ):
            patch.setenv("AWS_ENDPOINT_URL", url)
            ImageIndex.local("s3://bucket/refused-index").status()
        assert SECRET not in str(error.value)


def test_spark_submit_takes_s3_settings_from_sparks_own(s3, monkeypatch):
    upload(s3, "submitted", 3)
    settings = {
        "endpoint": s3.variables["AWS_ENDPOINT_URL"],
        "endpoint.region": "us-east-1",
        "access.key": "tester",
        "secret.key": SECRET,
    }
    for name in set(s3.variables) - {"AWS_EC2_METADATA_DISABLED", "AWS_METADATA_ENDPOINT"}:
        monkeypatch.delenv(name)
    command = [
        "spark-submit",
        "--properties-file",
        "conf/s3.properties",
    ]
    command += [f"--conf=spark.hadoop.fs.s3a.{name}={value}" for name, value in settings.items()]
    done = run(
        [
            *command,
            "jobs/index.py",
            "s3://bucket/submitted",
            "--index",
            "s3://bucket/submitted-index",
            "--format",
            "json",
        ]
    )
    assert json.loads(done.stdout)["added"] == 3
    assert SECRET not in done.stderr


def test_a_listing_goes_past_one_page(s3):
    with ThreadPoolExecutor(8) as pool:
        files = list(
            pool.map(lambda number: s3.put(f"paged/{number % 2}/{number}", b"x"), range(1100))
        )
    assert sorted(
        file[0] for file in listing.list_files(["s3://bucket/paged"], Storage.configured()).files
    ) == sorted(files)


def test_a_passing_error_is_tried_again(s3):
    files = [(path, 1, 0) for path in upload(s3, "passing", 3)]
    s3.gate.is_open = False
    threading.Timer(1, setattr, (s3.gate, "is_open", True)).start()
    assert [fetched.content for fetched in reading.fetch_all(files, Storage.configured())] == [
        encoded(blobs(number)) for number in range(3)
    ]


def test_a_denied_read_is_a_row_to_try_again(s3, monkeypatch):
    files = [(path, 1, 0) for path in upload(s3, "denied", 1)]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    (batch,) = row_builder.to_batches(reading.fetch_all(files, Storage.configured()), ())
    assert batch.select(["reason", "retry"]).to_pylist() == [
        {"reason": "permission to read was denied", "retry": True}
    ]


def test_when_s3_goes_away_the_run_stops_and_the_next_finishes(s3, tmp_path):
    upload(s3, "outage", 160)

    def cut_off(message):
        s3.gate.is_open = s3.gate.is_open and "committed" not in message

    try:
        with pytest.raises(Exception, match="stopped answering"):
            ImageIndex.local(tmp_path / "index", progress=cut_off).update(
                "s3://bucket/outage", chunk_size=80
            )
    finally:
        s3.gate.is_open = True
    summary = ImageIndex.local(tmp_path / "index").update("s3://bucket/outage")
    assert (summary.unchanged, summary.added, summary.failed) == (80, 80, 0)


def test_a_second_run_stops_while_the_lease_is_held(s3, engine):
    upload(s3, "busy", 2)
    location = f"s3://bucket/busy-{bool(engine)}"
    index = ImageIndex(engine, location)
    with (
        S3Lease(location, Storage.configured()),
        pytest.raises(IndexBusyError, match="Another run"),
    ):
        index.update("s3://bucket/busy")
    assert index.update("s3://bucket/busy").added == 2


def test_a_run_that_loses_its_lease_commits_no_more(s3, engine):
    upload(s3, "ousted", 4)

    def take_over(message):
        if "committed" in message:
            s3.put(
                f"ousted-{bool(engine)}.cbir-lease",
                json.dumps({"owner": "other", "host": "h", "seconds": 99}).encode(),
            )

    index = ImageIndex(engine, f"s3://bucket/ousted-{bool(engine)}", progress=take_over)
    with pytest.raises(IndexBusyError, match="taken over"):
        index.update("s3://bucket/ousted", chunk_size=2)
    assert index.status().indexed == 2


def test_of_many_takers_one_gets_the_lease(s3):
    leases = [S3Lease("s3://bucket/raced", Storage.configured()) for _ in range(8)]
    with ExitStack() as held, ThreadPoolExecutor(8) as pool:
        errors = [
            attempt.exception()
            for attempt in [pool.submit(held.enter_context, lease) for lease in leases]
        ]
    assert sorted(type(error).__name__ for error in errors) == ["IndexBusyError"] * 7 + ["NoneType"]


def test_a_lease_is_renewed_while_its_holder_lives_and_expires_after(s3, monkeypatch):
    monkeypatch.setenv("CBIR_LEASE_SECONDS", "2")
    with S3Lease("s3://bucket/renewed", Storage.configured()) as lease:
        time.sleep(4.5)
        with pytest.raises(IndexBusyError), S3Lease("s3://bucket/renewed", Storage.configured()):
            pass
        lease.check()
        left_by_a_kill = s3.client.get_object(Bucket="bucket", Key="renewed.cbir-lease")[
            "Body"
        ].read()
    s3.put("renewed.cbir-lease", left_by_a_kill)
    time.sleep(4.5)
    with S3Lease("s3://bucket/renewed", Storage.configured()) as successor:
        successor.check()
