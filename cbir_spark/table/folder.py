"""What lies in a table's folder, and which of that is Delta's."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from pyarrow import fs

from cbir_spark.files import paths
from cbir_spark.files.filesystems import Storage
from cbir_spark.table import backup, stored_pairs

DATA_FILE = re.compile(r"\.?(part|cdc)-\d+-[\w.-]+\.parquet(\.crc)?")
_DELETION_VECTOR = r"\.?deletion_vector_[\da-f-]{36}\.bin(\.crc)?"
_NEVER_VACUUMED = (
    r"(_delta_log|_delta_index|_staged_commits|_symlink_format_manifest|_iceberg"
    rf"|{stored_pairs.FOLDER})(/.*)?"
    rf"|(.*/)?\.DS_Store|\.cbir-\w+\.tmp|{re.escape(backup.NAME)}"
)
_HIDDEN_COLUMN = re.compile(r"_change_type|__is_cdc|_row-(id|commit-version)-col-.+")
# With any of these, files may lie in folders of random letters.
_PREFIXING = "delta.randomizeFilePrefixes", "delta.columnMapping.mode", "delta.randomPrefixLength"


def is_harmless(name: str) -> bool:
    return re.fullmatch(_NEVER_VACUUMED, name, re.DOTALL) is not None


def is_deltas(name: str, properties: Mapping[str, str]) -> bool:
    """Say whether Delta made a file or a folder, by its path within the table's folder."""
    length = int(properties.get("delta.randomPrefixLength", 2))
    is_prefixed = has_deletion_vectors(properties) or any(map(properties.get, _PREFIXING))
    folders = "(_change_data/)?" + f"([A-Za-z0-9]{{{length}}}/)?" * is_prefixed
    own = rf"{folders}(({DATA_FILE.pattern}|{_DELETION_VECTOR})/)?"
    is_iceberg = "iceberg" in properties.get("delta.universalFormat.enabledFormats", "")
    is_its_own = re.fullmatch(own, f"{name}/") or (is_iceberg and paths.is_within(name, "metadata"))
    return bool(is_its_own) or is_harmless(name)


def strange_columns(of_file: Iterable[str], of_table: Collection[str]) -> bool:
    """Say whether a file has a column that is neither the table's nor a hidden one of Delta's."""
    return any(name not in of_table and not _HIDDEN_COLUMN.fullmatch(name) for name in of_file)


def has_deletion_vectors(properties: Mapping[str, str]) -> bool:
    return properties.get("delta.enableDeletionVectors", "").lower() == "true"


def entries(
    folder: str, storage: Storage, properties: Mapping[str, str] | None
) -> dict[str, fs.FileInfo]:
    """List a folder by relative paths. With a table's properties, Delta's subfolders are too."""
    filesystem, root = storage.open(folder)
    found, waiting = {}, [root]
    while waiting:
        for entry in filesystem.get_file_info(fs.FileSelector(waiting.pop(), allow_not_found=True)):
            found[name := entry.path.removeprefix(paths.as_prefix(root))] = entry
            if properties and not (entry.is_file or is_harmless(name)):
                waiting += [entry.path] * is_deltas(name, properties)
    return found


def delete(folder: str, storage: Storage, name: str) -> None:
    """Delete a table's file, which an earlier VACUUM, or a killed one, may have taken."""
    filesystem, root = storage.open(folder)
    above, slash, file = name.rpartition("/")
    # In a local folder Spark keeps a checksum beside each file.
    for one in (name, *[f"{above}{slash}.{file}.crc"] * (not paths.is_uri(folder))):
        with suppress(FileNotFoundError):
            filesystem.delete_file(f"{root}/{one}")
