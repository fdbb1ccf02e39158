"""Read the unusual kinds of TIFF through tifffile. Pillow decodes several of them as noise."""

import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from cbir_spark.errors import BadImageError, NotAnImageError
from cbir_spark.imaging.levels import Levels

RAW = "camera RAW ({}) is not read: export it as JPEG"
MAX_STRIP_BYTES = 250 * 2**20  # One strip or tile is unpacked whole, beside the picture.

_COLOURS = {"MINISWHITE": 1, "MINISBLACK": 1, "PALETTE": 1, "RGB": 3, "YCBCR": 3, "SEPARATED": 4}
_SENSOR_DATA = ("CFA", "LINEAR_RAW")
_PILLOWS_CODECS = (
    "NONE", "CCITTRLE", "CCITTFAX3", "CCITTFAX4", "CCITT_T4", "CCITT_T6", "LZW", "OJPEG", "JPEG",
    "ADOBE_DEFLATE", "DEFLATE", "PACKBITS",
)  # fmt: skip
_PREMULTIPLIED, _ALPHA = 1, 2  # Kinds of extra sample.
_SAMPLED_PIXELS, _PIXELS_AT_ONCE = 2**17, 2**19

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # It warns of tags we do not use.


def open_unusual(data: bytes) -> Image.Image | None:
    """Open an unusual TIFF without reading its pixels. Return None if Pillow can be trusted."""
    with io.BytesIO(data) as stream:  # tifffile's objects refer to each other, and would keep it.
        page = _unusual_page(stream, len(data))
        return None if page is None else _Page(page, data)


def _unusual_page(stream: io.BytesIO, size: int) -> Any:
    import tifffile

    try:
        file = tifffile.TiffFile(stream)
        first = file.pages.first
        pages = [first, *(first.pages or ())]  # A preview may come first, with the rest below it.
        if first.is_reduced:
            pages += [page.aspage() for page in file.pages[1:3]]
    except Exception:  # Pillow then reads it, or says what is wrong.
        return None
    if "DNGVersion" in first.tags or any(_name(page.photometric) in _SENSOR_DATA for page in pages):
        raise NotAnImageError(RAW.format("DNG" if "DNGVersion" in first.tags else "TIFF/EP"))
    page = next((page for page in pages if not page.is_reduced), first)
    if page is first and _is_ordinary(page) and not (file.is_bigtiff and file.byteorder == ">"):
        return None
    kind, codec = _name(page.photometric), _name(page.compression)
    if kind not in _COLOURS or (kind == "YCBCR" and "JPEG" not in codec):
        raise NotAnImageError(f"this kind of TIFF ({kind} colour) is not supported")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise NotAnImageError(f"this kind of TIFF ({codec} compression) is not supported")
    if (
        page.dtype is None
        or page.dtype.kind not in "buif"
        or (page.dtype.kind in "ui" and 16 < page.bitspersample < 32)
    ):
        raise NotAnImageError("this kind of TIFF (its type of sample) is not supported")
    if np.prod(page.chunks, dtype=float) * page.dtype.itemsize > MAX_STRIP_BYTES:
        raise BadImageError(
            f"the image is over the limit of {MAX_STRIP_BYTES // 2**20} MiB in one strip"
        )
    if max(np.add(page.dataoffsets, page.databytecounts), default=0) > size:
        raise BadImageError("the image is cut short")
    return page


def _is_ordinary(page: Any) -> bool:
    colours = _COLOURS.get(_name(page.photometric), page.samplesperpixel)
    extra = page.samplesperpixel - colours
    has_alpha = tuple(page.extrasamples) in ((_ALPHA,), (_PREMULTIPLIED,), ())
    is_simple = extra == 0 or (extra == 1 and has_alpha and _name(page.photometric) == "RGB")
    is_unsigned = page.dtype is not None and page.dtype.kind in "bu"
    return bool(
        is_simple
        and is_unsigned
        and page.bitspersample in ((1, 2, 4, 8) if colours == 1 else (8,))
        and (page.shaped[0] == 1 or "JPEG" in _name(page.compression))
        and (_name(page.photometric) != "PALETTE" or _palette_shift(page) > 0)
        and _name(page.compression) in _PILLOWS_CODECS
    )


def _palette_shift(page: Any) -> int:
    """Return the shift from a palette's colours to 8 bits.

    They should have 16, but some programs write 8.
    """
    return 0 if page.colormap is not None and page.colormap.max() < 256 else 8


def _name(code: Any) -> str:
    return str(getattr(code, "name", code))


