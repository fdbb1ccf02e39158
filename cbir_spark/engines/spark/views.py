"""The index as others' DataFrame code sees it: one row per region, and distance as a column."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cbir_spark.arrays import Rows
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.engines.spark.types import Column, DataFrame
from cbir_spark.features import registry
from cbir_spark.features.channels import CHANNELS
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.features.region_statistics import PACKING, REGION_SET
from cbir_spark.features.segmentation import REGIONS
from cbir_spark.methods.method import Scorer
from cbir_spark.table import schema
from cbir_spark.table.location import quoted_name


def regions(table: Table, version: int) -> DataFrame:
    return table.spark.sql(_regions_sql(f"{table.location.sql} VERSION AS OF {version}"))


def create_regions_view(table: Table, name: str, temporary: bool) -> None:
    view = f"{'TEMPORARY ' * temporary}VIEW {quoted_name(name)}"
    table.spark.sql(f"CREATE OR REPLACE {view} AS {_regions_sql(table.location.sql)}")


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


def score_column(scorer: Scorer, query: Rows, by_model: Sequence[FeatureSet]) -> Column:
    """A struct of distance and p_value. Both are null where a row has no current statistics, or
    has the sets `by_model` from another model."""
    from pyspark.sql.functions import struct
    from pyspark.sql.pandas.functions import pandas_udf

    prepared, layouts = scorer.prepare(query), registry.layouts()
    # The arrays stand in for `packed`, which an earlier format or a user's frame may lack.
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
