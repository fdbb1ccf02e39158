"""Define the kinds of finding, and the sentences that describe those about labels."""

from enum import StrEnum

# These columns hold what a program needs of a finding about a label, and are empty for the others.
# `other_label` is the one that the neighbours suggest, or that the copy at `copy_of` has.
LABEL_COLUMNS = ("label", "other_label", "copy_of")


class Finding(StrEnum):
    """These are the kinds of finding, in the order of an audit's rows."""

    UNREADABLE = "unreadable"
    BLANK = "blank"
    DARK = "dark"
    OVEREXPOSED = "overexposed"
    BLURRED = "blurred"
    TINY = "tiny"
    LABEL_DOUBTFUL = "label_doubtful"
    LABEL_CONFLICT = "label_conflict"


def describe_label(label: str) -> str:
    """Return how the `detail` of every finding about a label begins."""
    return f'labelled "{label}"'


def describe_conflict(label: str, other_label: str, copy_of: str) -> str:
    """Return the `detail` of a label that a copy contradicts."""
    return f"{describe_label(label)}, but its copy {copy_of} is {describe_label(other_label)}"


def describe_doubt(label: str, other_label: str, nearest_labels: list[str]) -> str:
    """Return the `detail` of a label that the neighbours put in doubt."""
    own, other = nearest_labels.count(label), nearest_labels.count(other_label)
    return (
        f"{describe_label(label)}, but its {len(nearest_labels)} nearest include "
        f'{other} "{other_label}" and {own} "{label}"'
    )
