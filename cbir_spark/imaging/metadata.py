"""Read all that a file holds besides its picture, and that deleting it would lose.

Whatever is not known to describe only the encoding counts, so an unknown kind of block is safe.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import ExifTags

from cbir_spark.imaging import containers
from cbir_spark.imaging.formats import open_image

Items = Iterator[tuple[str, object]]

# EXIF and TIFF tags that say how the pixels are stored, or what program last wrote them.
_ENCODING_TAGS = re.compile(
    r"(New)?SubfileType|Image(Width|Length)|ExifImage(Width|Height)|BitsPerSample|Compression"
    r"|PhotometricInterpretation|FillOrder|Strip\w+|RowsPerStrip|Tile\w+|Orientation|Predictor"
    r"|SamplesPerPixel|ExtraSamples|SampleFormat|PlanarConfiguration|ColorMap|PageNumber"
    r"|[XY]Resolution|ResolutionUnit|YCbCr\w+|ReferenceBlackWhite|WhitePoint|PrimaryChromaticities"
    r"|JPEG\w+|JpegIF\w+|InterColorProfile|ComponentsConfiguration|Software"
    r"|(Exif|FlashPix)Version|ExifOffset|GPSInfo|ExifInteroperabilityOffset"
)
_SRGB_TAG = (ExifTags.Base.ColorSpace, 1)
_SCREEN_DPI = (0, 1, 72, 96)  # What programs write when they know of no size.

_APPLICATION, _IPTC, _COMMENT = range(0xE0, 0xF0), b"\xed", b"\xfe"  # JPEG's markers.
_ENCODING_SEGMENTS = (b"JFIF\0", b"JFXX\0", b"ICC_PROFILE\0", b"Adobe", b"MPF\0")
_EXIF, _XMP = b"Exif\0", b"http://ns.adobe.com/xap/1.0/\0"
_EMPTY_EXIF = 32  # Bytes.
_ENCODER_NOTE = re.compile(rb".?(CREATOR: gd-jpeg|Created with (The )?GIMP\0?$|Lavc\d)", re.DOTALL)

_ENCODING_CHUNKS = re.compile(
    rb"IHDR|PLTE|IDAT|IEND|tRNS|iCCP|sRGB|sBIT|bKGD|pHYs|tIME|hIST|acTL|fcTL|fdAT|iDOT"
    rb"|VP8[ LX]|ALPH|ANIM|ANMF|ICCP"
)
_ENCODER_KEYS = re.compile(rb"(Software|(date|jpeg|icc):[\w-]+)\0")
# ImageMagick repeats EXIF as text.
_EXIF_KEYS = re.compile(rb"(exif:[\w:]+|Raw profile type exif)\0")
_SRGB_CHUNKS = {
    b"gAMA": [45455],
    b"cHRM": [31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000],
}
_GIF_TIMING, _GIF_LOOP = b"\xf9", b"\x0bNETSCAPE2.0"


def read(data: bytes) -> dict[str, object]:
    """Return each item of metadata, under a name that a user would know."""
    image: Any = open_image(data, "")
    items = list(_picture_items(image))
    if image.format in ("JPEG", "MPO"):
        items += _jpeg_items(data, has_exif=bool(image.getexif()))
    elif image.format in ("PNG", "WEBP"):
        walk = containers.png_chunks if image.format == "PNG" else containers.riff_chunks
        items += _chunk_items(walk(data), has_exif=bool(image.getexif()))
    elif image.format == "GIF":
        items += _gif_items(data)
    elif image.format in ("PPM", "BMP"):
        items += _raw_items(image, data)
    for page in range(getattr(image, "n_frames", 1) if image.format == "TIFF" else 1):
        image.seek(page)
        items += _exif_items(image)
    found: dict[str, list[object]] = {}
    for name, value in items:
        found.setdefault(name, []).append(value)
    return dict(found)


def missing(spare: Mapping[str, object], keeper: Mapping[str, object]) -> list[str]:
    """Name the spare file's items that the keeper lacks, or has with other values."""
    return [name for name, value in spare.items() if keeper.get(name) != value]


