"""One canonical spelling for each file and folder."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from cbir_spark.errors import CbirError

# A lease lies beside its table: Delta creates no table in a folder that holds anything.
LEASE_SUFFIX = ".cbir-lease"

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)(.*)", re.DOTALL)
# A secret key may hold a slash, which moves its @ into what looks like the path.
_PASSWORD = re.compile(r"[^/@:]*:(?!\d+(/|$))[^@]*@")
_SIGNATURE = re.compile(r"\?(.*&)?(sig|(x-amz-|x-goog-)?signature)=", re.IGNORECASE)
_SAME_SCHEME = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}
_ARCHIVE_ENDING = r"\.(zip|parquet|arrow|feather|tar|t(?:gz|bz2?|xz|zst)|tar\.(?:gz|bz2|xz|zst))"
_ARCHIVE = re.compile(rf"{_ARCHIVE_ENDING}\Z", re.IGNORECASE)
_ARCHIVE_ABOVE = re.compile(rf"{_ARCHIVE_ENDING}(?=/)", re.IGNORECASE)


def is_uri(path: str) -> bool:
    return _URI.match(path) is not None


def respell(path: str) -> str:
    """Return the canonical form as far as the text alone decides it. Other names are unchanged."""
    if path.startswith("file:"):
        return "/" + path.removeprefix("file:").removeprefix("//localhost/").lstrip("/")
    if path.startswith("dbfs:"):
        inner = "/" + path.removeprefix("dbfs:").lstrip("/")
        return inner if inner.startswith("/Volumes/") else "/dbfs" + inner
    if uri := _URI.match(path):
        scheme, authority, rest = uri.groups()
        if _PASSWORD.match(authority + rest) or _SIGNATURE.search(rest):
            raise CbirError(
                "A URI holds credentials: remove them, and set them in the environment or in "
                "Spark's settings."
            )
        return f"{_SAME_SCHEME.get(scheme.lower(), scheme.lower())}://{authority}{rest}"
    return path


def canonical(location: str | os.PathLike[str]) -> str:
    """Return a plain absolute path or a URI, with no trailing slash."""
    given = os.fspath(location)
    if not given:
        raise CbirError("A path is empty: name a file, a folder or a URI.")
    path = respell(given)
    if is_uri(path):
        return path.rstrip("/")
    if given.startswith("file:") and not os.path.exists(path):
        path = unquote(path)  # Spark writes file: URIs raw, and other tools encode them.
    path = os.path.expanduser(path)
    # An archive is known by its name, which in Hugging Face's cache only the link to it has.
    for archive in filter(os.path.isfile, archives_above(f"{path}/")):
        folder, name = os.path.split(archive)
        return os.path.normpath(os.path.join(os.path.realpath(folder), name) + path[len(archive) :])
    return os.path.realpath(path)


def readings(name: str) -> list[str]:
    """Return what a name may mean. Spark writes a file: URI raw, and other tools encode it."""
    return [respell(name), *([unquote(respell(name))] if name.startswith("file:") else [])]


def is_archive(path: str) -> bool:
    """Tell an archive by its name, so that a run need not open it. macOS's ._ files are none."""
    return bool(_ARCHIVE.search(path)) and not os.path.basename(path).startswith("._")


def without_archive_ending(name: str) -> str:
    return _ARCHIVE.sub("", name) or name


def archives_above(path: str) -> list[str]:
    """Return those of a path's folders that are named like archives."""
    return [path[: found.end()] for found in _ARCHIVE_ABOVE.finditer(path)]


class Spellings(NamedTuple):
    """How an index may know a path. The first that it holds is meant."""

    key: str  # A DataFrame's, which need be no path at all.
    unresolved: str  # With its links left as they are.
    canonical: str


def spellings(location: str | os.PathLike[str]) -> Spellings:
    given, resolved = respell(os.fspath(location)), canonical(location)
    return Spellings(given, resolved if is_uri(resolved) else os.path.abspath(given), resolved)


def storable(name: str) -> str:
    """Escape a name that is not UTF-8, which cannot be stored as it is. Reading it reports that."""
    return name.encode(errors="backslashreplace").decode()


def names_a_file(path: str) -> bool:
    return path.startswith("/") or is_uri(path)


def as_prefix(folder: str) -> str:
    """Return what every path under `folder` starts with, and none under `folder2` does."""
    return folder.rstrip("/") + "/"


def common_folder(paths: Sequence[str]) -> str:
    """Return the folder above all of the paths, with its last slash."""
    shared = os.path.commonprefix(paths)  # noqa: RUF071 - commonpath would spoil a URI.
    return shared[: shared.rfind("/") + 1]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(as_prefix(folder))


def on_databricks() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


def for_spark(path: str) -> str:
    """Spell a canonical path as Spark's readers want it."""
    if path.startswith("s3://") and not on_databricks():
        return "s3a" + path.removeprefix("s3")
    if path.startswith("/dbfs/"):
        return "dbfs:" + path.removeprefix("/dbfs")
    # Without a scheme, a cluster would look in its default file system.
    return path if is_uri(path) or path.startswith("/Volumes/") else "file:" + path
