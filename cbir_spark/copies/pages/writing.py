"""A picture's writing at full size: the thin strokes that stand out from a plain ground."""

from dataclasses import dataclass

import cv2
import numpy as np

from cbir_spark.arrays import Flags, Floats, Integers
from cbir_spark.imaging.decode import UPRIGHT, View, decode, orientation_of, turned
from cbir_spark.imaging.formats import decoding, open_image
from cbir_spark.imaging.image_file import ImageFile

_LARGEST_SIDE = 2000  # Of a square with the same area. That is a sheet of A4 at 200 dpi.
_THICKEST_STROKE = 15  # Pixels.
_SQUARE = np.ones((_THICKEST_STROKE,) * 2, np.uint8)
_SAMPLE_STEP = 5
_SHADES = np.array([0.5, 0.85])  # Of the paper. On a darker panel, all writing is light.
_FEWEST_GLYPHS, SMALLEST_GLYPH = 8, 5  # The second is in pixels.
# These are shares of a usual stroke's strength. On a page the usual pixel is bare, and the ground
# around the usual stroke varies by 0.02. In a photo it varies by 0.4.
_PLAIN, INKED, _EDGE = 0.15, 0.3, 0.6
_SPECK, _RULE = 0.5, 3  # Glyphs. Anything shorter is dust, and anything longer and straight a line.


@dataclass(frozen=True)
class Writing:
    ink: Integers  # (row, column), in grey levels.
    is_uneven: Flags  # Where the ground has an edge, as in a picture or beside a panel.
    strength: float  # Of a usual stroke.
    glyph: float  # The height of a usual one, in pixels.
    is_inverted: bool  # Whether it is light on dark.

    @classmethod
    def of(cls, file: ImageFile) -> "Writing | None":
        """Return None unless the writing is the picture's content."""
        grey = _grey(file)
        is_inverted = has_dark_ground(grey)
        grey = 255 - grey if is_inverted else grey
        ground = _ground(grey)
        ink = cv2.subtract(ground, grey)
        is_stroke = cv2.threshold(ink, 0, 1, cv2.THRESH_OTSU)[1]
        _, _, width, height, area = cv2.connectedComponentsWithStats(is_stroke)[2][1:].T
        is_glyph = np.maximum(width, height) >= SMALLEST_GLYPH
        if is_glyph.sum() < _FEWEST_GLYPHS:
            return None
        strokes = np.flatnonzero(is_stroke.view(bool))[::_SAMPLE_STEP]
        strength = float(np.quantile(ink.ravel()[strokes], 0.75))
        unevenness = _unevenness(ground)
        usual = np.median(unevenness.ravel()[strokes]), np.median(ink.ravel()[::_SAMPLE_STEP])
        if max(usual) > _PLAIN * strength:
            return None
        if (panels := _light_on_dark(grey, ground)).any():
            light_ground = _ground(255 - grey)
            ink = np.where(panels, cv2.subtract(light_ground, 255 - grey), ink)
            unevenness = np.where(panels, _unevenness(light_ground), unevenness)
        is_uneven = unevenness > _EDGE * strength
        # Each counts by its size, so that dust and dotted lines do not outvote the letters.
        heights = np.repeat(height[is_glyph], np.sqrt(area[is_glyph]).astype(int))
        return cls(
            ink, is_uneven, strength, max(float(np.median(heights)), SMALLEST_GLYPH), is_inverted
        )


def _ground(grey: Integers) -> Integers:
    """Take the dark strokes out."""
    return np.asarray(cv2.morphologyEx(cv2.blur(grey, (3, 3)), cv2.MORPH_CLOSE, _SQUARE))


def _unevenness(ground: Integers) -> Integers:
    return np.asarray(cv2.morphologyEx(ground, cv2.MORPH_GRADIENT, _SQUARE))