class _Page(Image.Image):
    """This shows a TIFF page at 8 bits. If its bands name no colours, the first three are RGB."""

    format = "TIFF"

    def __init__(self, page: Any, data: bytes) -> None:
        super().__init__()
        self._data, self._offset, self._is_loaded = data, page.offset, False
        self.n_frames = len(page.parent.pages)
        self._kind = _name(page.photometric)
        self._colours = _COLOURS[self._kind]
        extras = tuple(page.extrasamples)
        self._alpha = extras[0] if extras[:1] in ((_ALPHA,), (_PREMULTIPLIED,)) else None
        if self._kind == "MINISBLACK" and page.samplesperpixel >= 3 and not self._alpha:
            self._colours = 3
        if self._kind == "SEPARATED":
            self._mode, self._alpha = "CMYK", None
        else:
            is_grey = self._colours == 1 and self._kind != "PALETTE"
            self._mode = "L" if is_grey and not self._alpha else "RGBA"
        self._size = page.imagewidth, page.imagelength
        self.info = {"icc_profile": page.tags.valueof("InterColorProfile")}
        if orientation := page.tags.valueof("Orientation"):
            exif = Image.Exif()
            exif[ExifTags.Base.Orientation] = int(orientation)
            self.info["exif"] = exif.tobytes()
        if isinstance(xmp := page.tags.valueof("XMP"), bytes):
            self.info["XML:com.adobe.xmp"] = xmp.decode("latin-1")

    def load(self) -> Any:
        if not self._is_loaded:
            import tifffile

            with io.BytesIO(self._data) as stream:
                file = tifffile.TiffFile(stream)
                file.filehandle.seek(self._offset)
                self._page = tifffile.TiffPage(file, index=0)
                self.im, self._is_loaded = self._decoded().im, True
        return super().load()

    def _decoded(self) -> Image.Image:
        page, (levels, opacity) = self._page, self._levels()
        # Pillow takes these layouts without a copy, which it would not for RGB.
        pixels = np.zeros((self.height, self.width, 1 if self.mode == "L" else 4), np.uint8)
        if self.mode == "RGBA" and not self._alpha:
            pixels[..., 3] = 255
        for band, place, values in self._pieces():
            if band >= self._colours:
                pixels[(*place, 3)] = opacity.to_8_bits(values)
            elif self._kind == "PALETTE":
                pixels[(*place, slice(3))] = page.colormap.T[values.astype(int)] >> _palette_shift(
                    page
                )
            else:
                shown = levels.to_8_bits(values)[..., None]
                into = slice(band, band + 1) if self._colours > 1 else slice(3)
                pixels[(*place, into)] = 255 - shown if self._kind == "MINISWHITE" else shown
        if self._alpha == _PREMULTIPLIED:
            for row in pixels:
                row[:, :3] = (row[:, :3] * 255.0 / row[:, 3:].clip(1)).clip(0, 255)
        return Image.frombuffer(self.mode, self.size, pixels, "raw", self.mode, 0, 1)

    def _levels(self) -> tuple[Levels, Levels]:
        """Return the levels of the colours, and those of the alpha."""
        page = self._page
        full = Levels(0, 1 if page.dtype.kind == "f" else 2**page.bitspersample - 1)
        is_stated = page.dtype.kind in "bu" and page.bitspersample not in (16, 32, 64)
        if is_stated or self._colours == 4 or self._kind == "PALETTE":  # Little ink is not dim.
            return full, full
        step = (self.width * self.height // _SAMPLED_PIXELS) | 1  # Odd, to move across the columns.
        colours, alpha = ([np.zeros(0, page.dtype)] for _ in range(2))
        for band, _, values in self._pieces():
            (colours if band < self._colours else alpha).append(values.ravel()[::step].copy())
        no_data = None
        with suppress(TypeError, ValueError):
            no_data = float(page.tags.valueof("GDAL_NODATA"))
        levels = Levels.of(np.concatenate(colours), no_data)
        return levels, levels.of_alpha(np.concatenate(alpha), full.white) if alpha[1:] else full

    def _pieces(self) -> Iterator[tuple[int, tuple[slice, slice], NDArray[Any]]]:
        """Yield the bands that are shown, a few rows at a time, each with its place."""
        shown = self._colours + bool(self._alpha)
        segments = self._page.segments(maxworkers=1, buffersize=2**22)
        for segment, (plane, depth, top, left, _), _ in segments:
            if segment is None or depth:
                continue
            block = segment[0, : self.height - top, : self.width - left]  # Tiles are padded.
            rows = max(1, _PIXELS_AT_ONCE // block.shape[1])
            for start in range(0, len(block), rows):
                part = block[start : start + rows]
                place = np.s_[top + start : top + start + len(part), left : left + part.shape[1]]
                for band in range(plane, min(plane + part.shape[2], shown)):
                    yield band, place, part[..., band - plane]
