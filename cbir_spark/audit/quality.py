"""Faults of quality, from each image's Measures. A score runs from 0.5 at its threshold to 1."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

# Relief, in levels. A dark frame has less noise, and a dark picture less relief.
_BLANK_RELIEF, _BLANK_RELIEF_IF_BLACK, _RELIEF_PER_LEVEL = 6, 2.5, 0.03

_DARK_PEAK = 115  # The brightest place of a sound photo is seldom below 160.
# Stars and lamps stand so far above the highlights, however much a thumbnail dims them.
_LIGHTS_OVER_HIGHLIGHTS, _FAINTEST_LIGHTS = 2.5, 40
# A thumbnail dims a dark screen's letters too. The more of them, the sharper and the less flat.
_SCREEN = 1.1

# A white sky is clipped too, but holds little of the detail.
_BLOWN, _BLOWN_DETAIL = 0.24, 0.2
_WASHED_SHADOWS, _WASHED_CLIPPED = 112, 0.05
_WASHED_SHADOWS_ALONE = 160  # Above those of fog or marble.
# Too much light clips a colour's channels one by one. Ink and cut-out objects are left as they are.
_BURNT, _PLAINLY_BURNT = 0.01, 0.12
_MARGIN, _WHITE_GROUND, _COLOURED = 0.75, 0.3, 3
_PALEST_INK = 195
_DRAWN, _LETTERED = 0.4, 0.7  # Flatness, and sharpness.
_FLAT_COLOUR = 0.1  # Of what is not white. In a photo, only the white is flat.
# Where so many pictures have a white ground, white and pure colours are the collection's style.
_USUAL_SHARE, _USUAL_COUNT = 0.05, 5

_SHARPNESS, _STEADINESS = 0.2, 1.3  # Of 1,000 sound photos, about one falls below either.
_STEADINESS_OF_A_STREAK = 1
_SHARP_SUBJECT = 0.15  # It clears a picture whose strongest edges lie in a soft background.

# The side of a square with the same area. Among icons, an icon is not tiny.
_TINY_SHARE_OF_USUAL, _ALWAYS_TINY, _NEVER_TINY = 1 / 3, 16, 150


def findings(images: pd.DataFrame) -> pd.DataFrame:
    """Rows of path, finding, score and detail. One fault hides those that it would mimic."""
    found, rest = [_tiny(images)], images
    for judge in (_blank, _dark, _overexposed, _blurred):
        found.append(judge(rest))
        rest = rest.drop(found[-1].index)
    return pd.concat(found, ignore_index=True)


def _rows(
    images: pd.DataFrame, finding: str, left: pd.Series, details: Iterable[str]
) -> pd.DataFrame:
    """`left` runs from 1 at the threshold to 0 at the worst."""
    score = 1 - left[images.index].clip(0, 1) / 2
    detail = pd.Series(list(details), images.index, object)
    return images[["path"]].assign(finding=finding, score=score, detail=detail)


def _blank(images: pd.DataFrame) -> pd.DataFrame:
    limit = (_BLANK_RELIEF_IF_BLACK + _RELIEF_PER_LEVEL * images["peak"]).clip(upper=_BLANK_RELIEF)
    left = images["relief"] / limit
    blank = images[left < 1]
    words = "nothing stands out by more than {:.0f} of 255 levels"
    return _rows(blank, "blank", left, map(words.format, np.ceil(blank["relief"].round(1))))


def _dark(images: pd.DataFrame) -> pd.DataFrame:
    peak = images["peak"]
    has_lights = peak > (_LIGHTS_OVER_HIGHLIGHTS * images["highlights"]).clip(_FAINTEST_LIGHTS)
    is_screen = images["flatness"] + images["sharpness"] >= _SCREEN
    dark = images[(peak < _DARK_PEAK) & ~(has_lights | is_screen | images["has_light_border"])]
    words = "its brightest place is at level {:.0f} of 255"
    return _rows(dark, "dark", peak / _DARK_PEAK, map(words.format, dark["peak"]))


def _overexposed(images: pd.DataFrame) -> pd.DataFrame:
    clipped, shadows, burnt = images["clipped"], images["shadows"], images["burnt"]
    blown = (clipped >= _BLOWN) & (images["clipped_detail"] >= _BLOWN_DETAIL)
    washed = (shadows >= _WASHED_SHADOWS) & (clipped >= _WASHED_CLIPPED)
    washed |= shadows >= _WASHED_SHADOWS_ALONE

    coloured = images["colourfulness"] >= _COLOURED
    has_margin = (images["margin"] >= _MARGIN) | images["has_light_border"]
    on_paper = has_margin & ~(coloured & (shadows >= _PALEST_INK))
    white, flatness = images["white"], images["flatness"]
    is_lettered = images["sharpness"] >= _LETTERED
    on_white = (white >= _WHITE_GROUND) & ((coloured & ~washed) | is_lettered)
    is_drawn = (flatness >= _DRAWN) & (flatness - white >= _FLAT_COLOUR * (1 - white))
    by_design = (blown | washed) & (((on_paper | on_white) & (burnt < _BURNT)) | is_drawn)
    is_style = by_design.sum() >= max(_USUAL_SHARE * len(images), _USUAL_COUNT)
    excused = by_design | (is_style & (burnt < _PLAINLY_BURNT))

    found = images[(blown | washed) & ~excused]
    left = pd.concat(
        [(1 - clipped) / (1 - _BLOWN), (255 - shadows) / (255 - _WASHED_SHADOWS)], axis=1
    )
    words = "{:.0%} of it is clipped, and its shadows are at level {:.0f} of 255"
    details = map(words.format, found["clipped"], found["shadows"])
    return _rows(found, "overexposed", left.min(axis=1), details)


def _blurred(images: pd.DataFrame) -> pd.DataFrame:
    soft = images["sharpness"] / _SHARPNESS
    streaked = (images["steadiness"] - _STEADINESS_OF_A_STREAK) / (
        _STEADINESS - _STEADINESS_OF_A_STREAK
    )
    left = pd.concat([soft, streaked], axis=1).min(axis=1)
    blurred = images[(left < 1) & (images["local_sharpness"] < _SHARP_SUBJECT)]
    details = (
        "even its strongest edges are soft" if share < 1 else "it is streaked in one direction"
        for share in soft[blurred.index]
    )
    return _rows(blurred, "blurred", left, details)


def _tiny(images: pd.DataFrame) -> pd.DataFrame:
    side = (images["width"].astype(float) * images["height"]) ** 0.5
    usual = side.median()
    left = side / np.clip(_TINY_SHARE_OF_USUAL * usual, _ALWAYS_TINY, _NEVER_TINY)
    tiny = images[left < 1]
    words = f"{{}} × {{}} pixels, where the median image has {usual**2:,.0f}"
    return _rows(tiny, "tiny", left, map(words.format, tiny["width"], tiny["height"]))
