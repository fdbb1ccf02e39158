"""The proof on two files, through `explain`."""

import io
import zlib

import cv2
import numpy as np
import pictures
import pytest
import tifffile
from pictures import decoded, encoded, photo, stamped
from PIL import ExifTags, Image, ImageCms, ImageFilter, ImageOps, PngImagePlugin
from scipy import ndimage

from cbir_spark import explain
from cbir_spark.copies.proof import relation
from cbir_spark.copies.proof.relation import prove
from cbir_spark.imaging import image_file
from cbir_spark.imaging.image_file import ImageFile

NAMES = ["coffee", "cat", "motorcycle"]


def original(name="coffee", **options):
    return encoded(photo(name), **{"quality": 85} | options)


def spare(first, second):
    """Which of the two the files alone let go. It must not depend on their order."""
    proof, back = (
        prove(ImageFile(first), ImageFile(second)),
        prove(ImageFile(second), ImageFile(first)),
    )
    assert back == proof.reversed()
    return "A" * back.first_replaces_second + "B" * proof.first_replaces_second


def shifted(image, levels):
    return Image.fromarray((np.asarray(image) + np.rint(levels)).clip(0, 255).astype(np.uint8))


LESSER = {
    "quality 40": lambda image: encoded(image, quality=40),
    "the same quality": lambda image: encoded(image, quality=85),
    "quality 98": lambda image: encoded(image, quality=98),
    "progressive, with full chroma": lambda image: encoded(image, progressive=True, subsampling=0),
    "WebP": lambda image: encoded(image, "WEBP", quality=62),
    "halved": lambda image: encoded(ImageOps.scale(image, 0.5)),
    "shrunk to a PNG": lambda image: encoded(
        ImageOps.scale(image, 0.7, Image.Resampling.LANCZOS), "PNG"
    ),
    "enlarged": lambda image: encoded(ImageOps.scale(image, 2)),
    "by another decoder": lambda image: encoded(
        shifted(image, np.random.default_rng(0).normal(0, 0.35, (image.height, image.width, 3))),
        quality=55,
    ),
    "by another resizer": lambda image: encoded(
        ImageOps.scale(image, 0.8).resize((200, round(image.height / 2)), Image.Resampling.BILINEAR)
    ),
}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", LESSER)
def test_a_plain_copy_can_go_and_its_original_cannot(name, kind):
    assert spare(original(name), LESSER[kind](decoded(original(name)))) == "B"


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF"])
def test_either_of_two_files_with_the_same_pixels_would_do(format):
    found = explain(original(), encoded(decoded(original()), format))
    assert (found.differences, found.redundant) == ("saved again", ("A", "B"))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_copy_is_proved_whichever_way_up_either_is_stored(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    turned = original(exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(turned)))
    assert spare(turned, encoded(upright, quality=60)) == "B"
    assert spare(turned, encoded(decoded(turned), quality=60, exif=exif)) == "B"
    assert spare(turned, encoded(decoded(turned), quality=60)) == ""


def test_one_place_counts_wherever_it_lies_in_a_large_picture():
    large = encoded(photo().resize((1300, 1100)).effect_spread(3))
    assert spare(large, encoded(decoded(large), quality=70)) == "B"
    for place in ((0, 0), (1020, 1019), (1292, 1088)):
        marked = stamped(decoded(large), "7", place, 11, "#00ff00")
        assert spare(large, encoded(marked, quality=70)) == ""


def form(digits):
    return stamped(pictures.page(0), f"Account 40{digits}22", (80, 40), 15, "black")


def with_patch(image, levels):
    image = image.copy()
    image.paste(shifted(image.crop((40, 40, 120, 90)), np.array(levels)), (40, 40))
    return image


def logo(word, ink="white"):
    return stamped(Image.new("RGBA", (300, 100)), word, (10, 10), 60, ink)


def mask(label):
    labels = np.zeros((100, 100), np.uint8)
    labels[:50], labels[60:, 60:] = 200, label
    return Image.fromarray(labels)


