"""Decide which files are images, and how large they may be."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import Any

from PIL import ExifTags, Image

from cbir_spark.errors import BadImageError, Cause, NotAnImageError
from cbir_spark.imaging import avif, jpeg, png, tiff
from cbir_spark.silence import no_warnings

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

IMAGE_SUFFIXES = re.compile(r"jpe?g|jpe|jfif|mpo|a?png|gif|bmp|tiff?|webp|avif|hei[cf]|jp2|p[bgp]m")
_RAW_SUFFIXES = re.compile(
    r"3fr|arw|cr[23w]|dcr|dng|erf|iiq|kdc|mef|mos|mrw|nef|nrw|orf|pef|raf|raw|rw[2l]|sr[2fw]|x3f"
)
_RAW_SIGNATURES = {
    "CR2": rb"II\*\0....CR", "CR3": rb"....ftypcrx ", "CRW": rb"......HEAPCCDR", "MRW": rb"\0MRM",
    "ORF": rb"IIR[OS]|MMOR", "RAF": rb"FUJIFILMCCD", "RW2": rb"IIU\0", "X3F": rb"FOVb",
}  # fmt: skip
# Pictures that are not read, by their first bytes, or by their ending where those do not tell.
_OTHER_SIGNATURES = {
    "Apple's CgBI variant of PNG": rb"\x89PNG.{8}CgBI", "DDS": rb"DDS \x7c", "FITS": rb"SIMPLE  =",
    "GIMP's XCF": rb"gimp xcf", "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ", "JPEG XR": rb"II\xbc",
    "OpenEXR": rb"v/1\x01", "PAM": rb"P7\n", "PFM": rb"P[Ff]\n\d",
    "PDF": rb"%PDF-", "Photoshop's PSD": rb"8BPS",
    "QOI": rb"qoif", "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
}  # fmt: skip
_OTHER_SUFFIXES = re.compile(r"cur|dcm|emf|eps|icns|ico|pcx|ras|sgi|svg|tga|wmf|xbm|xpm")
_TGA_HEADER = (
    rb".[\0\1][\1-\3\x09-\x0b]\0\0..[\0\x0f\x10\x18\x20]\0\0\0\0....[\x08\x0f\x10\x18\x20]"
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
    """Name the format from a file's first bytes.

    The name marks camera RAW, and explains what is not an image.
    """
    if head.startswith(b"\xff\xd8\xff"):  # Most files, which are spared the rest.
        return "JPEG"
    file = PurePosixPath(name)
    suffix = file.suffix[1:].lower()
    if raw := _signed(head, _RAW_SIGNATURES):
        raise NotAnImageError(tiff.RAW.format(raw))
    if _RAW_SUFFIXES.fullmatch(suffix) and not head.startswith(b"\x89PNG"):
        # Most RAW files are TIFFs whose first page is a tiny preview.
        raise NotAnImageError(tiff.RAW.format(suffix.upper()))
    if other := _signed(head, _OTHER_SIGNATURES):
        raise _unsupported(other)
    brand = head[8:12] if head[4:8] == b"ftyp" else b""
    if brand in _HEIC_BRANDS and b"avif" not in head:
        if "HEIF" not in _decoders():
            raise BadImageError(cause=Cause.NEEDS_HEIC)
        return "HEIF"
    for decoder in _decoders():
        accepts = Image.OPEN[decoder][1]
        if accepts and accepts(head) is True and _is_plausible(decoder, head):
            return decoder
    if brand in (b"avif", b"avis"):
        raise BadImageError("AVIF needs Pillow 11.3 or later")
    if _OTHER_SUFFIXES.fullmatch(suffix) and not file.name.startswith("._"):
        raise _unsupported(suffix.upper())
    if (suffix == "" or IMAGE_SUFFIXES.fullmatch(suffix)) and _signed(head, {"TGA": _TGA_HEADER}):
        raise _unsupported("TGA")
    if not IMAGE_SUFFIXES.fullmatch(suffix) or file.name.startswith("._"):
        raise NotAnImageError()
    if not head:
        raise BadImageError("the file is empty")
    if head.lstrip().startswith(b"<"):
        raise BadImageError("the file holds HTML or XML, not an image")
    raise BadImageError("the file is named like an image, but its bytes are not one")


def _signed(head: bytes, signatures: dict[str, bytes]) -> str | None:
    return next(
        (name for name, sign in signatures.items() if re.match(sign, head, re.DOTALL)), None
    )


def _unsupported(kind: str) -> NotAnImageError:
    return NotAnImageError(f"{kind} is not supported: export it as PNG or JPEG")


def _is_plausible(decoder: str, head: bytes) -> bool:
    """Rule out plain text that begins like a two-letter signature, as "BMW parts" does."""
    if decoder == "BMP":
        return head[15:18] == b"\0\0\0"
    if decoder == "PPM":
        return head[2:].lstrip()[:1] in tuple(bytes([digit]) for digit in b"#123456789")
    return True


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BadImageError(_TOO_LARGE)


def unopened(name: str, reason: str = _TOO_LARGE) -> BadImageError:
    """Return the error for a file of which not even the first bytes can be read."""
    is_image = IMAGE_SUFFIXES.fullmatch(PurePosixPath(name).suffix[1:].lower())
    return BadImageError(reason) if is_image else NotAnImageError(reason)


@contextmanager
def decoding() -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into a BadImageError."""
    try:
        with no_warnings():  # Pillow warns of metadata we do not use.
            yield
    except (BadImageError, MemoryError):
        raise
    except NotImplementedError as error:
        raise NotAnImageError(f"this kind of image is not supported ({error})") from error
    except Image.DecompressionBombError as error:
        raise BadImageError("the image is over the limit of pixels for its format") from error
    except Exception as error:  # Decoders raise a dozen unrelated types on damaged input.
        cause = "cut short" if "truncated" in str(error).lower() else f"damaged ({error})"
        raise BadImageError(f"the image is {cause}") from error


