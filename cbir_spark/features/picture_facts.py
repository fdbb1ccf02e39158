"""Compute the feature set `picture`: the original's format, size and border, and a thumbnail."""

from typing import Any

import numpy as np
import pyarrow as pa

from cbir_spark.features.feature_set import FeatureSet, Pictures
from cbir_spark.imaging import thumbnail

_FACTS = {
    "format": pa.string(),
    **dict.fromkeys(("width", "height", "frames"), pa.int32()),
    "border_colour": pa.string(),
}


def _compute(pictures: Pictures) -> dict[str, Any]:
    return {
        **{name: [getattr(picture, name) for picture in pictures] for name in _FACTS},
        "content_box": np.array([picture.content_box for picture in pictures], np.float32),
        "thumbnail": [thumbnail.encode(picture.array) for picture in pictures],
    }


_FIELDS = _FACTS | {"content_box": (4,), "thumbnail": pa.binary()}
PICTURE_SET = FeatureSet("picture", 1, _FIELDS, _compute, is_default=True)
