"""Run the original of a model. PyTorch is imported only when one is loaded."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import pooling, texts
from cbir_spark.features.embedding.model import Model, folder_of, folder_with_tokenizer
from cbir_spark.features.embedding.preparation import middle

_BATCH_ON_CPU = 4  # Larger ones outgrow the processor's cache.
_MOST_TOKENS = 77  # CLIP's. A few text towers take far more, which only slows them.
_ONLY_FILES = {"local_files_only": True, "trust_remote_code": False}
# While it loads a model, transformers swaps PyTorch's default type and initialisers. Two loads at
# once would each put back the other's.
_LOADING = threading.RLock()


class UnusableModelError(CbirError):
    """The model's files are at hand, but give no sound vectors."""


def check_installed() -> None:
    if not all(map(find_spec, ("torch", "transformers"))):
        raise CbirError(
            "This machine has no converted form of the model, and the original needs PyTorch and "
            "transformers: install cbir-spark[embedding]."
        )


def in_short(error: Exception) -> str:
    return " ".join(str(error).split()).split(". ")[0][:200]


class Network:
    def __init__(self, model: Model) -> None:
        check_installed()
        self._model, folder = model, folder_of(model)
        import torch

        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            with _LOADING, _quietly():
                self._load(folder)
        except MemoryError:
            raise
        except Exception as error:  # A dozen types, for files of another kind of model.
            raise UnusableModelError(
                f"The model {model} cannot embed images ({in_short(error)}): choose an image model "
                "that transformers loads with no code of its own."
            ) from error

    def _load(self, folder: Path) -> None:
        import transformers

        # Pillow's resizing, so that no vector depends on whether torchvision is there. `backend`
        # replaces `use_fast` during transformers 5.
        self.processor = transformers.AutoImageProcessor.from_pretrained(
            folder, use_fast=False, backend="pil", **_ONLY_FILES
        )
        network, loading = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, **_ONLY_FILES
        )
        self.network = network.float().eval().to(self.device)
        self.reads_text = hasattr(network, "get_text_features")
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

        size, vectors = _BATCH_ON_CPU if self.device == "cpu" else len(images), []
        for start in range(0, len(images), size):
            inputs = self._inputs(images[start : start + size])
            with torch.inference_mode():
                vectors.append(self.image_vectors(inputs).cpu().numpy())
        return np.concatenate(vectors)

    def image_vectors(self, inputs: Any) -> Any:
        return self._pool(pooling.outputs_of(self.network, inputs))

    def of_texts(self, prompts: Sequence[str]) -> Floats:
        """Return the prompts' vectors, as (text, dimension)."""
        import torch

        with torch.inference_mode():
            found = [self.text_vectors(self.tokens(one)).cpu().numpy() for one in prompts]
        return np.concatenate(found)

    def text_vectors(self, inputs: Any) -> Any:
        outputs = self.network.get_text_features(**inputs)
        return getattr(outputs, "pooler_output", outputs)

    def tokens(self, prompt: str) -> dict[str, Any]:
        """Pad a text to the full length, since SigLIP takes its vector from the last place."""
        most = min(self.network.config.text_config.max_position_embeddings, _MOST_TOKENS)
        found = self.tokenizer([prompt], padding="max_length", max_length=most, return_tensors="pt")
        texts.check_length(prompt, found["input_ids"].shape[1], most)
        names = (name for name in ("input_ids", "attention_mask") if name in found)
        return {name: found[name].to(self.device) for name in names}

    @cached_property
    def tokenizer(self) -> Any:
        import transformers

        folder = folder_with_tokenizer(self._model)
        try:
            # Without its files, transformers makes up a tokenizer that knows no word.
            (folder / "tokenizer_config.json").stat()
            with _quietly():
                return transformers.AutoTokenizer.from_pretrained(folder, **_ONLY_FILES)
        except Exception as error:
            raise CbirError(
                f"The model {self._model} has no tokenizer that loads ({in_short(error)}): save "
                "its own beside it."
            ) from error

    def _inputs(self, images: Sequence[Image.Image]) -> Any:
        batch = [middle(image) for image in images]
        return self.processor(images=batch, return_tensors="pt").to(self.device)


_cached = lru_cache(maxsize=1)(Network)


def loaded(model: Model) -> Network:
    """Return the model's network, which is loaded once in each process."""
    with _LOADING:
        return _cached(model._replace(version=None))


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
