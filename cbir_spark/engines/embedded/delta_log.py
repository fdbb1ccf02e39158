"""Reaching a Delta log through the deltalake package, with its errors in a user's terms."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

import pyarrow.parquet as pq
from pyarrow import fs

from cbir_spark.engines.embedded import log_reader
from cbir_spark.engines.embedded.log_reader import LogError, Version
from cbir_spark.engines.embedded.stand_in import StandIn, is_plain
from cbir_spark.errors import CbirError, NeedsSparkError
from cbir_spark.files import paths, writing
from cbir_spark.files.filesystems import Storage
from cbir_spark.table import damage
from cbir_spark.table.history import Commit
from cbir_spark.table.location import Location

if TYPE_CHECKING:
    from deltalake import DeltaTable

# Colours, and the body of an answer from S3, which may quote a session token.
_NOT_SHOWN = re.compile(r"\x1b\[\d+m|<(\?xml|Error).*", re.DOTALL)
# deltalake cannot tell throttling from an outage. A listing of the log or a renewal of the lease,
# which can, comes before each use of it.
_RETRIES = {
    "max_retries": "100",
    "retry_timeout": "50s",
    "backoff_config.init_backoff": "25ms",
    "backoff_config.max_backoff": "2s",
}


class DeltaLog:
    def __init__(self, location: Location, storage: Storage) -> None:
        if not (location.is_local or location.text.startswith("s3://")):
            raise NeedsSparkError(f"{location} is not a folder or on S3")
        if not (location.is_local or is_plain(location.text)):
            raise NeedsSparkError(f"The name {location} has signs that only Spark takes on S3")
        if not all(map(find_spec, ("deltalake", "duckdb", "sqlglot"))):
            raise NeedsSparkError("The embedded engine is not installed", "local")
        self.location, self.storage = location, storage
        self.filesystem, self.root = storage.open(location.text)
        self._stand_in = None if is_plain(location.text) else StandIn(location.text)
        self._last: tuple[object, Version] | None = None

    def open(self, number: int | None = None) -> Version | None:
        """Read a version, or the latest one. Return None if there is no table."""
        if not (times := self._commit_times()):
            return None
        if number is not None and number not in times:
            raise damage.no_version(self.location, number)
        wanted = max(times) if number is None else number
        key, last = (wanted, sorted(times.items())), self._last
        if last is None or last[0] != key:
            version = self._load(wanted, is_latest=wanted == max(times))
            self._last = last = key, version._replace(written=times[wanted] // 10**6)
        return last[1]

    def history(self, limit: int) -> list[Commit]:
        """Return the last commits, the newest first."""
        try:
            facts = log_reader.call(log_reader.history, self._uri, limit, self.options)
        except LogError as error:
            for name in damage.broken_commits(self.location.text, self.storage):
                raise damage.damaged(self.location, name, is_missing=False) from None
            raise self.unusable(error) from None
        commits, times, time = [], self._commit_times(), 0
        for info in reversed(facts):
            # Spark dates a commit by its file, and never before the commit that it follows.
            written = times.get(info["version"], 0) // 10**6
            time = info.get("inCommitTimestamp") or max(written, time + 1)
            commits.append(Commit.of(info, time))
        return commits[::-1]

    def table(self, number: int | None) -> "DeltaTable":
        """Return deltalake's own object for a version or the latest, to commit on top of it."""
        from deltalake import DeltaTable

        self._check_not_forked()
        with self.translating_errors():
            return DeltaTable(self._uri, number, self.options)

    @contextmanager
    def creating(self) -> Iterator[str]:
        """Give the place for deltalake to write a table to."""
        self._check_not_forked()
        with self.translating_errors():
            if self._stand_in:
                self.filesystem.create_dir(f"{self.root}/_delta_log")
            yield self._uri
            if self._stand_in:
                self._stand_in.hand_over()

    def check_writable(self) -> None:
        """Leave a table to Spark if it asks more of a writer than plain Parquet files."""
        if (latest := self.open()) and not latest.is_plain_to_write:
            raise self.needs_spark()

    def needs_spark(self) -> NeedsSparkError:
        return NeedsSparkError(f"{self.location} uses Delta features that need Spark")

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        from deltalake.exceptions import DeltaError

        try:
            yield
        except (DeltaError, LogError, OSError) as error:
            raise self.unusable(error) from None

    def unusable(self, error: Exception) -> CbirError:
        cause = " ".join(_NOT_SHOWN.sub("", str(error)).split())[:500]
        advice = writing.advice(error, "check its storage, and run again.")
        return CbirError(f"Cannot use the table {self.location} ({cause}): {advice}")

    @property
    def options(self) -> log_reader.Options:
        """How deltalake reaches S3."""
        if self.location.is_local:
            return None
        storage, bucket = self.storage, self.storage.bucket(self.location.text)
        # deltalake is never left to look for keys. It reads no profile, and asks the instance's
        # metadata service even where AWS_EC2_METADATA_DISABLED forbids that.
        access, secret, token = bucket.keys()
        options = {
            "AWS_ENDPOINT_URL": storage.endpoint,
            "AWS_REGION": bucket.region,
            "AWS_ACCESS_KEY_ID": access,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_SESSION_TOKEN": token,
            "AWS_SKIP_SIGNATURE": None if access else "true",
            "AWS_ALLOW_HTTP": str((storage.endpoint or "").startswith("http://")).lower(),
            **_RETRIES,
        }
        return {name: value for name, value in options.items() if value}

    @property
    def _uri(self) -> str:
        return self._stand_in.path() if self._stand_in else self.location.text

    def _commit_times(self) -> dict[int, int]:
        try:
            return damage.check_log(self.location, self.location.text, self.storage)
        except OSError as error:
            raise damage.unreachable(self.location.text, error) from error

    def _load(self, number: int, is_latest: bool) -> Version:
        try:
            version = log_reader.call(log_reader.load, self._uri, number, self.options)
        except LogError as error:
            if error.is_unsupported:
                raise self.needs_spark() from None
            self._check_checkpoints()
            # The commits that lead up to an earlier version may have expired.
            raise (
                self.unusable(error) if is_latest else damage.no_version(self.location, number)
            ) from None
        if any(paths.names_a_file(paths.respell(name)) for name in version.sizes):
            raise self.needs_spark()  # A shallow clone's files lie elsewhere.
        return version

    def _check_checkpoints(self) -> None:
        """Name a checkpoint that cannot be read, which deltalake's own error does not."""
        entries = self.filesystem.get_file_info(fs.FileSelector(f"{self.root}/_delta_log"))
        for entry in sorted(entries, key=lambda entry: entry.path, reverse=True):
            if entry.extension == "parquet":
                try:
                    with self.filesystem.open_input_file(entry.path) as file:
                        pq.ParquetFile(file, page_checksum_verification=True).read()
                except (OSError, ValueError) as error:
                    damage.check_reachable(self.location.text, error)
                    name = f"_delta_log/{entry.base_name}"
                    raise damage.damaged(self.location, name, is_missing=False) from error

    def _check_not_forked(self) -> None:
        if log_reader.is_forked():
            raise CbirError(
                f"A fork of a process that has opened an index can search, but cannot do this with "
                f"{self.location}: start the process by the method spawn."
            )
