"""The errors that a user can act on. Each message is one line that says what to do."""

from enum import StrEnum

from cbir_spark.advice import either


class Rejection(str):
    """A falsy string that names the check which a pair of images failed, with its figures."""

    def __bool__(self) -> bool:
        return False


class Cause(StrEnum):
    """Why a file has no sound row. The table stores it as `cause`, beside the `reason` in words."""

    NOT_AN_IMAGE = "not_an_image"
    BAD_IMAGE = "bad_image"
    NEEDS_HEIC = "needs_heic"
    ARCHIVE_OPENED = "archive_opened"
    ARCHIVE_EMPTY = "archive_empty"
    ARCHIVE_UNFINISHED = "archive_unfinished"
    BAD_ARCHIVE = "bad_archive"
    GONE = "gone"
    NO_FILE = "no_file"
    READ_REFUSED = "read_refused"
    READ_FAILED = "read_failed"
    # One row of an emptied source has this cause. It keeps the source guarded on later runs, when
    # new files may have made the lost ones a minority.
    REMOVAL_HELD_BACK = "removal_held_back"
    READ_AGAIN = "read_again"

    @property
    def reason(self) -> str:
        """The usual words for it. An error may give more exact ones."""
        return _REASONS[self]


_REASONS = {
    Cause.NOT_AN_IMAGE: "not an image in a supported format",
    Cause.BAD_IMAGE: "the image is damaged",
    Cause.NEEDS_HEIC: "HEIC needs the heic extra: install cbir-spark[heic]",
    Cause.ARCHIVE_OPENED: "the archive has a row for each of its members",
    Cause.ARCHIVE_EMPTY: "the archive holds no file, or no column of images",
    Cause.ARCHIVE_UNFINISHED: "the archive may be cut short, so no row of it is removed",
    Cause.BAD_ARCHIVE: "the archive is damaged or cut short",
    Cause.GONE: "the file is gone",
    Cause.NO_FILE: "no file has this path",
    Cause.READ_REFUSED: "permission to read was denied",
    Cause.READ_FAILED: "the read failed or timed out",
    Cause.REMOVAL_HELD_BACK: "the file is gone, and its removal awaits confirmation",
    Cause.READ_AGAIN: "an earlier release may have misread it, so it is to be read again",
}
# Only an archive that a run has opened, or tried to, has a row with one of these.
ARCHIVE_CAUSES = (
    Cause.ARCHIVE_OPENED,
    Cause.ARCHIVE_EMPTY,
    Cause.ARCHIVE_UNFINISHED,
    Cause.BAD_ARCHIVE,
)


class CbirError(Exception):
    """The root of every error that this package raises on purpose."""


class BadImageError(CbirError):
    """Bytes that should be an image cannot be used."""

    cause = Cause.BAD_IMAGE

    def __init__(self, reason: str = "", cause: Cause | None = None) -> None:
        self.cause = cause or self.cause
        super().__init__(reason or self.cause.reason)


class NotAnImageError(BadImageError):
    """A file is of another kind, so indexing skips it without counting a failure."""

    cause = Cause.NOT_AN_IMAGE


class OverLimitError(BadImageError):
    """Something would unpack to more than is allowed."""


class RefusedReadError(OSError):
    """A read failed, and no further attempt in this run would help."""

    def __init__(self, reason: str = "", cause: Cause = Cause.READ_REFUSED) -> None:
        self.cause = cause
        super().__init__(reason or cause.reason)


class FileChangedError(RefusedReadError):
    """An archive is no longer the one that was listed."""

    def __init__(self, reason: str = "the archive changed while it was being read") -> None:
        super().__init__(reason)


class IndexBusyError(CbirError):
    """Another run is writing to the index."""


class NeedsSparkError(CbirError):
    """The embedded engine cannot do this work, and has changed nothing."""

    def __init__(self, why: str, extra: str = "spark") -> None:
        """`extra` is the least that would have to be installed."""
        self.why, self.extra = why, extra
        super().__init__(why)

    def __str__(self) -> str:
        other = "" if self.extra == "spark" else f"install cbir-spark[{self.extra}], or "
        return f"{self.why}: {other}{either('pass a SparkSession', 'use --engine spark')}."


class WorkerDiedError(CbirError):
    """A worker process ended in the middle of a task."""


class UnreadableError(CbirError):
    """A file cannot be compared in this run. The message says why, and names no path."""


class VersionGoneError(CbirError):
    """A version of the index does not exist, or its files have been deleted."""


class DamagedIndexError(CbirError):
    """One of the index's own files is missing or cannot be read."""

    file, is_missing = "", False
