"""One writer at a time: a lock on a local folder, or a lease on S3."""

import fcntl
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

from cbir_spark.errors import CbirError, IndexBusyError
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.paths import LEASE_SUFFIX
from cbir_spark.files.throttling import patiently

_CONDITIONAL_WRITES_FROM = (1, 36)  # Of boto3.
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


@contextmanager
def lock_folder(folder: str) -> Iterator[None]:
    """Lock a local folder. The operating system lets go of this lock when its holder dies."""
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise IndexBusyError(
                f"Another run is writing to {folder}: wait for it to end."
            ) from None
        yield
    finally:
        os.close(descriptor)


class S3Lease:
    """An object that is taken and renewed by conditional writes, and aged by S3's own clock."""

    def __init__(
        self, table: str, storage: Storage, on_loss: Callable[[], object] = lambda: None
    ) -> None:
        self._table, self._on_loss = table, on_loss
        self._seconds = float(os.environ.get("CBIR_LEASE_SECONDS", 120))
        bucket, _, key = (table + LEASE_SUFFIX).removeprefix("s3://").partition("/")
        if not key:
            raise CbirError(f"{table} is a whole bucket: name a folder in it for the index.")
        self._object = {"Bucket": bucket, "Key": key}
        self._client, self._errors = _client(table, storage)
        self._owner, self._etag, self._renewed = uuid.uuid4().hex, "", 0.0
        self._mutex, self._done = threading.Lock(), threading.Event()

    def __enter__(self) -> "S3Lease":
        try:
            self._take()
        except self._errors as error:
            raise CbirError(
                f"Cannot write to {self._table} ({error}): check the bucket, endpoint and "
                "credentials."
            ) from error
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        # Released by a conditional write: a delete could remove a successor's lease.
        with self._mutex, suppress(*self._errors):
            patiently(lambda: self._put(0, IfMatch=self._etag), self._seconds / 4)

    def check(self) -> None:
        """Renew the lease, or stop the run. Called before each commit."""
        try:
            held = patiently(self._renew)
        except self._errors as error:
            raise CbirError(
                f"Cannot renew the lease on {self._table} ({error}): run again when S3 is back."
            ) from error
        if not held:
            raise IndexBusyError(f"Another run has taken over {self._table}: this one has stopped.")

    def _take(self) -> None:
        def put(seconds: float, **condition: str) -> bool:
            return patiently(lambda: self._put(seconds, **condition))

        if not put(self._seconds, IfNoneMatch="*"):
            response, holder = patiently(self._current)
            now = parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"])
            # Both times are in whole seconds, so one more is allowed.
            left = holder["seconds"] + 1 - (now - response["LastModified"]).total_seconds()
            # Our own write may have arrived although it was answered with an error.
            is_held = holder["seconds"] and left > 0 and holder["owner"] != self._owner
            if is_held or not put(self._seconds, IfMatch=response["ETag"]):
                raise IndexBusyError(
                    f"Another run, on {holder['host']}, is writing to {self._table}: wait for it "
                    "to end. "
                    f"If it was killed, its lease expires in {max(left, 1):.0f} s."
                )
        if put(0, IfNoneMatch="*"):
            raise CbirError(
                f"The store of {self._table} ignores conditional writes, so two runs could corrupt "
                "the table: upgrade it, or use Delta's DynamoDB log store."
            )

    def _current(self) -> tuple[Any, dict[str, Any]]:
        response = self._client.get_object(**self._object)
        return response, json.load(response["Body"])

    def _put(self, seconds: float, **condition: str) -> bool:
        started = time.monotonic()
        # The time makes each write's ETag differ from the last.
        host = socket.gethostname()
        body = {"owner": self._owner, "host": host, "seconds": seconds, "at": time.time()}
        try:
            response = self._client.put_object(**self._object, Body=json.dumps(body), **condition)
        except self._client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] in _LOST_RACE:
                return False
            raise
        self._etag, self._renewed = response["ETag"], started
        return True

    def _renew(self) -> bool:
        with self._mutex:
            if self._done.is_set():
                return False
            if self._put(self._seconds, IfMatch=self._etag):
                return True
            # A write of ours may have arrived although its answer did not.
            response, holder = self._current()
            return holder["owner"] == self._owner and self._put(
                self._seconds, IfMatch=response["ETag"]
            )

    def _keep_renewing(self) -> None:
        while not self._done.wait(self._seconds / 8):
            try:
                held = patiently(self._renew, self._seconds / 8)
            except self._errors:
                held = time.monotonic() - self._renewed < self._seconds / 2
            if not held and not self._done.is_set():
                self._on_loss()


def _client(table: str, storage: Storage) -> tuple[Any, tuple[type[Exception], ...]]:
    try:
        import boto3
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise CbirError("Writing an index to S3 needs boto3: install cbir-spark[s3].") from None
    if tuple(map(int, boto3.__version__.split(".")[:2])) < _CONDITIONAL_WRITES_FROM:
        raise CbirError(
            f"The lease on S3 needs a newer boto3 than {boto3.__version__}: install cbir-spark[s3]."
        )
    client = storage.bucket(table).client(read_timeout=5, retries={"max_attempts": 2})
    return client, (BotoCoreError, ClientError)
