"""Fetched files to rows of the table. A bad file becomes a row with a reason."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa

from cbir_spark.arrays import concatenate
from cbir_spark.errors import BadImageError, NotAnImageError
from cbir_spark.features.feature_set import FeatureSet, compute
from cbir_spark.files.reading import Fetched, content_hash, refusal
from cbir_spark.imaging.decode import Picture, decode
from cbir_spark.imaging.isolation import IsolatedDecoder
from cbir_spark.table import schema

VANISHED = "the file is gone"
_ROWS_PER_BATCH = 256
_PICTURES_AT_ONCE = 32

Facts = dict[str, Any]
Decode = Callable[[bytes, str], Picture]


def to_batches(
    files: Iterable[Fetched], feature_sets: Sequence[FeatureSet], isolated: bool = False
) -> Iterator[pa.RecordBatch]:
    """With just these sets. `isolated` is slower, and outlives a file that kills its decoder."""
    views = [one.view for one in feature_sets if one.view]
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
    facts |= {"content_hash": file.digest, "status": schema.INDEXED, "reason": None, "retry": False}
    problem = file.content
    if isinstance(problem, bytes):
        facts["content_hash"] = content_hash(problem)
        try:
            return facts, decode(problem, file.path)
        except BadImageError as error:
            problem = error
    if isinstance(problem, OSError):
        facts |= {"status": schema.FAILED, "reason": _read_failure(problem), "retry": True}
        return facts, None
    status = schema.SKIPPED if isinstance(problem, NotAnImageError) else schema.FAILED
    return facts | {"status": status, "reason": str(problem)}, None


def _read_failure(error: OSError) -> str:
    """Not the error's own text, which differs for each file and may quote a signed request."""
    if isinstance(error, FileNotFoundError):
        return VANISHED
    return refusal(error) or "the read failed or timed out"


def _columns(facts: list[Facts]) -> dict[str, Any]:
    return {name: [row[name] for row in facts] for name in facts[0]}
