"""Archives and data sets as they are really shipped: no picture is lost, whatever their shape."""

import base64
import bz2
import gzip
import io
import struct
import tarfile
import zlib
from collections import Counter
from itertools import count
from random import Random

import inflate64
import pyarrow as pa
import pytest
from archives import contents, entries, fetched, images, write, write_table
from pictures import blobs, encoded

from cbir_spark import unpacking
from cbir_spark.errors import Cause, OverLimitError
from cbir_spark.files import listing
from cbir_spark.files.archives import members, opened, parquet_pages, reader, scratch, table_reader
from cbir_spark.files.archives.reader import ArchiveError
from cbir_spark.files.archives.snappy import snappy
from cbir_spark.files.filesystems import Storage

ONE, TWO, THREE = images(range(3)).values()


def pictures_in(archive):
    return {name: data for name, data in contents(archive).items() if isinstance(data, bytes)}


def is_whole(archive):
    return members.contents_of(listing.describe(str(archive), Storage()), Storage()).is_whole


def raw_zip(path, name, data, method=0, packed=None, extra=b"", size=None):
    """A zip of one member, as zipfile would not write it."""
    packed = data if packed is None else packed
    sizes = zlib.crc32(data), len(packed), size or len(data), len(name), len(extra)
    shared = struct.pack("<5H3I2H", 20, 0, method, 0, 33, *sizes)
    body = b"PK\3\4" + shared + name + extra + packed
    directory = b"PK\1\2\x14\0" + shared + bytes(14) + name + extra
    end = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 1, 1, len(directory), len(body), 0)
    path.write_bytes(body + directory + end)
    return path


class Shapes:
    """Seeded containers of any kind and nesting. `put` lists the pictures that went in."""

    def __init__(self, seed, folder):
        self.rng, self.folder, self.numbers, self.put = Random(seed), folder, count(), []

    def picture(self):
        # What follows a JPEG's end makes it another file, of over or under a token's size.
        tail = f"{next(self.numbers)}".encode()
        small = encoded(blobs(1).resize((8, 8)), "PNG")
        self.put.append(self.rng.choice([ONE, small]) + tail)
        return self.put[-1]

    def column(self, depth):
        """A type, and what makes a value of it."""
        rng = self.rng
        shape = rng.choice(
            ["bytes", "base64", "named", "u8", *["list", "struct", "map"] * (depth > 0)]
        )
        if shape == "bytes":
            kind, make = rng.choice([pa.binary(), pa.large_binary()]), self.picture
        elif shape == "u8":
            kind = rng.choice([pa.list_, pa.large_list])(pa.uint8())
            make = lambda: list(self.picture())  # noqa: E731
        elif shape == "base64":
            start, encode = rng.choice(["", "data:image/png;base64,"]), rng.choice(BASE64)
            kind, make = pa.string(), lambda: start + encode(self.picture()).decode()
        elif shape == "named":
            kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
            make = lambda: {"bytes": self.picture(), "path": self.name()}  # noqa: E731
        else:
            inner, value = self.column(depth - 1)
            kind, make = {
                "list": (pa.list_(inner), lambda: [value() for _ in range(rng.randrange(3))]),
                "map": (pa.map_(pa.string(), inner), lambda: [("k", value()), ("l", value())]),
                "struct": (
                    pa.struct({"n": pa.int8(), "a.b": inner, "note": pa.string()}),
                    lambda: {"n": 1, "a.b": value(), "note": "a caption " * 9},
                ),
            }[shape]
        return kind, lambda: None if rng.random() < 0.15 else make()

    def name(self):
        return self.rng.choice(["", "./", "/", "x/", "x//"]) + self.rng.choice("abé") + ".jpg"

    def container(self, depth):
        rng = self.rng
        ending = rng.choice(
            ["tar", "tar.gz", "tar.xz", "zip", "zip", "parquet", "arrow", "feather"]
        )
        path = self.folder / f"{next(self.numbers)}.{ending}"
        if ending in ("parquet", "arrow", "feather"):
            rows, columns = (
                rng.randrange(1, 6),
                [self.column(3) for _ in range(rng.randrange(1, 4))],
            )
            arrays = [pa.array([make() for _ in range(rows)], kind) for kind, make in columns]
            options = {"compression": rng.choice([None, "zstd", "lz4"])}
            if ending == "parquet":
                options["compression"] = rng.choice(["none", "snappy", "gzip", "zstd", "lz4"])
                options["use_dictionary"] = options["write_page_checksum"] = rng.random() < 0.5
                options["data_page_version"] = rng.choice(["1.0", "2.0"])
            table = pa.table(arrays, [f"c{number}" for number in range(len(arrays))])
            return write_table(path, table, row_group_size=rng.randrange(1, 5), **options)
        files = [(self.name(), self.picture()) for _ in range(rng.randrange(1, 4))]
        for _ in range(rng.randrange(3) * (depth > 1)):
            inner = self.container(depth - 1)
            files.append((f"inner{''.join(inner.suffixes)}", inner.read_bytes()))
        rng.shuffle(files)
        options = {"compression": rng.choice([0, 8, 12, 14])} if ending == "zip" else {}
        cut = rng.randrange(len(files))  # Two archives, which `cat` joins.
        halves = (Pairs(half) for half in (files[:cut], files[cut:]) if half)
        path.write_bytes(b"".join([write(path, half, **options).read_bytes() for half in halves]))
        return path


