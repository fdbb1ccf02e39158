"""Reaching one bucket of S3, in its own region and with the credentials that can be found."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, cached_property, partial
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import fs

from cbir_spark.errors import FileChangedError
from cbir_spark.files.stores import PARALLEL_READS, Store, request
from cbir_spark.files.throttling import is_throttled
from cbir_spark.unpacking import Seekable

if TYPE_CHECKING:
    from cbir_spark.files.filesystems import Storage

_CONNECT_SECONDS, _READ_SECONDS = 5, 30
# Arrow doubles its pauses from 50 ms, so these take 0.15 s and 51 s. Its standard strategy would
# stop retrying for good once it had spent a quota.
_FEW_RETRIES, _MANY_RETRIES = 3, 11
_OTHER_REGION = re.compile(r"the bucket is located in '([\w-]+)'")
_making_client = threading.RLock()


class Bucket(Store):
    def __init__(self, storage: "Storage", name: str) -> None:
        super().__init__("s3", lambda: self._arrow(_FEW_RETRIES, *self._access()))
        self._storage, self._name = storage, name
        self._first_region = storage.region or "us-east-1"
        self._access = cache(self._probe)

    @property
    def region(self) -> str:
        return request(lambda: self._access()[0])

    def keys(self) -> tuple[str | None, ...]:
        """Return the access key, secret and token, from the settings or else the SDK's chain."""
        if self._storage.access_key:
            return self._storage.access_key, self._storage.secret_key, self._storage.session_token
        with _as_os_errors():
            found = self._credentials
            return tuple(found.get_frozen_credentials())[:3] if found else (None,) * 3

    def client(self, **settings: object) -> Any:
        """Return a new client of boto3's, which finds the bucket's region by itself."""
        from botocore.config import Config

        config = Config(connect_timeout=_CONNECT_SECONDS, **settings)
        with _making_client:  # A session is not safe for threads.
            return self._session.client("s3", endpoint_url=self._storage.endpoint, config=config)

    @contextmanager
    def download(self, path: str) -> Iterator[tuple[IO[bytes], int]]:
        """Read with one GET where boto3 is installed. PyArrow always sends a HEAD first."""
        if self._client is None:
            with super().download(path) as opened:
                yield opened
            return
        with _as_os_errors():
            answer = self._client.get_object(Bucket=self._name, Key=path.partition("/")[2])
            with closing(answer["Body"]) as body:
                yield body, answer["ContentLength"]

    def upload(self, path: str, content: bytes) -> None:
        """Write with one PUT where boto3 is installed. PyArrow takes three requests."""

        def put() -> None:
            with _as_os_errors():
                self._client.put_object(Bucket=self._name, Key=path.partition("/")[2], Body=content)

        if self._client is None:
            super().upload(path, content)
        else:
            request(put)

    def open_listed(self, path: str, size: int, modified: int) -> Seekable | None:
        if self._client is None:
            return None
        get = partial(self._client.get_object, Bucket=self._name, Key=path.partition("/")[2])
        return _ListedObject(get, size, modified)

    def _whole(self, path: str) -> bytes | None:
        if self._client is None:
            return None
        with self.download(path) as (body, _):
            return body.read()

    def get_file_info_selector(self, selector: fs.FileSelector) -> Any:
        try:
            return self._native().get_file_info(selector)
        except OSError as error:
            if not is_throttled(error):
                raise
        return request(lambda: self._persistent.get_file_info(selector))

    def open_output_stream(self, path: str, metadata: object) -> pa.NativeFile:
        self.get_file_info([path])  # This shows an outage at once.
        return request(lambda: self._persistent.open_output_stream(path, None, None, metadata))

    @cached_property
    def _persistent(self) -> fs.FileSystem:
        """A file system for pages of listings and parts of uploads, which only Arrow can repeat."""
        return self._arrow(_MANY_RETRIES, *self._access())

    def _probe(self) -> tuple[str, bool]:
        """Return the bucket's region, which even a refusal names, and whether to go unsigned."""
        region, has_keys = self._first_region, bool(self._storage.access_key)
        for _ in range(2):
            try:
                self._arrow(_FEW_RETRIES, region, not has_keys).get_file_info(self._name)
            except OSError as error:
                if is_throttled(error) or "NETWORK_CONNECTION" in str(error):
                    raise
                if not (other := _OTHER_REGION.search(str(error))):
                    break
                region = other[1]
            else:
                # With no keys to find, Arrow would search for them again before every request.
                return region, not has_keys and _has_boto3() and not self.keys()[0]
        return region, False

    @cached_property
    def _client(self) -> Any:
        if not _has_boto3():
            return None
        from botocore import UNSIGNED

        is_signed = bool(self.keys()[0])
        if not (is_signed or self._access()[1]):  # Arrow's search for keys may yet succeed.
            return None
        return self.client(
            signature_version=None if is_signed else UNSIGNED,
            read_timeout=_READ_SECONDS,
            max_pool_connections=PARALLEL_READS,
            retries={"max_attempts": 0},
            request_checksum_calculation="when_required",  # Other stores refuse the newer kinds.
        )

    @cached_property
    def _credentials(self) -> Any:
        with _making_client:
            return self._session.get_credentials()

    @cached_property
    def _session(self) -> Any:
        import boto3

        given = self._storage
        return boto3.Session(
            given.access_key, given.secret_key, given.session_token, self._first_region
        )

    def _arrow(self, retries: int, region: str, is_anonymous: bool) -> fs.FileSystem:
        with _making_client:
            # Arrow sizes a client's pool of connections by this count, as it is when that is made.
            threads = pa.io_thread_count()
            pa.set_io_thread_count(max(threads, PARALLEL_READS))
            try:
                return fs.S3FileSystem(
                    access_key=self._storage.access_key,
                    secret_key=self._storage.secret_key,
                    session_token=self._storage.session_token,
                    anonymous=is_anonymous,
                    region=region,
                    endpoint_override=self._storage.endpoint,
                    connect_timeout=_CONNECT_SECONDS,
                    request_timeout=_READ_SECONDS,
                    retry_strategy=fs.AwsDefaultS3RetryStrategy(retries),
                )
            finally:
                pa.set_io_thread_count(threads)


