"""Fetched files to rows of the table. A bad file becomes a row with a reason."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from cbir_spark.arrays import concatenate
from cbir_spark.errors import BadImageError, Cause, NotAnImageError, RefusedReadError
from cbir_spark.features import registry
from cbir_spark.features.feature_set import FeatureSet, compute
from cbir_spark.files.reading import Fetched, content_hash, refusal
from cbir_spark.imaging import thumbnail
from cbir_spark.imaging.decode import Picture, decode
from cbir_spark.imaging.isolation import IsolatedDecoder
from cbir_spark.table import schema

_ROWS_PER_BATCH = 256
_PICTURES_AT_ONCE = 64

Facts = dict[str, Any]
Decode = Callable[[bytes, str], Picture]


def to_batches(
    files: Iterable[Fetched],
    feature_sets: Sequence[FeatureSet],
    isolated: bool = False,
    are_new: bool = False,
) -> Iterator[pa.RecordBatch]:
    """Yield rows with just these sets.

    `isolated` is slower, and outlives a file that kills its decoder. If the files `are_new`, one
    that has gone since it was listed gets no row.
    """
    views = [one.view for one in feature_sets if one.view]
    if are_new:
        files = filter(lambda file: not isinstance(file.content, FileNotFoundError), files)
    with closing(IsolatedDecoder()) as child:
        yield from _batches(
            files, feature_sets, partial(child.decode if isolated else decode, views=views)
        )


def _batches(
    files: Iterable[Fetched], feature_sets: Sequence[FeatureSet], decode: Decode
) -> Iterator[pa.RecordBatch]:
    good: list[Facts] = []
    bad: list[Facts] = []
    pictures: list[Picture] = []
    described, fields = [], schema.of(feature_sets)

    def flush() -> Iterator[pa.RecordBatch]:
        if pictures:
            described.append(compute(feature_sets, pictures))
        if good:
            yield schema.to_batch(_columns(good) | concatenate(described), fields)
        if bad:
            yield schema.to_batch(_columns(bad), fields)
        for waiting in (good, bad, pictures, described):
            waiting.clear()

    for file in files:
        facts, picture = _examine(file, decode)
        del file  # A large file must not stay in memory while the next is read.
        (good if picture else bad).append(facts)
        pictures += [picture] if picture else []
        if len(good) + len(bad) == _ROWS_PER_BATCH:
            yield from flush()
        elif len(pictures) == _PICTURES_AT_ONCE:
            described.append(compute(feature_sets, pictures))
            pictures.clear()
    yield from flush()


def _examine(file: Fetched, decode: Decode) -> tuple[Facts, Picture | None]:
    modified = None if file.modified is None else file.modified * 1000
    facts: Facts = {"path": file.path, "size": file.size, "modified": modified}
    facts |= {"content_hash": file.digest, "status": schema.INDEXED, "retry": False}
    problem = file.content
    if isinstance(problem, bytes):
        facts["content_hash"] = content_hash(problem)
        try:
            return facts, decode(problem, file.path)
        except BadImageError as error:
            problem = error
    if isinstance(problem, OSError):
        problem, facts["retry"] = _read_failure(problem), True
    status = schema.SKIPPED if isinstance(problem, NotAnImageError) else schema.FAILED
    return facts | {"status": status, "reason": str(problem), "cause": problem.cause.value}, None


def _read_failure(error: OSError) -> RefusedReadError:
    """Replace the error's own text, which differs for each file and may quote a signed request."""
    if isinstance(error, RefusedReadError):
        return error
    if isinstance(error, FileNotFoundError):
        return RefusedReadError(cause=Cause.GONE)
    reason = refusal(error)
    return RefusedReadError(reason) if reason else RefusedReadError(cause=Cause.READ_FAILED)


def _columns(facts: list[Facts]) -> dict[str, Any]:
    return {name: [row[name] for row in facts] for name in facts[0]}


def rehearse() -> None:
    """Build a row that nobody needs, so that all that this takes is loaded."""
    content = thumbnail.encode(np.zeros((8, 8), np.uint8))
    list(to_batches([Fetched("", len(content), None, content)], registry.with_defaults()))