BASE64 = base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes


class Pairs(list):
    """Files whose names may repeat."""

    def items(self):
        return self


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("seed", range(12))
def test_every_picture_in_a_container_of_any_shape_is_found_exactly_once(
    seed, tmp_path, monkeypatch
):
    if seed % 2:
        monkeypatch.setattr(parquet_pages, "_HELD_WHOLE", 0)  # Every page is streamed.
    for turn in range(12):
        shapes = Shapes(100 * seed + turn, tmp_path / str(turn))
        shapes.folder.mkdir()
        archive = shapes.container(depth=3)
        assert Counter(pictures_in(archive).values()) == Counter(shapes.put)
        file = listing.describe(str(archive), Storage())
        jobs = [members.Member(name, 0, file, one) for name, one in entries(archive).items()]
        in_order = {one.path: one.content for one in members.fetch(jobs, Storage())}
        assert pictures_in(archive).items() <= in_order.items()


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_a_cell_is_named_by_its_fields_and_its_positions(name, tmp_path):
    columns = {
        "frames": [[ONE, TWO], None, [THREE]],
        "item": [{"photo": {"bytes": ONE, "path": one}} for one in ("a.jpg", "./a.jpg", "b.jpg")],
        "text": ["https://example.org/" + "a" * 80, base64.b64encode(TWO).decode(), None],
        "tags": pa.array(["x", "y", "x"]).dictionary_encode(),
        "signed": pa.array([memoryview(TWO).cast("b").tolist(), [], None], pa.list_(pa.int8())),
        "pixels": pa.array([[7] * 300] * 3, pa.list_(pa.uint8(), 300)),
        "repeated": pa.array([THREE, None, THREE]).dictionary_encode(),
    }
    found = pictures_in(write_table(tmp_path / name, pa.table(columns)))
    assert found.pop("text/0").startswith(b"https")
    assert found == {
        "frames/0/0": ONE,
        "frames/0/1": TWO,
        "frames/2/0": THREE,
        "text/1": TWO,
        "signed/0": TWO,
        **dict.fromkeys(["item/photo/a~1.jpg", "item/photo/a.jpg", "item/photo/b.jpg"], ONE),
        "repeated/0": THREE,
        "repeated/2": THREE,
    }


def test_images_after_many_other_values_are_found_and_a_chance_signature_is_not(tmp_path):
    notes = [b"a note " * 20] * 1500
    columns = {"content": [*notes, ONE, TWO], "vector": [*notes, notes[0], ONE[:4] + notes[0]]}
    archive = write_table(tmp_path / "a.parquet", pa.table(columns), row_group_size=500)
    assert {name.partition("/")[0] for name in entries(archive)} == {"content"}


def test_what_follows_a_tars_end(tmp_path):
    archive, files = tmp_path / "a.tar", images(range(3))
    whole = write(archive, files).read_bytes()
    last = entries(archive)["set/2.jpg"]
    end = last.place[0] + last.size + -last.size % 512
    for content, is_complete in (
        (whole + b"\n-----SIGNATURE-----\n", True),
        (gzip.compress(whole) + b"\n", True),
        (whole[:end], False),
        (whole[: end + 512], False),
    ):
        archive.write_bytes(content)
        assert (contents(archive), is_whole(archive)) == (files, is_complete)
    start = last.place[0] - 512
    archive.write_bytes(whole[:start] + bytes(1024) + whole[start + 1024 :])
    with pytest.raises(ArchiveError):
        entries(archive)


