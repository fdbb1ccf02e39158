"""Why an image is left out of an export."""

from enum import StrEnum


class Reason(StrEnum):
    """The values of `reason`, besides the names of the audit's findings."""

    FILTER = "filter"
    UNREADABLE = "unreadable"
    REVIEW = "review"
    LEAK = "leak"
    DUPLICATE = "duplicate"
    COPY = "copy"  # Only `best_only` leaves it out, since there is no proof.
    CHANGED = "changed"
    GONE = "gone"
