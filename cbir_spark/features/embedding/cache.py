"""The folder that holds this machine's converted models."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

_RECIPE = 1  # Raise it with any change to the conversion, or to the sample texts.


class Form(StrEnum):
    INT8 = "int8"
    FLOAT32 = "float32"
    ORIGINAL = "original"  # No conversion passed the check, so PyTorch runs the model.


class Tower(StrEnum):
    IMAGES = "images"
    TEXTS = "texts"


class Outcome(NamedTuple):
    """What came of converting a tower."""

    form: Form
    version: int  # Of the model's pooling.
    reads_text: bool
    refusal: str  # Why the original runs, if it does.


def folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "cbir-spark")
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("CBIR_CACHE") or usual)))


def place(digest: str, part: str) -> Path:
    return folder() / f"cbir-{digest}-{_RECIPE}-{part}"


def find(digest: str, tower: Tower) -> Path | None:
    """Look in the cache, and then where Spark puts the files that it ships.

    That folder is on Python's path, or under Spark Connect it is the working folder.
    """
    own = place(digest, tower)
    shipped = (Path(one, own.name).absolute() for one in (*sys.path[1:], "."))
    return next(filter(os.path.exists, [own, *shipped]), None)


def outcome(digest: str, tower: Tower) -> Outcome | None:
    """Return None if the tower has not been converted here, or its files have gone."""
    with suppress(OSError, ValueError, TypeError):
        found = Outcome(**json.loads(place(digest, f"{tower}.json").read_text()))
        return found if found.form == Form.ORIGINAL or place(digest, tower).exists() else None
    return None


def record(digest: str, tower: Tower, found: Outcome) -> None:
    put(place(digest, f"{tower}.json"), json.dumps(found._asdict()).encode())


def named(name: str) -> list[Any] | None:
    """Return the model that a name on Hugging Face last stood for."""
    with suppress(OSError, ValueError):
        return list(json.loads(place(quote(name, safe=""), "name.json").read_text()))
    return None


def record_name(name: str, model: Sequence[object]) -> None:
    with suppress(OSError):
        put(place(quote(name, safe=""), "name.json"), json.dumps(model).encode())


def put(file: Path, content: bytes) -> None:
    with draft() as written:
        written.write_bytes(content)
        written.replace(file)


@contextmanager
def draft() -> Iterator[Path]:
    """Give a name to write to. Renamed into its place, a file appears whole to other processes."""
    folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder()) as scratch:
        yield Path(scratch, "draft")
