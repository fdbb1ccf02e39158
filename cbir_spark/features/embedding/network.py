"""Run a model. PyTorch is imported only when one is loaded."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import pooling
from cbir_spark.features.embedding.model import DEFAULT, Model, folder_of

_BATCH_ON_CPU = 4  # Larger ones outgrow the processor's cache.
_WIDEST = 3  # An aspect. A processor enlarges the short side, which makes a long strip huge.
# While it loads a model, transformers swaps PyTorch's default type and initialisers. Two loads at
# once would each put back the other's.
_LOADING = threading.RLock()


class UnusableModelError(CbirError):
    """The model's files are at hand, but give no sound vectors."""


class Network:
    def __init__(self, model: Model) -> None:
        folder = folder_of(model)
        import torch

        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            with _LOADING, _quietly():
                self._load(folder)
        except MemoryError:
            raise
        except Exception as error:  # A dozen types, for files of another kind of model.
            cause = " ".join(str(error).split()).split(". ")[0][:200]
            raise UnusableModelError(
                f"The model {model} cannot embed images ({cause}): choose an image model that "
                "transformers loads with no code of its own."
            ) from error

    def _load(self, folder: Path) -> None:
        import transformers

        only_files = {"local_files_only": True, "trust_remote_code": False}
        # Pillow's resizing, so that no vector depends on whether torchvision is there. `backend`
        # replaces `use_fast` during transformers 5.
        self._processor = transformers.AutoImageProcessor.from_pretrained(
            folder, use_fast=False, backend="pil", **only_files
        )
        network, loading = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, **only_files
        )
        self._network = network.float().eval().to(self._device)
        # Weights that the files lack are drawn at random, anew in each worker.
        has_pooler = not any("pooler" in name for name in loading["missing_keys"])
        if missing := [name for name in loading["missing_keys"] if "pooler" not in name]:
            raise ValueError(f"its files lack {min(missing)}")
        probe = [Image.radial_gradient("L").convert("RGB")]
        self._pool, self.version = pooling.choose(network, self._inputs(2 * probe), has_pooler)
        if not np.allclose(self(probe), self(probe), atol=1e-4):
            raise ValueError("it gives one picture different vectors")

    def __call__(self, images: Sequence[Image.Image]) -> Floats:
        """Return the images' vectors, as (image, dimension)."""
        import torch

        size, vectors = _BATCH_ON_CPU if self._device == "cpu" else len(images), []
        for start in range(0, len(images), size):
            inputs = self._inputs(images[start : start + size])
            with torch.inference_mode():
                vectors.append(self._pool(pooling.outputs_of(self._network, inputs)).cpu().numpy())
        return np.concatenate(vectors)

    def _inputs(self, images: Sequence[Image.Image]) -> Any:
        batch = [_middle(image) for image in images]
        return self._processor(images=batch, return_tensors="pt").to(self._device)


_cached = lru_cache(maxsize=1)(Network)


def loaded(model: Model) -> Network:
    """Return the model's network, which is loaded once in each process."""
    with _LOADING:
        return _cached(model._replace(version=None))


@cache
def examined(model: Model) -> Model:
    """Return the model with the version of its pooling, or with none if it is not at hand."""
    if model.version:
        return model
    if model.name == DEFAULT:  # This spares most indexes the loading.
        return model._replace(version=pooling.FIRST_VERSION)
    try:
        return model._replace(version=loaded(model).version)
    except UnusableModelError:
        raise
    except CbirError as error:
        logging.getLogger(__name__).warning(
            f"An earlier release recorded the model {model}, and its embeddings are wrong if it "
            f"has neither a pooled output nor a class token. That could not be checked. {error}"
        )
        return model


def _middle(image: Image.Image) -> Image.Image:
    width, height = (min(side, _WIDEST * min(image.size)) for side in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence this thread's progress bars, and its warnings about unneeded weights."""
    from transformers.utils import logging as theirs

    thread, earlier = threading.get_ident(), None

    def is_heard(_: object = None) -> bool:
        return threading.get_ident() != thread

    def bar(make: Any, arguments: Any, options: Any) -> Any:
        if not is_heard():
            return theirs.EmptyTqdm(*arguments, **options)
        return earlier(make, arguments, options) if earlier else make(*arguments, **options)

    with ExitStack() as undo:
        for handler in (*theirs.get_logger().handlers, *logging.getLogger().handlers):
            handler.addFilter(is_heard)
            undo.callback(handler.removeFilter, is_heard)
        if hasattr(theirs, "set_tqdm_hook"):  # transformers 4 draws a bar only for shards.
            earlier = theirs.set_tqdm_hook(bar)
            undo.callback(theirs.set_tqdm_hook, earlier)
        yield
