"""An export loses nothing, escapes nowhere, and is never half there."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from random import Random

import pandas as pd
import pytest
from archives import fetched, write
from pictures import encoded, save, texture
from tables import files_in

from cbir_spark import CbirError, ImageIndex
from cbir_spark.curation.export import forms, target
from cbir_spark.files import reading
from cbir_spark.table import backup

NAMES = ["a", "A", "a~1", "é", "e\u0301", "..", ".hidden", "x" * 240, "a b\n", "_SUCCESS", "a.jpg"]


@pytest.mark.parametrize("seed", range(4))
def test_any_names_all_survive_inside_the_target(index, tmp_path, seed):
    rng, pictures = Random(seed), (encoded(texture(number, 48)) for number in range(99))

    def name():
        return "/".join(rng.choices(NAMES, k=rng.randint(1, 3))) + rng.choice([".jpg", ".JPG", ""])

    write(tmp_path / "in/a.tar", {name(): next(pictures) for _ in range(25)})
    write(tmp_path / "in/A.zip", {f"/{name()}": next(pictures) for _ in range(10)})
    index.update(tmp_path / "in", archives=True)
    paths = [row.path for row in index.export(tmp_path / "none", dry_run=True)]
    labels = {path: rng.choice([*NAMES, "../../up", "/etc", "."]) for path in paths}
    before, contents = files_in(tmp_path), [fetched([path])[0].content for path in paths]
    for number, options in enumerate([{}, {"labels": labels}, {"split": {"..": 50, "a/b": 50}}]):
        out = tmp_path / f"deep/down/{number}"
        done = index.export(out, **options).to_pandas()
        found = files_in(out)
        assert len(done) > 25
        assert len({name.casefold() for name in found}) == len(found)
        assert [Path(one).read_bytes() for one in done["exported"]] == contents
        if "labels" in options:
            done = done[~done["exported"].str.contains("__annotations")]
            folders = done["exported"].str.rpartition("/")[0]
            assert len(set(zip(folders, done["label"], strict=True))) == folders.nunique()
        shutil.rmtree(out)
    assert files_in(tmp_path).keys() == before.keys()


def test_a_place_in_a_source_or_with_other_files_is_refused(index, location, photos, tmp_path):
    (photos / "more").symlink_to(save(texture(0), tmp_path / "elsewhere/a.jpg").parent)
    index.update(photos)
    (tmp_path / "link").symlink_to(photos)
    (tmp_path / "used").mkdir()
    (tmp_path / "used/_SUCCESS").touch()
    before = files_in(photos)
    for place, words in [
        (photos / "new/clean", "inside the source"),
        (tmp_path / "link/clean", "inside the source"),
        (photos / "list.csv", "inside the source"),
        (tmp_path / "elsewhere/clean", "inside the source"),
        (location / "clean", "index's own folder"),
        (tmp_path, "holds other files"),
        (tmp_path / "used", "holds other files"),
        (tmp_path / "used/_SUCCESS", "is a file"),
    ]:
        with pytest.raises(CbirError, match=words):
            index.export(place, overwrite=True)
    (location / backup.NAME).unlink()  # As in an index from an earlier release.
    with pytest.raises(CbirError, match="inside the source"):
        index.export(photos / "clean")
    assert files_in(photos) == before


def test_a_finished_export_is_left_alone_unless_it_is_to_be_replaced(index, photos, tmp_path):
    index.update(photos)
    out, before = tmp_path / "out", files_in(photos)
    first = index.export(out, as_="links").to_pandas()
    assert index.export(out, as_="links").to_pandas().equals(first)
    with pytest.raises(CbirError, match="differs from this one"):
        index.export(out, where="path LIKE '%1.jpg'")
    index.export(out, where="path LIKE '%1.jpg'", overwrite=True)
    assert (set(os.listdir(out)), files_in(photos)) == ({"1.jpg", "_SUCCESS"}, before)
    (out / "mine.txt").touch()
    with pytest.raises(CbirError, match=r"other files, such as mine\.txt"):
        index.export(out, overwrite=True)


def test_an_export_that_has_become_a_source_is_never_overwritten(index, photos, tmp_path):
    index.update(photos)
    index.export(out := tmp_path / "out", split="train=50,test=50")
    before, other = files_in(out), ImageIndex.local(tmp_path / "other")
    other.update(out / "train")
    with pytest.raises(CbirError, match="in the source"):
        other.export(out, overwrite=True)
    assert files_in(out) == before


def test_a_label_that_is_corrected_in_place_is_noticed(index, photos, tmp_path):
    (label := photos / "0.txt").write_text("0 0.5 0.5")
    os.utime(label, (1e9, 1e9))
    index.update(photos)
    (photos / "1.jpg").unlink()
    for _ in range(2):
        assert sum(row.reason == "gone" for row in index.export(tmp_path / "out")) == 1
    label.write_text("7 0.5 0.5")
    with pytest.raises(CbirError, match="differs from this one"):
        index.export(tmp_path / "out")
    index.export(tmp_path / "out", overwrite=True)
    assert (tmp_path / "out/0.txt").read_text() == "7 0.5 0.5"


@pytest.mark.parametrize("form", ["files", "links", "tar", "manifest"])
def test_a_copy_stands_in_for_a_keeper_that_is_lost_at_the_last(location, photos, tmp_path, form):
    shutil.copy(photos / "0.jpg", photos / "0 again.jpg")
    ImageIndex.local(location).update(photos)
    decisions, said = tmp_path / "keep.csv", []
    ImageIndex.local(location).duplicates().save_decisions(decisions)
    save(texture(0), photos / "0.jpg")
    (photos / "1.jpg").unlink()
    index = ImageIndex.local(location, progress=said.append)
    rows = index.export(tmp_path / "out", as_=form, decisions=decisions)
    reasons = {Path(row.path).name: row.reason for row in rows if not row.exported}
    assert reasons == {"0.jpg": "changed", "1.jpg": "gone"}
    assert said[-1].startswith("The index is behind: 2 images")


KILLED = """
import os, signal, sys
from cbir_spark import ImageIndex
from cbir_spark.curation.export import forms, target

