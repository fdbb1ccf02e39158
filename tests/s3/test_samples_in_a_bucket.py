"""Companions and rescans in a bucket, with the work on Spark."""

from pictures import blobs, encoded, receipt, scanned

from cbir_spark import ImageIndex


def test_samples_and_scans_are_judged_in_a_bucket(s3, spark, tmp_path):
    video = bytes(2**21)
    for name, label in {"a": b"0", "b": b"1", "c": b"0"}.items():
        s3.put(f"set/images/{name}.jpg", encoded(blobs(1)))
        s3.put(f"set/images/{name}.MOV", video)
        s3.put(f"set/labels/{name}.txt", label)
    for name, total in enumerate(["12.50", "12.50", "47.15"]):
        s3.put(f"set/images/scan-{name}.jpg", encoded(scanned(receipt(total), name)))
    index = ImageIndex(spark, tmp_path / "index")
    index.update("s3://bucket/set/images")

    rows = {row.path.rpartition("/")[2]: row for row in index.duplicates().to_spark().collect()}
    assert {name: (row.group, row.keep, row.kept_for) for name, row in rows.items()} == {
        "a.jpg": (1, True, None),
        "b.jpg": (1, True, "companions"),
        "c.jpg": (1, False, None),
        "scan-0.jpg": (2, True, None),
        "scan-1.jpg": (2, True, None),
    }
    assert rows["c.jpg"].companions == [
        "s3://bucket/set/images/c.MOV",
        "s3://bucket/set/labels/c.txt",
    ]
