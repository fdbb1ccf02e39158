"""What an export holds, and how it is laid out."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from archives import write
from deltalake import DeltaTable
from pictures import encoded, save, texture, window
from PIL import Image, ImageDraw
from tables import files_in

from cbir_spark import CbirError, ImageIndex
from cbir_spark.cli import main


@pytest.fixture
def data(tmp_path):
    """Two classes in two splits, with a proved copy, a crop across the splits and a bad file."""
    folder = tmp_path / "data"
    for seed in range(12):
        split = "train" if seed < 8 else "test"
        save(texture(seed), folder / split / ("cat", "dog")[seed % 2] / f"p{seed}.jpg")
    shutil.copy(folder / "train/cat/p0.jpg", folder / "train/cat/p0 again.jpg")
    save(window(texture(2), 0.1, 0.1, 1, 1), folder / "test/cat/crop.jpg")
    (folder / "train/dog/p1.txt").write_text("A dog")
    (folder / "train/dog/empty.jpg").touch()
    return folder


def left_out(rows):
    return {Path(row.path).name: row.reason for row in rows if row.exported is None}


def assert_rows_tell_the_truth(rows):
    for row in rows:
        assert (row.exported is None) != (row.reason is None)
        assert not row.exported or Path(row.exported).read_bytes() == Path(row.path).read_bytes()


@pytest.mark.contract
def test_by_default_only_the_unreadable_and_the_proved_are_left_out(
    index, location, data, tmp_path
):
    ImageIndex.local(location).update(data)
    before = files_in(data)
    done = index.export(tmp_path / "clean")
    assert left_out(done) == {"p0 again.jpg": "duplicate", "empty.jpg": "unreadable"}
    assert_rows_tell_the_truth(done)
    assert files_in(data) == before
    del before["train/cat/p0 again.jpg"], before["train/dog/empty.jpg"]
    assert files_in(tmp_path / "clean") == before | {
        "_SUCCESS": files_in(tmp_path / "clean")["_SUCCESS"]
    }
    assert done.summary == (
        f"Exported 13 images (8 train, 5 test) to {tmp_path}/clean; left out 2 (1 duplicate, "
        "1 unreadable)"
    )
    assert "p0 again.jpg" in done.to_html()


def test_leaks_lose_their_training_side_or_end_up_in_one_split(index, data, tmp_path):
    index.update(data)
    done = index.export(tmp_path / "given", without_leaks=True)
    assert left_out(done)["p2.jpg"] == "leak"
    assert (tmp_path / "given/test/cat/crop.jpg").exists()
    for number in range(1, 10):
        shares = {"train": 10 * number, "test": 100 - 10 * number}
        rows = index.export(tmp_path / "new", labels="folder", split=shares, dry_run=True)
        splits = {Path(row.path).name: row.split for row in rows}
        assert splits["p2.jpg"] == splits["crop.jpg"]
    assert not (tmp_path / "new").exists()
    done = index.export(tmp_path / "new", labels="folder", split="train=50,test=50")
    for row in (row for row in done if row.exported):
        assert row.exported == f"{tmp_path}/new/{row.split}/{row.label}/{Path(row.path).name}"
    for folder in ("given", "new"):
        again = ImageIndex.local(tmp_path / f"{folder}-index")
        again.update(tmp_path / folder)
        assert len(again.leaks()) == 0


def test_filters_findings_and_the_best_leave_out_more_but_lose_no_picture(index, data, tmp_path):
    save(Image.new("RGB", (96, 96), "grey"), data / "train/cat/blank.jpg")
    index.update(data)
    done = index.export(
        tmp_path / "clean", where="path NOT LIKE '%/p0.jpg'", best_only=True, leave_out="blank"
    )
    assert left_out(done) == {
        "p0.jpg": "filter",
        "blank.jpg": "blank",
        "crop.jpg": "copy",
        "empty.jpg": "unreadable",
    }
    done.save_decisions(tmp_path / "keep.csv")
    assert pd.read_csv(tmp_path / "keep.csv")["copy_of"].isna().all()  # None has a proof.
    again = index.export(tmp_path / "again", decisions=tmp_path / "keep.csv", dry_run=True)
    assert left_out(again)["crop.jpg"] == "review"
    with pytest.raises(CbirError, match="label_conflict needs labels"):
        index.export(tmp_path / "other", leave_out="label_conflict")


def test_decisions_overrule_the_proof_and_change_labels(index, data, tmp_path):
    index.update(data)
    file = tmp_path / "keep.csv"
    index.duplicates().save_decisions(file)
    assert left_out(index.export(tmp_path / "a", decisions=file))["p0 again.jpg"] == "duplicate"
    only_the_spare = index.export(tmp_path / "b", decisions=file, where="path LIKE '%again%'")
    assert "p0 again.jpg" not in left_out(only_the_spare)

    file.write_text("path,keep,label\np0.jpg,False,\np0 again.jpg,True,\np3.jpg,,wolf\n")
    done = index.export(tmp_path / "c", decisions=file, labels="folder")
    assert left_out(done) == {"p0.jpg": "review", "empty.jpg": "unreadable"}
    assert (tmp_path / "c/train/wolf/p3.jpg").exists()
    with pytest.raises(CbirError, match="change labels"):
        index.export(tmp_path / "d", decisions=file)


@pytest.fixture
def annotated(tmp_path):
    folder = tmp_path / "set"
    for seed in range(6):
        split, mask = ("train", "val")[seed % 2], Image.new("L", (96, 96))
        ImageDraw.Draw(mask).ellipse((20, 20, 70, 60), 255)
        save(texture(seed), folder / f"images/{split}/{seed // 2}.jpg")
        save(mask, folder / f"masks/{split}/{seed // 2}.png")
        (folder / f"labels/{split}").mkdir(parents=True, exist_ok=True)
        (folder / f"labels/{split}/{seed // 2}.txt").write_text(f"{seed}")
    (folder / "images/train/0.MOV").write_bytes(os.urandom(2**21))
    return folder


@pytest.mark.parametrize("form", ["files", "links"])
def test_companions_follow_their_image_to_its_new_split_and_name(index, annotated, tmp_path, form):
    index.update(annotated)
    done = index.export(tmp_path / "out", as_=form, split="train=100")
    assert_rows_tell_the_truth(done)
    assert not left_out(done)
    for row in (row for row in done if "/images/" in row.path):
        label = Path(row.exported.replace("/images/", "/labels/")).with_suffix(".txt")
        own = Path(row.path.replace("/images/", "/labels/")).with_suffix(".txt")
        assert label.read_text() == own.read_text()
        assert Path(row.exported.replace("/images/", "/masks/")).with_suffix(".png").exists()
        assert os.path.islink(row.exported) == (form == "links")
    assert (tmp_path / "out/train/images/0.MOV").stat().st_size == 2**21


def test_with_labels_a_mask_lies_outside_the_classes(index, annotated, tmp_path):
    index.update(annotated / "images")
    index.export(tmp_path / "out", labels={"train/0.jpg": "cat"}, where="path LIKE '%/0.jpg'")
    assert set(files_in(tmp_path / "out")) == {
        "_SUCCESS",
        *(f"train/cat/0.{ending}" for ending in ("jpg", "txt", "MOV")),
        "__annotations/train/cat/0.png",
        *(f"__no_label/val/0.{ending}" for ending in ("jpg", "txt")),
        "__annotations/__no_label/val/0.png",
    }


def test_shards_hold_whole_samples_with_their_labels(index, annotated, tmp_path):
    index.update(annotated)
    labels = {
        f"images/{split}/{n}.jpg": "ab"[n % 2] for n in range(3) for split in ("train", "val")
    }
    done = index.export(tmp_path / "out", as_="tar", labels=labels)
    assert set(files_in(tmp_path / "out")) == {"_SUCCESS", "train-000000.tar", "val-000000.tar"}
    for row in done:
        shard, name = row.exported.rsplit("/", 1)
        with tarfile.open(shard) as tar:
            key = name.partition(".")[0]
            sample = {
                one.name.partition(".")[2]: tar.extractfile(one).read()
                for one in tar
                if one.name.startswith(f"{key}.")
            }
        assert sample[name.partition(".")[2]] == Path(row.path).read_bytes()
        assert sample.keys() - {"MOV"} == {"jpg", "png", "txt", "cls", "label.txt"}
        assert sample["label.txt"].decode() == row.label == "ab"[int(sample["cls"])]


def test_members_of_archives_are_extracted_with_their_companions(index, tmp_path):
    one, other, video = encoded(texture(0)), encoded(texture(1), "PNG"), os.urandom(2**21)
    write(tmp_path / "in/a.tar.gz", {"k.jpg": one, "k.json": b"{}", "k.mp4": video})
    write(tmp_path / "in/b.parquet", {"x": other})
    index.update(tmp_path / "in", archives=True)
    index.export(tmp_path / "out", as_="links")
    found = files_in(tmp_path / "out")
    del found["_SUCCESS"]
    assert found == {"a/k.jpg": one, "a/k.json": b"{}", "a/k.mp4": video, "b/image/x.png": other}


@pytest.mark.parametrize("name", ["list.csv", "list.parquet", "table"])
def test_a_manifest_lists_what_stays(engine, index, location, data, tmp_path, name, capsys):
    index.update(data)
    (data / "train/dog/p3.jpg").write_bytes(b"changed")
    os.utime(data / "train/dog/p5.jpg", (1e9, 1e9))
    to = tmp_path / name
    command = ["export", f"--index={location}", f"--to={to}", "--as=manifest", "--labels=folder"]
    main([*command, "--format=json"])
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [row["reason"] for row in rows if row["path"].endswith("p3.jpg")] == ["changed"]
    read = {".csv": pd.read_csv, ".parquet": pd.read_parquet}.get(to.suffix)
    listed = (
        read(to) if read else DeltaTable(to).to_pyarrow_dataset().to_table().to_pandas()
    ).set_index("path")
    assert list(listed.index) == [row["exported"] for row in rows if row["exported"]]
    assert (len(listed), set(listed["label"])) == (12, {"cat", "dog"})
    assert "p1.txt" in str(listed["companions"][str(data / "train/dog/p1.jpg")])
    with pytest.raises(CbirError, match="already exists"):
        index.export(to, as_="manifest")


def test_a_proof_in_the_decisions_is_made_again(index, data, tmp_path):
    shutil.copy(data / "train/dog/p3.jpg", data / "train/cat/p3 too.jpg")
    shutil.copy(data / "train/dog/p5.jpg", data / "train/dog/p5 too.jpg")
    index.update(data)
    rows = index.duplicates().to_pandas()
    rows.loc[rows["path"].str.endswith("crop.jpg"), "keep"] = False
    rows[~rows["keep"]].to_csv(file := tmp_path / "keep.csv")
    assert len(left_out(index.export(tmp_path / "a", decisions=file))) == 5
    save(texture(50), data / "train/cat/p0.jpg")
    (data / "train/dog/p5 too.txt").write_text("Written after the review")
    index.update(data)
    done = index.export(tmp_path / "b", decisions=file, labels="folder")
    assert left_out(done) == {"crop.jpg": "review", "empty.jpg": "unreadable"}


def test_halves_of_pairs_leak_together_unless_they_are_classes(index, tmp_path):
    for seed in range(12):
        side, split = ("left", "right")[seed % 2], ("train", "test")[seed // 8]
        save(texture(seed), tmp_path / f"data/{split}/{side}/{seed // 2}.jpg")
    shutil.copy(tmp_path / "data/train/right/0.jpg", tmp_path / "data/test/right/4.jpg")
    index.update(tmp_path / "data")
    gone = [row.path for row in index.export(tmp_path / "a", without_leaks=True) if row.reason]
    assert gone == [f"{tmp_path}/data/train/{side}/0.jpg" for side in ("left", "right")]
    for share in range(10, 100, 10):
        rows = index.export(tmp_path / "b", split={"a": share, "b": 100 - share}, dry_run=True)
        assert len({row.split for row in rows if row.path.endswith(("/0.jpg", "/4.jpg"))}) == 1
    for row in index.export(tmp_path / "c", labels="folder", where="path LIKE '%/train/%'"):
        assert row.exported in (None, row.path.replace("/data/", "/c/"))


def test_links_that_put_one_file_in_two_splits_are_a_leak(index, data, tmp_path):
    (data / "test/dog/linked.jpg").symlink_to(data / "train/dog/p3.jpg")
    index.update(data)
    leaks = {(Path(row.path).name, Path(row.other_path).name) for row in index.leaks()}
    assert ("linked.jpg", "p3.jpg") in leaks
    assert left_out(index.export(tmp_path / "out", without_leaks=True))["p3.jpg"] == "leak"
    assert (tmp_path / "out/test/dog/linked.jpg").is_file()


def test_a_folder_for_each_sample_stays_one_and_a_split_is_no_class(index, tmp_path):
    for seed, split in enumerate(["train", "test"]):
        save(texture(seed), tmp_path / f"data/{split}/0/images/scan.png")
        save(Image.new("L", (96, 96), seed), tmp_path / f"data/{split}/0/masks/{split}cell.png")
    index.update(tmp_path / "data")
    index.export(tmp_path / "a", split="train=100")
    assert set(files_in(tmp_path / "a/train")) == {
        *("0/images/scan.png", "0/masks/testcell.png"),
        *("0~1/images/scan.png", "0~1/masks/traincell.png"),
    }
    index.update(save(texture(2), tmp_path / "data/test/unknown.jpg"))
    index.export(tmp_path / "b", labels="folder")
    assert (tmp_path / "b/__no_label/test/unknown.jpg").exists()


def test_a_namesake_obeys_the_filter_and_a_spoilt_mask_is_said_to_travel(
    index, annotated, tmp_path
):
    save(texture(30), annotated / "images/val/1.png")
    (annotated / "masks/val/2.png").write_bytes(b"")
    index.update(annotated)
    rows = index.export(tmp_path / "out", where="path NOT LIKE '%images/val/1.png'")
    assert left_out(rows) == {"1.png": "filter"}
    assert_rows_tell_the_truth(rows)
    assert not (tmp_path / "out/images/val/1.png").exists()


def test_a_spoilt_image_takes_its_mask_with_it_but_no_other_picture(index, annotated, tmp_path):
    for side in ("left", "right"):
        save(texture(len(side) + 20), annotated / f"stereo/{side}/7.jpg")
    for name in ("images/val/1.jpg", "stereo/left/7.jpg"):
        (annotated / name).write_bytes(b"")
    index.update(annotated)
    gone = [row.path.split("/set/")[1] for row in index.export(tmp_path / "out") if row.reason]
    assert gone == ["images/val/1.jpg", "masks/val/1.png", "stereo/left/7.jpg"]


def test_every_split_has_a_folder_for_every_class(index, data, tmp_path, said):
    save(texture(20), data / "train/ant/p20.jpg")
    index.update(data)
    for _ in range(2):
        index.export(tmp_path / "out", labels="folder")
        for split in ("train", "test"):
            assert sorted(os.listdir(tmp_path / "out" / split)) == ["ant", "cat", "dog"]
    assert any("test/ant/" in line and "allow_empty" in line for line in said)
    index.export(tmp_path / "out", labels="folder", where="path NOT LIKE '%/ant/%'", overwrite=True)
    assert sorted(os.listdir(tmp_path / "out/test")) == ["cat", "dog"]
