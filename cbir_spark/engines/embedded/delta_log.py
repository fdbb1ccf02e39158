"""Opening a Delta log through the deltalake package, with its errors in a user's terms."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

import pyarrow.parquet as pq
from pyarrow import fs

from cbir_spark.engines.embedded.stand_in import StandIn, is_plain
from cbir_spark.errors import CbirError, NeedsSparkError
from cbir_spark.files.filesystems import Storage
from cbir_spark.table import damage
from cbir_spark.table.location import Location

if TYPE_CHECKING:
    from deltalake import DeltaTable

# With any other feature, a table is more than plain Parquet files, or asks more of its writers.
_PLAIN_TO_READ = {"timestampNtz", "vacuumProtocolCheck"}
_PLAIN_TO_WRITE = {*_PLAIN_TO_READ, "appendOnly", "invariants"}
# Colours, and the body of an answer from S3, which may quote a session token.
_NOT_SHOWN = re.compile(r"\x1b\[\d+m|<(\?xml|Error).*", re.DOTALL)


class DeltaLog:
    def __init__(self, location: Location, storage: Storage) -> None:
        if not (location.is_local or location.text.startswith("s3://")):
            raise NeedsSparkError(f"{location} is not a folder or on S3")
        if not all(map(find_spec, ("deltalake", "duckdb", "sqlglot"))):
            raise NeedsSparkError("The embedded engine is not installed", "local")
        self.location, self.storage = location, storage
        self.filesystem, self.root = storage.open(location.text)
        if not (location.is_local or is_plain(location.text)):
            raise NeedsSparkError(f"The name {location} has signs that only Spark takes on S3")
        self._stand_in = None if is_plain(location.text) else StandIn(location.text)

    @property
    def uri(self) -> str:
        """Where deltalake finds the table."""
        return self._stand_in.path() if self._stand_in else self.location.text

    @contextmanager
    def creating(self) -> Iterator[str]:
        """Give the place for deltalake to write a table to."""
        with self.translating_errors():
            if self._stand_in:
                self.filesystem.create_dir(f"{self.root}/_delta_log")
            yield self.uri
            if self._stand_in:
                self._stand_in.hand_over()

    def open(self, version: int | None = None) -> "DeltaTable | None":
        """Load a version, or the latest one. Return None if there is no table."""
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError, DeltaProtocolError

        try:
            versions = damage.check_log(self.location, self.location.text, self.storage)
        except OSError as error:
            raise damage.unreachable(self.location.text, error) from error
        if not versions:
            return None
        if version is not None and version not in versions:
            raise damage.no_version(self.location, version)
        with self.translating_errors():
            try:
                return DeltaTable(self.uri, version, self.options)
            except DeltaError as error:
                if isinstance(error, DeltaProtocolError) or "Unsupported" in str(error):
                    raise self.needs_spark() from error
                self._check_checkpoints()
                if version is not None:  # The commits that lead up to it have expired.
                    raise damage.no_version(self.location, version) from error
                raise

    def check_plain(self, table: "DeltaTable", to_write: bool = False) -> None:
        """Leave a table to Spark if it has features beyond plain Parquet files."""
        protocol = table.protocol()
        is_plain = (
            protocol.min_reader_version in (1, 3)
            and set(protocol.reader_features or ()) <= _PLAIN_TO_READ
            and not table.metadata().partition_columns
        )
        if to_write:
            is_plain &= protocol.min_writer_version in (1, 2, 7)
            is_plain &= set(protocol.writer_features or ()) <= _PLAIN_TO_WRITE
        if not is_plain:
            raise self.needs_spark()

    def needs_spark(self) -> NeedsSparkError:
        return NeedsSparkError(f"{self.location} uses Delta features that need Spark")

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        from deltalake.exceptions import DeltaError

        try:
            yield
        except (DeltaError, OSError) as error:
            cause = " ".join(_NOT_SHOWN.sub("", str(error)).split())[:500]
            raise CbirError(
                f"Cannot use the table {self.location} ({cause}): check its storage, and run again."
            ) from None

    @property
    def options(self) -> dict[str, str] | None:
        """How deltalake reaches S3. What is left unset comes from the AWS SDK's own chain."""
        if self.location.is_local:
            return None
        storage = self.storage
        options = {
            "AWS_ENDPOINT_URL": storage.endpoint,
            "AWS_REGION": self.filesystem.region,
            "AWS_ACCESS_KEY_ID": storage.access_key,
            "AWS_SECRET_ACCESS_KEY": storage.secret_key,
            "AWS_SESSION_TOKEN": storage.session_token,
            "AWS_ALLOW_HTTP": str((storage.endpoint or "").startswith("http://")).lower(),
            "max_retries": "3",  # The default goes on for minutes when S3 is away.
        }
        return {name: value for name, value in options.items() if value}

    def check_reachable(self, error: Exception) -> None:
        """Report a read that the storage failed or refused, which says nothing of the file."""
        is_from_s3 = "AWS Error" in str(error) and not isinstance(error, FileNotFoundError)
        if is_from_s3 or isinstance(error, PermissionError):
            raise damage.unreachable(self.location.text, error) from error

    def entries(self) -> list[fs.FileInfo]:
        """List the files of the log."""
        return list(self.filesystem.get_file_info(fs.FileSelector(f"{self.root}/_delta_log")))

    def _check_checkpoints(self) -> None:
        """Name a checkpoint that cannot be read, which deltalake's own error does not."""
        for entry in sorted(self.entries(), key=lambda entry: entry.path, reverse=True):
            if entry.extension == "parquet":
                try:
                    with self.filesystem.open_input_file(entry.path) as file:
                        pq.ParquetFile(file, page_checksum_verification=True).read()
                except (OSError, ValueError) as error:
                    self.check_reachable(error)
                    name = f"_delta_log/{entry.base_name}"
                    raise damage.damaged(self.location, name, is_missing=False) from error
