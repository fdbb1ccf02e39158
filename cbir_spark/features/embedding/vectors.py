"""Store embeddings as 16-bit integers, scaled to one length."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from cbir_spark.arrays import Floats
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import network
from cbir_spark.features.embedding.model import Model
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


def _compute(model: Model | None, pictures: Pictures) -> dict[str, list[bytes]]:
    if model is None:
        raise CbirError("An embedding needs its index's model.")
    return {"embedding": encode(network.loaded(model)([one.views[VIEW] for one in pictures]))}


def _by(model: Model) -> FeatureSet:
    return replace(EMBEDDING_SET, compute=partial(_compute, model), model=model.digest)


EMBEDDING_SET = FeatureSet(
    "embedding",
    1,
    {"embedding": pa.binary()},
    partial(_compute, None),
    VIEW,
    work=120,
    batch=32,
    by_model=_by,
)