def open_image(data: bytes, name: str) -> Image.Image:
    """Read the header only, and refuse what would not fit in memory."""
    decoder = identify(data[:HEAD_BYTES], name)
    check_file_size(len(data))
    image = _header(data, decoder)
    _check_pixels(image, decoder)
    if decoder == "JPEG" and (whole := jpeg.completed(data)) is not data:
        return _header(whole, decoder)
    return avif.cropped(image, data) if decoder == "AVIF" else image


def _header(data: bytes, decoder: str) -> Image.Image:
    if decoder == "TIFF" and (unusual := tiff.open_unusual(data)) is not None:
        return unusual
    data, info = png.tidied(data) if decoder == "PNG" else (data, {})
    try:
        # Not Image.open: its pixel limit is process-wide, and refuses JPEGs that shrink cheaply.
        image = Image.OPEN[decoder][0](io.BytesIO(data), "")
    except (SyntaxError, OSError) as error:
        if decoder == "JPEG":
            jpeg.check_supported(data)
        if re.search("unsupported|unknown pixel mode", str(error), re.IGNORECASE):
            raise _unsupported(f"this kind of {decoder} ({error})") from error
        raise
    image.info.update(info)
    return image


def _check_pixels(image: Any, decoder: str) -> None:
    limit = MAX_MEGAPIXELS[decoder]
    kind = decoder
    if decoder == "JPEG" and image.info.get("progressive"):
        sampling = [across * down for _, across, down, _ in image.layer]
        limit = int(MAX_PROGRESSIVE_MEGASAMPLES * max(sampling) / sum(sampling))
        kind = "this kind of progressive JPEG"
    elif hasattr(image, "tag_v2") and _is_held_twice(image):
        limit, kind = MAX_MEGAPIXELS_HELD_TWICE, "a TIFF that is turned, or packed in one strip"
    if image.width * image.height > limit * 1e6:
        raise BadImageError(f"the image is over the limit of {limit} megapixels for {kind}")


def _is_held_twice(image: Any) -> bool:
    tags = image.tag_v2
    rows = tags.get(ExifTags.Base.TileLength) or tags.get(ExifTags.Base.RowsPerStrip, image.height)
    in_large_strips = image.info.get("compression") != "raw" and rows > image.height / 8
    return bool(in_large_strips or tags.get(ExifTags.Base.Orientation, 1) != 1)
