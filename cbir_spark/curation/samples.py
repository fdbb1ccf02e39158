"""Which indexed images belong to others."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from cbir_spark.files.companions import naming
from cbir_spark.files.companions.samples import Sample


class Belonging(NamedTuple):
    """An indexed image that is part of another's sample."""

    image: str
    is_mask: bool  # Otherwise it is a picture too, such as the second half of a stereo pair.
    is_named: bool  # Whether the names say that it belongs, and not just that it has a namesake.


def belongings(samples: Mapping[str, Sample], files: pd.DataFrame) -> dict[str, Belonging]:
    """Return, by path, those of the `indexed_files` that belong to another of them.

    A mask's path says that it is one, or else it is flat and its image is not.
    """
    with_parts = {sample for sample in samples.values() if sample.companions}
    is_flat = dict(zip(files["path"], files["is_flat"], strict=True)) if with_parts else {}

    def is_mask(path: str, image: str, role: str) -> bool:
        is_said = naming.names_an_annotation(role) and naming.LOSSLESS_NAME.search(path)
        return bool(is_said or (is_flat[path] and not is_flat[image]))

    return {
        one.path: Belonging(image, is_mask(one.path, image, one.role), not one.may_be_a_copy)
        for sample in with_parts
        if (image := sample.image) in is_flat
        for one in sample.companions
        if one.path in is_flat and not one.is_doubtful
    }
