"""Pictures for tests: real photographs from scikit-image's wheel, and drawn ones."""

import io
import struct
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import skimage
from PIL import Image, ImageCms, ImageDraw, ImageFilter, ImageFont, ImageOps

from cbir_spark.features.feature_set import compute
from cbir_spark.features.registry import FEATURE_SETS
from cbir_spark.imaging.decode import Picture, decode

_FILES = {
    "astronaut": "astronaut.png",
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "rocket": "rocket.jpg",
    "motorcycle": "motorcycle_left.png",
    "tissue": "ihc.png",
    "camera": "camera.png",
    "coins": "coins.png",
    "brick": "brick.png",
    "grass": "grass.png",
    "gravel": "gravel.png",
}
PHOTOS = tuple(_FILES)


@cache
def _photo(name):
    image = Image.open(Path(skimage.__file__).parent / "data" / _FILES[name]).convert("RGB")
    image.thumbnail((400, 400))
    image.info.clear()
    return image


def photo(name="cat"):
    return _photo(name).copy()


def encoded(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **({"quality": 90} | options if format == "JPEG" else options))
    return buffer.getvalue()


def decoded(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def pixels(data):
    return np.asarray(decode(data).pixels, float)


def as_picture(working_image):
    return Picture(working_image, {}, "PNG", *working_image.size, 1, (0, 0, 1, 1), None)


def statistics(working_images, names=("regions", "moments", "correlogram")):
    return compute([FEATURE_SETS[name] for name in names], list(map(as_picture, working_images)))


def difference(one, other):
    return np.abs(pixels(one) - pixels(other)).mean()


def adobe_rgb_profile():
    """Adobe RGB's primaries and gamma, as the smallest ICC profile that holds them."""

    def xyz(*values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))

    gamma = b"curv\0\0\0\0" + struct.pack(">IH2x", 1, 563)
    tags = {
        b"desc": b"desc\0\0\0\0" + struct.pack(">I", 8) + b"Wide RG\0" + bytes(80),
        b"wtpt": xyz(0.9642, 1, 0.8249),
        b"rXYZ": xyz(0.60974, 0.31111, 0.01947),
        b"gXYZ": xyz(0.20528, 0.62567, 0.06087),
        b"bXYZ": xyz(0.14919, 0.06322, 0.74457),
    } | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), gamma)
    table, body = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(content))
        body += content
    header = (
        struct.pack(">I4xI", 128 + len(table + body), 0x02100000)
        + b"mntrRGB XYZ "
        + bytes(12)
        + b"acsp"
    )
    return header.ljust(68, b"\0") + xyz(0.9642, 1, 0.8249)[8:].ljust(60, b"\0") + table + body


def as_adobe_rgb(image):
    profile = adobe_rgb_profile()
    wide = ImageCms.profileToProfile(image, ImageCms.createProfile("sRGB"), io.BytesIO(profile))
    return encoded(wide, icc_profile=profile)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(image, "PNG" if path.suffix == ".png" else "JPEG", **options))
    return path


def blobs(seed, size=(96, 64)):
    """A small picture unlike that of any other seed."""
    noise = np.random.default_rng(seed).integers(0, 256, (8, 12, 3), np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def texture(seed, size=96):
    """A picture with detail at every scale, as a photo has."""
    rng, total = np.random.default_rng(seed), np.zeros((size, size, 3))
    for cells in (3, 6, 12, 24, 48):
        layer = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        total += (np.asarray(layer.resize((size, size), Image.Resampling.BICUBIC)) - 128.0) / 2.2
    return Image.fromarray((total + 128).clip(0, 255).astype(np.uint8))


def window(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, right * width, bottom * height))


def _words(rng, count):
    letters = "etaoinshrdlucmfwyp"
    return " ".join("".join(rng.choices(letters, k=rng.randint(2, 9))) for _ in range(count))


def page(seed, size=(850, 1100), font_size=15):
    rng, image = Random(seed), Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(font_size)
    for top in range(80, size[1] - 80, round(font_size * 1.5)):
        draw.text((80, top), _words(rng, 40), "black", font)
    draw.rectangle((size[0] - 80, 0, *size), "white")
    return image