def test_a_damaged_or_too_deep_inner_archive_is_named(tmp_path):
    inner = write(tmp_path / "a.zip", {"a.jpg": ONE}).read_bytes()
    outer = write(tmp_path / "b.tar", {"bad.zip": inner[:-30], "good.zip": inner})
    found = contents(outer)
    assert found.pop("good.zip/a.jpg") == ONE
    causes = {name: error.cause for name, error in found.items()}
    assert causes == {"bad.zip": Cause.BAD_ARCHIVE, "good.zip": Cause.ARCHIVE_OPENED}
    listed = members.contents_of(listing.describe(str(outer), Storage()), Storage())
    assert (listed.unfinished, listed.is_whole) == (("bad.zip/",), True)
    for _ in range(opened.DEEPEST):
        inner = write(tmp_path / "a.zip", {"a.zip": inner}).read_bytes()
    assert "only 4 deep" in str(contents(tmp_path / "a.zip")["/".join(["a.zip"] * 4)])


def test_deflate64_and_zstd_are_read(tmp_path):
    data, packer = ONE + Random(0).randbytes(50_000) * 3, inflate64.Deflater()
    methods = {9: packer.deflate(data) + packer.flush(), 93: pa.compress(data, "zstd", True)}
    for method, packed in methods.items():
        archive = raw_zip(tmp_path / f"{method}.zip", b"a.jpg", data, method, packed)
        assert contents(archive) == {"a.jpg": data}


def test_a_zips_names_in_other_encodings(tmp_path):
    def name_of(raw, field=None, of=None):
        value = b"\1" + struct.pack("<I", zlib.crc32(of or raw)) + (field or "").encode()
        extra = struct.pack("<HH", 0x7075, len(value)) + value if field else b""
        (name,) = entries(raw_zip(tmp_path / "a.zip", raw, ONE, extra=extra))
        return name

    assert name_of("кот/я.jpg".encode("cp866"), "кот/я.jpg") == "кот/я.jpg"
    assert name_of(b"renamed.jpg", "old.jpg", of=b"old.jpg") == "renamed.jpg"
    for name, folders in {"表示/ソ.jpg": 1, "表.jpg": 0, "能\\十.jpg": 1}.items():
        found = name_of(name.encode("shift_jis"))
        assert (found.count("/"), found.count("\\")) == (folders, 0)


def test_no_codec_unpacks_more_than_is_read(tmp_path, monkeypatch):
    given = Counter()

    def counted(codec):
        def pieces(file):
            for piece in codec(file):
                given[codec] += len(piece)
                yield piece

        return pieces

    data = ONE + bytes(2**23)
    packed = {
        unpacking.gzip: gzip.compress(data, 1),
        unpacking.bzip2: bz2.compress(data, 1),
        unpacking.zstd: pa.compress(data, "zstd", True),
        snappy: pa.compress(data, "snappy", True),
    }
    for codec, content in packed.items():
        stream = unpacking.unpacked(io.BytesIO(content), counted(codec), 2**22)
        assert (stream.read(len(ONE)), given[codec] < 2**21) == (ONE, True)
        with pytest.raises(OverLimitError):
            stream.read()

    stated = raw_zip(tmp_path / "a.zip", b"a.jpg", data, 12, packed[unpacking.bzip2], size=3 << 29)
    assert "over the limit" in str(contents(stated)["a.jpg"])
    lying = raw_zip(tmp_path / "b.zip", b"a.jpg", data, 12, packed[unpacking.bzip2], size=100)
    assert contents(lying)["a.jpg"].cause == Cause.BAD_ARCHIVE


