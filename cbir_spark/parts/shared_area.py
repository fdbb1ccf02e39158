"""Decide whether a candidate shares a part with the query, where it lies, and how sure that is."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np

from cbir_spark.arrays import Flags, Places
from cbir_spark.errors import Rejection
from cbir_spark.parts import patches, projective, thresholds
from cbir_spark.parts.canvas import Canvas
from cbir_spark.parts.fitting import Geometric
from cbir_spark.parts.patches import Patches
from cbir_spark.parts.projective import area, mapped
from cbir_spark.parts.query import PartQuery, Side

Outline = list[list[int]]  # Corners as [x, y], in an image's own upright pixels.

# Said of the target, by whether all of the query is shared, and all of the target.
_RELATIONS = {
    (True, True): "same",
    (True, False): "contains",
    (False, True): "inside",
    (False, False): "overlaps",
}
_SMALLEST_P = 1e-300


class SharedArea(NamedTuple):
    log_p: float
    relation: str
    agreement: float  # The share of the detail within the outline that agrees.
    query_outline: Outline
    outline: Outline
    query_points: Outline  # The matched keypoints.
    points: Outline

    @property
    def p_value(self) -> float:
        return max(math.exp(self.log_p), _SMALLEST_P)

    def reversed(self) -> "SharedArea":
        relation = {"contains": "inside", "inside": "contains"}.get(self.relation, self.relation)
        outlines = self.outline, self.query_outline
        return SharedArea(
            self.log_p, relation, self.agreement, *outlines, self.points, self.query_points
        )


def find(
    query: PartQuery, side: Side, fit: Geometric, row: Mapping[str, Any]
) -> SharedArea | Rejection:
    """Find the area that a query shares with the target in `row`, or say why there is none."""
    homography, matched = fit.homography @ side.from_query, mapped(side.from_query, fit.query)
    target = Canvas.of_thumbnail(row)
    found = patches.compare(query.canvas, target, homography, matched.mean())
    if found is None or not found.agree.any():
        return Rejection("pixels: no patches agree where the keypoints match")

    to_query = np.linalg.inv(homography) @ found.to_target
    core = _hull(found.agree)
    outline = projective.clipped(_outline(found, core), to_query, query.canvas.frame)
    outline = projective.simplified(projective.clipped(outline, found.to_target, target.frame))
    # Each is the share of the query, and then of the target, whose areas are 1.
    shown, agreeing = (
        [area(mapped(to, one)) for to in (to_query, found.to_target)] for one in (outline, core)
    )
    agreement = _share(found, outline)
    is_exact = agreement >= thresholds.EXACT_SHARE and max(shown) >= thresholds.EXACT_AREA
    is_exact &= found.tone_correlation >= thresholds.EXACT_TONE
    if not is_exact and (failed_check := _photograph_check(found, fit, core, max(agreeing))):
        return Rejection(failed_check)

    unit = float(row["width"]) ** 0.5 * float(row["height"]) ** 0.5
    return SharedArea(
        fit.log_chance
        + found.agree.sum() / patches.OVERLAPPING * math.log(thresholds.PATCH_CHANCE),
        _RELATIONS[shown[0] >= thresholds.WHOLE_FROM, shown[1] >= thresholds.WHOLE_FROM],
        agreement,
        rounded(query.in_pixels(mapped(to_query, outline))),
        rounded(mapped(found.to_target, outline) * unit),
        rounded(query.in_pixels(matched)),
        rounded(fit.target * unit),
    )


def identical(query: PartQuery) -> SharedArea:
    """Return the shared area for an identical file.

    That needs no keypoints, which is as well, since a repeating pattern may have none that help.
    """
    whole = rounded(projective.rectangle(complex(*query.box[2:])))
    return SharedArea(-math.inf, "same", 1.0, whole, whole, [], [])


def _photograph_check(found: Patches, fit: Geometric, core: Places, extent: float) -> str | None:
    """Return the reason, if any, why pictures that agree in part do not share a photograph."""
    two_tone, centre = found.two_tone[found.agree].mean(), core.mean()
    if two_tone >= thresholds.LETTERING_FROM:
        return "content: they share only lettering or a drawing, and do not agree all over"
    is_repeated = fit.weight < max(thresholds.REPEATED_BELOW * fit.places, thresholds.WEAK_BELOW)
    is_suspect = is_repeated or two_tone >= thresholds.MARKED_FROM
    least = thresholds.SUSPECT if is_suspect else thresholds.PHOTOGRAPH
    if extent < least.area:
        return f"area: they share only {extent:.0%} of either, as with a logo"
    middle = centre + (core - centre) * thresholds.MIDDLE
    if _share(found, middle) < thresholds.MIN_SHARE_IN_MIDDLE:
        return "middle: they agree around it and differ within, as with a frame"
    if (share := _share(found, core)) < least.share:
        return f"detail: only {share:.0%} of it agrees"
    if found.tone_correlation < least.tone:
        return "tone: edges agree and shades do not, as with a watermark or bricks"
    return None


def _outline(found: Patches, core: Places) -> Places:
    """Return the shared outline, in steps.

    It takes in the plain areas that adjoin agreeing ones, if their tone agrees.
    """
    free = found.agree | (found.same_tone & ~found.conflict)
    labels = cv2.connectedComponents(free.astype(np.uint8), connectivity=4)[1]
    outline = _hull(np.isin(labels, labels[found.agree]))
    if _share(found, outline) < thresholds.KEPT_SHARE * _share(found, core):
        outline = core  # They are margins, which run on around something else.
    is_all = area(outline) >= thresholds.WHOLE_FROM * area(found.overlap)
    return found.overlap if is_all else outline


def _hull(flags: Flags) -> Places:
    rows, columns = np.nonzero(flags)
    return projective.hull(np.add.outer(columns + 1j * rows, projective.rectangle(2 + 2j)).ravel())


def _share(found: Patches, outline: Places) -> float:
    within = patches.mask(outline - 1 - 1j, found.agree.shape)  # A patch's centre is one step on.
    agree, conflict = found.agree[within].sum(), found.conflict[within].sum()
    return float(agree / max(agree + conflict, 1))


def rounded(places: Places) -> Outline:
    corners: Outline = np.rint(projective.points(places)).clip(0).astype(int).tolist()
    return corners
