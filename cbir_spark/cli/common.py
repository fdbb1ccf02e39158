"""What several commands share: options that the API does not have, and opening an index."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import pandas as pd
from typer import Option

from cbir_spark.api.image_index import ImageIndex
from cbir_spark.api.results import Result
from cbir_spark.api.reviews import Reviewed
from cbir_spark.cli.printing import Format, print_rows, say, write_page
from cbir_spark.engines.choice import Choice, engine_for
from cbir_spark.engines.dataframes import SparkSession
from cbir_spark.errors import CbirError
from cbir_spark.files import csv_files
from cbir_spark.progress import working
from cbir_spark.report import pages
from cbir_spark.search import user_tables
from cbir_spark.search.user_tables import is_csv
from cbir_spark.table.damage import check_present
from cbir_spark.table.location import Location

Found = TypeVar("Found")
AnyResult = TypeVar("AnyResult", bound=Result)

Engines = Annotated[
    Choice,
    Option(
        "--engine",
        help="local needs no Java. auto takes it, unless the work needs Spark or a cluster is at "
        "hand.",
    ),
]
Index = Annotated[
    str, Option("--index", metavar="LOC", help="A folder, a URI or a catalog table name.")
]
Version = Annotated[
    int | None, Option("--version", metavar="N", min=0, help="Read this earlier table version.")
]
Formatting = Annotated[Format, Option("--format", help="json is one object a line.")]
Html = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Also write a self-contained page.")
]
Output = Annotated[str | None, Option("--output", metavar="LOC", help="Also write a Delta table.")]
Join = Annotated[
    str | None,
    Option(
        "--join",
        metavar="FROM",
        help="Add the columns of a CSV file or table that has a column path.",
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is there already.")]


@dataclass(frozen=True)
class Outputs:
    """The options of every command that finds images."""

    version: Version = None
    html: Html = None
    output: Output = None
    overwrite: Overwrite = False
    style: Formatting = Format.TABLE
    join: Join = None

    def __post_init__(self) -> None:
        check_page(self.html, self.overwrite)
        if self.join is not None and is_csv(self.join):
            csv_files.read(Path(self.join), csv_files.PATH)

    def run(
        self,
        engine: Choice,
        location: str,
        work: Callable[[ImageIndex], Found],
        *others: str | None,
    ) -> Found:
        """Work on an index that exists. `others` are tables that the work reads too."""
        check_present(Location.parse(location))
        joined = None if is_csv(self.join) else self.join

        def checked_first(spark: SparkSession | None) -> Found:
            if joined is not None:
                user_tables.opened(joined, engine_for(spark), "a CSV file")
            if self.output is not None:
                results = engine_for(spark).table(Location.parse(self.output))
                results.check_takes_results(self.overwrite)
            return work(ImageIndex(spark, location, version=self.version, progress=say))

        return on_engine(engine, checked_first, location, self.output, joined, *others)

    def report(
        self,
        engine: Choice,
        location: str,
        find: Callable[[ImageIndex], Reviewed],
        *others: str | None,
        heading: str | None = None,
    ) -> None:
        """Print a result's rows, and end with its summary."""

        def delivered(index: ImageIndex) -> tuple[pd.DataFrame, str]:
            result = find(index)
            return self.deliver(result), result.summary

        rows, summary = self.run(engine, location, delivered, *others)
        print_rows(rows, self.style, heading)
        sys.stdout.flush()
        say(summary)

    def joined(self, result: AnyResult) -> AnyResult:
        return result if self.join is None else result.join(self.join)

    def deliver(self, result: Result) -> pd.DataFrame:
        result = self.joined(result)
        if self.output is not None:
            result.save(self.output, self.overwrite)
            say(f"Wrote {self.output}")
        if self.html:
            write_page(result.to_html(), self.html)
        if not len(result):
            say("Nothing found")
        return result.to_pandas()


def on_engine(
    engine: Choice, work: Callable[[SparkSession | None], Found], *places: str | None
) -> Found:
    """Call `work` with no session, or with one that can reach all of these places."""
    with working():
        return engine.run(work, [Location.parse(one) for one in places if one is not None], say)


def check_file(file: Path | None, suffixes: tuple[str, ...], overwrite: bool = True) -> None:
    """Check a file to write before the work, so that a typo costs no result and no image."""
    if file is None:
        return
    if file.suffix.lower() not in suffixes:
        raise CbirError(f"{file} has the wrong ending: use {' or '.join(suffixes)}.")
    if not file.parent.is_dir():
        raise CbirError(f"The folder {file.parent} does not exist: make it first.")
    if file.exists() and not overwrite:
        raise CbirError(f"{file} already exists: name another file, or add --overwrite.")


def check_page(file: Path | None, overwrite: bool) -> None:
    """Check the file for a page.

    A page of our own may be replaced unasked, so that a scheduled command can run again.
    """
    check_file(file, (".html", ".htm"), overwrite or file is None or pages.is_ours(file))