def test_the_limits_hold_through_inner_archives_and_for_a_tables_batches(tmp_path, monkeypatch):
    inner = write(tmp_path / "a.zip", {"a.jpg": bytes(2**19)}).read_bytes()
    outer = write(tmp_path / "b.zip", {f"{number}.zip": inner for number in range(3)})
    batch = write(tmp_path / "a.arrow", {"a.jpg": ONE + bytes(2**21)}, compression="zstd")
    with monkeypatch.context() as patch:
        patch.setattr(reader, "BYTES_ALWAYS_ALLOWED", 2**20)
        for archive in (outer, batch):
            with pytest.raises(ArchiveError, match="100 times"):
                entries(archive)
    monkeypatch.setattr("cbir_spark.files.archives.arrow_reader.LARGEST_BATCH", 2**20)
    with pytest.raises(ArchiveError, match="a batch of the table is over the limit"):
        entries(batch)
    monkeypatch.setattr(reader, "MOST_MEMBERS", 2)
    for archive in (outer, write(tmp_path / "a.parquet", images(range(3)))):
        with pytest.raises(ArchiveError, match="2 members"):
            entries(archive)


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_arrow_never_holds_a_large_page(use_dictionary, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_pages, "_HELD_WHOLE", 2**20)
    files = {f"{number}.jpg": ONE + Random(number).randbytes(2**18) for number in range(40)}
    options = {"row_group_size": 40, "use_dictionary": use_dictionary}
    archive = write(tmp_path / "a.parquet", files, **options)
    largest, leaves = [], table_reader._leaves
    spy = lambda array, *rest: largest.append(array.nbytes) or leaves(array, *rest)  # noqa: E731
    monkeypatch.setattr(table_reader, "_leaves", spy)
    assert contents(archive) == {f"image/{name}": data for name, data in files.items()}
    assert max(largest) < 2**16


def test_a_column_in_an_encoding_with_no_tokens_is_read_by_arrow(tmp_path):
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    archive = write_table(
        tmp_path / "a.parquet", pa.table({"jpg": [ONE, TWO, THREE] * 2}), **options
    )
    paths = [f"{archive}/jpg/{row}" for row in (4, 0, 2, 1)]
    assert [fetched([path])[0].content for path in paths] == [TWO, ONE, THREE, TWO]


@pytest.mark.parametrize("room", [2**30, 0])
def test_reading_a_compressed_tar_in_any_order_unpacks_it_once(room, tmp_path, monkeypatch):
    files, starts = images(range(30)), []
    archive = write(tmp_path / "a.tar.gz", files, format=tarfile.GNU_FORMAT)

    def codec(file):
        starts.append(1)
        yield from unpacking.gzip(file)

    monkeypatch.setattr(unpacking, "codec_of", lambda head: codec)
    monkeypatch.setattr(scratch, "_room", lambda: room)
    for name in Random(0).sample(sorted(files), len(files)):
        assert fetched([f"{archive}/{name}"])[0].content == files[name]
    assert len(starts) == 1 or not room


def test_a_cut_zip_of_zips_is_not_taken_for_its_inner_ones(tmp_path):
    inner = {
        f"{name}.zip": write(tmp_path / "in.zip", {"a.jpg": ONE}).read_bytes() for name in "abc"
    }
    whole = write(tmp_path / "a.zip", inner, compression=0).read_bytes()
    for lost in (100, 1500):
        (tmp_path / "a.zip").write_bytes(whole[:-lost])
        with pytest.raises(ArchiveError):
            entries(tmp_path / "a.zip")
    (tmp_path / "a.zip").write_bytes(b"MZ a program that unpacks it" + whole)
    assert len(pictures_in(tmp_path / "a.zip")) == 3


def test_a_cell_never_takes_another_rows_name(tmp_path):
    table = pa.table({"path": ["a.pdf", "b.pdf", "c.pdf"], "pages": [[], [ONE, TWO], [THREE]]})
    found = contents(write_table(tmp_path / "a.parquet", table))
    assert found == {"pages/1/0": ONE, "pages/1/1": TWO, "pages/2/0": THREE}


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 19, reason="this Arrow cannot cast views")
def test_an_arrow_file_as_other_libraries_write_it(tmp_path):
    kinds = pa.DictionaryArray.from_arrays([0, 0], pa.array(["cat"], pa.string_view()))
    table = pa.table({"image": pa.array([ONE, TWO], pa.binary_view()), "kind": kinds})
    archive = write_table(tmp_path / "a.feather", table)
    # They do not all start with a stream, so only the footer counts.
    archive.write_bytes(archive.read_bytes().replace(b"\xff" * 4, bytes(4), 1))
    assert contents(archive) == {"image/0": ONE, "image/1": TWO}
