import os
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
from pictures import blobs, encoded, save
from tables import expected

from cbir_spark import CbirError
from cbir_spark.errors import Cause, IndexBusyError
from cbir_spark.files import globs, listing, paths, reading
from cbir_spark.files.filesystems import Storage
from cbir_spark.indexing import named_files, row_builder
from cbir_spark.indexing.health_checks import failed_reads
from cbir_spark.table import properties
from cbir_spark.table.history import Commit, vacuum_is_due
from cbir_spark.table.lease import lock_folder
from cbir_spark.table.location import Location


def listed(*sources, leave_out=None):
    return sorted(
        path
        for path, _, _ in listing.list_files(
            [paths.canonical(source) for source in sources], Storage(), leave_out
        ).files
    )


@pytest.mark.parametrize(
    ("given", "canonical"),
    [
        ("s3a://bucket/a b/", "s3://bucket/a b"),
        ("s3://bucket/at:10@x#%20?", "s3://bucket/at:10@x#%20?"),
        ("dbfs:/Volumes/main/p", "/Volumes/main/p"),
        ("file:/nowhere/a", "/nowhere/a"),
        ("file:///nowhere/a%20b/", "/nowhere/a b"),
        ("abfss://box@account.example/p", "abfss://box@account.example/p"),
        ("hdfs://node:8020/a@b", "hdfs://node:8020/a@b"),
    ],
)
def test_a_path_has_one_spelling(given, canonical):
    assert paths.canonical(given) == canonical


@pytest.mark.parametrize(
    "uri",
    [
        "s3://KEY:hunter2@bucket/p",
        "s3a://KEY:hun/ter2@bucket",
        "abfss://box@a.example/p?sv=1&sig=hunter2",
    ],
)
def test_credentials_in_a_uri_are_refused_unseen(uri):
    with pytest.raises(CbirError) as raised:
        paths.respell(uri)
    assert "ter2" not in str(raised.value)


def test_settings_do_not_show_their_secrets():
    assert "hunter2" not in repr(Storage(secret_key="hunter2", session_token="hunter2"))


def test_sparks_s3_settings_come_before_the_environments(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "from-environment")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "belongs-to-the-other-key")
    storage = Storage.configured(
        {"access.key": "a", "secret.key": "b", "endpoint": "127.0.0.1:9"}.get
    )
    assert storage == Storage("https://127.0.0.1:9", None, "a", "b", None)


def test_a_location_is_a_table_name_or_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.index").mkdir()
    assert Location.parse("main.my-photos.`a.b`").sql == "`main`.`my-photos`.`a.b`"
    assert Location.parse("/a`b").sql == "delta.`file:/a``b`"
    assert not any(
        Location.parse(text).in_catalog
        for text in ("index", "./a.b", "old.index", "x.delta", Path("a.b"))
    )


@pytest.mark.parametrize(
    ("glob", "matched"),
    [
        ("a*.jpg", "a1.jpg"),
        ("thumbs", "thumbs/x.gif deep/thumbs/y.jpg"),
        ("*/thumbs/*", "thumbs/x.gif deep/thumbs/y.jpg"),
        ("deep/**/*.jpg", "deep/thumbs/y.jpg"),
        ("[!a].*", "album/b.jpg thumbs/x.gif deep/thumbs/y.jpg"),
        ("photos/thumbs/", "thumbs/x.gif"),
        ("photos", ""),
    ],
)
def test_a_glob_matches_names_below_the_source(glob, matched):
    root, names = (
        f"{os.getcwd()}/photos",
        ["a1.jpg", "album/b.jpg", "thumbs/x.gif", "deep/thumbs/y.jpg"],
    )
    found = globs.matching([f"{root}/{name}" for name in names], [root], [glob])
    assert found == [name in matched.split() for name in names]


def test_files_that_no_worker_can_find_are_a_problem():
    changes = pd.DataFrame({"path": ["/a", "/b"], "outcome": "skipped", "cause": Cause.GONE.value})
    assert "reach the source" in failed_reads(changes, pd.Index([]), None)[0]
    assert failed_reads(changes[:1], pd.Index([]), None) == []


def test_each_file_is_listed_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [str(save(blobs(1), tmp_path / name)) for name in ("photos/a.jpg", "photos/sub/b.jpg")]
    save(blobs(2), tmp_path / "elsewhere/c.jpg")
    save(blobs(3), tmp_path / "photos/index/part.jpg")
    for link, target in {
        "sub/loop": "..",
        "up": "..",
        "alias.jpg": "a.jpg",
        "far": "../elsewhere",
        "far2": "../elsewhere",
        "self": "self",
    }.items():
        (tmp_path / "photos" / link).symlink_to(target)
    os.mkfifo(tmp_path / "photos/pipe.jpg")
    sources = ("photos", "photos/", "./photos/sub", (tmp_path / "photos").as_uri())
    assert listed(*sources, leave_out=str(tmp_path / "photos/index")) == sorted(
        [*files, str(tmp_path / "photos/far/c.jpg")]
    )


@pytest.fixture
def deep(tmp_path):
    """Give a function that nests folders of one name, and puts a file in the first and the last."""

    def nest(name, depth):
        (tmp_path / "top.jpg").write_bytes(b"x")
        folder = os.open(tmp_path, os.O_RDONLY)
        for _ in range(depth):
            os.mkdir(name, dir_fd=folder)
            folder, above = os.open(name, os.O_RDONLY, dir_fd=folder), folder
            os.close(above)
        os.close(os.open("low.jpg", os.O_CREAT, dir_fd=folder))
        os.close(folder)
        return listing.list_files([str(tmp_path)], Storage())

    yield nest
    subprocess.run(["rm", "-rf", tmp_path], check=True)  # Python's own removal recurses.