LOOKALIKES = {
    "a digit": lambda: (form("1"), form("7")),
    "a decimal point": lambda: (form("1 5"), stamped(form("1 5"), ".", (171, 40), 15, "black")),
    "a digit, at half the size": lambda: (form("8"), ImageOps.scale(form("3"), 0.5)),
    "a digit 6 pixels high": lambda: (form("8"), ImageOps.scale(form("6"), 0.42)),
    "a faint watermark": lambda: (photo(), with_patch(photo(), [5, 5, 5])),
    "a faint tint in one place": lambda: (photo(), with_patch(photo(), [8, -4, 0])),
    "a little brighter": lambda: (photo(), shifted(photo(), 4)),
    "a little warmer": lambda: (photo(), shifted(photo(), np.array([4, 0, -4]))),
    "grey": lambda: (photo(), photo().convert("L")),
    "nearly grey": lambda: (
        shifted(photo("camera"), np.array([5, 0, -5])),
        photo("camera").convert("L"),
    ),
    "softened": lambda: (photo(), photo().filter(ImageFilter.GaussianBlur(0.8))),
    "moved by a pixel": lambda: (photo().crop((0, 0, 390, 260)), photo().crop((1, 0, 391, 260))),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("kind", LOOKALIKES)
def test_neither_of_two_lookalikes_can_go(kind, format):
    first, second = LOOKALIKES[kind]()
    options = {"quality": 85} if format != "PNG" else {}
    assert spare(encoded(first, format, **options), encoded(second, format, **options)) == ""
    assert spare(encoded(first, "PNG"), encoded(second, format, **options)) == ""


SAVES = {
    "JPEG": lambda image: encoded(image, quality=60),
    "WebP": lambda image: encoded(image, "WEBP", quality=75),
    "PNG": lambda image: encoded(image, "PNG"),
}
GROUNDS = {
    "photo": lambda: photo("motorcycle"),
    "form": lambda: pictures.page(0, (420, 300), 11),
    "screenshot": lambda: pictures.screenshot(0, 3, (480, 320)),
}


@pytest.mark.parametrize("scale", [1, 0.6])
@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("ground", GROUNDS)
def test_a_copy_with_one_digit_of_four_pixels_changed_stays(ground, save, scale):
    def numbered(digit):
        return encoded(stamped(GROUNDS[ground](), f"41{digit}", (283, 67), 5.5 / scale, "black"))

    def copy(data):
        return SAVES[save](ImageOps.scale(decoded(data), scale))

    for digit, other in ("38", "56", "09"):
        assert spare(numbered(digit), copy(numbered(other))) == ""
    assert "B" in spare(numbered("3"), copy(numbered("3")))


def thumbnail(image, side, format="JPEG"):
    """Shrink a picture with a filter that the proof does not have."""
    size = ImageOps.contain(image, (side, side)).size
    area = cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_AREA)
    return encoded(Image.fromarray(area), format)


def between_bars(seed):
    return ImageOps.expand(pictures.page(seed, (700, 550), 12), (200, 150, 0, 0), "navy")


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("side", [9, 32, 64, 128])
@pytest.mark.parametrize("make", [pictures.page, pictures.screenshot, between_bars])
def test_a_thumbnail_does_not_go_for_another_page_of_its_layout(make, side, format):
    assert spare(encoded(make(1)), thumbnail(make(2), side, format)) == ""


@pytest.mark.parametrize("side", [64, 128])
def test_a_thumbnail_goes_if_it_keeps_its_detail_or_is_remade_exactly(side):
    for name in ("coffee", "motorcycle", "brick"):
        assert spare(original(name), thumbnail(decoded(original(name)), side)) == "B"
    page = pictures.page(1)
    assert spare(encoded(page, "PNG"), encoded(ImageOps.contain(page, (side, side)))) == "B"


def test_a_small_mark_is_seen_in_a_copy_that_another_filter_shrank():
    def copy(data):
        area = cv2.resize(np.asarray(decoded(data)), None, None, 0.6, 0.6, cv2.INTER_AREA)
        return encoded(Image.fromarray(area), "PNG")

    one, other = (
        encoded(stamped(photo("coffee").crop((0, 0, 400, 265)), digit, (30, 60), 9))
        for digit in "89"
    )
    assert (spare(one, copy(one)), spare(one, copy(other))) == ("B", "")


@pytest.mark.parametrize(
    "pair",
    [
        (logo("Post"), logo("Pest")),
        (logo("Post", "black"), logo("Pest", "black")),
        (logo("Post", "black"), logo("Post", (0, 0, 0, 240))),
        (
            logo("Post", "black"),
            Image.alpha_composite(Image.new("RGBA", (300, 100), "white"), logo("Post", "black")),
        ),
        (mask(1), mask(2)),
    ],
    ids=["white", "black", "opacity", "flattened", "labels"],
)
def test_alpha_and_single_levels_count_in_lossless_files(pair):
    assert spare(*(encoded(image, "PNG") for image in pair)) == ""


