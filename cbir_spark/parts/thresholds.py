"""Define every threshold of the search by part, in the order of its steps.

Lengths are in units of the root of a picture's area. benchmarks/parts.py shows a change's effect.
"""

from typing import NamedTuple


class Minimums(NamedTuple):
    """A shared part must reach all of these."""

    area: float  # This is its share of one of the two pictures.
    share: float  # This share of the detail between the agreeing patches must agree too.
    tone: float  # This is the correlation of the patches' means.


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
TOLERANCE = 0.012  # An inlier may be out by about three pixels of the coarser picture.
MAX_AXIS_ERROR = 0.75  # This bounds the log of an inlier's turn and scale over the usual ones.
DISTINCT = 0.02  # Inliers that lie nearer count as one place.
MAX_DISTORTION = 0.35  # Descriptors survive no more stretch and shear, as a share of the scale.
BETTER_FIT = 1.1  # A map with more freedom must explain this many times as many places.

# Comparing patches. Energies are mean squared slopes, in grey levels.
AGREES_FROM = 0.75  # Slopes must correlate so well along a patch's strong and weak directions.
CONFLICTS_BELOW = 0.55
NOISE, DETAIL = 1.0, 4.0  # A patch with less energy cannot agree, or conflict.
RINGING = 0.03  # JPEG may add this share of the energy across an edge along it.
MAX_TONE_ERROR = 20  # Tone curves stay within so many levels, once contrast and brightness match.
MIN_PATCHES = 4  # An agreeing area needs this many.
STRAY_BELOW = 0.15  # An area is dropped if it has less than this share of the largest one.

# Judging. Two pictures may agree all over what they share...
EXACT_SHARE = 0.85  # This share of the detail in the outline must agree.
EXACT_AREA = 0.55  # The outline must cover this share of one of the two pictures.
EXACT_TONE = 0.98
# ...or else the shared part must be a photograph's, and no frame, logo or lettering.
PHOTOGRAPH = Minimums(area=0.06, share=0.18, tone=0.9)
# A logo is a small part of both pictures. Two products of one range agree in about a third of
# their detail. A mark over two plain areas has reached a tone of 0.991.
SUSPECT = Minimums(area=0.12, share=0.35, tone=0.993)
MIDDLE = 0.6  # The middle of an area has this share of its width.
MIN_SHARE_IN_MIDDLE = 0.08  # This share of the detail there must agree.
# These bound the share of pixels that are the lightest or darkest around. Photos have under 0.5,
# and lettering over 0.75. From the first figure a part is suspect, since a mark may lie on a photo.
MARKED_FROM, LETTERING_FROM = 0.33, 0.62
TWO_TONE_MARGIN = 0.12  # A pixel is extreme within this share of the range around it.
# Each zoom at which a picture can be seen has a window's side in pixels, and a gain. The gain makes
# up for a coarse view, which blurs lettering.
TWO_TONE_VIEWS = {1: (7, 1.4), 2: (11, 1.15), 3: (15, 1.0)}
# A repeating pattern is suspect too. Its matches have less weight than this, per place or in all.
REPEATED_BELOW, WEAK_BELOW = 0.25, 3.0

# Significance. Both chances are far above what independent errors would give, since neighbouring
# keypoints and patches see the same pixels.
INLIER_CHANCE, PATCH_CHANCE = 0.01, 0.35
FALSE_MATCHES_PER_QUERY = 0.001  # The default alpha is this over the number of images.

KEPT_SHARE = 0.85  # An outline must keep this share of its agreement as it takes in plain areas.
WHOLE_FROM = 0.85  # This share of a picture or an overlap counts as all of it.

# Panels of strips. Keypoints begin to miss a query that covers a quarter of an image this long.
STRIP_FROM = 4  # A strip has at least this aspect ratio.
PANEL_BELOW = 0.25  # A panel covers at most this share of its length.
NARROWEST_PANEL = 0.6  # A panel spans this share of the width. Narrower ones would add to the time.
PANEL_TRIED_FROM = 10  # In most unrelated strips, the rough placement has a lower Fisher's z.
PANEL_NOISE = 4  # JPEG adds this many grey levels to a thumbnail's slopes.
PANEL_AGREES_FROM = 0.6  # The slopes must correlate so well. Screens of one app have reached 0.56.
# Neighbouring slopes are alike, and the best of many placements is taken. Among unrelated pairs,
# so many samples weigh as one independent one.
PANEL_DEPENDENCE = 4.5
