"""Open an image file at full size, with every frame, its alpha and its metadata."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from PIL import ExifTags, Image, ImageSequence

from cbir_spark.errors import BadImageError
from cbir_spark.imaging import containers, metadata, png, srgb
from cbir_spark.imaging.decode import UPRIGHT, orientation_of, turned
from cbir_spark.imaging.formats import decoding, open_image

# A comparison holds both files, and the one remade from the other, within a worker's 1 GB.
MAX_MEGAPIXELS = 52
_MAX_MEGAPIXELS_IF_COSTLY = 20  # These need several more copies of a frame as they work.
_COSTLY_CODECS = ("WEBP", "AVIF", "HEIF", "JPEG2000", "GIF")
_ROWS_AT_ONCE = 256

_EIGHT_BIT_MODES = ("1", "L", "LA", "P", "PA", "RGB", "RGBA")
_BMP_DEPTH_AT = 28  # The byte of its header that gives the bits per pixel.


class ImageFile:
    """This reads only a file's header at first.

    It raises BadImageError for what cannot be decoded.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        with decoding():
            image: Any = open_image(data, "")
            self.format: str = image.format
            self.frames: int = getattr(image, "n_frames", 1)
            self.is_jpeg = self.format in ("JPEG", "MPO")
            self.is_lossy_webp = self.format == "WEBP" and _is_lossy_webp(data)
            self.is_plain = _is_plain(image, data)
            self.header = image
        _check_size(image)

    @property
    def area(self) -> int:
        return int(self.header.width * self.header.height)

    @property
    def is_lossy(self) -> bool:
        return self.is_jpeg or self.is_lossy_webp or self.format in ("HEIF", "AVIF", "JPEG2000")

    @cached_property
    def profile(self) -> bytes | None:
        """Return the colour profile of `pixels`, or None for sRGB."""
        profile = self.header.info.get("icc_profile")
        is_other = self.is_plain and profile and srgb.converts(profile, self.header.mode)
        return profile if is_other else None

    @cached_property
    def metadata(self) -> dict[str, object]:
        with decoding():
            return metadata.read(self.data)

    @property
    def pixels(self) -> Image.Image:
        """Return the first frame, as stored, in mode L, RGB or RGBA."""
        return self._first[0]

    @property
    def upright(self) -> Image.Transpose | None:
        """Return the transposition that turns `pixels` upright."""
        return self._first[1]

    @property
    def size(self) -> tuple[int, int]:
        """Return the size of the upright picture."""
        return turned_size(self.pixels.size, self.upright)

    @cached_property
    def srgb_pixels(self) -> Image.Image:
        return srgb.from_profile(self.pixels, self.profile) if self.profile else self.pixels

    @cached_property
    def total_area(self) -> int:
        """Return the pixels in all frames. Those of a TIFF or an MPO may differ in size."""
        if self.format not in ("TIFF", "MPO") or self.frames == 1:
            return self.frames * self.area
        with decoding():
            frames = ImageSequence.Iterator(open_image(self.data, ""))
            return sum(frame.width * frame.height for frame in frames)

    def frame_digests(self) -> Iterator[tuple[str, float | None]]:
        """Yield a hash of each frame's pixels, and how long the frame is shown."""
        with decoding():
            image = open_image(self.data, "")
        for number in range(self.frames):
            with decoding():
                image.seek(number)
                _check_size(image)
                if not _is_plain(image, self.data):
                    raise BadImageError("a frame is not 8-bit grey or RGB")
                image.load()
                digest = hashlib.sha256(repr((image.size, orientation_of(image))).encode())
                for top in range(0, image.height, _ROWS_AT_ONCE):
                    rows = (0, top, image.width, min(top + _ROWS_AT_ONCE, image.height))
                    digest.update(image.crop(rows).convert("RGBA").tobytes())
            yield digest.hexdigest(), image.info.get("duration")

    @cached_property
    def _first(self) -> tuple[Image.Image, Image.Transpose | None]:
        with decoding():
            image = open_image(self.data, "")
            image.load()
            pixels = _as_stored(image) if self.is_plain else _as_viewed(image)
            return pixels, UPRIGHT.get(orientation_of(image))


def turned_size(size: tuple[int, int], turn: Image.Transpose | None) -> tuple[int, int]:
    return size if turned(Image.new("1", (2, 1)), turn).width == 2 else size[::-1]


def _check_size(image: Image.Image) -> None:
    limit = _MAX_MEGAPIXELS_IF_COSTLY if image.format in _COSTLY_CODECS else MAX_MEGAPIXELS
    if image.width * image.height > limit * 1e6:
        raise BadImageError(f"{image.format} is compared only up to {limit} megapixels")


def _as_stored(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        layers = image if image.mode == "RGBA" else image.convert("RGBA")
        return layers if layers.getchannel("A").getextrema()[0] != 255 else layers.convert("RGB")
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _as_viewed(image: Image.Image) -> Image.Image:
    """Return the picture in 8-bit sRGB."""
    return _as_stored(image) if image.mode in ("LA", "RGBA") else srgb.shrink(image, (1, 1))


def _is_plain(image: Any, data: bytes) -> bool:
    """Say whether 8-bit grey or RGB, with alpha, is all that the file's picture holds.

    Pillow hides extra bits and bands, and the depth maps and layers of HEIC and its like.
    """
    if image.mode not in _EIGHT_BIT_MODES:
        return False
    if image.format == "PNG":
        return data[png.DEPTH_AT] <= 8
    if image.format == "TIFF":
        if not hasattr(image, "tag_v2"):  # One of the unusual kinds.
            return False
        bits = image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))
        bands = image.tag_v2.get(ExifTags.Base.SamplesPerPixel, 1)
        return bool(max(bits) <= 8 and bands == len(image.getbands()))
    if image.format == "PPM":
        return all(tile[0] == "raw" for tile in image.tile)  # Other depths have their own decoder.
    if image.format == "BMP":  # Some programs read a fourth byte as alpha, and Pillow does not.
        return data[_BMP_DEPTH_AT] != 32 or image.mode == "RGBA"
    return image.format in ("JPEG", "MPO", "WEBP", "GIF")


def _is_lossy_webp(data: bytes) -> bool:
    return any(name == b"VP8 " for name, _ in containers.riff_chunks(data))
