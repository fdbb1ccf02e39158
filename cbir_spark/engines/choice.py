"""Choosing an engine. No other module outside the engines knows that there are two."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from importlib.util import find_spec
from typing import Any, TypeVar

import pandas as pd

from cbir_spark.engines.dataframes import SparkSession
from cbir_spark.engines.embedded.engine import EmbeddedEngine
from cbir_spark.engines.frame import Frame, PandasFrame
from cbir_spark.engines.interface import Engine
from cbir_spark.engines.spark.engine import SparkEngine
from cbir_spark.engines.spark.faults import explained
from cbir_spark.engines.spark.session import is_provided, local_spark, spark_session, standard_error
from cbir_spark.engines.spark.user_frames import SparkFrame, collect_rows, is_spark_frame
from cbir_spark.errors import CbirError, NeedsSparkError
from cbir_spark.progress import Progress
from cbir_spark.table.location import Location

__all__ = [
    "Choice",
    "as_frame",
    "collect_rows",
    "engine_for",
    "explained",
    "in_memory",
    "is_spark_frame",
    "local_spark",
    "standard_error",
]

Found = TypeVar("Found")


def engine_for(spark: SparkSession | None) -> Engine:
    """Return the Spark engine on this session, or with none the embedded one."""
    return EmbeddedEngine() if spark is None else SparkEngine(spark, EmbeddedEngine())


def in_memory(engine: Engine) -> Engine:
    """Return an engine that works on this machine, with the tables that the given one reads."""
    return EmbeddedEngine(tables=engine)


def as_frame(value: Any) -> Frame | None:
    """Wrap a pandas or Spark DataFrame. Return None for anything else."""
    if isinstance(value, pd.DataFrame):
        return PandasFrame(value)
    return SparkFrame(value) if is_spark_frame(value) else None


class Choice(StrEnum):
    """The values of the command line's --engine."""

    AUTO = "auto"
    LOCAL = "local"
    SPARK = "spark"

    def may_start_spark(self, index: Location) -> bool:
        """Say whether that is likely for work on this index, before the work is tried."""
        return self == Choice.SPARK or is_provided() or index.in_catalog

    def run(
        self,
        work: Callable[[SparkSession | None], Found],
        places: Iterable[Location],
        progress: Progress,
    ) -> Found:
        """Call `work` with no session, or with one that reaches these places.

        `auto` turns to Spark if a cluster is at hand, or when the embedded engine declines.
        """
        if self == Choice.LOCAL or (self == Choice.AUTO and not is_provided()):
            try:
                return work(None)
            except NeedsSparkError as declined:
                if self == Choice.LOCAL:
                    raise
                if find_spec("pyspark") is None:
                    raise CbirError(
                        f"{declined.why}: install cbir-spark[{declined.extra}]."
                    ) from None
                progress(f"{declined.why}, so this runs on Spark")
        places = list(places)
        s3 = any(place.text.startswith("s3://") for place in places)
        with spark_session(progress, s3, any(place.in_catalog for place in places)) as spark:
            return work(spark)
