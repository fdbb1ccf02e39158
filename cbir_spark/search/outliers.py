"""The images least like the rest of a collection, or of their label."""

import numpy as np
import pandas as pd

from cbir_spark.arrays import count, take
from cbir_spark.engines.scan import Collection
from cbir_spark.methods.mahalanobis import FEWEST_EXAMPLES, ROBUST
from cbir_spark.methods.method import Sample
from cbir_spark.stats.null_distribution import SAMPLE_SIZE, SMALLEST_SAMPLE


def outliers(
    images: Collection, sample: Sample, labels: pd.Series | None, top: int
) -> pd.DataFrame:
    """Return rows of rank, path and robust distance. With `labels`, by path, they have a label.

    Images with no label are left out, and so are labels too small to have a majority.
    """
    rows = images.rows(["path", "moments"])
    rows = take(rows, np.argsort(rows["path"]))
    table = pd.DataFrame({"label": "", "path": rows["path"], "distance": np.nan})
    collection = ROBUST.of_collection(sample)
    if labels is not None:
        table["label"] = table["path"].map(labels)
    is_typical = labels is None and count(sample.rows) >= SMALLEST_SAMPLE
    for members in map(np.asarray, table.groupby("label").indices.values()):
        if len(members) >= FEWEST_EXAMPLES:
            moments = rows["moments"][members]
            some = moments[:: 1 + len(members) // SAMPLE_SIZE]
            group = collection if is_typical else ROBUST.of_group(some, collection)
            table.loc[members, "distance"] = group.distances(moments)
    table = table.dropna().sort_values(["label", "distance", "path"], ascending=[True, False, True])
    table = table.groupby("label").head(top)
    table.insert(1, "rank", table.groupby("label").cumcount().astype("int64") + 1)
    return table.drop(columns="label") if labels is None else table
