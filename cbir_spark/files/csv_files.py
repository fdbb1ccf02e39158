"""CSV files: read as people save them, and written so that a spreadsheet runs none of them."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, product
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pandas as pd

from cbir_spark.errors import CbirError

Wanted = Mapping[str, Sequence[str]]  # Each column, and the headers that it may have.

PATH: Wanted = {"path": ("path", "file", "filename", "filepath", "image", "imagepath", "uri")}
_LINES_ABOVE_HEADER = 100
_FORMULA = re.compile(r"[=+@\t\r]|-(?!\d+(\.\d+)?\Z)")  # A joined CSV's negative numbers are text.


class Sheet(NamedTuple):
    header: list[str]
    columns: list[int]  # Of those that were wanted.
    rows: list[list[str]]  # Each as long as the header.


def lines(rows: pd.DataFrame) -> Iterator[str]:
    """Yield the header and each row, with its line feed."""
    # The module quotes only the characters of its own line ending, so that must have both.
    writer = csv.writer(SimpleNamespace(write=lambda line: line.removesuffix("\r\n") + "\n"))
    for row in chain([tuple(rows.columns)], rows.itertuples(index=False, name=None)):
        yield writer.writerow(map(_guarded, row))


def _guarded(value: object) -> object:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) else value
    return "" if isinstance(value, float) and math.isnan(value) else value


def unguarded(cell: str) -> str:
    """Remove the quote that `lines` puts before what would be taken for a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def read(file: Path, wanted: Wanted, may_be_empty: Collection[str] = ()) -> Sheet:
    """Read a CSV file. The header's row and its separator are found by the column names.

    A row is passed over if a wanted column is empty in it, unless that `may_be_empty`.
    """
    try:
        text = file.read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
        lines = list(io.StringIO(text, newline=""))
        if "\0" in "".join(lines[:1]):  # UTF-16 with no byte order mark.
            raise UnicodeError
    except UnicodeError:
        raise CbirError(f"{file} is not UTF-8 text: save it as CSV UTF-8.") from None
    except OSError as error:
        raise CbirError(f"Cannot read {file} ({error.strerror}): check the path.") from error
    for number, separator in product(range(min(len(lines), _LINES_ABOVE_HEADER)), ",;\t|"):
        some = lines[number : number + _LINES_ABOVE_HEADER]  # A cell may be wrapped.
        reader = csv.reader(some, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            header = next(reader)
            is_whole = reader.line_num == 1 or _has_closed_quotes(
                some[: reader.line_num], separator
            )
            if (
                is_whole
                and sum(map(bool, header)) > 1
                and (columns := find_columns(header, wanted))
            ):
                sheet = Sheet([name.strip() for name in header], columns, [])
                start = number + reader.line_num
                needed = [
                    at for at, name in zip(columns, wanted, strict=True) if name not in may_be_empty
                ]
                rows = _rows(file, lines, start, separator, sheet._replace(columns=needed))
                return sheet._replace(rows=rows)
    names = " and ".join(f"`{name}`" for name in wanted) + " and others" * (len(wanted) == 1)
    raise CbirError(f"{file} has no header row with the columns {names}: add one.")


def find_columns(header: Sequence[str], wanted: Wanted) -> list[int] | None:
    names = list(map(_bare, header))
    found = [
        [names.index(name) for name in map(_bare, known) if name in names]
        for known in wanted.values()
    ]
    return [places[0] for places in found] if all(found) else None


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _rows(
    file: Path, lines: list[str], start: int, separator: str, sheet: Sheet
) -> list[list[str]]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    rows, width, first = [], len(sheet.header), start
    try:
        for cells in reader:
            row, text = [cell.strip() for cell in cells], lines[first : start + reader.line_num]
            first += len(text)
            if any(row[width:]):
                raise csv.Error(
                    f"more cells than the header: put quotes around text that holds {separator!r}"
                )
            row = (row + [""] * width)[:width]
            if re.search("[\r\n]", "".join(cells)) and not _has_closed_quotes(text, separator):
                raise csv.Error("a quote is not closed")
            if row != sheet.header and all(row[column] for column in sheet.columns):
                rows.append(row)
    except csv.Error as error:
        raise CbirError(f"{file}, line {start + reader.line_num}: {error}.") from error
    return rows


def _has_closed_quotes(lines: list[str], separator: str) -> bool:
    """Tell a line break within quotes from the rows that a stray quote has swallowed."""
    try:
        return bool(
            list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
        )
    except csv.Error:
        return False
