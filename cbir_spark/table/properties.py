"""The settings that are kept with an index, as Delta's table properties."""

import json
import math
import re
from collections.abc import Mapping, Sequence

from cbir_spark.errors import CbirError
from cbir_spark.features import registry
from cbir_spark.features.embedding.model import Model
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.table.migrations import FORMAT, FORMAT_PROPERTY

Properties = Mapping[str, str]

FEATURES, MODELS, ARCHIVES, NOTE = "cbir.features", "cbir.models", "cbir.archives", "cbir.upkeep"
ERASED = "cbir.erased"  # A digest of the exclusions whose images the old files no longer hold.
_LINKING, _SUSPENDED = "cbir.linking", "cbir.retention"
_RETENTION = "delta.deletedFileRetentionDuration"
INITIAL = {
    FORMAT_PROPERTY: str(FORMAT),
    _RETENTION: "interval 168 hours",
    # With deletion vectors a removed image's thumbnail would outlive the retention, and only
    # Spark could read the table.
    "delta.enableDeletionVectors": "false",
    "delta.dataSkippingNumIndexedCols": "8",
}
_HOURS = {"second": 1 / 3600, "minute": 1 / 60, "hour": 1, "day": 24, "week": 168}
_MOST_DAYS = 36_500  # Delta overflows on far longer intervals.


def features(properties: Properties) -> list[str]:
    """Return the optional feature sets that every run stores."""
    return properties.get(FEATURES, "").split()


def feature_sets(properties: Properties) -> list[FeatureSet]:
    """Return all the feature sets that a run computes, of those that this release knows."""
    known = set(features(properties)) & registry.FEATURE_SETS.keys()
    return registry.with_defaults(known, next(iter(models(properties)), None))


def models(properties: Properties) -> list[Model]:
    """Return the current model, and then those of earlier versions."""
    return [Model(**one) for one in json.loads(properties.get(MODELS, "[]"))]


def for_model(properties: Properties, model: Model) -> dict[str, str]:
    earlier = [one for one in models(properties) if one.digest != model.digest]
    return {MODELS: json.dumps([one._asdict() for one in (model, *earlier)])}


def linking_sources(properties: Properties) -> list[str]:
    """Return the sources in which a run has seen a symbolic link, and links that named a source."""
    return list(json.loads(properties.get(_LINKING, "[]")))


def for_linking_sources(properties: Properties, sources: Sequence[str]) -> dict[str, str]:
    return (
        {_LINKING: json.dumps(sorted({*linking_sources(properties), *sources}))} if sources else {}
    )


def opens_archives(properties: Properties) -> bool:
    return properties.get(ARCHIVES) == "true"


def check_features_known(properties: Properties) -> None:
    """Refuse an index with a set that this release cannot compute, and that new rows would lack."""
    if unknown := set(features(properties)) - registry.FEATURE_SETS.keys():
        raise CbirError(f"The index stores the features {min(unknown)!r}: upgrade cbir-spark.")


def retention_hours(properties: Properties) -> float:
    """Round up, and take Delta's week for what cannot be read, so that no version goes early."""
    parts = re.findall(rf"([\d.]+)\s*({'|'.join(_HOURS)})", properties.get(_RETENTION, "").lower())
    return _whole(sum(float(amount) * _HOURS[unit] for amount, unit in parts or [(1, "week")]))


def _whole(hours: float) -> int:
    return math.ceil(round(hours, 6))


def for_retention(days: float) -> dict[str, str]:
    """Return the properties that keep old versions so long.

    A version needs its log as well as its files. Delta keeps the log for 30 days by default.
    """
    hours = _whole(min(days, _MOST_DAYS) * 24)
    kept = {_RETENTION: hours, "delta.logRetentionDuration": hours + 30 * 24}
    return {name: f"interval {amount} hours" for name, amount in kept.items()}


def for_no_retention(properties: Properties) -> dict[str, str]:
    """Return the properties that suspend the retention, and record it in case the run is killed."""
    return {
        _RETENTION: "interval 0 hours",
        _SUSPENDED: properties.get(_RETENTION, INITIAL[_RETENTION]),
    }


def for_resumed_retention(properties: Properties) -> dict[str, str]:
    suspended = properties.get(_SUSPENDED)
    return {_RETENTION: suspended, _SUSPENDED: ""} if suspended else {}


def own(properties: Properties) -> dict[str, str]:
    """Return the index's own properties, without the Delta features that someone turned on."""
    names = ("cbir.", *for_retention(0))
    return {name: value for name, value in properties.items() if name.startswith(names)}