def _picture_items(image: Any) -> Items:
    dpi = [round(float(value)) for value in image.info.get("dpi", ()) if value > 0]
    if any(value not in _SCREEN_DPI for value in dpi):
        yield "print size", dpi
    if getattr(image, "n_frames", 1) > 1:
        yield "looping", image.info.get("loop")
    if image.mode == "P" and image.format != "GIF":  # In a label mask, the indices are the data.
        yield "palette", bytes(image.palette.palette)


def _chunk_items(chunks: containers.Blocks, has_exif: bool) -> Items:
    for name, view in chunks:
        if _ENCODING_CHUNKS.fullmatch(name) or (has_exif and name.upper() == b"EXIF"):
            continue
        content = bytes(view)
        if not name:
            yield from _trailer(content)
        elif name == b"XMP ":
            yield "XMP", content
        elif name in (b"tEXt", b"zTXt", b"iTXt"):
            if not (_ENCODER_KEYS.match(content) or (has_exif and _EXIF_KEYS.match(content))):
                yield "text", content
        elif not _says_srgb(name, content):
            yield f"{name.decode('latin-1').strip()} chunk", content


def _says_srgb(name: bytes, content: bytes) -> bool:
    usual = _SRGB_CHUNKS.get(name, [])
    is_whole = bool(usual) and len(content) == 4 * len(usual)
    return is_whole and np.allclose(np.frombuffer(content, ">u4"), usual, atol=10)


def _jpeg_items(data: bytes, has_exif: bool) -> Items:
    for marker, view in containers.jpeg_segments(data):
        content = bytes(view)
        if not marker:  # Phones put a motion photo's video or a depth map after the end marker.
            yield from _trailer(content)
        elif marker == _COMMENT and not _ENCODER_NOTE.match(content):
            yield "comment", content
        elif marker[0] not in _APPLICATION or content.startswith(_ENCODING_SEGMENTS):
            continue
        elif content.startswith(_XMP):
            yield "XMP", content.removeprefix(_XMP)
        elif not content.startswith(_EXIF):
            yield "IPTC" if marker == _IPTC else f"APP{marker[0] & 15} segment", content
        elif not has_exif and len(content) > _EMPTY_EXIF:
            yield "damaged EXIF", content


def _gif_items(data: bytes) -> Items:
    for label, view in containers.gif_extensions(data):
        content = bytes(view)
        if not label:
            yield from _trailer(content)
        elif not (
            label == _GIF_TIMING or content.startswith(_GIF_LOOP) or _ENCODER_NOTE.match(content)
        ):
            yield "comment" if label == _COMMENT else "GIF extension", content


def _raw_items(image: Any, data: bytes) -> Items:
    """Yield the comment and the trailing data, which in a PPM file may be further pictures."""
    start = image.tile[0][2]
    if image.format == "BMP":
        end = int.from_bytes(data[2:6], "little") or len(data)
    else:
        bits = image.width * (1 if image.mode == "1" else 8 * len(image.getbands()))
        end = start + -(-bits // 8) * image.height
        if b"#" in data[:start]:
            yield "comment", data[:start]
    yield from _trailer(data[end:])


def _trailer(content: bytes) -> Items:
    if content.strip(b"\0\xff\r\n "):
        yield "data after the picture", content


def _exif_items(image: Any) -> Items:
    exif = image.getexif()
    for tags, names in (
        (exif, ExifTags.TAGS),
        (exif.get_ifd(ExifTags.IFD.Exif), ExifTags.TAGS),
        (exif.get_ifd(ExifTags.IFD.GPSInfo), ExifTags.GPSTAGS),
    ):
        for tag, value in tags.items():
            name = names.get(tag, f"tag {tag}")
            if not _ENCODING_TAGS.fullmatch(name) and (tag, value) != _SRGB_TAG:
                yield name, repr(value)  # A rational of 0/0 does not equal itself.
