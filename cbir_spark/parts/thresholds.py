"""Every threshold of the search by part, in the order of its steps.

Lengths are in units of the root of a picture's area. benchmarks/parts.py shows a change's effect.
"""

from typing import NamedTuple


class Minimums(NamedTuple):
    area: float  # Of one of the two pictures.
    share: float  # Of the detail between the agreeing patches.
    tone: float  # The correlation of the patches' means.


# Looking up. A query is seen finer than a stored image, so that a photo within it is still sharp.
QUERY_SIDE, QUERY_KEYPOINTS = 400, 900
# Raising either of these finds little more, and doubles the matches by chance.
WORDS_PROBED, MAX_HAMMING_DISTANCE = 5, 17

# Voting. A match weighs up to 1, and 99 in 100 true pairs have a support of 3.5 or more.
MIN_SUPPORT, MIN_MATCHES = 1.8, 4
MAX_MATCHES_PAIRED = 48  # So many of an image's best matches are each tried against all the others.
# Two matches must agree to within the first share of their distance, plus the second length.
RELATIVE_ERROR, ABSOLUTE_ERROR = 0.3, 0.02

# Fitting.
TOLERANCE = 0.012  # Of an inlier: about three pixels of the coarser picture.
MAX_AXIS_ERROR = 0.75  # The log of the ratio between an inlier's turn and scale and the usual one.
DISTINCT = 0.02  # Inliers that lie nearer count as one place.
MAX_DISTORTION = 0.35  # The map's stretch and shear, over its scale. Descriptors survive no more.
BETTER_FIT = 1.1  # Times the places, for which a map with more freedom is taken.

# Comparing patches. Energies are mean squared slopes, in grey levels.
AGREES_FROM = 0.75  # The slopes' correlation, along both a patch's strong and its weak direction.
CONFLICTS_BELOW = 0.55
NOISE, DETAIL = 1.0, 4.0  # A patch with less energy cannot agree, or conflict.
RINGING = 0.03  # Of the energy across an edge, which JPEG may add along it.
MAX_TONE_ERROR = 20  # Grey levels, after contrast and brightness are matched. Curves stay within.
MIN_PATCHES, STRAY_BELOW = 4, 0.15  # In an agreeing area; and its share of the largest one.

# Judging. Two pictures may agree all over what they share...
EXACT_SHARE, EXACT_AREA = 0.85, 0.55  # Of the detail in the outline; of one of the two pictures.
EXACT_TONE = 0.98
# ...or else the shared part must be a photograph's, and no frame, logo or lettering.
PHOTOGRAPH = Minimums(area=0.06, share=0.18, tone=0.9)
# A logo is a small part of both pictures. Two products of one range agree in about a third of
# their detail. A mark over two plain areas has reached a tone of 0.991.
SUSPECT = Minimums(area=0.12, share=0.35, tone=0.993)
MIDDLE, MIN_SHARE_IN_MIDDLE = 0.6, 0.08  # Of the area's width, and of the detail there.
# The share of pixels that are the lightest or darkest around. Photos have under 0.5, and lettering
# over 0.75. From the first figure it is suspect: a mark may lie over a photo.
MARKED_FROM, LETTERING_FROM = 0.33, 0.62
TWO_TONE_MARGIN = 0.12  # Of the range around a pixel.
# By how many times finer than the patches a picture can be seen: the pixels a side that count as
# around, and a gain, since a coarse view blurs lettering.
TWO_TONE_VIEWS = {1: (7, 1.4), 2: (11, 1.15), 3: (15, 1.0)}
# So is a repeating pattern, whose matches share out their weight: for each place, or in all.
REPEATED_BELOW, WEAK_BELOW = 0.25, 3.0

# Significance. Both chances are far above what independent errors would give, since neighbouring
# keypoints and patches see the same pixels.
INLIER_CHANCE, PATCH_CHANCE = 0.01, 0.35
FALSE_MATCHES_PER_QUERY = 0.001  # The default alpha is this over the number of images.

KEPT_SHARE = 0.85  # Of its agreement, which an outline must keep as it takes in plain areas.
WHOLE_FROM = 0.85  # Of a picture or an overlap, from which the shared area counts as all of it.

# Panels of strips. Keypoints begin to miss a query that covers a quarter of an image this long.
STRIP_FROM, PANEL_BELOW = 4, 0.25  # An aspect ratio; a share of the length.
NARROWEST_PANEL = 0.6  # Of the strip's width. Each narrower width adds to the time.
PANEL_TRIED_FROM = 10  # Fisher's z of the rough placement. Most unrelated strips stay below it.
PANEL_NOISE = 4  # Grey levels: what JPEG adds to a thumbnail's slopes.
PANEL_AGREES_FROM = 0.6  # The slopes' correlation. Screens of one app have reached 0.56.
# Neighbouring slopes are alike, and the best of many placements is taken. Among unrelated pairs,
# so many samples weigh as one independent one.
PANEL_DEPENDENCE = 4.5
