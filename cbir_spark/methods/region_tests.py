"""Explain the distance between two images, by the tests of each region and in one sentence."""

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows
from cbir_spark.features.channels import CELLS, CHANNELS
from cbir_spark.features.region_statistics import SMALLEST_REGION
from cbir_spark.features.segmentation import COLOURS, REGIONS
from cbir_spark.methods.regions import VARIANCE_FLOOR
from cbir_spark.stats import two_sample

_MAIN_COLOUR, _NOTABLE_SHARE = 0.15, 0.1
_SMALL_EFFECT, _LARGE_EFFECT = 0.3, 0.5  # Differences of means, in deviations.


def region_tests(first: Rows, second: Rows) -> pd.DataFrame:
    """Return a row for each channel of each region that both images have.

    `first` and `second` hold one image each.
    """
    one, other = (
        two_sample.Summary(
            rows["mean"][0].astype(float),
            rows["variance"][0].astype(float) + VARIANCE_FLOOR,
            np.maximum(rows["share"][0][:, None] * float(CELLS), 2),
        )
        for rows in (first, second)
    )
    columns = {
        "share_a": first["share"][0][:, None],
        "share_b": second["share"][0][:, None],
        "mean_a": one.mean,
        "mean_b": other.mean,
        "f_ratio": two_sample.f_ratio(one, other),
        "welch_t": two_sample.welch_t(one, other),
        "effect": abs(one.mean - other.mean) / np.sqrt((one.variance + other.variance) / 2),
    }
    index = pd.MultiIndex.from_product([REGIONS, list(CHANNELS)], names=["region", "channel"])
    flat = {name: np.broadcast_to(each, one.mean.shape).ravel() for name, each in columns.items()}
    tests = pd.DataFrame(flat, index, dtype=float)
    return tests[tests[["share_a", "share_b"]].min(axis=1) >= SMALLEST_REGION].reset_index()


def sentence(first: Rows, second: Rows, tests: pd.DataFrame) -> str:
    a, b = (pd.Series(rows["share"][0, : len(COLOURS)], COLOURS) for rows in (first, second))
    common = a.clip(upper=b).nlargest(3)
    tests = tests[tests["channel"] != "radius"]
    weight = tests[["share_a", "share_b"]].min(axis=1)
    by_channel = (tests["effect"] * weight).groupby(tests["channel"]).sum() / weight.groupby(
        tests["channel"]
    ).sum()

    agree = []
    if colours := common.index[common >= _MAIN_COLOUR].tolist():
        agree.append(f"both have much {_listed(colours)}")
    if alike := by_channel[by_channel < _SMALL_EFFECT].nsmallest(2).index.tolist():
        agree.append(f"they agree in {_listed([CHANNELS[name] for name in alike])}")

    differ = []
    colour = str((a - b).abs().idxmax())
    if abs(a[colour] - b[colour]) >= _NOTABLE_SHARE:
        differ.append(f"A is {a[colour]:.0%} {colour} where B is {b[colour]:.0%}")
    worst = tests.loc[(tests["effect"] * np.sqrt(weight)).idxmax()]
    if float(worst["effect"]) >= _LARGE_EFFECT:
        region = worst["region"]
        place = "over the whole image" if region == "whole" else f"in the {region} region"
        differ.append(f"they differ most in {CHANNELS[str(worst['channel'])]} {place}")
    agreement = ", and ".join(agree) or "little agrees"
    return f"{agreement.capitalize()}; {', and '.join(differ) or 'nothing differs much'}."


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