class _ListedObject(Seekable):
    """An object that is read in ranges. Each answer shows whether it has changed."""

    def __init__(self, get: Callable[..., Any], size: int, modified: int) -> None:
        self._get, self._size, self._second = get, size, modified // 1000

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._position)
        content = request(partial(self._range, self._position, size)) if size > 0 else b""
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _range(self, start: int, size: int) -> bytes:
        with _as_os_errors():
            answer = self._get(Range=f"bytes={start}-{start + size - 1}")
            with closing(answer["Body"]) as body:
                whole = int(answer.get("ContentRange", f"/{size}").rpartition("/")[2])
                if (whole, int(answer["LastModified"].timestamp())) != (self._size, self._second):
                    raise FileChangedError
                return bytes(body.read())


def _has_boto3() -> bool:
    return find_spec("boto3") is not None


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Raise boto3's errors as Arrow would, so that one set of rules reads both."""
    from botocore.exceptions import BotoCoreError, ClientError
    from urllib3.exceptions import HTTPError

    try:
        yield
    except ClientError as error:
        status, said = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"]
        words = f"{said.get('Code')}: {said.get('Message')}"
        if status == 416:  # The object has become shorter than the range's start.
            raise FileChangedError from None
        kind = FileNotFoundError if status == 404 else OSError
        raise kind(f"AWS Error UNKNOWN (HTTP status {status}) {words}") from None
    except (BotoCoreError, HTTPError) as error:
        raise OSError(f"{error}: AWS Error {type(error).__name__}") from None
