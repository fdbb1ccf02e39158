"""Why an image is left out of an export."""

from enum import StrEnum


class Reason(StrEnum):
    """The values of `reason`, besides the names of the audit's findings."""

    FILTER = "filter"
    UNREADABLE = "unreadable"
    REVIEW = "review"
    LEAK = "leak"
    DUPLICATE = "duplicate"
    CHANGED = "changed"
    GONE = "gone"


# These are found only as the files are read. What such a file was to replace is exported instead.
TROUBLES = (Reason.UNREADABLE, Reason.CHANGED, Reason.GONE)