def test_a_photo_is_not_given_up_for_a_cut_out_that_hides_part_of_it():
    cut_out = photo("coffee").convert("RGBA")
    cut_out.putalpha(stamped(Image.new("L", cut_out.size, 255), "hole", size=60, ink=0))
    found = explain(encoded(cut_out, "PNG"), original())
    assert (found.relation, found.redundant) == ("edited", ())


def chart():
    image = Image.new("RGB", (300, 200), "white")
    for bar in range(9):
        image.paste("navy", (20 + 29 * bar, 30 + 17 * (bar * 4 % 9), 41 + 29 * bar, 180))
        image = stamped(image, f"{bar * 37}", (20 + 29 * bar, 184), 10, "black")
    return encoded(image, "PNG")


@pytest.mark.parametrize("scale", [1.2, 1.5, 2.3])
@pytest.mark.parametrize("order", [0, 1, 3], ids=["nearest", "linear", "spline"])
def test_an_original_never_goes_for_another_programs_enlargement(scale, order):
    for first in (chart(), *map(original, NAMES)):
        pixels = np.asarray(decoded(first), np.float32)
        large = ndimage.zoom(pixels, (scale, scale, 1), order=order, mode="reflect", grid_mode=True)
        image = Image.fromarray(np.rint(large).clip(0, 255).astype(np.uint8))
        assert "A" not in spare(first, encoded(image, "PNG")) + spare(
            first, encoded(image, quality=95)
        )


def test_two_second_hand_copies_do_not_replace_the_better_with_the_worse():
    for low, high in ((50, 60), (70, 75), (75, 92), (88, 90)):
        assert "B" not in spare(encoded(photo(), quality=low), encoded(photo(), quality=high))


def dated(when="2019:05:01 10:00:00"):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: when}
    return exif


def located():
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 8.0, 0.0)}
    return exif


def text(key, value):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text(key, value, zip=True)
    return chunks


def with_xmp(jpeg):
    content = b"http://ns.adobe.com/xap/1.0/\0<x:xmpmeta>five stars</x:xmpmeta>"
    return jpeg[:2] + b"\xff\xe1" + (len(content) + 2).to_bytes(2) + content + jpeg[2:]


EXTRAS = {
    "DateTimeOriginal": lambda image: encoded(image, quality=60, exif=dated()),
    "GPSLatitude": lambda image: encoded(image, "WEBP", quality=60, exif=located()),
    "XMP": lambda image: with_xmp(encoded(image, quality=60)),
    "comment": lambda image: encoded(image, quality=60, comment="Grandmother, 1964"),
    "text": lambda image: encoded(image, "PNG", pnginfo=text("prompt", "a cup " * 900)),
    "ImageDescription": lambda image: encoded(image, "TIFF", description="Sample 12"),
    "print size": lambda image: encoded(image, "PNG", dpi=(600, 600)),
    "damaged EXIF": lambda image: encoded(
        image, quality=60, exif=b"Exif\0\0II*\0\xff\xff\0\0" + b"text" * 9
    ),
    "data after the picture": lambda image: (
        encoded(image, quality=60) + b"\0\0\0\x18ftypmp42\xff\xd9"
    ),
}


@pytest.mark.parametrize("name", EXTRAS)
def test_a_copy_that_holds_something_more_stays(name):
    found = explain(original(), EXTRAS[name](decoded(original())))
    assert found.differences == f"saved again, has {name}"
    assert "B" not in found.redundant


def with_pages(*descriptions):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for description in descriptions:
            writer.write(np.asarray(photo()), description=description, metadata=None)
    return buffer.getvalue()


GIF, INDEXED = encoded(photo(), "GIF"), photo().quantize(8)
HIDDEN = {
    "a comment after the scan": (original(), original()[:-2] + b"\xff\xfe\0\4hi\xff\xd9"),
    "a comment after the frame": (GIF, GIF[:-1] + b"!\xfe\2hi\0;"),
    "data after a GIF": (GIF, GIF + b"more"),
    "a second picture": (encoded(photo(), "PNG"), encoded(photo(), "PPM") * 2),
    "a fourth byte": (encoded(photo(), "PNG"), encoded(photo().convert("RGBA"), "BMP")),
    "class indices": (encoded(INDEXED.convert("RGB"), "PNG"), encoded(INDEXED, "PNG")),
    "a later page's tag": (with_pages("1", "paid"), with_pages("1", "not paid")),
}


