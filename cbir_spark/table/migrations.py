"""Formats: reading an earlier one as if it were the current one, and upgrading it.

Adding a feature set, or raising its version, needs no new format. A change to what the other
columns mean does, and so does one that leaves stored rows wrong. No migration reads an image.
No other module knows what an earlier format held.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbir_spark.errors import Cause, CbirError
from cbir_spark.features.region_statistics import PACKING
from cbir_spark.table import schema

FORMAT, FORMAT_PROPERTY = 3, "cbir.format"


class Computed(NamedTuple):
    """A column that SQL cannot derive. The function returns null where its inputs are null."""

    inputs: tuple[str, ...]
    function: Callable[[pa.Table], pa.Array]


# New values by column, all from the row as it was. The SQL must suit both Spark and DuckDB.
Assignment = Mapping[str, str | Computed]


class _Step(NamedTuple):
    """What leads from one format to the next. A step that is made again changes nothing."""

    derived: Assignment  # Readers of the earlier format derive these columns as they go.
    marks: Assignment  # These only tell the next run what to read again.


def _pack(arrays: pa.Table) -> pa.Array:
    is_image = arrays["share"].is_valid().to_numpy()
    packed = PACKING.pack(schema.from_arrow(arrays.filter(is_image)))
    column = schema.to_batch({"packed": packed}, pa.schema([("packed", pa.binary())]))[0]
    return column.take(pa.array(np.cumsum(is_image) - 1, mask=~is_image))


# Format 1 had no version columns but `recipe`. Its rows hold version 1 of each feature set that
# they have values for.
_VERSION_SHOWN_BY = {
    "picture_version": "width",
    "moments_version": "width",
    "correlogram_version": "correlogram",
}
# Format 1's decoders misread some TIFFs and PNGs, and failed on some sound files. A row shows only
# its file's format, so all but JPEGs are read again when their source is next listed.
_PERHAPS_MISREAD = "(status <> 'skipped' AND coalesce(format, '') NOT IN ('JPEG', 'MPO'))"
_HELD_BACK_IN_1 = "the file is gone, and its removal awaits --allow-mass-removal"
_FROM_1 = _Step(
    derived={
        name: f"coalesce({name}, CASE WHEN {evidence} IS NOT NULL THEN 1 END)"
        for name, evidence in _VERSION_SHOWN_BY.items()
    }
    | {"packed": Computed(tuple(PACKING.parts), _pack)},
    marks={
        "retry": f"retry OR {_PERHAPS_MISREAD}",
        "reason": f"CASE WHEN reason = '{_HELD_BACK_IN_1}' THEN '{Cause.REMOVAL_HELD_BACK.reason}' "
        f"WHEN reason IS NULL AND {_PERHAPS_MISREAD} THEN '{Cause.READ_AGAIN.reason}' "
        "ELSE reason END",
    },
)

# Up to format 2 a row had only its `reason`. These are the words of those releases, as patterns.
_CAUSE_BY_REASON = {
    "the file is gone": Cause.GONE,
    "the file is gone, and its removal awaits %": Cause.REMOVAL_HELD_BACK,
    "an earlier release may have misread it%": Cause.READ_AGAIN,
    "HEIC needs the heic extra%": Cause.NEEDS_HEIC,
    "the archive has a row for each%": Cause.ARCHIVE_OPENED,
    "the archive holds no file%": Cause.ARCHIVE_EMPTY,
    "the archive changed while%": Cause.READ_REFUSED,
    "the archive %": Cause.BAD_ARCHIVE,
    "no file has this path": Cause.NO_FILE,
    "the read failed or timed out": Cause.READ_FAILED,
    "permission to read was denied": Cause.READ_REFUSED,
    "the object%": Cause.READ_REFUSED,
    "the store refused the read%": Cause.READ_REFUSED,
}
_CAUSE = " ".join(
    [
        "CASE WHEN cause IS NOT NULL OR reason IS NULL THEN cause",
        *(f"WHEN reason LIKE '{words}' THEN '{one}'" for words, one in _CAUSE_BY_REASON.items()),
        f"WHEN status = 'skipped' THEN '{Cause.NOT_AN_IMAGE}' ELSE '{Cause.BAD_IMAGE}' END",
    ]
)

# Their decoder ignored an AVIF's crop box.
_PERHAPS_UNCROPPED = "(format = 'AVIF' AND NOT retry)"
_FROM_2 = _Step(
    derived={"cause": _CAUSE},
    marks={
        name: f"CASE WHEN {_PERHAPS_UNCROPPED} THEN {value} ELSE {otherwise} END"
        for name, value, otherwise in (
            ("retry", "true", "retry"),
            ("reason", f"'{Cause.READ_AGAIN.reason}'", "reason"),
            ("cause", f"'{Cause.READ_AGAIN}'", _CAUSE),
        )
    },
)

_STEPS = {1: _FROM_1, 2: _FROM_2}
OLDEST_FORMAT = min(_STEPS)


def format_of(properties: Mapping[str, str], location: object) -> int:
    """Return the table's format. Refuse a table that is no index, or is too new."""
    stored = properties.get(FORMAT_PROPERTY, "")
    if not stored.isdigit() or int(stored) < OLDEST_FORMAT:
        raise CbirError(f"{location} is a table, but not a cbir index: name another location.")
    if int(stored) > FORMAT:
        raise CbirError(
            f"{location} has format {stored}, and this release reads up to {FORMAT}: upgrade "
            "cbir-spark."
        )
    return int(stored)


def steps(stored_format: int, with_marks: bool = True) -> dict[int, Assignment]:
    """Return the assignments that a table still needs, each by the format that it leads to."""
    return {
        earlier + 1: {**step.derived, **(step.marks if with_marks else {})}
        for earlier, step in _STEPS.items()
        if earlier >= stored_format
    }


def needed_for(
    columns: Iterable[str], assignments: Iterable[Assignment]
) -> tuple[list[str], list[Assignment]]:
    """Return the stored columns and the parts of the assignments that lead to these columns."""
    wanted, needed = dict.fromkeys(columns), list[Assignment]()
    for assignment in reversed(list(assignments)):
        if part := {name: value for name, value in assignment.items() if name in wanted}:
            needed.insert(0, part)
            wanted |= dict.fromkeys(name for value in part.values() for name in _inputs(value))
    return list(wanted), needed


def _inputs(value: str | Computed) -> Iterable[str]:
    if isinstance(value, Computed):
        return value.inputs
    words = set(re.findall(r"\w+", value))
    return [name for name in schema.whole().names if name in words]
