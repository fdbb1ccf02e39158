"""What deltalake reads from a log, as plain data that can be pickled and outlives a fork.

Once deltalake has run in a process, it panics in every fork of that. A web server's workers are
such forks, so they read through a new process.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import pyarrow as pa

Found = TypeVar("Found")
Options = dict[str, str] | None

# With any other feature, a table is more than plain Parquet files, or asks more of its writers.
_PLAIN_TO_READ = {"timestampNtz", "vacuumProtocolCheck"}
# With no files of its own, the change data feed shows a file's rows as deleted and inserted.
_PLAIN_TO_WRITE = {*_PLAIN_TO_READ, "appendOnly", "invariants", "changeDataFeed"}
_PLAIN_TO_WRITE |= {"checkConstraints", "generatedColumns"}  # Unless the table has any.
_used_by: list[int] = []  # The process in which deltalake first ran.


class Version(NamedTuple):
    """One version of a Delta table."""

    number: int
    table_id: str
    properties: dict[str, str]
    schema: pa.Schema
    sizes: dict[str, int]  # The bytes of each file, by its name.
    is_plain_to_read: bool
    is_plain_to_write: bool
    written: int = 0  # The time of its commit's file, in milliseconds.


class LogError(Exception):
    """deltalake failed. Its own errors cannot be pickled."""

    is_unsupported = False


def is_forked() -> bool:
    """Say whether deltalake cannot run in this process. If it can, it is about to."""
    if not _used_by:
        _used_by.append(os.getpid())
    return _used_by[0] != os.getpid()


def call(function: Callable[..., Found], *arguments: Any) -> Found:
    """Call one of this module's functions where deltalake can run."""
    if is_forked():
        # The arguments may hold credentials, so they stay off the command line.
        script = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.serve()"
        request = pickle.dumps((function, arguments))
        command = [sys.executable, "-P", "-c", script]
        done = subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True)
        outcome = pickle.loads(done.stdout)
    else:
        outcome = _outcome(function, arguments)
    if isinstance(outcome, LogError):
        raise outcome
    found: Found = outcome
    return found


def serve() -> None:
    pickle.dump(_outcome(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)


def load(uri: str, number: int, options: Options) -> Version:
    from deltalake import DeltaTable

    table = DeltaTable(uri, number, options)
    protocol, metadata, added = table.protocol(), table.metadata(), table.get_add_actions()
    names, sizes = (added.column(name).to_pylist() for name in ("path", "size_bytes"))
    to_read = (
        protocol.min_reader_version in (1, 3)
        and set(protocol.reader_features or ()) <= _PLAIN_TO_READ
        and not metadata.partition_columns
    )
    to_write = (
        to_read
        and protocol.min_writer_version in (1, 2, 3, 4, 7)
        and not any(name.startswith("delta.constraints.") for name in metadata.configuration)
        and "delta.generationExpression" not in table.schema().to_json()
        and set(protocol.writer_features or ()) <= _PLAIN_TO_WRITE
    )
    files = dict(sorted(zip(map(unquote, names), sizes, strict=True)))
    schema = pa.schema(table.schema().to_arrow())
    return Version(
        number, str(metadata.id), metadata.configuration, schema, files, to_read, to_write
    )


def history(uri: str, limit: int, options: Options) -> list[dict[str, Any]]:
    from deltalake import DeltaTable

    return list(DeltaTable(uri, None, options).history(limit))


def _outcome(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    from deltalake.exceptions import DeltaError, DeltaProtocolError

    try:
        return function(*arguments)
    except (DeltaError, OSError) as cause:
        error = LogError(str(cause))
        error.is_unsupported = isinstance(cause, DeltaProtocolError) or "Unsupported" in str(cause)
        return error
