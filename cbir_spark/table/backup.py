"""A small file beside a table's log, from which a repair can make the log anew."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from cbir_spark.files import writing
from cbir_spark.files.filesystems import Storage

NAME = "_cbir_backup.json"  # VACUUM spares a name that starts with an underscore.


class Backup(NamedTuple):
    properties: Mapping[str, str]
    sources: Sequence[str]  # Those that runs have listed.
    files: Sequence[str]  # The data files of the version that the last run left.
    rows: int  # How many rows those hold.


def read(folder: str, storage: Storage) -> Backup | None:
    """Return None if it is missing or spoilt."""
    filesystem, root = storage.open(folder)
    with (
        suppress(FileNotFoundError, ValueError, TypeError),
        filesystem.open_input_stream(f"{root}/{NAME}") as stream,
    ):
        return Backup(**json.loads(stream.read()))
    return None


def write(folder: str, storage: Storage, backup: Backup) -> None:
    writing.put(f"{folder}/{NAME}", json.dumps(backup._asdict(), indent=1).encode(), storage)
