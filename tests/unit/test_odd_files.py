"""Files that viewers show, in wrappings that Pillow alone refuses or misreads."""

import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from pictures import adobe_rgb_profile, as_adobe_rgb, difference, encoded, photo, stamped
from PIL import Image, ImageOps, PngImagePlugin, features
from tables import rows_of

from cbir_spark import explain
from cbir_spark.errors import BadImageError, NotAnImageError
from cbir_spark.imaging import avif
from cbir_spark.imaging.decode import decode

ODD = Path(__file__).parents[3] / "shared" / "data" / "odd"
COLOUR, GREY = photo("coffee"), ImageOps.autocontrast(photo("coffee").convert("L"))
RGB, LEVELS = np.asarray(COLOUR), np.asarray(GREY)


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def as_type(values, kind):
    white = 1 if np.dtype(kind).kind == "f" else min(np.iinfo(kind).max, 65535)
    return (values * (white / 255)).round(0 if white > 1 else 6).astype(kind)


LAYOUTS = {
    "strips": {},
    "big-endian, deflated": {"byteorder": ">", "compression": "zlib"},
    "big-endian BigTIFF": {"byteorder": ">", "bigtiff": True},
    "LZW with a predictor": {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
    "Zstandard tiles": {"compression": "zstd", "tile": (64, 48)},
}


@pytest.mark.parametrize("kind", ["u1", "u2", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tiff_is_its_picture_whatever_its_samples_and_layout(kind, layout):
    colour, grey, options = as_type(RGB, kind), as_type(LEVELS, kind), LAYOUTS[layout]
    bands = np.dstack([colour, grey, grey])
    forms = [
        (COLOUR, tiff(colour, photometric="rgb", **options)),
        (COLOUR, tiff(colour.transpose(2, 0, 1), photometric="rgb", planarconfig=2, **options)),
        (COLOUR, tiff(bands, photometric="minisblack", planarconfig=1, **options)),
        (GREY, tiff(grey, **options)),
        (GREY, tiff(as_type(255 - LEVELS, kind), photometric="miniswhite", **options)),
    ]
    assert [difference(encoded(image, "PNG"), data) < 0.6 for image, data in forms] == [True] * 5


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_a_deep_tiff_is_turned_upright(orientation):
    tag = [(274, "H", 1, orientation)]
    deep, plain = (
        tiff(as_type(RGB, kind), photometric="rgb", extratags=tag) for kind in ("u2", "u1")
    )
    assert (decode(deep).width, decode(deep).height) == (decode(plain).width, decode(plain).height)
    assert difference(deep, plain) < 5


def test_a_deep_tiff_keeps_its_alpha_inks_palette_and_profile():
    layers = COLOUR.convert("RGBA")
    layers.putalpha(Image.linear_gradient("L").resize(COLOUR.size))
    wide = np.asarray(Image.open(io.BytesIO(as_adobe_rgb(COLOUR))))
    indexed = COLOUR.quantize()
    colours = np.resize(indexed.getpalette(), (256, 3)).T.astype("u2") * 257
    grey_layers = layers.convert("LA")
    forms = [
        (layers, tiff(as_type(np.asarray(layers), "u2"), photometric="rgb", extrasamples=[2])),
        (
            layers,
            tiff(
                as_type(np.asarray(layers.convert("RGBa")), "f4"),
                photometric="rgb",
                extrasamples=[1],
            ),
        ),
        (
            grey_layers,
            tiff(
                np.asarray(grey_layers), photometric="minisblack", extrasamples=[2], planarconfig=1
            ),
        ),
        (COLOUR, tiff(as_type(np.asarray(COLOUR.convert("CMYK")), "u2"), photometric="separated")),
        (COLOUR, tiff(as_type(wide, "u2"), photometric="rgb", iccprofile=adobe_rgb_profile())),
        (indexed, tiff(np.asarray(indexed), colormap=colours, compression="zstd")),
        (indexed, tiff(np.asarray(indexed), colormap=colours >> 8)),
    ]
    assert [difference(encoded(image, "PNG"), data) < 2.5 for image, data in forms] == [True] * 7


def test_the_picture_is_taken_and_not_the_preview_before_it():
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(RGB[::8, ::8], photometric="rgb", subfiletype=1)
        writer.write(RGB, photometric="rgb")
    assert decode(buffer.getvalue()).width == COLOUR.width


def with_gaps(values, gap):
    values = values.copy()
    values[:6, :40] = gap
    return values


WIDE = LEVELS.astype(int)
NARROW = {
    "8 bits in 16": WIDE.astype("u2"),
    "10 bits in 16": (WIDE * 4).astype("u2"),
    "14 bits in 16": (WIDE * 64).astype("u2"),
    "heat": (WIDE * 3 + 29000).astype("u2"),
    "heat with gaps": with_gaps((WIDE * 3 + 29000).astype("u2"), 0),
    "height with gaps": with_gaps((WIDE + 2000).astype("i2"), -32768),
    "heat with full gaps": with_gaps((WIDE * 3 + 29000).astype("u2"), 65535),
    "10 bits with a glint": with_gaps((WIDE * 4).astype("u2"), 60000),
    "a lamp": with_gaps((WIDE / 255).astype("f4"), 60),
    "signed": (WIDE * 257 - 32768).astype("i2"),
    "far below zero": (WIDE - 20000).astype("f4"),
    "kelvin": with_gaps((WIDE / 20 + 280).astype("f4"), np.nan),
    "faint": (WIDE * 1e-9).astype("f4"),
    "around zero": (WIDE / 127.5 - 1).astype("f4"),
}


@pytest.mark.parametrize("kind", NARROW)
def test_a_narrow_range_of_a_wide_type_keeps_its_content(kind):
    values = NARROW[kind]
    files = [tiff(values), tiff(np.dstack([values] * 3), photometric="rgb")]
    if values.dtype == np.uint16:
        colour = np.dstack([values] * 3)
        files += [
            imagecodecs.png_encode(values),
            b"P6 400 267 65535\n" + colour.astype(">u2").tobytes(),
        ]
        files += [imagecodecs.png_encode(colour), imagecodecs.jpeg2k_encode(colour, level=0)]
    assert max(difference(encoded(GREY, "PNG"), bytes(data)) for data in files) < 3


@pytest.mark.parametrize("fourth", [np.full_like(WIDE, 4080), WIDE * 11], ids=["alpha", "infrared"])
def test_a_fourth_band_of_12_bits_does_not_fade_the_picture(fourth):
    bands = np.dstack([RGB.astype(int) * 16, fourth]).astype("u2")
    for data in (
        tiff(bands, photometric="rgb", extrasamples=[2]),
        bytes(imagecodecs.png_encode(bands)),
    ):
        assert difference(encoded(COLOUR, "PNG"), data) < 1


def test_an_unusual_tiff_that_is_cut_short_fails():
    data = tiff(RGB, photometric="rgb", compression="jpeg", bigtiff=True, byteorder=">")
    with pytest.raises(BadImageError, match="cut short"):
        decode(data[: len(data) // 2])


JPEGS = {
    "baseline": {},
    "progressive": {"progressive": True},
    "with restarts": {"restart_marker_rows": 1},
    "full chroma": {"subsampling": 0, "optimize": True},
}
TRAILER = b"\0\0\xe1\x08Motion_Panorama\xff\x13" + np.random.default_rng(0).bytes(3000) + b"SEFT"


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_that_lacks_only_its_end_marker_is_whole(kind):
    data = encoded(COLOUR, **JPEGS[kind])
    for ending in (b"", b"\xff", bytes(500), TRAILER):
        assert difference(data, data[:-2] + ending) == 0


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_that_lacks_picture_data_still_fails(kind):
    data = encoded(COLOUR, **JPEGS[kind])
    at_markers = [data.rfind(marker) for marker in (b"\xff\xda", b"\xff\xd3") if marker in data]
    for end in (len(data) // 2, len(data) * 9 // 10, len(data) - 300, *at_markers):
        for ending in (b"", bytes(len(data)), TRAILER):
            with pytest.raises(BadImageError, match=r"cut short|damaged") as raised:
                decode(data[:end] + ending)
            assert not isinstance(raised.value, NotAnImageError)


def with_chunk(png, name, content, spoilt=False):
    checksum = (zlib.crc32(name + content) ^ spoilt).to_bytes(4)
    return png[:33] + len(content).to_bytes(4) + name + content + checksum + png[33:]


@pytest.mark.parametrize("name", [b"iCCP", b"tEXt", b"pHYs", b"gAMA", b"prVt"])
def test_a_spoilt_side_chunk_costs_nothing(name):
    png = encoded(COLOUR, "PNG")
    assert difference(png, with_chunk(png, name, b"abc\0\0defg", spoilt=True)) == 0


def test_a_large_profile_is_applied():
    wide = encoded(Image.open(io.BytesIO(as_adobe_rgb(COLOUR))), "PNG", icc_profile=None)
    packed = zlib.compress(adobe_rgb_profile() + bytes(1_300_000))
    assert difference(encoded(COLOUR, "PNG"), wide) > 4
    assert difference(encoded(COLOUR, "PNG"), with_chunk(wide, b"iCCP", b"wide\0\0" + packed)) < 3


@pytest.mark.parametrize("padding", [3000, 2_000_000])
@pytest.mark.parametrize("packed", [False, True])
def test_an_orientation_in_long_xmp_is_applied(padding, packed):
    chunks = PngImagePlugin.PngInfo()
    xmp = '<rdf:Description tiff:Orientation="6"/>' + " " * padding
    chunks.add_itxt("XML:com.adobe.xmp", xmp, zip=packed)
    stored = encoded(COLOUR.transpose(Image.Transpose.ROTATE_90), "PNG", pnginfo=chunks)
    assert difference(encoded(COLOUR, "PNG"), stored) < 5


UNSUPPORTED = {
    r"RAW \(DNG": tiff(RGB, photometric="rgb", extratags=[(50706, "B", 4, (1, 4, 0, 0))]),
    r"RAW \(TIFF": tiff(LEVELS, photometric="cfa"),
    r"RAW \(CR2": b"II*\0\x10\0\0\0CR\2\0",
    "CgBI": b"\x89PNG\r\n\x1a\n\0\0\0\4CgBI" + encoded(COLOUR, "PNG")[8:],
    "JPEG XL": bytes(imagecodecs.jpegxl_encode(RGB)),
    "PSD": b"8BPS\0\1" + bytes(40),
    "TGA": encoded(COLOUR, "TGA"),
    "12 bits": bytes(imagecodecs.jpeg8_encode(LEVELS.astype("u2") * 16, bitspersample=12)),
    "CIELAB": tiff(as_type(RGB, "u2"), photometric="cielab"),
    "type of sample": tiff(LEVELS.astype(np.complex64)),
}


@pytest.mark.parametrize("words", UNSUPPORTED)
@pytest.mark.parametrize("name", ["a", "a.png"])
def test_what_is_not_read_is_skipped_by_its_formats_name(words, name):
    with pytest.raises(NotAnImageError, match=words):
        decode(UNSUPPORTED[words], name)


def test_a_white_logo_has_content_and_differs_from_another(tmp_path):
    for word in ("Post", "Files"):
        logo = stamped(Image.new("RGBA", (400, 120)), word, (120, 10), 90)
        logo.save(tmp_path / f"{word}.png")
        stamped(logo, "o", (10, -30), 150, "tomato").save(tmp_path / f"{word}-marked.png")
    tile = Image.new("RGBA", (300, 300), "white")
    tile.putalpha(stamped(Image.new("L", tile.size, 255), "f", (120, 70), 120, 0))
    assert np.ptp(np.asarray(decode(encoded(tile, "PNG")).pixels)) > 100
    assert not any(rows_of(tmp_path)["little_content"].to_pylist())
    for kind in ("", "-marked"):
        found = explain(tmp_path / f"Post{kind}.png", tmp_path / f"Files{kind}.png")
        assert (found.copy, found.distance > 0.1) == (None, True)


@pytest.mark.skipif(not ODD.is_dir(), reason="the sample files are not here")
def test_each_sample_is_an_upright_copy_or_is_skipped_by_name():
    skipped = {}
    for row in rows_of(ODD).to_pylist():
        file = Path(row["path"])
        if row["status"] == "skipped":
            skipped[file.name] = row["reason"].split(" is not")[0]
            continue
        references = ((ODD / name).read_bytes() for name in ("reference.png", "reference_grey.png"))
        assert min(difference(one, file.read_bytes()) for one in references) < 4, file.name
    assert skipped == {
        "apple_cgbi.png": "Apple's CgBI variant of PNG",
        "picture.jxl": "JPEG XL",
        "picture.psd": "Photoshop's PSD",
        "picture.tga": "TGA",
        "raw_preview_first.dcr": "camera RAW (DCR)",
    }


@pytest.mark.skipif(not features.check("avif"), reason="this Pillow has no AVIF")
@pytest.mark.parametrize("orientation", [1, 6])
def test_an_avifs_crop_box_is_applied(orientation):
    whole, exif = photo().resize((320, 200)), Image.Exif()
    exif[0x0112], box = orientation, (160, 1, 100, 1, -70, 1, 30, 1)
    # The box takes the place of a colour profile's, which has as many bytes.
    data = encoded(whole, "AVIF", quality=95, exif=exif.tobytes(), icc_profile=b"x" * 28)

    data = data.replace(b"colrprof" + b"x" * 28, b"clap" + struct.pack(">4IiIiI", *box))
    start, listed = data.index(b"ipco") + 4, data.index(b"ipma") + 15
    number = 1 + [name for name, _ in avif._boxes(memoryview(data)[start:])].index(b"clap")
    # It must be marked as essential.
    data = data[:listed] + data[listed:].replace(bytes([number]), bytes([128 + number]), 1)
    found = decode(data)
    wanted = decode(encoded(whole.crop((10, 80, 170, 180)), "PNG", exif=exif.tobytes()))
    assert (found.format, found.width, found.height) == ("AVIF", wanted.width, wanted.height)
    assert abs(found.array.astype(int) - wanted.array).mean() < 4