@pytest.mark.parametrize("kind", HIDDEN)
def test_what_a_viewer_does_not_show_is_not_given_up(kind):
    plain, richer = HIDDEN[kind]
    assert spare(plain, plain) == "AB"
    assert "B" not in spare(plain, richer)


def test_metadata_that_the_keeper_has_or_that_names_an_encoder_is_no_loss():
    first = original(exif=dated())
    assert spare(first, encoded(decoded(first), quality=60, exif=dated())) == "B"
    assert (
        spare(first, encoded(decoded(first), quality=60, exif=dated("2020:01:01 00:00:00"))) == ""
    )
    assert spare(first, encoded(decoded(first), quality=60, comment="CREATOR: gd-jpeg v1.0")) == "B"
    assert spare(first, encoded(decoded(first), "PNG", pnginfo=text("Software", "any"))) == "B"


def png_of_16_bits(values):
    """Pillow reads these, without the low bytes, but cannot write them."""

    def chunk(name, content):
        return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)

    header = values.shape[1].to_bytes(4) + values.shape[0].to_bytes(4) + bytes([16, 2, 0, 0, 0])
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(lines)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def test_bits_beyond_eight_are_not_given_up():
    one, other = (png_of_16_bits(np.asarray(photo()).astype(int) * 256 + low) for low in (1, 99))
    assert spare(one, encoded(photo(), "PNG")) == "B"
    assert spare(one, other) == ""
    assert "saved again" not in explain(one, other).differences


def test_cmyk_and_rgb_do_not_stand_in_for_each_other():
    assert spare(encoded(photo(), "PNG"), encoded(photo().convert("CMYK"), "TIFF")) == ""


def test_a_colour_profile_is_part_of_the_picture():
    usual = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The same primaries with red and green exchanged, under another name.
    other = usual.replace(b"rXYZ", b"----").replace(b"gXYZ", b"rXYZ").replace(b"----", b"gXYZ")
    other = other.replace("sRGB".encode("utf-16-be"), "sGRB".encode("utf-16-be"))
    tagged = original(icc_profile=other)
    assert spare(original(icc_profile=usual), original()) == "AB"
    assert spare(tagged, original()) == ""
    assert spare(tagged, encoded(decoded(tagged), quality=60, icc_profile=other)) == "B"


def pages(seeds, format="TIFF", **options):
    first, *rest = [photo(), *(pictures.blobs(seed, photo().size) for seed in seeds)]
    return encoded(first, format, save_all=True, append_images=rest, **options)


def test_every_frame_counts():
    assert spare(pages(range(10)), encoded(photo(), "PNG")) == "B"
    assert spare(pages([1, 2]), pages([1, 2], compression="tiff_lzw")) == "AB"
    assert spare(pages([1, 2]), pages([1, 3])) == ""
    assert spare(pages([1, 2], "GIF", duration=50), pages([1, 2], "GIF", duration=900)) == ""
    assert spare(pages([1, 2], "GIF", loop=0), pages([1, 2], "GIF", loop=3)) == ""
    assert explain(pages([1, 2]), pages([1, 3])).differences == "later frames differ"


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_too_many_frames_are_unverified_without_being_decoded(monkeypatch, format):
    short, long = (pages(range(frames), format) for frames in (2, 5))
    monkeypatch.setattr(relation, "_MEGAPIXELS_IN_FRAMES", 0.5)
    assert explain(short, short + b"more").relation == "resaved"
    monkeypatch.delattr(ImageFile, "frame_digests")
    found = explain(long, long + b"more")
    assert (found.relation, found.redundant) == ("unverified", ())
    assert "frames are compared only up to 0.5 megapixels" in found.differences


def test_a_small_first_page_does_not_hide_large_ones(monkeypatch):
    monkeypatch.setattr(relation, "_MEGAPIXELS_IN_FRAMES", 0.5)
    first = decoded(original())
    tiff = encoded(first, "TIFF", save_all=True, append_images=[first.resize((900, 600))])
    assert "frames are compared only up to 0.5" in explain(tiff, tiff + b"more").differences


def test_what_is_too_large_to_compare_is_unverified(monkeypatch):
    monkeypatch.setattr(image_file, "MAX_MEGAPIXELS", 0.05)
    found = explain(original(), encoded(decoded(original()), quality=60))
    assert (found.relation, found.redundant) == ("unverified", ())
    assert "only up to 0.05 megapixels" in found.differences
