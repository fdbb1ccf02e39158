"""Store embeddings as 16-bit integers, scaled to one length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from cbir_spark.arrays import Floats
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import network
from cbir_spark.features.embedding.model import Model
from cbir_spark.features.embedding.pooling import FIRST_VERSION, LATEST_VERSION
from cbir_spark.features.feature_set import FeatureSet, Pictures
from cbir_spark.imaging.decode import View

# Its square is below 2²⁴, so dot products are exact in single precision. They then come out the
# same in any order of summing, and so on both engines.
LENGTH = 4000
VIEW = View(384)  # The short side of a 16:9 photo is then longer than most models' input.


def encode(vectors: Floats) -> list[bytes]:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return [row.tobytes() for row in np.rint(vectors * (LENGTH / lengths)).astype("<i2")]


def decode(stored: Sequence[bytes]) -> Floats:
    """Return stored embeddings as floats (image, dimension)."""
    values = np.frombuffer(b"".join(stored), "<i2").astype(np.float32)
    return values.reshape(len(stored), -1 if len(stored) else 0)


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
    embed = network.loaded(model)
    if embed.version != model.version:
        raise CbirError(
            f"The model {model} is pooled otherwise here than in the index: install the same "
            "transformers on every machine, and make the model available to the driver too."
        )
    return {"embedding": encode(embed([one.views[VIEW] for one in pictures]))}


def _by(model: Model) -> FeatureSet:
    try:
        version = network.examined(model).version or FIRST_VERSION
    except network.UnusableModelError:  # Its rows are then outdated, and are never searched.
        version = LATEST_VERSION
    compute = partial(_compute, model._replace(version=version))
    return replace(EMBEDDING_SET, compute=compute, model=model.digest, pooling_version=version)


EMBEDDING_SET = _EmbeddingSet(
    "embedding",
    LATEST_VERSION,
    {"embedding": pa.binary()},
    partial(_compute, None),
    VIEW,
    work=120,
    batch=32,
    by_model=_by,
)