location, out, form, module, name, calls = sys.argv[1:]
owner, left = {"forms": forms, "os": os}[module], [int(calls)]
work = getattr(owner, name)

def dying(*arguments):
    left[0] -= 1
    if not left[0]:
        os.kill(os.getpid(), signal.SIGKILL)
    return work(*arguments)

forms._SHARD_SAMPLES = 3
setattr(owner, name, dying)
ImageIndex.local(location).export(out, as_=form)
"""


@pytest.mark.parametrize(
    ("form", "moment"),
    [("files", "forms _created 6"), ("tar", "forms _header 18"), ("files", "os rename 4")],
)
def test_a_killed_export_is_not_whole_and_resumes(
    index, location, photos, tmp_path, said, monkeypatch, form, moment
):
    index.update(photos)
    out = tmp_path / "out"
    killed = subprocess.run([sys.executable, "-c", KILLED, location, out, form, *moment.split()])
    assert killed.returncode == -signal.SIGKILL
    visible = {name for name in os.listdir(out) if not name.startswith(".")}
    assert target.UNFINISHED in visible
    assert len(visible) == (4 if "rename" in moment else 1)
    monkeypatch.setattr(forms, "_SHARD_SAMPLES", 3)
    index.export(out, as_=form)
    assert any("are there already" in line for line in said)
    index.export(tmp_path / "whole", as_=form)
    assert files_in(out) == files_in(tmp_path / "whole")


def test_a_passing_error_leaves_it_unfinished_and_another_plan_starts_afresh(
    index, photos, tmp_path, monkeypatch
):
    def flaky(path, storage, read=reading.read):
        if path.endswith("7.jpg"):
            raise TimeoutError("timed out")
        return read(path, storage)

    index.update(photos)
    with monkeypatch.context() as patch, pytest.raises(CbirError, match="run again to resume"):
        patch.setattr(reading, "_PAUSES", ())
        patch.setattr(reading, "read", flaky)
        index.export(tmp_path / "out")
    index.export(tmp_path / "out", where="path LIKE '%7.jpg'")
    assert set(files_in(tmp_path / "out")) == {"7.jpg", "_SUCCESS"}


def test_neither_the_excluded_nor_a_file_that_only_shares_a_number_is_published(
    index, photos, tmp_path, said
):
    (photos / "1.xmp").write_text("Where it was taken")
    (photos / "invoice_2.pdf").write_text("Private")
    (tmp_path / "taxes").mkdir()
    (tmp_path / "taxes/3.pdf").write_text("Private")
    index.update(photos, exclude="*.xmp")
    index.export(tmp_path / "out", where="path NOT LIKE '%/9.jpg'")
    found = files_in(tmp_path / "out")
    assert set(found) == {"_SUCCESS", *(f"{number}.jpg" for number in range(9))}
    assert b"photos" not in found["_SUCCESS"]
    assert sum("are not exported" in line for line in said) == 3


def test_a_word_and_a_number_publish_no_file_from_outside_the_sources(index, tmp_path):
    for number in range(1, 5):
        save(texture(number), tmp_path / f"home/photos/IMG_000{number}.jpg")
    for name in ("taxes/label_4.pdf", "work/targets/2.xlsx", "labels/order_1.pdf"):
        (file := tmp_path / "home" / name).parent.mkdir(parents=True)
        file.write_text("Private")
    index.update(tmp_path / "home/photos")
    index.export(tmp_path / "out")
    assert b"Private" not in files_in(tmp_path / "out").values()


def test_a_row_from_a_dataframe_is_listed_but_cannot_be_copied(index, tmp_path):
    index.update(pd.DataFrame({"path": ["sku-1"], "content": [encoded(texture(0))]}))
    (row,) = index.export(tmp_path / "out")
    assert (row.reason, row.detail) == ("unreadable", "it came from a DataFrame, and is no file")
    assert [row.exported for row in index.export(tmp_path / "list.csv")] == ["sku-1"]
