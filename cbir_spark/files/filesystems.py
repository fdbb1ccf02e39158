"""Opening the file system behind a canonical path, on the driver or on a worker."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import urlencode, urlsplit

import pyarrow as pa
from pyarrow import fs

from cbir_spark.advice import option
from cbir_spark.errors import CbirError
from cbir_spark.files.paths import as_prefix, is_uri
from cbir_spark.files.s3 import Bucket
from cbir_spark.files.stores import PARALLEL_READS, Store

__all__ = ["PARALLEL_READS", "Storage"]

_GCS_RETRY_SECONDS = 3  # The default is 15 minutes.


@dataclass(frozen=True)
class Storage:
    """How to reach the stores. It travels to the workers, so it is set up once, on the driver.

    Whatever is left unset comes from each SDK's own chain: profiles, instance roles and so on.
    """

    endpoint: str | None = None
    region: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    azure_connection: str | None = field(default=None, repr=False)
    gcs_endpoint: str | None = None

    @classmethod
    def configured(cls, s3a: Callable[[str], str | None] = lambda name: None) -> "Storage":
        """Take Spark's `fs.s3a.*` settings, which `s3a` looks up, or else the environment's."""
        variable = os.environ.get
        endpoint = (
            s3a("endpoint") or variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
        )
        if endpoint and "://" not in endpoint:
            endpoint = (
                "http://" if s3a("connection.ssl.enabled") == "false" else "https://"
            ) + endpoint
        keys = [s3a(name) for name in ("access.key", "secret.key", "session.token")]
        if not keys[0]:
            names = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
            keys = [variable(f"AWS_{name}") for name in names]
        region = s3a("endpoint.region") or variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
        access, secret, token = keys
        azure, gcs = variable("AZURE_STORAGE_CONNECTION_STRING"), variable("STORAGE_EMULATOR_HOST")
        return cls(endpoint, region, access, secret, token, azure, gcs)

    def open(self, path: str) -> tuple[fs.FileSystem, str]:
        """Return the file system, and the path within it."""
        if not is_uri(path):
            return fs.LocalFileSystem(), path
        store, inner = self.store(path)
        return store.filesystem, inner

    def store(self, uri: str) -> tuple[Store, str]:
        """Return the store that holds a URI, and the path within it."""
        scheme, rest = uri.split("://", 1)
        authority, _, key = rest.partition("/")
        store, root = _connect(self, scheme, authority, os.getpid())
        return store, f"{root}{key}" if key else root.rstrip("/") or root

    def bucket(self, uri: str) -> Bucket:
        """Return the bucket that holds an s3:// URI."""
        store, _ = self.store(uri)
        assert isinstance(store, Bucket)
        return store


@lru_cache(maxsize=16)
def _connect(storage: Storage, scheme: str, authority: str, process: int) -> tuple[Store, str]:
    """Return a store, and the prefix of its paths. A fork must not share connections."""
    if scheme == "s3":
        return Bucket(storage, authority), f"{authority}/"
    try:
        if scheme in ("abfs", "abfss"):
            return _azure(storage.azure_connection, authority)
        query = f"?{_gcs_options(storage.gcs_endpoint)}" if scheme == "gs" else ""
        # Only the root goes through URI parsing: file names may hold %, # and ?.
        filesystem, root = fs.FileSystem.from_uri(f"{scheme}://{authority}/{query}")
    except (pa.ArrowException, OSError, ImportError, ValueError) as error:
        raise CbirError(
            f"Cannot open {scheme}://{authority} ({error}): check the address, or use "
            f"{option('read_with_spark', True)}."
        ) from error
    return Store(scheme, lambda: filesystem), as_prefix(root)


def _gcs_options(endpoint: str | None) -> str:
    options = {"retry_limit_seconds": str(_GCS_RETRY_SECONDS)}
    if endpoint:
        address = urlsplit(endpoint if "://" in endpoint else f"http://{endpoint}")
        options |= {"scheme": address.scheme, "endpoint_override": address.netloc}
    return urlencode(options)


def _azure(connection: str | None, authority: str) -> tuple[Store, str]:
    """Read `container@account[.dfs.suffix]` as Hadoop does.

    Arrow's own parser takes the container for the account, unless the host is on the public
    cloud's `dfs` endpoint.
    """
    from pyarrow.fs import AzureFileSystem  # From PyArrow 16.

    container, _, host = authority.rpartition("@")
    account, _, domain = host.partition(".")
    if not (container or domain):
        raise ValueError("it should start with container@account")
    given = dict(part.partition("=")[::2] for part in (connection or "").split(";"))
    given = given if given.get("AccountName") == account else {}
    suffix = domain.partition(".")[2] or given.get("EndpointSuffix", "core.windows.net")
    endpoint = urlsplit(given.get("BlobEndpoint", ""))
    is_emulated = endpoint.path.strip("/") == account
    options = {"account_key": given.get("AccountKey")}
    for service in ("blob", "dfs"):
        address = endpoint.netloc if is_emulated else f".{service}.{suffix}"
        options[f"{service}_storage_authority"] = address
        options[f"{service}_storage_scheme"] = endpoint.scheme if is_emulated else "https"
    filesystem = AzureFileSystem(account, **options)

    def connect() -> fs.FileSystem:
        # This call reports missing credentials, at which opening a file would abort the process.
        if not options["account_key"]:
            with suppress(OSError):
                filesystem.get_file_info(f"{container or 'container'}/file")
        return filesystem

    return Store("abfs", connect), container and f"{container}/"
