"""Choose what runs a model here: a GPU, its converted form, or else the original on the CPU."""

import io
import json
import logging
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache as cached
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cbir_spark.arrays import Floats
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import cache, converted, network, pooling, samples, texts
from cbir_spark.features.embedding import model as models
from cbir_spark.features.embedding.cache import Outcome, Tower
from cbir_spark.features.embedding.model import Model
from cbir_spark.progress import Progress, to_standard_error

_CONVERTERS = "onnx", "onnxruntime", "onnxscript", "torch", "transformers"
_CONVERSION = "cbir_spark.features.embedding.conversion"
_ATTEMPTED: set[Path] = set()  # In vain, by this process.
_LOCK = threading.RLock()  # So that threads share one conversion, and one loaded copy.


def check_installed() -> None:
    """Refuse to start on work with a model if this machine can run none."""
    if not (find_spec("onnxruntime") and any(cache.folder().glob(f"*-{Tower.IMAGES}"))):
        network.check_installed()


def resolve(given: str, progress: Progress = to_standard_error) -> Model:
    """Identify a model by its folder, or by its Hugging Face name and optional `@revision`."""
    try:
        model = models.identified(given)
    except CbirError:
        # A cache that was filled elsewhere knows what the name stood for there.
        if (known := cache.named(given)) is None:
            raise
        model = Model(*known)
    convert(model, Tower.IMAGES, progress)  # That examines it too, with no PyTorch in this process.
    if model.revision:
        cache.record_name(given, model)
    return model._replace(version=_facts(model).version)


def _facts(model: Model) -> Outcome | network.Network:
    return cache.outcome(model.digest, Tower.IMAGES) or network.loaded(model)


@cached
def examined(model: Model) -> Model:
    """Return the model with the version of its pooling, or with none if it is not at hand."""
    if model.version:
        return model
    if model.name == models.DEFAULT:  # This spares most indexes the loading.
        return model._replace(version=pooling.FIRST_VERSION)
    try:
        return model._replace(version=_facts(model).version)
    except network.UnusableModelError:
        raise
    except CbirError as error:
        logging.getLogger(__name__).warning(
            f"An earlier release recorded the model {model}, and its embeddings are wrong if it "
            f"has neither a pooled output nor a class token. That could not be checked. {error}"
        )
        return model


def reads_text(model: Model, progress: Progress) -> bool:
    if model.name in (models.DEFAULT, models.OWN):
        return False
    if not cache.outcome(model.digest, Tower.IMAGES):
        convert(model, Tower.TEXTS, progress)
    return (cache.outcome(model.digest, Tower.TEXTS) or _facts(model)).reads_text


def convert(model: Model, tower: Tower, progress: Progress) -> Path | None:
    """Return a tower's converted form, which is made only once. None stands for the original."""
    with _LOCK:
        if not cache.outcome(model.digest, tower) and all(map(find_spec, _CONVERTERS)):
            _convert(model, tower, progress)
        return cache.find(model.digest, tower)


def _convert(model: Model, tower: Tower, progress: Progress) -> None:
    if (attempt := cache.place(model.digest, tower)) in _ATTEMPTED:
        return
    models.folder_of(model)  # One that has changed or gone is an error, whatever would run it.
    progress(f"Converting the model's tower for {tower}, which is done once")
    # Under spark-submit, this package is only on the path that Spark has made.
    path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "CUDA_VISIBLE_DEVICES": ""}
    try:
        with cache.draft() as draft:
            program = [sys.executable, "-P", "-m", _CONVERSION]
            program += json.dumps(model), tower, str(draft)
            done = subprocess.run(program, env=os.environ | path, capture_output=True, text=True)
        last_words = (done.stdout.strip() or done.stderr.strip()).rpartition("\n")[2]
        why = "it was killed, perhaps for its memory" if done.returncode < 0 else last_words
    except OSError as error:
        why = f"{cache.folder()} cannot be written: {error.strerror}. Name another in CBIR_CACHE"
    if (found := cache.outcome(model.digest, tower)) is None or found.refusal:
        network.loaded(model)  # If the original is unusable too, that is what to report.
        _ATTEMPTED.add(attempt)
        why = found.refusal if found else why
        progress(f"The model is not converted ({why}), so PyTorch runs the slower original")


def for_images(model: Model) -> converted.ImageTower | network.Network:
    """Return what embeds pictures in this process. It never converts, since workers call it."""
    with _LOCK:
        graph = None if _has_gpu() else cache.find(model.digest, Tower.IMAGES)
        return (graph and _image_tower(graph)) or network.loaded(model)


@lru_cache(maxsize=1)
def _image_tower(graph: Path) -> converted.ImageTower | None:
    if not find_spec("onnxruntime"):
        return None
    tower = _opened(converted.ImageTower, graph)
    return tower if tower.works_here() else None


@cached
def _has_gpu() -> bool:
    """Importing PyTorch takes seconds, so it is asked only where NVIDIA's driver is."""
    if not (
        (os.path.exists("/dev/nvidiactl") or shutil.which("nvidia-smi")) and find_spec("torch")
    ):
        return False
    import torch

    return bool(torch.cuda.is_available())


def of_texts(model: Model, words: Sequence[str], progress: Progress) -> Floats:
    """Return the vectors of users' words, as (text, dimension)."""
    with _LOCK:
        folder = convert(model, Tower.TEXTS, progress)
        embed = _text_tower(folder) if folder else network.loaded(model).of_texts
    return embed(list(map(texts.prompt, words)))


@lru_cache(maxsize=1)
def _text_tower(folder: Path) -> Callable[[Sequence[str]], Floats]:
    return _opened(converted.TextTower, folder)


def of_sample_texts(model: Model, progress: Progress) -> Floats:
    """Return the vectors of the sample texts. They take some seconds, so they are kept."""
    file = cache.place(model.digest, "samples.npy")
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(file))
    vectors = of_texts(model, samples.texts(), progress)
    np.save(content := io.BytesIO(), vectors)
    with suppress(OSError):
        cache.put(file, content.getvalue())
    return vectors


def _opened(kind: Callable[[Path], converted.Opened], place: Path) -> converted.Opened:
    try:
        return kind(place)
    except ImportError as error:
        raise CbirError(
            f"{error.name} is missing: install cbir-spark[embedding-runtime]."
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no common root.
        raise CbirError(
            f"The converted model {place} cannot be loaded ({network.in_short(error)}): delete it, "
            "and it is made again."
        ) from error
