"""The file of decisions, as the page writes it and as spreadsheets save it again."""

import pandas as pd
import pytest

from cbir_spark import CbirError
from cbir_spark.curation import decisions

A, B, C = ("a" * 64, "b" * 64, "c" * 64)
INDEXED = {"/p/é.jpg": A, "=1+1": B, '/p/a, "b".jpg': C}


def applied(tmp_path, content, indexed=INDEXED, said=None):
    (file := tmp_path / "keep.csv").write_bytes(content.encode())
    progress = ([] if said is None else said).append
    return decisions.applied(file, pd.Series(indexed), progress)


@pytest.mark.parametrize(
    "content",
    [
        'path,keep\n/p/é.jpg,True\n\'=1+1,False\n"/p/a, ""b"".jpg",False\n',  # As released.
        '\ufeffpath;keep\r\n/p/é.jpg;WAHR\r\n=1+1;FALSCH\r\n"/p/a, ""b"".jpg";FALSCH\r\n;\r\n',
        'Keep\tPath\tNote\nTRUE\t/p/e\u0301.jpg\t\n0\t\'=1+1\tblurred\nno\t/p/a, "b".jpg\t\n',
    ],
)
def test_the_released_file_is_read_however_it_was_saved_again(tmp_path, content):
    keeps = applied(tmp_path, content)["keep"].to_dict()
    assert keeps == dict(zip(INDEXED, [True, False, False], strict=True))


def test_what_is_written_is_read_back_and_runs_no_formula(tmp_path):
    rows = [("=1+1", False, B, "@cmd", "-x.jpg"), ("/p/a\r.jpg", True, None, "-1", None)]
    written = pd.DataFrame(rows, columns=decisions.COLUMNS, dtype=object)
    decisions.write(tmp_path / "keep.csv", written)
    assert f"'=1+1,False,{B},'@cmd,'-x.jpg\n" in (tmp_path / "keep.csv").read_text()
    assert decisions.read(tmp_path / "keep.csv").equals(written)


def test_a_decision_follows_a_moved_file_and_lapses_for_a_changed_one(tmp_path):
    content = f"""path,keep,content_hash,label,copy_of
/old/x/1.jpg,True,{A},,
/old/y/1.jpg,False,{A},,/old/x/1.jpg
/old/2.jpg,,{B},dog,
/new/3.jpg,False,{C},,
"""
    indexed = {"/new/x/1.jpg": A, "/new/y/1.jpg": A, "/new/two.jpg": B, "/new/3.jpg": "d" * 64}
    found = applied(tmp_path, content, indexed, said := [])
    assert found.to_dict("split")["data"] == [
        [True, None, None],
        [False, None, "/new/x/1.jpg"],
        [None, "dog", None],
    ]
    assert list(found.index) == list(indexed)[:3]
    assert said[0].startswith("1 decisions have lapsed")


def test_a_lapsed_decision_does_not_contradict_a_later_one(tmp_path):
    content = f"path,keep,content_hash\n/p/é.jpg,False,{B}\n/p/é.jpg,True,{A}\n"
    assert applied(tmp_path, content, {"/p/é.jpg": A})["keep"].to_dict() == {"/p/é.jpg": True}
    # The earlier content may also have moved.
    assert applied(tmp_path, content)["keep"].to_dict() == {"/p/é.jpg": True, "=1+1": False}


def test_thousands_of_identical_files_are_followed_by_their_names(tmp_path):
    rows = "".join(f"/old/{number}.jpg,{number == 7},{A}\n" for number in range(5000))
    indexed = {f"/new/{number}.jpg": A for number in range(5000)}
    keep = applied(tmp_path, "path,keep,content_hash\n" + rows, indexed)["keep"]
    assert (len(keep), list(keep.index[keep.astype(bool)])) == (5000, ["/new/7.jpg"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("path,label\n/p/é.jpg,cat\n", "no header row"),
        ("path,keep\n/p/é.jpg,maybe\n", "write True or False"),
        ("path,keep,content_hash\n/p/é.jpg,True,1.2E+63\n", "spoilt"),
        ("path,keep\n/p/é.jpg,True\né.jpg,False\n", "in two ways"),
        ("path,keep\n/q/other.jpg,False\n", "No decision"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, words):
    with pytest.raises(CbirError, match=words):
        applied(tmp_path, content)