def _light_on_dark(grey: Integers, ground: Integers) -> Flags:
    """Return the panels that bear light writing: areas darker than the paper, and thick.

    Each shade is taken by itself, since a dark title bar may adjoin a grey side bar.
    """
    found, darker = np.zeros(grey.shape, bool), 0.0
    for below in np.median(ground.ravel()[::_SAMPLE_STEP]) * _SHADES:
        if (is_thick := (darker <= ground) & (ground < below) & ~found).any():
            # Dark writing on a panel is part of it, and the closing takes in light writing.
            count, parts = cv2.connectedComponents(((grey < below) & ~found).view(np.uint8))
            is_panel = np.bincount(parts[is_thick], minlength=count).astype(bool)
            is_panel[0] = False
            panels = cv2.morphologyEx(is_panel.take(parts).view(np.uint8), cv2.MORPH_CLOSE, _SQUARE)
            found |= _lightly_written(grey, panels) if darker else panels.view(bool)
        darker = below
    return found


def _lightly_written(grey: Integers, panels: Integers) -> Flags:
    """Return those panels whose pixels stray further above their usual level than below it."""
    count, parts, boxes, _ = cv2.connectedComponentsWithStats(panels)
    is_light = np.zeros(count, bool)
    for part, (left, top, width, height, _) in enumerate(boxes[1:], 1):
        box = np.s_[top : top + height, left : left + width]
        levels = grey[box][parts[box] == part]
        is_light[part] = levels.mean() > np.median(levels)
    return np.asarray(is_light.take(parts))


def _grey(file: ImageFile) -> Integers:
    """Return the upright picture in grey levels, shrunk if it is very large."""
    side = min(file.area**0.5, _LARGEST_SIDE)
    if not (file.is_jpeg and file.is_plain):
        view = View(round(side), "L")
        return np.asarray(decode(file.data, "", [view]).views[view])
    # Most scans are JPEG, whose luma alone decodes in a third of the time.
    with decoding():
        image = open_image(file.data, "")
        width, height = (max(round(length * side / file.area**0.5), 1) for length in image.size)
        image.draft("L", (width, height))
        grey = np.asarray(turned(image, UPRIGHT.get(orientation_of(image))))
    scale = side / grey.size**0.5
    size = [max(round(length * scale), 1) for length in grey.shape[::-1]]
    return np.asarray(cv2.resize(grey, size))  # By less than half, which needs no averaging.


def has_dark_ground(grey: Integers) -> bool:
    """Say whether the ink is light. The margins do not count, since a scanner darkens them."""
    inner = grey[
        tuple(slice(side // 16, side - side // 16, 1 + side // 400) for side in grey.shape)
    ]
    darkest, usual, lightest = _quantiles(inner, np.array([0.002, 0.5, 0.998]))
    return bool(lightest - usual > usual - darkest)


def _quantiles(levels: Integers, shares: Floats) -> Floats:
    """Return what `np.quantile` does, from a histogram, which takes a third of the time."""
    counts, places = np.bincount(levels.ravel()).cumsum(), shares * (levels.size - 1)
    below, above = counts.searchsorted([np.floor(places), np.ceil(places)], side="right")
    return np.asarray(below + (above - below) * (places % 1))


def glyphs(ink: Floats, glyph: float, margins: Flags) -> Flags:
    """Return where there is writing, and not dust, a ruled line or what reaches the `margins`."""
    is_inked, length = (ink > INKED).view(np.uint8), round(_RULE * glyph) | 1
    for across, along in (((3, 1), (1, length)), ((1, 3), (length, 1))):
        widened = cv2.dilate(is_inked, np.ones(across, np.uint8))
        rules = cv2.morphologyEx(widened, cv2.MORPH_OPEN, np.ones(along, np.uint8))
        is_inked = cv2.subtract(is_inked, rules)
    _, parts, facts, _ = cv2.connectedComponentsWithStats(is_inked)
    is_glyph = facts[:, 2:4].max(axis=1) >= _SPECK * glyph
    is_glyph[0] = is_glyph[parts[margins]] = False
    return np.asarray(is_glyph.take(parts))
