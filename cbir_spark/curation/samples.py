"""Which indexed images are no pictures in their own right, but masks of others."""

from collections.abc import Mapping

import pandas as pd

from cbir_spark.files.companions.samples import Sample


def masks_among(samples: Mapping[str, Sample], files: pd.DataFrame) -> dict[str, str]:
    """Return the image that each mask belongs to, where both are among the `indexed_files`.

    Where no name says so, as of a.png beside a.jpg, a mask is flat and its image is not.
    """
    with_parts = {sample for sample in samples.values() if sample.companions}
    is_flat = dict(zip(files["path"], files["is_flat"], strict=True)) if with_parts else {}
    return {
        one.path: sample.image
        for sample in with_parts
        if sample.image in is_flat
        for one in sample.companions
        if one.path in is_flat and not one.is_doubtful
        if not one.may_be_a_copy or (is_flat[one.path] and not is_flat[sample.image])
    }
