"""Files beside a table's log that hold what comparing its images has found. Any may be deleted."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from cbir_spark.files import writing
from cbir_spark.files.filesystems import Storage

FOLDER = "_cbir_pairs"  # VACUUM spares a name that starts with an underscore.


def read(folder: str, storage: Storage, stage: str) -> pa.Table | None:
    """Return None if the stage's file is missing or damaged."""
    filesystem, root = storage.open(folder)
    with (
        suppress(OSError, pa.ArrowException, ValueError),
        filesystem.open_input_file(f"{root}/{FOLDER}/{stage}") as file,
    ):
        return pq.ParquetFile(file, page_checksum_verification=True).read()
    return None


def write(folder: str, storage: Storage, stage: str, rows: pa.Table) -> None:
    content = pa.BufferOutputStream()
    pq.write_table(rows, content, compression="zstd", write_page_checksum=True)
    writing.put(f"{folder}/{FOLDER}/{stage}", content.getvalue().to_pybytes(), storage)


def delete(folder: str, storage: Storage) -> None:
    filesystem, root = storage.open(folder)
    for entry in filesystem.get_file_info(fs.FileSelector(f"{root}/{FOLDER}", True)):
        with suppress(FileNotFoundError):
            filesystem.delete_file(entry.path)
