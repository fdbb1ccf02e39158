"""Identify an index's model, and find its files."""

import hashlib
import os
from contextlib import suppress
from functools import partialmethod
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from cbir_spark.advice import option
from cbir_spark.errors import CbirError

DEFAULT, FOR_TEXT = "facebook/dinov2-small", "google/siglip2-base-patch16-224"
OWN = "your own vectors"  # In the place of a name. Nothing here can compute those.

_WEIGHTS = "model*.safetensors"
# All that decides a vector. No code or pickle is ever fetched.
_FILES = ("config.json", "*processor_config.json", "model.safetensors.index.json", _WEIGHTS)
_TOKENIZER = ("tokenizer*", "special_tokens_map.json", "*.model", "vocab.*", "merges.txt")
DIGEST_LENGTH = 16


class Model(NamedTuple):
    name: str  # It is a name on Hugging Face, or a folder's absolute path.
    revision: str | None  # The commit there.
    digest: str  # This hash of its files identifies the model wherever they lie.
    version: int | None = None  # Of its pooling. Earlier releases recorded none.

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name


def identified(given: str) -> Model:
    """Identify a model by its folder, or by its Hugging Face name and optional `@revision`."""
    folder = os.path.abspath(os.path.expanduser(given))
    if given and os.path.isdir(folder):
        return Model(folder, None, _digest(Path(folder), given))
    if given.startswith(("/", ".", "~")) or "://" in given or os.path.exists(folder):
        raise CbirError(
            f"{option('model')} names no folder: give one that holds the model's files, or a name "
            f"such as {DEFAULT}."
        )
    name, _, revision = given.partition("@")
    snapshot = _download(name, revision or None)
    return Model(name, snapshot.name, _digest(snapshot, given))


def folder_of(model: Model) -> Path:
    """Return the local folder with exactly this model's files.

    They are downloaded only if the cache lacks them.
    """
    if model.revision is None:
        folder = Path(model.name)
        if not folder.is_dir():
            raise CbirError(
                f"The model's folder {folder} is not on this machine: put it there, or index again "
                f"with {option('model')} naming a copy."
            )
    else:
        with suppress(CbirError):
            cached = _download(model.name, model.revision, offline=True)
            if _digest(cached, model) == model.digest:
                return cached
        folder = _download(model.name, model.revision)
    if _digest(folder, model) != model.digest:
        raise CbirError(
            f"The model in {folder} is not the one that the index was built with: restore it, or "
            f"index again with {option('model')} to compute every embedding anew."
        )
    return folder


def folder_with_tokenizer(model: Model) -> Path:
    """Return the same. The cache of an index that has only searched by images may lack that."""
    folder = folder_of(model)
    is_there = model.revision is None or (folder / "tokenizer_config.json").exists()
    return folder if is_there else _download(model.name, model.revision)


def _download(name: str, revision: str | None, offline: bool = False) -> Path:
    if not find_spec("huggingface_hub"):
        raise CbirError(f"To download {name}, install cbir-spark[embedding].")
    from huggingface_hub import snapshot_download
    from tqdm.auto import tqdm

    # The hub's own switch for bars is process-wide.
    silent = type("Silent", (tqdm,), {"__init__": partialmethod(tqdm.__init__, disable=True)})
    options = {
        "allow_patterns": [*_FILES, *_TOKENIZER],
        "local_files_only": offline,
        "tqdm_class": silent,
    }
    try:
        return Path(snapshot_download(name, revision=revision, **options))
    except Exception as error:  # Its HTTP client's errors have no common root with its own.
        raise CbirError(
            f"The model {name} is no folder, and Hugging Face did not serve it "
            f"({type(error).__name__}): check the name, or with no network give {option('model')} "
            "a folder that holds it."
        ) from error


def _digest(folder: Path, model: object) -> str:
    if not any(folder.glob(_WEIGHTS)):
        raise CbirError(
            f"The model {model} has no model.safetensors: save it with save_pretrained, or choose "
            "another."
        )
    whole = hashlib.sha256()
    for file in sorted({file for pattern in _FILES for file in folder.glob(pattern)}):
        with file.open("rb") as content:
            whole.update(hashlib.file_digest(content, "sha256").digest())
    return whole.hexdigest()[:DIGEST_LENGTH]
