"""Store embeddings as 16-bit integers, scaled to one length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbir_spark.arrays import Floats, Integers, Rows
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import network, towers
from cbir_spark.features.embedding.model import Model
from cbir_spark.features.embedding.pooling import FIRST_VERSION, LATEST_VERSION
from cbir_spark.features.feature_set import FeatureSet, Pictures
from cbir_spark.imaging.decode import View

# Rounding then moves a cosine by under 0.001, and a squared distance fits in 32 bits.
LENGTH = 4000
VIEW = View(384)  # The short side of a 16:9 photo is then longer than most models' input.


def encode(vectors: Floats) -> list[bytes]:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return [row.tobytes() for row in np.rint(vectors * (LENGTH / lengths)).astype("<i2")]


def decode(stored: Sequence[bytes]) -> Integers:
    """Return stored embeddings as (image, dimension)."""
    return np.frombuffer(b"".join(stored), "<i2").reshape(len(stored), -1 if len(stored) else 0)


class Vectors(NamedTuple):
    """Embeddings as users get them."""

    paths: list[str]
    vectors: Floats  # (image, dimension), of length 1.

    @classmethod
    def of(cls, rows: Rows) -> "Vectors":
        order = np.argsort(rows["path"])
        found = decode(rows["embedding"][order].tolist()).astype(np.float32)
        found /= np.sqrt(np.einsum("id,id->i", found, found))[:, None]
        return cls(rows["path"][order].tolist(), found)


@dataclass(frozen=True, eq=False)
class _EmbeddingSet(FeatureSet):
    """Rows carry the version of their model's pooling, so a new one outdates no other model's."""

    pooling_version: int = FIRST_VERSION

    @property
    def stamp(self) -> dict[str, object]:
        return super().stamp | {self.version_column: self.pooling_version}


def _compute(model: Model | None, pictures: Pictures) -> dict[str, list[bytes]]:
    if model is None:
        raise CbirError("An embedding needs its index's model.")
    embed = towers.for_images(model)
    if embed.version != model.version:
        raise CbirError(
            f"The model {model} is pooled otherwise here than in the index: install the same "
            "transformers on every machine, and make the model available to the driver too."
        )
    return {"embedding": encode(embed([one.views[VIEW] for one in pictures]))}


def _by(model: Model) -> FeatureSet:
    try:
        version = towers.examined(model).version or FIRST_VERSION
    except network.UnusableModelError:  # Its rows are then outdated, and are never searched.
        version = LATEST_VERSION
    compute = partial(_compute, model._replace(version=version))
    return replace(EMBEDDING_SET, compute=compute, model=model, pooling_version=version)


EMBEDDING_SET = _EmbeddingSet(
    "embedding",
    LATEST_VERSION,
    {"embedding": pa.binary()},
    partial(_compute, None),
    VIEW,
    work=30,
    batch=32,
    by_model=_by,
)
