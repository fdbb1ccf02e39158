"""Making a table's log anew, and saving what is sound of its damaged files."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.transaction import AddAction
from pyarrow import fs

from cbir_spark.engines.embedded import data_files
from cbir_spark.engines.embedded.delta_log import DeltaLog
from cbir_spark.table import folder
from cbir_spark.table.backup import Backup


def row_groups(log: DeltaLog, name: str, schema: pa.Schema) -> Iterator[pa.Table | None]:
    """Yield a file's row groups, with None for each that is damaged, or for the whole file."""
    try:
        with log.filesystem.open_input_file(f"{log.root}/{name}") as stream:
            file = _opened(stream)
            if folder.strange_columns(file.schema_arrow.names, schema.names):
                raise pa.ArrowInvalid("a column is not the table's")
            for group in range(file.num_row_groups):
                try:
                    rows = file.read_row_group(group)
                    rows.validate(full=True)
                except (OSError, ValueError) as error:
                    log.check_reachable(error)
                    rows = None
                yield rows
    except (OSError, ValueError) as error:
        log.check_reachable(error)
        yield None


def delete_log(log: DeltaLog) -> None:
    """Delete the oldest commits first, so that a kill never leaves what looks like an old table."""
    selector = fs.FileSelector(f"{log.root}/_delta_log", allow_not_found=True, recursive=True)
    for entry in sorted(log.filesystem.get_file_info(selector), key=lambda entry: entry.path):
        if entry.is_file:
            log.filesystem.delete_file(entry.path)


def backed_up_files(log: DeltaLog, backup: Backup) -> list[AddAction]:
    """Return what commits those of the backup's files that are still there."""
    entries = log.filesystem.get_file_info([f"{log.root}/{name}" for name in backup.files])
    return [
        AddAction(name, entry.size, {}, data_files.now(), True, "{}")
        for name, entry in zip(backup.files, entries, strict=True)
        if entry.is_file
    ]


def _opened(stream: pa.NativeFile) -> pq.ParquetFile:
    return pq.ParquetFile(stream, page_checksum_verification=True, coerce_int96_timestamp_unit="us")
