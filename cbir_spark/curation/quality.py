"""Find the faults of quality: images that fail an absolute test and stand out from their peers.

If it fails the test as its peers do, the trait is their style. A score runs from 0.5 at the test's
threshold to 1.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cbir_spark.curation.finding import Finding
from cbir_spark.curation.peers import MIN_PEERS, PEERS, Clue, lower_quartiles

# An image stands out if it falls below this share of what three quarters of its peers reach.
# Within one kind, sizes and clipped areas vary more than brightness and sharpness do.
_STANDS_OUT, _STANDS_OUT_IN_AREA = 0.7, 0.4

# Relief is in levels. A dark frame has less noise, and a dark picture less relief.
_BLANK_RELIEF, _BLANK_RELIEF_IF_BLACK, _RELIEF_PER_LEVEL = 6, 2.5, 0.03
_FAINTEST_RELIEF = 0.25  # Less is rounding: the picture has a single level.
# A sensor's noise takes over a bit for each pixel to store without loss.
_LOSSLESS, _NOISELESS_BYTES_PER_PIXEL, _HEADER_BYTES = ("PNG", "GIF", "TIFF"), 0.05, 1024

_DARK_PEAK = 115  # The brightest place of a sound photo is seldom below 160.
_BLACK = 12  # Lower levels all look the same, so none of them stands out from another.
# Stars and lamps stand so far above the highlights, however much a thumbnail dims them.
_LIGHTS_OVER_HIGHLIGHTS, _LIGHTS_OVER_GROUND, _FAINTEST_LIGHTS = 2.5, 5, 40
# A thumbnail dims light letters on black too. The more of them, the sharper and the less flat.
_CRISP = 1.1
_OVER_GROUND = 1.5  # Whatever is to be seen on black is this much brighter than the mean.

_BLOWN = 0.19  # A mean of the clipped shares. Hardly one sound photo in 1,000 reaches it.
_WASHED_SHADOWS, _WASHED_HIGHLIGHTS = 160, 240  # Fog and sand are as pale, but do not reach white.
# Too much light clips a colour's channels one by one. JPEG's fringes stay below the first share.
_BURNT, _PLAINLY_BURNT = 0.015, 0.12
_LIFTED_SHADOWS = 60  # Too much light raises the darkest level above this.
_WHITE = 0.3  # A smaller share of white is not a ground.
_GREY = 3  # A picture with less colourfulness has no colours to burn.
_FLAT_COLOUR = 0.1  # In a photo only the white is flat. A drawing has this much more that is.

_SHARPNESS, _STEADINESS = 0.2, 1.3  # Of 1,000 sound photos, about one falls below either.
_STEADINESS_OF_A_STREAK, _STEEP = 1, 2  # A sharp photo is about so far above a streak.
_SHARP_SUBJECT = 0.15  # It clears a picture whose strongest edges lie in a soft background.

_TINY = 150  # The side of a square with the same area.


def judge(images: pd.DataFrame) -> pd.DataFrame:
    """Return rows of path, finding, score, detail and is_style, from those that are `measured`."""
    # Identical files do not vouch for each other, and ties do not depend on the order of rows.
    rest = images.drop_duplicates("content_hash").set_index("content_hash").sort_index()
    found = [_tiny(rest), _blank(rest)]
    rest = rest.drop(found[-1].index)
    for test in (_dark, _overexposed, _blurred):
        found.append(rows := test(rest))
        rest = rest.drop(rows.index[~rows["is_style"]])  # A fault hides those that it would mimic.
    verdicts = pd.concat(found).reset_index()
    return images[["path", "content_hash"]].merge(verdicts).drop(columns="content_hash")


def _is_shared(images: pd.DataFrame, level: pd.Series, fails: pd.Series) -> pd.Series:
    """Tell which of the images that fail a test are like their peers. A high level is sound."""
    usual = lower_quartiles(images, level, fails & (fails.sum() >= MIN_PEERS))
    return level >= _STANDS_OUT * usual


def _rows(
    failed: pd.DataFrame,
    finding: Finding,
    left: pd.Series,
    is_style: pd.Series,
    details: Iterable[str],
) -> pd.DataFrame:
    """Return the rows of one finding. `left` runs from 1 at the threshold to 0 at the worst."""
    return failed[[]].assign(
        finding=finding,
        score=1 - left[failed.index].clip(0, 1) / 2,
        detail=pd.Series(list(details), failed.index, object),
        is_style=is_style[failed.index],
    )


def _blank(images: pd.DataFrame) -> pd.DataFrame:
    """Find the blank images. A blank frame from a sensor is never a style, however many there are.

    A program's array of zeros or small numbers is, if its peers are noiseless too and hold shapes.
    """
    limit = (_BLANK_RELIEF_IF_BLACK + _RELIEF_PER_LEVEL * images["peak"]).clip(upper=_BLANK_RELIEF)
    left = images["relief"] / limit
    fails = left < 1
    is_noiseless = _is_noiseless(images)
    holds_shapes = ~fails | (is_noiseless & (images["relief"] >= _FAINTEST_RELIEF))
    is_on_black = images["brightness"] < _DARK_PEAK  # A screenshot is noiseless too.
    noise = (~(is_noiseless & is_on_black)).astype(float).where(holds_shapes)
    may_be_array = fails & is_noiseless & (images["peak"] < _BLACK)
    is_style = lower_quartiles(images, noise, may_be_array) == 0

    blank, words = images[fails], "nothing stands out by more than {:.0f} of 255 levels"
    details = map(words.format, np.ceil(blank["relief"].round(1)))
    return _rows(blank, Finding.BLANK, left, is_style, details)


def _is_noiseless(images: pd.DataFrame) -> pd.Series:
    most_bytes = _HEADER_BYTES + _NOISELESS_BYTES_PER_PIXEL * _side(images) ** 2
    return images["format"].isin(_LOSSLESS) & (images["size"] < most_bytes)


def _dark(images: pd.DataFrame) -> pd.DataFrame:
    peak, level, ground = images["peak"], images["brightest_cell"], images["brightness"]
    # A blind camera's frames may be too noisy to count as blank, and are still no style.
    has_noise = ~_is_noiseless(images)
    is_blind = has_noise & (level < (_OVER_GROUND * ground).clip(upper=2 * _BLACK))
    has_lights = peak > (_LIGHTS_OVER_HIGHLIGHTS * images["highlights"]).clip(_FAINTEST_LIGHTS)
    # Lights are no excuse where the peers too show only lights on a dark ground.
    may_be_dimmed = has_lights & has_noise & (peak < _DARK_PEAK)
    has_lights &= ~(lower_quartiles(images, peak / ground, may_be_dimmed) > _LIGHTS_OVER_GROUND)
    is_crisp = images["flatness"] + images["sharpness"] >= _CRISP
    is_light_on_dark = peak - ground > ground - images["shadows"]  # Dimmed ink on paper is not.
    has_letters = is_crisp & is_light_on_dark & (peak > _OVER_GROUND * ground) & ~is_blind
    fails = (peak < _DARK_PEAK) & ~(has_lights | has_letters | images["has_light_border"])
    # A blur lowers the peak too, but hardly the mean of a whole cell.
    is_style = _is_shared(images, level.clip(_BLACK), fails) & ~is_blind

    dark, words = images[fails], "its brightest place is at level {:.0f} of 255"
    return _rows(dark, Finding.DARK, peak / _DARK_PEAK, is_style, map(words.format, dark["peak"]))


def _overexposed(images: pd.DataFrame) -> pd.DataFrame:
    # Both must be high: a white sky holds little detail, and a vivid blue sea is not too bright.
    blown = np.cbrt(images["clipped_detail"] ** 2 * images["clipped"])
    is_pale = (images["shadows"] >= _WASHED_SHADOWS) & (images["highlights"] >= _WASHED_HIGHLIGHTS)
    blown_left, depth_left = _BLOWN / blown, (255 - images["shadows"]) / (255 - _WASHED_SHADOWS)
    level = blown_left.clip(upper=depth_left.where(is_pale, np.inf))
    fails = _shows_excess_light(images, level <= 1)
    # Too much light makes pictures look alike, so by their look they may not vouch for each other.
    by_look = lower_quartiles(images, level.mask(fails), fails)
    by_size = lower_quartiles(images, level, fails, Clue.SIZE)
    is_style = level >= _STANDS_OUT_IN_AREA * np.fmin(by_look, by_size)
    # Peers that are as white do not account for burnt colours.
    unburnt = 1 / images["burnt"]
    is_burnt = is_style & (images["burnt"] >= _PLAINLY_BURNT)
    is_style &= ~(unburnt < _STANDS_OUT_IN_AREA * lower_quartiles(images, unburnt, is_burnt))

    found = images[fails]
    words = "{:.0%} of it is clipped, and its shadows are at level {:.0f} of 255"
    details = map(words.format, found["clipped"], found["shadows"])
    return _rows(found, Finding.OVEREXPOSED, level, is_style, details)


def _shows_excess_light(images: pd.DataFrame, is_clipped: pd.Series) -> pd.Series:
    """Tell which clipped images can be blamed on the light.

    Burnt colours show it, unless they are a drawing's. Much white alone does not, since paper and
    backdrops are white too. It counts only where the peers are fit to judge it: if they are grey
    as well, or if they come from one source and this image's shadows are lifted.
    """
    has_grey_peers = (
        lower_quartiles(images, -images["colourfulness"], is_clipped, Clue.SIZE) > -_GREY
    )
    is_lifted = _has_standard_size(images) & (images["shadows"] >= _LIFTED_SHADOWS)
    is_evident = (images["burnt"] >= _BURNT) | (images["white"] < _WHITE)
    is_drawn = images["flatness"] - images["white"] >= _FLAT_COLOUR
    return is_clipped & ~is_drawn & (is_evident | has_grey_peers | is_lifted)


def _blurred(images: pd.DataFrame) -> pd.DataFrame:
    soft = images["sharpness"] / _SHARPNESS
    streaked = (images["steadiness"] - _STEADINESS_OF_A_STREAK) / (
        _STEADINESS - _STEADINESS_OF_A_STREAK
    )
    left = pd.concat([soft, streaked], axis=1).min(axis=1)
    fails = (left < 1) & (images["local_sharpness"] < _SHARP_SUBJECT)
    # In a faint picture the fine band is mostly noise, so the slopes of its edges count too.
    steepness = (images["steadiness"] - _STEADINESS_OF_A_STREAK).clip(0, _STEEP)
    steepness = steepness.mask(_is_noiseless(images), 1)
    is_style = _is_shared(images, images["local_sharpness"] ** 0.75 * steepness**0.25, fails)
    details = (
        "it is streaked in one direction" if share >= 1 else "even its strongest edges are soft"
        for share in soft[fails]
    )
    return _rows(images[fails], Finding.BLURRED, left, is_style, details)


def _tiny(images: pd.DataFrame) -> pd.DataFrame:
    side = _side(images)
    fails = side < _TINY
    # Peers by size would all be tiny, so they are found by their look.
    is_chosen = _has_standard_size(images)
    usual = lower_quartiles(images, side, fails & ~is_chosen, Clue.LOOK)
    usual = usual.fillna(side.median()).mask(is_chosen, side)
    is_style = side >= _STANDS_OUT_IN_AREA * usual

    tiny, words = images[fails], "{:.0f} × {:.0f} pixels, where most like it have {:,.0f} or more"
    details = map(words.format, tiny["width"], tiny["height"], usual[fails] ** 2)
    left = side / (_STANDS_OUT_IN_AREA * usual).clip(upper=_TINY)
    return _rows(tiny, Finding.TINY, left, is_style, details)


def _has_standard_size(images: pd.DataFrame) -> pd.Series:
    """Tell which images have a size that very many share, and so one that their source chose."""
    return images.groupby(["width", "height"])["size"].transform("size") >= PEERS


def _side(images: pd.DataFrame) -> pd.Series:
    """Return the side of a square with the same area."""
    return (images["width"].astype(float) * images["height"]) ** 0.5
