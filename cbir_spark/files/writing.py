"""Writing a file whole or not at all."""

import errno
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from cbir_spark.errors import CbirError
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.paths import is_uri

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write(file: str | os.PathLike[str], content: bytes | str) -> None:
    """Put the content in the file's place. If that fails, what was there stays as it was."""
    real = os.path.realpath(file)  # A link stays a link.
    draft = os.path.join(os.path.dirname(real), f".cbir-{secrets.token_hex(8)}.tmp")
    data = content.encode() if isinstance(content, str) else content
    try:
        if os.path.exists(file) and not os.path.isfile(file):  # A pipe or a device stays one.
            Path(file).write_bytes(data)
            return
        with open(draft, "xb") as stream:
            with suppress(OSError):  # There may be no file yet, and some disks keep no modes.
                shutil.copymode(real, draft)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, real)
    except OSError as error:
        raise CbirError(f"Cannot write {file} ({error.strerror}): {advice(error)}") from error
    finally:
        with suppress(OSError):
            os.unlink(draft)


def put(path: str, content: bytes, storage: Storage) -> None:
    """Write a file or an object by its canonical path. A missing folder is made."""
    if not is_uri(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write(path, content)
        return
    store, key = storage.store(path)
    store.upload(key, content)


def is_litter(path: str) -> bool:
    """Say whether a file is a draft that a killed run has left, or Finder's."""
    name = path.rpartition("/")[2]
    return name == ".DS_Store" or (name.startswith(".cbir-") and name.endswith(".tmp"))


def is_disk_full(error: Exception) -> bool:
    """Errors from the JVM and from deltalake come only as text."""
    is_in_text = any(os.strerror(number) in str(error) for number in _FULL)
    return is_in_text or getattr(error, "errno", None) in _FULL


def advice(error: Exception, otherwise: str = "check the path and its permissions.") -> str:
    full = "the disk is full, or past its quota. Free some space, and run again."
    return full if is_disk_full(error) else otherwise
