"""Convert any of Pillow's pixel modes to 8-bit sRGB or grey, over a backdrop."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from cbir_spark.imaging.levels import Levels

_TILE = 1024  # Converting tile by tile avoids a second full-size copy.
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_SAMPLE = (256, 256)
# A cut-out is laid over white, as a shop would show it, unless that would hide much of it.
_WHITE, _GREY = 255, 96
_LIGHT_FROM = 230  # A light pixel reaches this in every channel.
_ALL_LIGHT = 0.99  # Then even a small hole is all that there is to see.
_CLEAR_SHARE, _LIGHT_SHARE, _LIGHT_OUTLINE_SHARE = 0.1, 0.15, 0.3


def shrink(image: Image.Image, factor: tuple[int, int]) -> Image.Image:
    """Average blocks of `factor` pixels into an L or RGB image, as a viewer would show them."""
    profile = image.info.get("icc_profile")
    if image.mode in ("L", "RGB", "CMYK") and "transparency" not in image.info:
        small = image if factor == (1, 1) else image.reduce(factor)
    else:
        small = _flatten_by_tiles(image, factor)
    transform = _to_srgb(profile, small.mode) if isinstance(profile, bytes) else None
    if transform:
        return transform.apply(small)
    return small.convert("RGB") if small.mode == "CMYK" else small


def converts(profile: bytes, mode: str) -> bool:
    """Say whether a viewer would change an 8-bit image's values for this profile."""
    return _to_srgb(profile, "L" if mode in ("1", "L", "LA") else "RGB") is not None


def from_profile(image: Image.Image, profile: bytes) -> Image.Image:
    """Convert an L, RGB or RGBA image from its profile to sRGB."""
    transform = _to_srgb(profile, "L" if image.mode == "L" else "RGB")
    if transform is None:
        return image
    if image.mode != "RGBA":
        return transform.apply(image)
    converted = transform.apply(image.convert("RGB"))
    converted.putalpha(image.getchannel("A"))
    return converted


def _flatten_by_tiles(image: Image.Image, factor: tuple[int, int]) -> Image.Image:
    across, down = factor
    grey = image.mode in ("1", "L", "LA", *_DEEP_MODES)
    small = Image.new("L" if grey else "RGB", (-(-image.width // across), -(-image.height // down)))
    is_deep = image.mode in _DEEP_MODES
    levels = Levels.of(np.asarray(_sample(image))) if is_deep else None
    backdrop = _backdrop(image) if image.has_transparency_data and not is_deep else _WHITE
    step_x, step_y = across * max(1, _TILE // across), down * max(1, _TILE // down)
    for top in range(0, image.height, step_y):
        for left in range(0, image.width, step_x):
            box = (left, top, min(left + step_x, image.width), min(top + step_y, image.height))
            tile = image.crop(box)
            flat = _to_8_bits(tile, levels) if levels else _over(tile, backdrop)
            small.paste(flat.reduce(factor), (left // across, top // down))
    return small


def _sample(image: Image.Image) -> Image.Image:
    return image.resize(_SAMPLE, Image.Resampling.NEAREST)


def _to_8_bits(tile: Image.Image, levels: Levels) -> Image.Image:
    values = np.asarray(tile)
    shown = levels.to_8_bits(values)
    if "transparency" in tile.info:
        shown[values == tile.info["transparency"]] = _WHITE
    return Image.fromarray(shown)


def _backdrop(image: Image.Image) -> int:
    layers = np.asarray(_sample(image).convert("RGBA"))
    solid = layers[..., 3] > layers[..., 3].max() / 2
    if not solid.any() or (layers[..., 3].min() == 255):
        return _WHITE
    light = layers[..., :3].min(axis=2) >= _LIGHT_FROM
    around = np.pad(solid, 1, mode="edge")
    outline = solid & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])
    is_hidden = outline.any() and (
        (1 - solid.mean() >= _CLEAR_SHARE or light[solid].mean() >= _ALL_LIGHT)
        and light[solid].mean() >= _LIGHT_SHARE
        and light[outline].mean() >= _LIGHT_OUTLINE_SHARE
    )
    return _GREY if is_hidden else _WHITE


def _over(tile: Image.Image, backdrop: int) -> Image.Image:
    if not tile.has_transparency_data:
        return tile.convert("RGB")
    layer = tile.convert("RGBA")
    canvas = Image.new("RGB", tile.size, (backdrop,) * 3)
    canvas.paste(layer, mask=layer)
    return canvas


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None  # Viewers, too, ignore a profile that is damaged or is for another mode.
