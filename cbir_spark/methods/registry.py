"""List the methods by name."""

from cbir_spark.errors import CbirError
from cbir_spark.methods import (
    classic,
    correlogram,
    embedding,
    instances,
    mahalanobis,
    profile,
    regions,
)
from cbir_spark.methods.method import Method

DEFAULT, DEFAULT_FOR_EXAMPLES = regions.method(), mahalanobis.MVV
METHODS = {
    method.name: method
    for method in (
        DEFAULT,
        classic.METHOD,
        mahalanobis.CLASSICAL,
        mahalanobis.MVV,
        correlogram.METHOD,
        instances.METHOD,
        embedding.METHOD,
    )
}


def find(name: str | None = None, weights: profile.Profile | None = None) -> Method:
    name = name or DEFAULT.name
    if name not in METHODS:
        raise CbirError(f"There is no method {name!r}: choose from {', '.join(METHODS)}.")
    if weights is None:
        return METHODS[name]
    if name != DEFAULT.name:
        raise CbirError(f"A profile holds weights for regions: leave it out to use {name}.")
    return regions.method(profile.load(weights))
