"""A worker's peak memory on an image at each format's limit of pixels, and in the proof of a pair.

Linux only.

    python benchmarks/memory.py [TITLE...]

The files compress well, so each is padded to a size that a camera or scanner could give it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pillow_heif
from figures import print_table
from PIL import Image, ImageOps

from cbir_spark.imaging.formats import MAX_MEGAPIXELS, MAX_MEGAPIXELS_HELD_TWICE

# Title: format, megapixels, mode, MiB of file, and options for saving.
CASES = {
    "JPEG": ("JPEG", MAX_MEGAPIXELS["JPEG"], "RGB", 256, {}),
    "Progressive": ("JPEG", 206, "RGB", 100, {"progressive": True}),
    "PNG": ("PNG", MAX_MEGAPIXELS["PNG"], "RGBA", 256, {"compress_level": 1}),
    "TIFF": ("TIFF", MAX_MEGAPIXELS["TIFF"], "RGB", 256, {"compression": "tiff_lzw"}),
    "One-strip": (
        "TIFF",
        MAX_MEGAPIXELS_HELD_TWICE,
        "RGBA",
        200,
        {"compression": "tiff_lzw", "strip_size": 2**30},
    ),
    "Unusual TIFF": ("TIFF", MAX_MEGAPIXELS["TIFF"], "LA", 256, {"compression": "tiff_lzw"}),
    "GIF": ("GIF", MAX_MEGAPIXELS["GIF"], "L", 60, {}),
    "WEBP": ("WEBP", MAX_MEGAPIXELS["WEBP"], "RGBA", 40, {"method": 0}),
    "AVIF": ("AVIF", MAX_MEGAPIXELS["AVIF"], "RGB", 0, {"speed": 10}),
    "HEIF": (
        "HEIF",
        MAX_MEGAPIXELS["HEIF"],
        "RGB",
        0,
        {"tile_size": 512, "enc_params": {"preset": "ultrafast"}},
    ),
    "JPEG2000": ("JPEG2000", MAX_MEGAPIXELS["JPEG2000"], "RGB", 0, {}),
}
WORKER = """
import sys, pandas, pyspark.sql
from cbir_spark.features import registry
from cbir_spark.files import filesystems, reading
from cbir_spark.indexing import row_builder
files = [(sys.argv[1], int(sys.argv[2]), 0)] * 2
fetched = reading.fetch_all(files, filesystems.Storage())
for batch in row_builder.to_batches(fetched, registry.with_defaults(["correlogram", "keypoints"])):
    assert batch["status"][0].as_py() == "indexed", batch["reason"]
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


# Title: megapixels, and how the second file is made and saved. Each is near the proof's limit.
PAIRS = {
    "Saved again": (52, lambda image: image, {"format": "JPEG", "quality": 60, "smooth": 1}),
    "As PNG": (52, lambda image: image, {"format": "PNG", "compress_level": 1}),
    "Shrunk a little": (41, lambda image: ImageOps.scale(image, 0.9), {"format": "JPEG"}),
    "Halved": (52, lambda image: ImageOps.scale(image, 0.5), {"format": "JPEG"}),
    "As WebP": (20, lambda image: image, {"format": "WEBP"}),
}
PROVER = """
import sys, pandas, pyspark.sql
from cbir_spark.imaging.image_file import ImageFile
from cbir_spark.copies.proof.relation import prove
proof = prove(*(ImageFile(open(name, "rb").read()) for name in sys.argv[1:]))
assert "large" not in proof.reason, proof
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def peak_of_proof(title, file):
    megapixels, edit, options = PAIRS[title]
    side = int(megapixels**0.5 * 1000)
    noise = Image.effect_noise((side // 3, side // 3), 30).convert("RGB")
    noise.resize((side, side)).save(file, "JPEG", quality=90)
    edit(Image.open(file)).save(file.with_name("copy"), **options)
    kilobytes = subprocess.check_output(
        [sys.executable, "-c", PROVER, file, file.with_name("copy")]
    )
    return title, megapixels, int(kilobytes) * 1024 / 1e9


def peak(title, file):
    kind, megapixels, mode, mebibytes, options = CASES[title]
    side = int(megapixels**0.5 * 1000)
    Image.radial_gradient("L").convert(mode).resize((side, side), Image.Resampling.NEAREST).save(
        file, kind, **options
    )
    os.truncate(file, max(file.stat().st_size, mebibytes * 2**20))
    kilobytes = subprocess.check_output(
        [sys.executable, "-c", WORKER, file, str(file.stat().st_size)]
    )
    return title, megapixels, int(kilobytes) * 1024 / 1e9


if __name__ == "__main__":
    pillow_heif.register_heif_opener()
    with tempfile.TemporaryDirectory() as scratch:
        rows = (
            (peak if title in CASES else peak_of_proof)(title, Path(scratch, "image"))
            for title in sys.argv[1:] or [*CASES, *PAIRS]
        )
        print_table(["Case", "Megapixels", "Peak GB"], rows)
