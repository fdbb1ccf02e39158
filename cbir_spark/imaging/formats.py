"""Which files are images, and how large they may be."""

import io
from functools import cache
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import Any

from PIL import ExifTags, Image, ImageFile

from cbir_spark.errors import BadImageError, NotAnImageError

HEAD_BYTES = 64  # Enough to recognise every format below.
MAX_FILE_BYTES = 256 * 2**20
# Each limit is what its decoder can hold in about 550 MB, which keeps a worker under 1 GB.
MAX_MEGAPIXELS = {
    "JPEG": 500,
    "PNG": 120,
    "TIFF": 120,
    "BMP": 120,
    "PPM": 120,
    "GIF": 60,
    "HEIF": 65,
    "AVIF": 51,
    "WEBP": 36,
    "JPEG2000": 30,
}
# A progressive JPEG cannot be shrunk as it is read: every sample waits in memory, as two bytes.
MAX_PROGRESSIVE_MEGASAMPLES = 310
MAX_MEGAPIXELS_HELD_TWICE = 62
_TOO_LARGE = f"the file is over the limit of {MAX_FILE_BYTES // 2**20} MiB"
NEEDS_HEIC = "HEIC needs the heic extra: install cbir-spark[heic]"

_IMAGE_SUFFIXES = frozenset(
    [
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "mpo",
        "png",
        "apng",
        "gif",
        "bmp",
        "tif",
        "tiff",
        "webp",
        "avif",
        "heic",
        "heif",
        "jp2",
        "pbm",
        "pgm",
        "ppm",
    ]
)
_RAW_SUFFIXES = frozenset(
    [
        "3fr",
        "arw",
        "cr2",
        "cr3",
        "crw",
        "dng",
        "erf",
        "iiq",
        "mrw",
        "nef",
        "nrw",
        "orf",
        "pef",
        "raf",
        "raw",
        "rw2",
        "rwl",
        "sr2",
        "srw",
        "x3f",
    ]
)
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")


def heic_installed() -> bool:
    return find_spec("pillow_heif") is not None


@cache
def _decoders() -> list[str]:
    Image.init()
    if heic_installed():
        import pillow_heif

        pillow_heif.register_heif_opener()
    return [name for name in MAX_MEGAPIXELS if name in Image.OPEN]


def identify(head: bytes, name: str) -> str:
    """Name the format from a file's first bytes. The name only explains what is not an image."""
    file = PurePosixPath(name)
    suffix = file.suffix[1:].lower()
    if suffix in _RAW_SUFFIXES and not head.startswith((b"\xff\xd8\xff", b"\x89PNG")):
        # Most RAW files are TIFFs whose first page is a tiny preview.
        raise NotAnImageError(f"camera RAW ({suffix.upper()}) is not read: export it as JPEG")
    brand = head[8:12] if head[4:8] == b"ftyp" else b""
    if brand in _HEIC_BRANDS and b"avif" not in head:
        if "HEIF" not in _decoders():
            raise BadImageError(NEEDS_HEIC)
        return "HEIF"
    for decoder in _decoders():
        accepts = Image.OPEN[decoder][1]
        if accepts and accepts(head) is True and _is_plausible(decoder, head):
            return decoder
    if brand in (b"avif", b"avis"):
        raise BadImageError("AVIF needs Pillow 11.3 or later")
    if suffix not in _IMAGE_SUFFIXES or file.name.startswith("._"):
        raise NotAnImageError("not an image in a supported format")
    if not head:
        raise BadImageError("the file is empty")
    if head.lstrip().startswith(b"<"):
        raise BadImageError("the file holds HTML or XML, not an image")
    raise BadImageError("the file is named like an image, but its bytes are not one")


def _is_plausible(decoder: str, head: bytes) -> bool:
    """Two-letter signatures also begin plain text, such as "BMW parts" or "P1 tasks"."""
    if decoder == "BMP":
        return head[15:18] == b"\0\0\0"
    if decoder == "PPM":
        return head[2:].lstrip()[:1] in tuple(bytes([digit]) for digit in b"#123456789")
    return True


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BadImageError(_TOO_LARGE)


def too_large(name: str) -> BadImageError:
    """The error for a file past the limit, when not even its first bytes can be seen."""
    is_image = PurePosixPath(name).suffix[1:].lower() in _IMAGE_SUFFIXES
    return BadImageError(_TOO_LARGE) if is_image else NotAnImageError(_TOO_LARGE)


def open_image(data: bytes, name: str) -> ImageFile.ImageFile:
    """Read the header only, and refuse what would not fit in memory."""
    decoder = identify(data[:HEAD_BYTES], name)
    check_file_size(len(data))
    if decoder == "PNG":
        data = _without_packed_text(data)
    # Not Image.open: its pixel limit is process-wide, and refuses large JPEGs that shrink cheaply.
    image = Image.OPEN[decoder][0](io.BytesIO(data), "")
    limit = MAX_MEGAPIXELS[decoder]
    kind = decoder
    if decoder == "JPEG" and image.info.get("progressive"):
        sampling = [across * down for _, across, down, _ in image.layer]  # type: ignore[attr-defined]
        limit = int(MAX_PROGRESSIVE_MEGASAMPLES * max(sampling) / sum(sampling))
        kind = "this kind of progressive JPEG"
    elif decoder == "TIFF" and _is_held_twice(image):
        limit, kind = MAX_MEGAPIXELS_HELD_TWICE, "a TIFF that is turned, or packed in one strip"
    if image.width * image.height > limit * 1e6:
        raise BadImageError(f"the image is over the limit of {limit} megapixels for {kind}")
    return image


def _is_held_twice(tiff: Any) -> bool:
    tags = tiff.tag_v2
    rows = tags.get(ExifTags.Base.TileLength) or tags.get(ExifTags.Base.RowsPerStrip, tiff.height)
    in_large_strips = tiff.info.get("compression") != "raw" and rows > tiff.height / 8
    return bool(in_large_strips or tags.get(ExifTags.Base.Orientation, 1) != 1)


def _without_packed_text(png: bytes) -> bytes:
    """Pillow refuses a sound picture whose compressed metadata unpacks to over 1 MB."""
    kept, start, position = [], 0, 8
    while position + 8 <= len(png):
        end = position + 12 + int.from_bytes(png[position : position + 4])
        if png[position + 4 : position + 8] in (b"zTXt", b"iTXt") and end - position > 1000:
            kept.append(png[start:position])
            start = end
        position = end
    return b"".join([*kept, png[start:]])
