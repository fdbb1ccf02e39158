"""The page that explains a pair: both images with their regions drawn, and the tests."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cbir_spark.arrays import Floats
from cbir_spark.features import channels, segmentation
from cbir_spark.features.region_statistics import SMALLEST_REGION
from cbir_spark.imaging import thumbnail
from cbir_spark.parts.shared_area import SharedArea
from cbir_spark.report import pages
from cbir_spark.report.gallery import Card
from cbir_spark.report.shared_areas import side_by_side


def page(
    images: Sequence[Mapping[str, Any]],
    tests: pd.DataFrame,
    alignment: Floats | None,
    shared: SharedArea | None,
    whole_page: bool,
    **texts: Any,
) -> str:
    outlines = []
    if alignment is not None:
        inverse = np.linalg.inv(alignment)
        outlines = [_outline(inverse, *images[::-1]), _outline(alignment, *images)]
    return pages.render(
        "explanation.html",
        whole_page,
        title="How A and B compare",
        rows=[_cards(image, letter) for image, letter in zip(images, "AB", strict=True)],
        outlines=outlines,
        drawing=shared and side_by_side(images, shared),
        channels=channels.CHANNELS.values(),
        tests=[
            (region, cells.to_dict("records"))
            for region, cells in tests.groupby("region", sort=False)
        ],
        **texts,
    )


def _cards(image: Mapping[str, Any], letter: str) -> list[Card]:
    pixels = thumbnail.load(image["thumbnail"])
    membership = segmentation.segment(channels.measure(np.array([pixels])).channels).membership[0]
    y, x = np.indices(pixels.size) // 4
    # A chequer, because black, grey and white are regions too.
    backdrop = Image.fromarray((226 + 18 * ((x + y) % 2)).astype(np.uint8)).convert("RGB")
    cards = [Card(image["path"], image, [f"{image['width']} × {image['height']}"], letter)]
    for region in np.argsort(-image["share"][: len(segmentation.COLOURS)]):
        if image["share"][region] >= SMALLEST_REGION:
            strength = (membership[region].reshape(channels.GRID, -1) * 2).clip(0, 1)
            mask = Image.fromarray((strength * 255).astype(np.uint8)).resize(
                pixels.size, Image.Resampling.BICUBIC
            )
            drawn = {
                **image,
                "thumbnail": thumbnail.encode(Image.composite(pixels, backdrop, mask)),
            }
            lines = [f"{image['share'][region]:.0%} of the picture"]
            cards.append(Card(segmentation.COLOURS[region], drawn, lines))
    return cards


def _outline(alignment: Floats, source: Mapping[str, Any], target: Mapping[str, Any]) -> str:
    """Return the source's corners as SVG points, in shares of the target's sides."""
    width, height = source["width"], source["height"]
    corners = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]])
    placed = (corners @ alignment.T)[:, :2] / (target["width"], target["height"])
    return " ".join(f"{x:.3f},{y:.3f}" for x, y in placed)
