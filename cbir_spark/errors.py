"""The errors that a user can act on. Each message is one line that says what to do."""


class Rejection(str):
    """No error: the check that a pair of images failed, with its figures. It is false."""

    def __bool__(self) -> bool:
        return False


class CbirError(Exception):
    """The root of every error that this package raises on purpose."""


class BadImageError(CbirError):
    """Bytes that should be an image and cannot be used."""


class NotAnImageError(BadImageError):
    """A file of another kind, which indexing skips without counting a failure."""


class RefusedReadError(OSError):
    """A read that no further attempt in this run would help. The message is the reason."""


class IndexBusyError(CbirError):
    """Another run is writing to the index."""


class NeedsSparkError(CbirError):
    """Work that the in-memory searcher cannot do without a SparkSession."""


class UnreadableError(CbirError):
    """A file that cannot be compared in this run. The message says why, and names no path."""


class DamagedIndexError(CbirError):
    """One of the index's own files is missing or cannot be read."""

    is_missing = False
