"""Opening the file system behind a canonical path, on the driver or on a worker."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import pyarrow as pa
from pyarrow import fs

from cbir_spark.advice import option
from cbir_spark.errors import CbirError
from cbir_spark.files.paths import is_uri

PARALLEL_READS = 64  # Enough to keep a core busy at 100 ms a file.


@dataclass(frozen=True)
class Storage:
    """How to reach S3. It travels to the workers, so the settings are made once, on the driver.

    Whatever is left unset comes from the AWS SDK's own chain: profiles, instance roles and so on.
    """

    endpoint: str | None = None
    region: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)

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
        return cls(endpoint, region, *keys)

    def open(self, path: str) -> tuple[fs.FileSystem, str]:
        """Return the file system, and the path within it."""
        if not is_uri(path):
            return fs.LocalFileSystem(), path
        scheme, rest = path.split("://", 1)
        authority, _, key = rest.partition("/")
        filesystem, root = _connect(self, scheme, authority)
        return filesystem, f"{root.rstrip('/')}/{key}" if key else root


@lru_cache(maxsize=16)
def _connect(storage: Storage, scheme: str, authority: str) -> tuple[fs.FileSystem, str]:
    # Arrow sizes its connection pool by this.
    pa.set_io_thread_count(max(pa.io_thread_count(), PARALLEL_READS))
    try:
        if scheme != "s3":
            # Only the root goes through URI parsing: file names may hold %, # and ?.
            filesystem, root = fs.FileSystem.from_uri(f"{scheme}://{authority}/")
            return filesystem, root
        region = storage.region or (
            "us-east-1" if storage.endpoint else fs.resolve_s3_region(authority)
        )
    except (pa.ArrowException, OSError) as error:
        raise CbirError(
            f"Cannot open {scheme}://{authority} ({error}): check the address, or use "
            f"{option('read_with_spark', True)}."
        ) from error
    filesystem = fs.S3FileSystem(
        access_key=storage.access_key,
        secret_key=storage.secret_key,
        session_token=storage.session_token,
        region=region,
        endpoint_override=storage.endpoint,
        connect_timeout=10,
        request_timeout=30,
    )
    return filesystem, authority
