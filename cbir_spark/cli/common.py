"""What several commands share: options that the API does not have, and opening an index."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import pandas as pd
from typer import Option

from cbir_spark.api import user_tables
from cbir_spark.api.image_index import ImageIndex
from cbir_spark.api.reader import Surveyable
from cbir_spark.api.results import Result
from cbir_spark.api.searcher import Searcher
from cbir_spark.api.user_tables import is_csv
from cbir_spark.cli.printing import Format, say, write_page
from cbir_spark.engines.spark import output
from cbir_spark.engines.spark.delta_table import Table
from cbir_spark.engines.spark.session import is_provided, spark_session
from cbir_spark.engines.spark.types import SparkSession
from cbir_spark.errors import CbirError, NeedsSparkError
from cbir_spark.files import csv_files
from cbir_spark.progress import working
from cbir_spark.report import pages
from cbir_spark.table.damage import check_present
from cbir_spark.table.location import Location

Found = TypeVar("Found")
AnyResult = TypeVar("AnyResult", bound=Result)


class Engine(StrEnum):
    AUTO = "auto"
    LOCAL = "local"
    SPARK = "spark"

    def for_long_work(self) -> "Engine":
        """A cluster that is at hand is likely to have more cores than its driver."""
        return Engine.SPARK if self == Engine.AUTO and is_provided() else self

    def run(self, local: Callable[[], Found], on_spark: Callable[[], Found]) -> Found:
        if self != Engine.SPARK:
            try:
                with working():
                    return local()
            except NeedsSparkError:
                if self == Engine.LOCAL:
                    raise
        return on_spark()


Engines = Annotated[
    Engine, Option("--engine", help="local starts no JVM. auto takes it if it can.")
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
    """Of a command that finds images."""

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

    @property
    def _joined_table(self) -> str | None:
        return None if is_csv(self.join) else self.join

    @contextmanager
    def index(self, location: str, *others: str | None) -> Iterator[ImageIndex]:
        """Checks the place for the results before any work."""
        check_present(Location.parse(location))
        with on_spark(location, self.output, self._joined_table, *others) as spark:
            if self._joined_table is not None:
                user_tables.opened(self._joined_table, spark, "a CSV file")
            if self.output is not None:
                output.check_writable(Table(spark, Location.parse(self.output)), self.overwrite)
            yield ImageIndex(spark, location, version=self.version, progress=say)

    def run(
        self,
        engine: Engine,
        location: str,
        work: Callable[[Surveyable], Found],
        *others: str | None,
    ) -> Found:
        """`others` are tables that the work reads too."""

        def local() -> Found:
            if self.output is not None:
                raise NeedsSparkError("--output needs Spark: use --engine spark.")
            if self._joined_table is not None:
                raise NeedsSparkError("--join needs Spark for a table: use --engine spark.")
            return work(Searcher(location, version=self.version, progress=say))

        def with_spark() -> Found:
            with self.index(location, *others) as opened:
                return work(opened)

        return engine.run(local, with_spark)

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


@contextmanager
def on_spark(*locations: str | None, reads_s3: bool = False) -> Iterator[SparkSession]:
    """A session that can reach all of the tables at `locations`."""
    parsed = [Location.parse(location) for location in locations if location is not None]
    s3 = reads_s3 or any(location.text.startswith("s3://") for location in parsed)
    with (
        working(),
        spark_session(say, s3, any(location.in_catalog for location in parsed)) as spark,
    ):
        yield spark


def check_file(file: Path | None, suffixes: tuple[str, ...], overwrite: bool = True) -> None:
    """Before the work, so that a slip costs neither its result nor someone's image."""
    if file is None:
        return
    if file.suffix.lower() not in suffixes:
        raise CbirError(f"{file} has the wrong ending: use {' or '.join(suffixes)}.")
    if not file.parent.is_dir():
        raise CbirError(f"The folder {file.parent} does not exist: make it first.")
    if file.exists() and not overwrite:
        raise CbirError(f"{file} already exists: name another file, or add --overwrite.")


def check_page(file: Path | None, overwrite: bool) -> None:
    """A page of our own may be replaced unasked, so that a scheduled command can run again."""
    check_file(file, (".html", ".htm"), overwrite or file is None or pages.is_ours(file))
