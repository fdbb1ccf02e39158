"""How alike an image and its best match in a collection are by chance alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbir_spark.arrays import Floats, Rows, concatenate, count, take
from cbir_spark.copies.candidates import coarse_correlation
from cbir_spark.copies.candidates.coarse_correlation import Fit
from cbir_spark.copies.memo import Memo, digest_of
from cbir_spark.copies.verification import thumbnails
from cbir_spark.copies.verification.likeness import likeness
from cbir_spark.engines.scan import Collection
from cbir_spark.imaging.filters import one_thread

_SAMPLED, _TRIALS = 1000, 500  # Images, and best matches among them.
# A trial takes the best match among a twentieth of the collection, or among 50 images. So few
# seldom hold a twin, and the quartiles of the trials are those of unrelated pictures.
_SHARE_TRIED, _MOST_TRIED, _FEWEST_IMAGES = 1 / 20, 50, 10
_QUARTILES = np.array([0.25, 0.75])
_MOST_ALIKE = 0.9999


class Chance(NamedTuple):
    """A Gumbel distribution of the best match's likeness, on the scale of Fisher's z.

    The defaults are those of 10,000 ordinary photos. No collection is taken to be more varied.
    """

    location: float = 0.35
    scale: float = 0.06

    def p_values(self, likenesses: Floats) -> Floats:
        z = np.arctanh(likenesses.clip(0, _MOST_ALIKE))
        return np.asarray(-np.expm1(-np.exp((self.location - z) / self.scale)))


def calibrated(
    hashes: Sequence[str], collections: Sequence[Collection], memo: Memo, stage: str
) -> Chance:
    """Fit the distribution to the pictures with these content hashes, which are in order."""
    if len(hashes) < _FEWEST_IMAGES:
        return Chance()
    sampled, tried = hashes[:_SAMPLED], int(np.clip(len(hashes) * _SHARE_TRIED, 1, _MOST_TRIED))

    def run_trials() -> pd.DataFrame:
        some = (one.only("content_hash", sampled).rows(thumbnails.COLUMNS) for one in collections)
        rows = concatenate(list(some))
        distinct = np.unique(rows["content_hash"], return_index=True)[1]
        return pd.DataFrame({"likeness": _best_matches(take(rows, distinct), tried)})

    trials = memo.whole(stage, digest_of(sampled, [tried]), run_trials)["likeness"]
    quartiles = np.arctanh(np.quantile(trials, _QUARTILES).clip(-_MOST_ALIKE, _MOST_ALIKE))
    standard = -np.log(-np.log(_QUARTILES))
    scale = float(np.ptp(quartiles) / np.ptp(standard))
    # The best of k times as many lies log k scales further out.
    location = float(quartiles[0] - scale * standard[0] + scale * np.log(len(hashes) / tried))
    return Chance(*np.maximum(Chance(location, scale), Chance()))


@one_thread()
def _best_matches(rows: Rows, tried: int) -> list[float]:
    """Match each picture with the next few in the order of their hashes, which is a random one."""
    size, spectra, found = count(rows), coarse_correlation.spectrum(rows["layout"]), []
    for trial in range(min(_TRIALS, size * ((size - 1) // (2 * tried)))):
        turn, picture = divmod(trial, size)
        others = (picture + 1 + turn * tried + np.arange(tried)) % size
        sketch = coarse_correlation.sketch(rows["thumbnail"][picture])
        scores, windows = coarse_correlation.best_fits(sketch, spectra[others])
        best = scores.argmax()
        fit = Fit(scores[best], int(windows[best]), first_inside=False)
        found.append(likeness(take(rows, picture), take(rows, others[best]), fit))
    return found
