"""Turning words, alone or with images, into queries. They are embedded here, on the driver."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from cbir_spark.advice import command, option
from cbir_spark.arrays import Rows, count, in_runs, take
from cbir_spark.errors import CbirError
from cbir_spark.features.embedding import texts, towers, vectors
from cbir_spark.features.embedding.model import FOR_TEXT, Model
from cbir_spark.features.embedding.vectors import EMBEDDING_SET
from cbir_spark.indexing import queries
from cbir_spark.methods import text
from cbir_spark.methods.method import Method
from cbir_spark.progress import metered
from cbir_spark.search.index_view import IndexView

_AT_ONCE = 10  # Texts between two reports of progress.


def checked(name: str, given: Any) -> tuple[str, ...]:
    """Return the distinct texts of an option."""
    # A table or a dict would give the names of its columns.
    is_one = isinstance(given, str | Mapping) or hasattr(given, "columns")
    every = list(given) if isinstance(given, Iterable) and not is_one else [given]
    queries.check_count(len(every))
    for words in every or [""]:
        if not isinstance(words, str):
            fault = f"takes strings, and was given a {type(words).__name__}"
        elif not words.strip():
            fault = "is empty"
        elif len(words) > texts.LONGEST:
            fault = f"has more than {texts.LONGEST:,} characters"
        elif words != words.encode(errors="ignore").decode():
            fault = f"is not in UTF-8, in {words!r:.60}"
        else:
            continue
        raise CbirError(f"{option(name)} {fault}: give a few words, such as 'red bus at night'.")
    return tuple(dict.fromkeys(map(str, every)))


def load(view: IndexView, words: list[str], images: "queries.Query | None") -> Rows:
    """Return a row for each text, or for each text with each image. `path` is the query's name."""
    model, found = _model(view), list[bytes]()
    pictures = None if images is None else queries.load_for(view, images, (EMBEDDING_SET,))
    size = 1 if pictures is None else count(pictures)
    queries.check_count(len(words) * size)
    with metered(view.progress, "Embedded", len(words), "texts") as meter:
        for some in in_runs(words, _AT_ONCE):
            found += vectors.encode(towers.of_texts(model, some, view.progress))
            meter.add(len(some))
    said = np.fromiter(words, object).repeat(size)
    rows = {"path": said, "words": said, "text_embedding": np.fromiter(found, object).repeat(size)}
    if pictures is None:
        return rows
    pictures = take(pictures, np.tile(np.arange(size), len(words)))
    names = said if size == 1 else said + " + " + pictures["path"]
    return pictures | rows | {"path": names, "image": pictures["path"]}


def method_for(view: IndexView, rows: Rows) -> Method:
    model = view.snapshot.as_stored(EMBEDDING_SET).model
    assert model
    return text.method(partial(towers.of_sample_texts, model, view.progress), "image" in rows)


def _model(view: IndexView) -> Model:
    """Return the index's model, or say how to get one that reads text."""
    snapshot = view.snapshot
    stored = snapshot.as_stored(EMBEDDING_SET)
    if stored.model and towers.reads_text(stored.model, view.progress):
        snapshot.check_holds([EMBEDDING_SET])
        return stored.model
    adding = command("update", snapshot.location, model=FOR_TEXT)
    if stored.model is None:
        raise CbirError(
            f"A search by words needs embeddings: add them with {adding}, which needs "
            "cbir-spark[embedding]."
        )
    held = "Your own vectors have" if stored.is_supplied else f"The model {stored.model.name} has"
    raise CbirError(
        f"{held} no text tower: change to a model that has one with {adding}, which replaces "
        "every embedding."
    )
