import gzip
import io
import os
import subprocess
import sys
import tarfile
import zipfile
from contextlib import suppress
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from archives import contents, entries, fetched, images, member, write
from pictures import encoded, photo
from PIL import Image
from tables import rows_of_files, write_index

from cbir_spark import CbirError, Searcher
from cbir_spark.errors import BadImageError
from cbir_spark.files import fetching, listing, reading
from cbir_spark.files.archives import members, reader
from cbir_spark.files.archives.reader import ArchiveError
from cbir_spark.files.filesystems import Storage

KINDS = ["a.tar", "a.TAR", "a.tar.gz", "a.tgz", "a.tar.bz2", "a.tar.xz", "a.zip", "a.parquet"]
KINDS += ["a.tar.zst", "a.arrow", "a.feather"]


@pytest.mark.parametrize("name", KINDS)
def test_each_member_is_read_by_its_path_in_any_order(name, tmp_path):
    files = images(range(8)) | {f"é 猫/{'long' * 40}%20#?.jpg": encoded(photo())}
    archive = write(tmp_path / "spark.parquet" / name, files)
    wanted = {member(archive, one): data for one, data in files.items()}
    assert {file.path: file.content for file in fetched(wanted)} == wanted
    for path in Random(0).sample(sorted(wanted), len(wanted)):
        assert fetched([path])[0].content == wanted[path]
    assert isinstance(fetched([member(archive, "none.jpg")])[0].content, FileNotFoundError)
    assert os.listdir(archive.parent) == [name]


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_no_name_leads_out_of_its_archive(name, tmp_path):
    files = {"./a.jpg": b"1", "/etc//b.jpg": b"2", "../c.jpg": b"3", "a.jpg": b"4"}
    found = contents(write(tmp_path / name, files))
    assert found == {"a~1.jpg": b"1", "a.jpg": b"4", "etc/b.jpg": b"2", "%2E%2E/c.jpg": b"3"}


def test_a_zip_from_windows_or_macos_has_the_same_names(tmp_path):
    archive = write(tmp_path / "a.zip", {"set\\XX.jpg": b"1", "folder/": b""})
    archive.write_bytes(archive.read_bytes().replace(b"XX", "é".encode()))
    assert contents(archive) == {"set/é.jpg": b"1"}


def test_a_parquet_row_with_no_name_of_its_own_goes_by_its_number(tmp_path):
    one, two = images(range(2)).values()
    columns = {
        "jpg": pa.array([None, one, two], pa.large_binary()),
        "hash": [b"\x01\x02"] * 3,
        "mask": [{"bytes": two, "path": "m"}, None, {"bytes": None, "path": "m"}],
        "path": ["https://host/a?sig=secret", "b", "c"],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    found = contents(tmp_path / "a.parquet")
    assert {name: data for name, data in found.items() if isinstance(data, bytes)} == {
        "jpg/1": one,
        "jpg/2": two,
        "mask/0": two,
    }
    assert str(found["jpg/0"]) == str(found["mask/1"]) == "the row holds no bytes"
    pq.write_table(pa.table({"path": ["x/a.jpg"], "content": [one]}), tmp_path / "b.parquet")
    assert contents(tmp_path / "b.parquet") == {"content/x/a.jpg": one}


@pytest.mark.parametrize(
    "name", ["a.tar", "a.tar.gz", "a.tar.zst", "a.zip", "a.parquet", "a.arrow"]
)
def test_an_archive_that_is_cut_anywhere_is_never_taken_for_whole(name, tmp_path):
    archive = write(tmp_path / name, images(range(4)))
    whole = archive.read_bytes()
    end = len(whole.rstrip(b"\0"))
    for length in {*range(0, end, 512), *Random(0).sample(range(end), 20), end - 1}:
        archive.write_bytes(whole[:length])
        with suppress(ArchiveError):
            file = listing.describe(str(archive), Storage())
            assert not members.contents_of(file, Storage()).is_whole
            assert name in ("a.tar", "a.arrow")  # Between two members or batches.
            assert set(contents(archive).values()) <= set(images(range(4)).values())


@pytest.mark.parametrize("filler", [b"\0", b"x"])
def test_a_spoilt_header_is_not_the_end_of_a_tar(filler, tmp_path):
    archive = write(tmp_path / "a.tar", images(range(4)))
    start = entries(archive)["set/2.jpg"].place[0] - 512
    whole = archive.read_bytes()
    archive.write_bytes(whole[:start] + filler * 512 + whole[start + 512 :])
    with pytest.raises(ArchiveError):
        entries(archive)


def test_a_spoilt_member_is_a_failed_read_and_the_others_are_read(tmp_path):
    files = images(range(3))
    archive = write(tmp_path / "a.zip", files, compression=zipfile.ZIP_STORED)
    archive.write_bytes(archive.read_bytes().replace(files["set/1.jpg"][-60:], b"x" * 60))
    found = contents(archive)
    assert reading.refusal(found.pop("set/1.jpg")) == "the archive is damaged or cut short"
    assert found.items() < files.items()


def test_an_archive_that_changes_after_its_listing_is_not_read_at_the_old_places(tmp_path):
    archive = write(tmp_path / "a.tar", images(range(3)))
    listed = listing.describe(str(archive), Storage())
    job = members.Member("a", 0, listed, entries(archive)["set/1.jpg"])
    write(archive, images(range(5, 30)))
    (file,) = fetching.fetch([job], Storage())
    assert "changed while" in reading.refusal(file.content)


def test_what_is_past_a_limit_is_refused_unread(tmp_path, monkeypatch):
    header = tarfile.TarInfo("huge.jpg")
    header.size = 5 * 2**30  # Not there, so unpacking it would show damage instead.
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(header.tobuf() + bytes(2**20)))
    with pytest.raises(ArchiveError, match="100 times"):
        entries(tmp_path / "a.tar.gz")

    large = {"large.jpg": encoded(photo()) + bytes(3 * 2**20)}
    monkeypatch.setattr("cbir_spark.imaging.formats.MAX_FILE_BYTES", 2**21)
    for name in ("a.tar", "a.zip", "a.parquet"):
        (refused,) = contents(write(tmp_path / name, large)).values()
        assert isinstance(refused, BadImageError)
        assert "over the limit" in str(refused)
    monkeypatch.undo()
    monkeypatch.setattr(reader, "BYTES_ALWAYS_ALLOWED", 2**20)
    for name, options in (("b.zip", {}), ("b.parquet", {"compression": "zstd"})):
        with pytest.raises(ArchiveError, match="100 times"):
            entries(write(tmp_path / name, {"a.jpg": bytes(2**22)}, **options))