def scanned(image, seed):
    """One pass of a page through a scanner, with its own place, tilt, bed, tone, noise and dust."""
    rng = np.random.default_rng(seed)
    bed, (left, top) = int(rng.choice([20, 255])), rng.integers(0, 40, 2).tolist()
    laid = ImageOps.expand(image.convert("L"), (left, top, 30, 30), bed)
    laid = laid.rotate(rng.uniform(-1.5, 1.5), Image.Resampling.BICUBIC, fillcolor=bed)
    for x, y in rng.uniform(0, 1, (10, 2)) * laid.size:
        ImageDraw.Draw(laid).ellipse((x, y, x + 2, y + 2), 60)
    levels = np.asarray(laid.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 0.8)))) / 255
    toned = 255 * rng.uniform(0.88, 1) * levels ** rng.uniform(0.8, 1.3)
    return Image.fromarray((toned + rng.normal(0, 3, toned.shape)).clip(0, 255).astype(np.uint8))


def receipt(total="", shop=0):
    """Only the total differs between those of one shop."""
    rng, image = Random(shop), Image.new("RGB", (520, 800), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(22)
    for top in range(60, 620, 36):
        draw.text((50, top), _words(rng, rng.randint(1, 4)), "black", font)
        draw.text((410, top), f"{rng.uniform(1, 99):.2f}" * (rng.random() < 0.6), "black", font)
    draw.text((50, 690), "TOTAL", "black", font)
    draw.text((380, 690), total, "black", font)
    return image


def screenshot(seed, messages=8, size=(1280, 800)):
    """One app's window, in which only the messages change."""
    rng, image = Random(seed), Image.new("RGB", size, "#f4f4f4")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    draw.rectangle((0, 0, size[0], 60), "#24508c")
    draw.rectangle((0, 60, 230, size[1]), "#30343c")
    for number in range(9):
        draw.text((24, 90 + 44 * number), _words(Random(number), 3), "white", font)
    for number in range(messages):
        top = 90 + 80 * number
        draw.rectangle((260, top, size[0] - 40, top + 62), "white", "#bbbbbb")
        draw.ellipse((272, top + 12, 310, top + 50), "#5090d0")
        draw.text((330, top + 20), _words(rng, rng.randint(9, 13)), "#222222", font)
    return image


def small_object(shape, colour, size=(50, 50)):
    image = Image.new("RGB", (400, 400), "white")
    draw = ImageDraw.Draw(image)
    if shape == "ellipse":
        draw.ellipse((175, 175, 175 + size[0], 175 + size[1]), colour)
    else:
        draw.regular_polygon((200, 200, size[0] // 2), shape, fill=colour)
    return image


def _under_a_banner(image):
    framed = ImageOps.expand(image, (0, 50, 0, 0), "white")
    ImageDraw.Draw(framed).text((10, 8), "WHEN IT COMPILES", "black", font_size=28)
    return framed


def _in_a_screenshot(image):
    framed = ImageOps.expand(image, (21, 37, 21, 30), "#eeeeee")
    draw = ImageDraw.Draw(framed)
    draw.rectangle((0, 0, framed.width, 26), "#24508c")
    draw.text((21, framed.height - 20), "12 likes", "black", font_size=12)
    return framed


def _on_a_blurred_pad(image):
    framed = ImageOps.fit(image, (540, image.height)).filter(ImageFilter.GaussianBlur(14))
    framed.paste(image, (70, 0))
    return framed


SURROUNDS = {"banner": _under_a_banner, "screenshot": _in_a_screenshot, "pad": _on_a_blurred_pad}


def stamped(image, text, place=(8, 8), size=14, ink="white"):
    image = image.copy()
    ImageDraw.Draw(image).text(place, text, ink, font_size=size)
    return image


def shuffled_tiles(image, seed, tiles=4):
    width, height = image.width // tiles, image.height // tiles
    corners = [(x * width, y * height) for x in range(tiles) for y in range(tiles)]
    result = image.copy()
    for (left, top), target in zip(
        corners, Random(seed).sample(corners, len(corners)), strict=True
    ):
        result.paste(image.crop((left, top, left + width, top + height)), target)
    return result
