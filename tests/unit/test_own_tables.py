"""Users' own columns on a result, and filters on work over a whole index."""

import json

import pandas as pd
import pytest
from pictures import blobs, save
from tables import rows_of_files, write_index

from cbir_spark import CbirError, Indexed, Searcher
from cbir_spark.cli import main
from cbir_spark.evaluation.labels import read_csv
from cbir_spark.files import reading
from cbir_spark.files.filesystems import Storage


@pytest.fixture
def hits(searcher, collection):
    return searcher.search(Indexed(collection / "photos/cat/original.jpg"), top=3)


def test_joined_columns_are_in_the_rows_and_stay_text_in_the_gallery(hits):
    first, second, _ = (hit.path for hit in hits)
    own = {"sku": ["<b>A</b>", None, "x"], "stock": [2**60 + 1, 2, 3], "rank": ["a", 7, "c"]}
    joined = hits.join(pd.DataFrame({"uri": [f"file:{first}", second, "other.jpg"], **own}))
    assert [(row.rank, row.sku, row.stock, row.rank_joined) for row in joined] == [
        (1, "<b>A</b>", 2**60 + 1, "a"),
        (2, None, 2, "7"),
        (3, None, None, None),
    ]
    assert "sku: &lt;b&gt;A&lt;/b&gt;" in joined.to_html()
    assert "sku" not in hits.to_pandas()


def test_a_name_that_fits_two_images_or_two_rows_is_refused(hits):
    with pytest.raises(CbirError, match="fits both"):
        hits.join(pd.DataFrame({"path": ["original.jpg"], "sku": [1]}))
    twice = pd.DataFrame({"key": ["cat/original.jpg"] * 2, "sku": [1, 2]})
    with pytest.raises(CbirError, match="two different rows"):
        hits.join(twice, on="key")
    assert len(hits.join(twice.assign(sku=1), on="key")) == 3
    with pytest.raises(CbirError, match="column `path`"):
        hits.join(twice)


def test_a_csv_is_joined_as_text_to_any_command(location, collection, tmp_path, capsys):
    file = tmp_path / "products.csv"
    file.write_text('\ufeffPath;SKU;index\r\ncat\\original.jpg;007;"two\r\nlines"\r\n')
    for command in (
        ["duplicates"],
        ["outliers", "--top", 99],
        ["query", collection / "photos/cat/original.jpg"],
    ):
        options = [
            "--index",
            location,
            "--join",
            file,
            "--format",
            "json",
            "--html",
            tmp_path / "a.html",
        ]
        main(list(map(str, command + options)))
        rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        assert [(row["SKU"], row["index"]) for row in rows if row["SKU"]] == [("007", "two\nlines")]
        assert "SKU: 007" in (tmp_path / "a.html").read_text()


def test_duplicates_and_outliers_keep_within_a_filter(searcher, collection):
    photos = collection / "photos"
    chosen = [
        str(photos / name) for name in ("cat/grey.jpg", "cat/bordered.jpg", "coffee/grey.jpg")
    ]
    assert {row.path for row in searcher.duplicates(where=chosen)} == set(chosen[:2])
    assert len(searcher.duplicates(where=[])) == len(searcher.outliers(where=[])) == 0
    among = [*photos.glob("brick/*"), photos / "cat/original.jpg"]
    assert [row.path for row in searcher.outliers(where=among, top=1)] == [str(among[-1])]


def test_a_file_stays_for_a_link_that_the_filter_leaves_out(tmp_path):
    files = [save(blobs(1), tmp_path / name) for name in ("a.jpg", "a b.jpg", "a b c.jpg")]
    (link := tmp_path / "link.jpg").symlink_to(files[1])
    rows = rows_of_files(reading.fetch_all([(str(one), 1, 1) for one in (*files, link)], Storage()))
    groups = Searcher(write_index(tmp_path / "index", rows)).duplicates(where=files)
    assert [row.path for row in groups if row.keep] == [str(files[1])]
    joined = groups.join(pd.DataFrame({"path": [files[1].as_uri()], "sku": [1]}))
    assert [row.sku for row in joined] == [1, None, None]


def test_a_line_break_within_quotes_is_read_and_a_stray_quote_is_named(tmp_path):
    file = tmp_path / "labels.csv"
    file.write_bytes('path,label\r\na.jpg,"two\r\nlines"\r\nb\u2028.jpg,cat\r\n'.encode())
    assert read_csv(file) == [("a.jpg", "two\nlines"), ("b\u2028.jpg", "cat")]
    for rows in ('a.jpg,"cat\nb.jpg,dog\n', 'a.jpg,"cat\nb.jpg,"dog"\n'):
        file.write_text(f"path,label\n{rows}")
        with pytest.raises(CbirError, match="a quote is not closed"):
            read_csv(file)
    file.write_text("path,label\na.jpg,cat\n", "utf-16-le")
    with pytest.raises(CbirError, match="not UTF-8"):
        read_csv(file)


def test_a_wrapped_header_cell_and_a_quoted_carriage_return_are_read(tmp_path):
    (file := tmp_path / "labels.csv").write_bytes(b'path,"Price\n(EUR)",label\r\n"a\rb",1,cat\r\n')
    assert read_csv(file) == [("a\rb", "cat")]
    file.write_bytes(b"path,label\ra.jpg,cat\r")
    assert read_csv(file) == [("a.jpg", "cat")]