@pytest.fixture
def shipped(tmp_path):
    """A photo as a file, and with a lesser copy in archives."""
    original = encoded(photo(), quality=95)
    lesser = encoded(Image.open(io.BytesIO(original)), quality=60)
    (tmp_path / "a long name for a file.jpg").write_bytes(original)
    archives = [
        write(tmp_path / "a.tar", {"a.jpg": original} | images(range(3))),
        write(tmp_path / "b.parquet", {"b.jpg": lesser}),
    ]
    paths = [f"{archive}/{name}" for archive in archives for name in entries(archive)]
    rows = rows_of_files(fetched([tmp_path / "a long name for a file.jpg", *paths]))
    return Searcher(write_index(tmp_path / "index", rows))


def test_the_proof_opens_members_and_keeps_a_real_file_before_one(shipped, tmp_path):
    def verdicts():
        return {
            os.path.basename(row.path): (row.keep, row.relation) for row in shipped.duplicates()
        }

    assert verdicts() == {
        "a long name for a file.jpg": (True, None),
        "a.jpg": (False, "identical"),
        "b.jpg": (False, "resaved"),
    }
    (tmp_path / "a long name for a file.jpg").unlink()
    write(tmp_path / "a.tar", images(range(3)))
    assert verdicts()["b.jpg"][0]


def test_a_member_or_a_whole_archive_is_a_query(shipped, tmp_path):
    path = str(tmp_path / "a.tar/set/1.jpg")
    assert [(hit.query, hit.path) for hit in shipped.search(path, top=1)] == [(path, path)]
    assert [len(shipped.search(tmp_path / name, top=1)) for name in ("a.tar", "a.tar/set")] == [
        4,
        3,
    ]
    copies = shipped.search(tmp_path / "b.parquet/image/b.jpg", copies=True)
    assert "query is saved again from it" in {hit.differences for hit in copies}
    with pytest.raises(CbirError, match="does not exist"):
        shipped.search(tmp_path / "a.tar/none.jpg")


def test_a_link_gives_its_name_to_an_archive(shipped, tmp_path):
    (tmp_path / "a.tar").rename(tmp_path / "blob")
    (tmp_path / "a.tar").symlink_to("blob")
    assert len(shipped.search(tmp_path / "a.tar", top=1)) == 4
    assert len(shipped.search(tmp_path / "a.tar/set/1.jpg", top=1)) == 1


@pytest.mark.parametrize("format", ["gnu", "pax", "ustar", "v7"])
def test_a_tar_from_the_tar_command_is_read_as_tarfile_reads_it(format, tmp_path):
    folder = tmp_path / "set"
    names = ["é.jpg", "empty", *["deep" * 22 + "/" + "long" * 20] * (format != "v7")]
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x" * 700 * (number - 1) ** 2)
    (folder / "link").symlink_to("far/" * (40 if format in ("gnu", "pax") else 1))
    os.link(folder / "empty", folder / "same")
    flags = [f"--format={format.replace('gnu', 'gnutar') if sys.platform == 'darwin' else format}"]
    subprocess.run(["tar", *flags, "-cf", "a.tar", "set"], cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "a.tar") as archive:
        theirs = {
            one.name: archive.extractfile(one).read()
            for one in archive
            if one.isreg() or one.islnk()
        }
    assert len(theirs) > len(names)
    found = contents(tmp_path / "a.tar")
    assert "link" in str(found.pop("set/link"))
    assert found == theirs
