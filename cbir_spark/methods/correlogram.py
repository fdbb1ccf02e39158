"""Rank by the wavelet correlogram."""

import numpy as np

from cbir_spark.arrays import Floats, Rows
from cbir_spark.features.wavelet_correlogram import CORRELOGRAM_SET
from cbir_spark.methods.method import Method, Scorer


class Correlogram(Scorer):
    columns = ("correlogram",)
    usual_distances = (2.6, 3.3, 4.6, 6.9, 9.8)

    def distances(self, query: Rows, targets: Rows) -> Floats:
        """Return the relative L1 distance that is usual for correlograms."""
        one, other = query["correlogram"], targets["correlogram"]
        return np.asarray((np.abs(one - other) / (1 + one + other)).sum(axis=1))


METHOD = Method("correlogram", (CORRELOGRAM_SET,), Correlogram().calibrated)
