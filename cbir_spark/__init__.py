"""Image search on Spark and Delta, by look, by part and by meaning, with proof of copies."""

from importlib import import_module
from typing import TYPE_CHECKING

from cbir_spark.errors import CbirError

if TYPE_CHECKING:
    from cbir_spark.api.explanation import explain
    from cbir_spark.api.image_index import ImageIndex
    from cbir_spark.api.searcher import Searcher
    from cbir_spark.engines.choice import local_spark
    from cbir_spark.indexing.queries import Indexed
    from cbir_spark.report.plots import plot

__all__ = ["CbirError", "ImageIndex", "Indexed", "Searcher", "explain", "local_spark", "plot"]

# Imported on first use, so that a Spark worker loads only the modules that its task needs.
_HOMES = {
    "ImageIndex": "api.image_index",
    "Indexed": "indexing.queries",
    "Searcher": "api.searcher",
    "explain": "api.explanation",
    "local_spark": "engines.choice",
    "plot": "report.plots",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
