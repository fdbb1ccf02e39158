"""List the feature sets by name. The schema, the plan, `status` and the help follow from these."""

from collections.abc import Iterable

import numpy as np

from cbir_spark.errors import CbirError
from cbir_spark.features.colour_moments import MOMENT_SET
from cbir_spark.features.embedding.model import Model
from cbir_spark.features.embedding.vectors import EMBEDDING_SET
from cbir_spark.features.feature_set import FeatureSet, Layout
from cbir_spark.features.keypoints.records import KEYPOINT_SET
from cbir_spark.features.picture_facts import PICTURE_SET
from cbir_spark.features.region_statistics import REGION_SET
from cbir_spark.features.wavelet_correlogram import CORRELOGRAM_SET

FEATURE_SETS = {
    one.name: one
    for one in (REGION_SET, PICTURE_SET, MOMENT_SET, CORRELOGRAM_SET, KEYPOINT_SET, EMBEDDING_SET)
}
# Calibration, copies and galleries read these, whatever the method.
ALWAYS_READ = (REGION_SET, PICTURE_SET)


def optional() -> list[str]:
    return [name for name, feature_set in FEATURE_SETS.items() if not feature_set.is_default]


def with_defaults(names: Iterable[str] = (), model: Model | None = None) -> list[FeatureSet]:
    """Return the sets of an index that has asked for `names`."""
    wanted = set(names)
    if unknown := wanted - FEATURE_SETS.keys():
        choices = ", ".join(optional())
        raise CbirError(f"There are no features called {min(unknown)!r}: choose from {choices}.")
    chosen = (one for one in FEATURE_SETS.values() if one.is_default or one.name in wanted)
    return [one.by_model(model) if one.by_model and model else one for one in chosen]


def stamp_columns() -> list[str]:
    return [name for one in FEATURE_SETS.values() for name in one.stamp]


def layouts() -> dict[str, Layout]:
    """Return the layout, for one image, of each column that is an array."""
    fields = (field for one in FEATURE_SETS.values() for field in one.fields.items())
    return {name: kind for name, kind in fields if isinstance(kind, tuple | np.dtype)}
