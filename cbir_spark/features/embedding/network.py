"""Run a model. PyTorch is imported only when one is loaded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding.model import Model, folder_of

_BATCH_ON_CPU = 4  # Larger ones outgrow the processor's cache.
_WIDEST = 3  # An aspect. A processor enlarges the short side, which makes a long strip huge.


class Network:
    def __init__(self, model: Model) -> None:
        folder = folder_of(model)
        import torch
        import transformers

        only_files = {"local_files_only": True, "trust_remote_code": False}
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            with _quietly():
                # Pillow's resizing, so that no vector depends on whether torchvision is there.
                self._processor = transformers.AutoImageProcessor.from_pretrained(
                    folder, use_fast=False, **only_files
                )
                network, loading = transformers.AutoModel.from_pretrained(
                    folder, use_safetensors=True, output_loading_info=True, **only_files
                )
            self._network = network.float().eval().to(self._device)
            # Weights that the files lack are drawn at random, anew in each worker.
            self._has_pooler = not any("pooler" in name for name in loading["missing_keys"])
            if missing := [name for name in loading["missing_keys"] if "pooler" not in name]:
                raise ValueError(f"its files lack {min(missing)}")
            probe = [Image.radial_gradient("L").convert("RGB")]
            if not np.allclose(self(probe), self(probe), atol=1e-4):
                raise ValueError("it gives one picture different vectors")
        except MemoryError:
            raise
        except Exception as error:  # A dozen types, for files of another kind of model.
            cause = " ".join(str(error).split()).split(". ")[0][:200]
            raise CbirError(
                f"The model {model} cannot embed images ({cause}): choose an image model that "
                "transformers loads with no code of its own."
            ) from error

    def __call__(self, images: Sequence[Image.Image]) -> Floats:
        """Return the images' vectors, as (image, dimension)."""
        import torch

        size, vectors = _BATCH_ON_CPU if self._device == "cpu" else len(images), []
        for start in range(0, len(images), size):
            batch = [_middle(image) for image in images[start : start + size]]
            inputs = self._processor(images=batch, return_tensors="pt").to(self._device)
            with torch.inference_mode():
                vectors.append(self._pooled(inputs).flatten(1).cpu().numpy())
        return np.concatenate(vectors)

    def _pooled(self, inputs: Any) -> Any:
        # A model of images and text, such as CLIP, cannot be called without a text.
        outputs = getattr(self._network, "get_image_features", self._network)(**inputs)
        if hasattr(outputs, "shape"):
            return outputs
        if self._has_pooler and outputs.get("pooler_output") is not None:
            return outputs["pooler_output"]
        return outputs["last_hidden_state"][:, 0]  # The class token.


@lru_cache(maxsize=1)
def loaded(model: Model) -> Network:
    """Return the model's network, which is loaded once in each process."""
    return Network(model)


def _middle(image: Image.Image) -> Image.Image:
    width, height = (min(side, _WIDEST * min(image.size)) for side in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the progress bar and the warnings about unneeded weights while a model loads."""
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