def test_folders_may_nest_deeper_than_calls_can(deep):
    found = deep("d", 1200)
    assert [os.path.basename(file[0]) for file in found.files] == ["top.jpg", "low.jpg"]
    assert not found.unseen


def test_a_folder_whose_path_is_too_long_fails_by_name(deep, tmp_path):
    found = deep("folder", 1200)
    assert [file[0] for file in found.files] == [f"{tmp_path}/top.jpg"]
    assert [path.endswith("/folder/folder") for path in found.unseen] == [True]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (datetime(1601, 1, 1), datetime(1900, 1, 2)),
        (datetime(1900, 1, 2, 0, 0, 1), datetime(1900, 1, 2, 0, 0, 1)),
        (datetime(2400, 1, 1), datetime(2400, 1, 1)),
        (None, datetime(9999, 12, 31, 23, 59, 59, 999_000)),
    ],
)
def test_a_files_time_is_one_that_every_engine_can_store(tmp_path, monkeypatch, given, kept):
    def milliseconds(moment):
        return (moment - datetime(1970, 1, 1)) // timedelta(milliseconds=1)

    def status(path, real=os.stat, **options):  # Few file systems can hold these times.
        nanoseconds = milliseconds(given) * 10**6 if given else 10**25
        return os.stat_result(real(path, **options), {"st_mtime_ns": nanoseconds})

    file = str(save(blobs(1), tmp_path / "a.jpg"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", status)
        found = [*listing.list_files([file], Storage()).files, listing.describe(file, Storage())]
    assert [modified for _, _, modified in found] == [milliseconds(kept)] * 2


def test_the_bytes_decide_what_is_an_image(tmp_path):
    (tmp_path / "png.jpg").write_bytes(encoded(blobs(1), "PNG"))
    (tmp_path / "bare").write_bytes(encoded(blobs(2)))
    assert [row["format"] for row in expected(tmp_path).values()] == ["JPEG", "PNG"]


def test_huge_files_are_judged_by_their_first_bytes(tmp_path):
    for name, head in {"film.mp4": b"\0\0\0\x18ftypmp42", "scan.jpg": encoded(blobs(1))}.items():
        (tmp_path / name).write_bytes(head)
        os.truncate(tmp_path / name, 200 * 2**30)  # Sparse: reading it whole could not succeed.
    film, scan = expected(tmp_path).values()
    assert film["status"] == "skipped"
    assert (scan["status"], scan["reason"]) == ("failed", "the file is over the limit of 256 MiB")
    for file in tmp_path.iterdir():
        file.unlink()


def test_a_name_that_is_not_utf8_fails_with_a_reason(tmp_path):
    try:
        save(blobs(1), tmp_path / os.fsdecode(b"caf\xe9.jpg"))
    except OSError:
        pytest.skip("this file system refuses such names")
    assert [row["reason"] for row in expected(tmp_path).values()] == [
        "the file's name is not UTF-8: rename it"
    ]


def test_a_file_deleted_after_listing_does_not_stop_the_others(tmp_path):
    files = [(str(tmp_path / "gone.jpg"), 1, 0), (str(save(blobs(1), tmp_path / "here.jpg")), 1, 0)]
    rows = [
        row
        for batch in row_builder.to_batches(reading.fetch_all(files, Storage()), ())
        for row in batch.to_pylist()
    ]
    assert [(row["cause"], row["retry"]) for row in rows] == [
        (None, False),
        (Cause.GONE, True),
    ]


def test_a_folder_has_one_writer_at_a_time(tmp_path):
    with lock_folder(str(tmp_path)), pytest.raises(IndexBusyError), lock_folder(str(tmp_path)):
        pass
    with lock_folder(str(tmp_path)):
        assert not list(tmp_path.iterdir())


def test_a_vacuum_is_due_once_for_each_removal_that_leaves_the_retention():
    def commit(hour, operation="MERGE", removed=1):
        info = {
            "version": hour,
            "operation": operation,
            "operationParameters": {"properties": '{"cbir.upkeep":"vacuumed 1"}'},
            "operationMetrics": {"numTargetFilesRemoved": removed},
        }
        return Commit.of(info, hour * 3_600_000)

    assert not vacuum_is_due([commit(10)], 24, 33 * 3600)
    assert vacuum_is_due([commit(10)], 24, 35 * 3600)
    assert not vacuum_is_due([commit(10, removed=0)], 24, 35 * 3600)
    assert not vacuum_is_due([commit(35, "VACUUM END", 0), commit(10)], 24, 99 * 3600)
    assert not vacuum_is_due([commit(35, "SET TBLPROPERTIES", 0), commit(10)], 24, 99 * 3600)
    assert vacuum_is_due([commit(35, "VACUUM END", 0), commit(20)], 24, 99 * 3600)


def test_looking_up_named_files_stops_in_an_outage(monkeypatch):
    asked = []

    def down(path, storage):
        asked.append(path)
        raise TimeoutError("timed out")

    monkeypatch.setattr(reading, "_PAUSES", ())
    monkeypatch.setattr(listing, "describe", down)
    with pytest.raises(CbirError, match="stopped answering"):
        named_files.look_up([f"/share/{number}.jpg" for number in range(500)], Storage())
    assert len(asked) < 50


@pytest.mark.parametrize(
    ("interval", "hours"),
    [("43200 minutes", 720), ("1 second", 1), ("1 week 2 days", 216), ("0 hours", 0), ("?", 168)],
)
def test_no_spelling_of_a_retention_shortens_it(interval, hours):
    stored = {"delta.deletedFileRetentionDuration": f"interval {interval}"}
    assert properties.retention_hours(stored) == hours


def test_a_short_retention_is_not_rounded_to_none():
    assert properties.retention_hours(properties.for_retention(0.01)) == 1
