"""A worker's peak memory on an image at each format's limit of pixels. Linux only.

    python benchmarks/memory.py [FORMAT...]

The files compress well, so each is padded to a size that a camera or scanner could give it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pillow_heif
from figures import print_table
from PIL import Image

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
from cbir_spark.storage import filesystems, reading, records
files = [(sys.argv[1], int(sys.argv[2]), 0)] * 2
for batch in records.to_batches(reading.fetch_all(files, filesystems.Storage())):
    assert batch["status"][0].as_py() == "indexed", batch["reason"]
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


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
        rows = (peak(title, Path(scratch, "image")) for title in sys.argv[1:] or CASES)
        print_table(["Format", "Megapixels", "Peak GB"], rows)
