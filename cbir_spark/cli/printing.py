"""Results go to standard output, and everything else to standard error."""

import json
import math
import re
import sys
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

import pandas as pd

from cbir_spark.engines.choice import standard_error
from cbir_spark.files import csv_files, writing

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def say(message: str) -> None:
    standard_error()(printable(message))


def printable(text: str) -> str:
    """Escape control characters, because a file's name must not steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def print_rows(rows: pd.DataFrame, style: Format, heading: str | None = None) -> None:
    """Print a result.

    In a table, the column `heading` is shown once above each run of rows that share it.
    """
    if style == Format.JSON:
        for record in rows.to_dict("records"):
            print_json(record)
    elif style == Format.CSV:
        sys.stdout.writelines(csv_files.lines(rows))
    elif len(rows):
        _print_table(rows, heading)


def print_json(record: Mapping[Any, Any]) -> None:
    print(
        json.dumps(
            {name: None if _is_nan(value) else value for name, value in record.items()}, default=str
        )
    )


def write_page(html: str, file: Path) -> None:
    writing.write(file, html)
    say(f"Wrote {file}")


def _print_table(rows: pd.DataFrame, heading: str | None) -> None:
    """Print a table that is never wrapped or cut, so that a path can be copied whole."""
    columns = {}
    for name in rows.columns.drop([heading] if heading else []):
        cells = [printable(name), *map(_for_terminal, rows[name].tolist())]
        width = max(map(len, cells))
        pad = str.rjust if rows[name].dtype.kind in "iuf" else str.ljust
        columns[name] = [pad(cell, width) for cell in cells]
    header, *lines = ("  ".join(cells).rstrip() for cells in zip(*columns.values(), strict=True))
    previous: object = object()
    titles = rows[heading] if heading else [None] * len(lines)
    for number, (title, line) in enumerate(zip(titles, lines, strict=True)):
        if title != previous:
            above = f"{heading} {printable(str(title))}\n" if heading else ""
            print(("\n" if number else "") + above + header)
        print(line)
        previous = title


def _for_terminal(value: object) -> str:
    if value is None or _is_nan(value):
        return ""
    if isinstance(value, list):  # Such as an outline's points.
        items = (",".join(map(str, one)) if isinstance(one, list) else str(one) for one in value)
        return printable(" ".join(items))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value:.3f}"
    return printable(str(value))


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)
