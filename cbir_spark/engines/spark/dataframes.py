"""The index as others' DataFrame code sees it: its rows, its regions, and distance as a column."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from cbir_spark.arrays import Rows
from cbir_spark.engines.dataframes import Column, Contents, DataFrame, DataFrames, SparkSession
from cbir_spark.engines.snapshot import Scope
from cbir_spark.engines.spark import transfer
from cbir_spark.engines.spark.delta_table import SparkTable
from cbir_spark.engines.spark.user_frames import BinaryFiles, FrameContents
from cbir_spark.features import registry
from cbir_spark.features.channels import CHANNELS
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.features.region_statistics import PACKING, REGION_SET
from cbir_spark.features.segmentation import REGIONS
from cbir_spark.methods.method import Scorer
from cbir_spark.table import schema
from cbir_spark.table.location import Location, quoted_name


class SparkDataFrames(DataFrames):
    def __init__(self, spark: SparkSession, table: Callable[[Location], SparkTable]) -> None:
        self._spark, self._table = spark, table

    def contents(self, frame: DataFrame) -> Contents:
        return FrameContents(frame)

    def binary_files(self, roots: Sequence[str]) -> Contents:
        return BinaryFiles(self._spark, roots)

    def from_arrow(self, rows: pa.Table) -> DataFrame:
        return transfer.to_spark(self._spark, rows)

    def images(self, location: Location, version: int | None) -> DataFrame:
        return self._table(location).through_delta(version).rows(Scope.IMAGES)

    def regions(self, location: Location, version: int | None) -> DataFrame:
        readable = self._table(location).through_delta(version).readable_version
        return self._spark.sql(_regions_sql(f"{location.sql} VERSION AS OF {readable}"))

    def create_regions_view(self, location: Location, name: str, temporary: bool) -> None:
        view = f"{'TEMPORARY ' * temporary}VIEW {quoted_name(name)}"
        self._spark.sql(f"CREATE OR REPLACE {view} AS {_regions_sql(location.sql)}")

    def score(self, scorer: Scorer, query: Rows, by_model: Sequence[FeatureSet]) -> Column:
        return _score_column(scorer, query, by_model)


def _regions_sql(table: str) -> str:
    statistics = ", ".join(
        f"{statistic}[position * {len(CHANNELS)} + {offset}] AS {channel}_{statistic}"
        for offset, channel in enumerate(CHANNELS)
        for statistic in ("mean", "variance")
    )
    names = ", ".join(f"'{region}'" for region in REGIONS)
    return (
        f"SELECT path, region, share[position] AS share, {statistics} FROM {table} "
        f"LATERAL VIEW posexplode(array({names})) AS position, region "
        f"WHERE status = '{schema.INDEXED}' AND recipe = {REGION_SET.version}"
    )


def _score_column(scorer: Scorer, query: Rows, by_model: Sequence[FeatureSet]) -> Column:
    """Return a struct of distance and p_value.

    Both are null where a row lacks current statistics, or has `by_model` from another model.
    """
    from pyspark.sql.functions import struct
    from pyspark.sql.pandas.functions import pandas_udf

    prepared, layouts = scorer.prepare(query), registry.layouts()
    # The arrays stand in for `packed`, which a user's frame may lack.
    packs, columns = "packed" in scorer.columns, [*scorer.columns]
    if packs:
        columns = [name for name in dict.fromkeys([*columns, *PACKING.parts]) if name != "packed"]

    stamp = {name: value for one in (REGION_SET, *by_model) for name, value in one.stamp.items()}

    def score(rows: pd.DataFrame) -> pd.DataFrame:
        is_current = (rows[list(stamp)] == pd.Series(stamp)).all(axis=1)
        usable = (is_current & rows.notna().all(axis=1)).to_numpy()
        scores = np.full((len(rows), 2), np.nan)
        if usable.any():
            targets = schema.from_pandas(rows[usable], layouts)
            targets |= {"packed": PACKING.pack(targets)} if packs else {}
            scores[usable] = scorer.score(prepared, scorer.prepare(targets))
        return pd.DataFrame(scores, columns=["distance", "p_value"])

    # Marked so that Spark runs it once, even when its result is both selected and filtered.
    function = pandas_udf(score, "distance double, p_value double").asNondeterministic()  # type: ignore[call-overload]
    column: Column = function(struct(*stamp, *columns))
    return column
