"""Data sets as they are shipped: archives, and tables of paths."""

import os
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from archives import images, member, write
from pictures import blobs, save
from tables import stored

from cbir_spark import CbirError, ImageIndex, Searcher


def indexed(location):
    return {path: row for path, row in stored(location).items() if row["status"] == "indexed"}


def spoil_unseen(file):
    """Opening it would show the damage, but a listing does not."""
    before, content = file.stat(), file.read_bytes()
    file.write_bytes(bytes(len(content)))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    return content, (before.st_atime_ns, before.st_mtime_ns)


def test_archives_follow_their_changes(index, location, tmp_path):
    source = tmp_path / "shards"
    tar = write(source / "a.tar", images(range(4)) | {"set/0.json": b"{}"})
    zipped = write(source / "b.zip", images(range(4, 8)))
    parquet = write(source / "c.parquet/part-0.parquet", images(range(8, 15)))
    assert "`archives=True`" in index.update(source).problems[0]
    summary = index.update(source, archives=True).check()
    assert (summary.added, summary.skipped) == (15, 4)
    path = member(parquet, "set/12.jpg")
    assert indexed(location)[path]["size"] == len(images([12])["set/12.jpg"])
    assert [hit.path for hit in index.search(blobs(12), top=1)] == [path]

    version, originals = (
        index.version,
        {file: spoil_unseen(file) for file in (tar, zipped, parquet)},
    )
    assert (index.update(source).check().unchanged, index.version) == (15, version)
    for file, (content, times) in originals.items():
        file.write_bytes(content)
        os.utime(file, ns=times)

    before = indexed(location)
    write(tar, images([0, 1, 20]) | {"set/2.jpg": images([21])["set/21.jpg"]})
    zipped.unlink()
    os.truncate(parquet, 1000)
    assert index.update(source, dry_run=True).failed == 1
    summary = index.update(source)
    assert (summary.added, summary.updated, summary.failed, summary.removed) == (1, 3, 1, 7)
    assert index.failures().to_numpy().tolist() == [
        [str(parquet), "the archive is damaged or cut short", "bad_archive"]
    ]
    assert indexed(location)[path] == before[path]
    assert [hit.path for hit in index.search(blobs(21), top=1)] == [member(tar, "set/2.jpg")]
    for problems in (summary.problems, index.update(source).problems):
        assert str(parquet) in problems[0]


def test_an_archive_is_opened_again_until_its_rows_are_whole(engine, index, location, tmp_path):
    archive = write(tmp_path / "shards/a.parquet", images(range(6)))

    def stop(message):
        if "committed 3" in message:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ImageIndex(engine, location, progress=stop).update(
            archive.parent, archives=True, chunk_size=3
        )
    summary = index.update(archive.parent, exclude="5.jpg")
    assert (summary.unchanged, summary.added) == (3, 2)
    assert index.update(archive.parent, unexclude="5.jpg").added == 1

    shutil.copytree(archive.parent, tmp_path / "moved", copy_function=shutil.copy)
    assert index.move(archive.parent, tmp_path / "moved") == 7
    assert index.update(tmp_path / "moved").unchanged == 6
    index.update(features="correlogram").check()

    write(tmp_path / "moved/a.parquet", images(range(2)))
    assert "4 of the 6" in index.update(tmp_path / "moved").problems[0]
    assert index.update(tmp_path / "moved", allow_mass_removal=True).removed == 4
    assert index.update(archives=False).check().removed == 3


def test_a_table_of_paths_is_a_source_and_its_columns_join_a_result(spark, index, location, photos):
    shard = write(photos.parent / "a.parquet", images([30, 31]))
    shutil.copy(photos / "0.jpg", photos / "copy.jpg")
    names = [f"file:{photos}/0.jpg", *(f"{photos}/{name}.jpg" for name in (1, 1, "copy", "later"))]
    rows = [(name, len(name) % 2) for name in [*names, member(shard, "set/30.jpg")]]
    products = spark.createDataFrame(rows, "path string, `the sku` int")
    summary = index.update(products.select("path"))
    assert (summary.added, summary.failed) == (4, 1)
    assert index.failures()["reason"].tolist() == ["no file has this path"]

    save(blobs(40), photos / "later.jpg")
    (photos / "1.jpg").unlink()
    summary = index.update(pd.DataFrame({"path": [Path(name) for name, _ in rows]}))
    assert (summary.added, summary.unchanged, summary.failed) == (1, 3, 1)
    assert len(indexed(location)) == 5

    hits = index.search(products.where("path LIKE 'file:%'"), top=2).join(products)
    assert [row["the sku"] for row in hits.to_spark().collect()] == [rows[0][1], rows[3][1]]
    with pytest.raises(CbirError, match="string column `path`"):
        index.update(spark.range(1))


@pytest.mark.contract
def test_filters_narrow_duplicates_and_outliers_alike_on_both_engines(built, collection):
    index, folder = built
    cats, searcher = list(collection.glob("photos/cat/*")), Searcher(folder)
    for work in ("duplicates", "outliers"):
        local = getattr(searcher, work)(where=cats).to_pandas()
        assert len(local)
        assert local["path"].str.contains("/cat/").all()
        for where in ("path LIKE '%/cat/%'", cats):
            pd.testing.assert_frame_equal(getattr(index, work)(where=where).to_pandas(), local)


def test_joined_columns_of_any_type_and_name_can_be_saved(spark, built, collection, tmp_path):
    path = str(collection / "photos/cat/original.jpg")
    theirs = spark.createDataFrame(
        [(path, float("nan"), datetime(2020, 1, 2), {"a": "b"})],
        "path string, price double, `added.at` timestamp, tags map<string,string>",
    )
    local = {
        "path": [path],
        "Day Sold": pd.to_datetime(["2021-03-04"]),
        "month": pd.PeriodIndex(["2020-01"], freq="M"),
        "count": np.uint8([7]),
        "band": pd.cut([1], [0, 2]),
    }
    built[0].search(path, top=1).join(theirs).join(pd.DataFrame(local)).save(tmp_path / "out")
    row = spark.read.format("delta").load(str(tmp_path / "out")).first().asDict()
    assert list(row.values())[5:-1] == [
        *(None, datetime(2020, 1, 2), {"a": "b"}),
        *(datetime(2021, 3, 4), "2020-01", 7, "(0, 2]"),
    ]


def test_a_path_that_a_list_has_spoilt_fails_with_the_cause(index, photos):
    spoilt = {"{}\r": "line break", "\ufeff{}": "invisible", '"{}"': "quotes", " {}": "a space"}
    index.update(pd.DataFrame({"path": [form.format(photos / "1.jpg") for form in spoilt]}))
    reasons = index.failures()["reason"]
    assert [sum(words in reason for reason in reasons) for words in spoilt.values()] == [2, 1, 1, 2]
