"""The `cbir` command: parse, call the API, print."""

import logging
import re
import sys
from collections.abc import Sequence

import typer

from cbir_spark.cli import assessing, demo, indexing, searching
from cbir_spark.cli.printing import say
from cbir_spark.errors import CbirError

__all__ = ["main"]

_app = typer.Typer(
    help="Image search on Spark and Delta, with no model or GPU.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They print local variables, which may hold credentials.
)
for _command in (
    indexing.index,
    searching.query,
    searching.duplicates,
    searching.explain,
    searching.outliers,
    indexing.status,
    indexing.drop,
    indexing.move,
    assessing.evaluate,
    assessing.compare,
    assessing.tune,
    demo.demo,
):
    _app.command()(_command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Returns on success: any SystemExit, even with code 0, fails a Databricks wheel task."""
    for noisy in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(noisy).disabled = True  # They log errors that we handle.
    try:
        _app(None if arguments is None else list(arguments), prog_name="cbir")
    except SystemExit as ended:
        if ended.code:
            raise
    except Exception as error:
        if (message := _explained(error)) is None:
            raise
        say(f"cbir: {message}")
        sys.exit(1)


def _explained(error: Exception) -> str | None:
    """One line for what a user can act on. None for our own bugs, which keep their traceback."""
    if isinstance(error, CbirError):
        return str(error)
    if from_worker := re.search(r"cbir_spark\.errors\.\w+: (.*)", str(error)):
        return from_worker[1]
    if type(error).__module__.startswith(("pyspark", "py4j")):
        lines = [line.strip(": \t") for line in str(error).splitlines() if line.strip()]
        causes = [
            line for line in lines if re.match(r"(Caused by: )?[\w.$]+(Error|Exception): ", line)
        ]
        return (
            f"Spark failed: {(causes[-1] if causes else lines[0] if lines else repr(error))[:500]}"
        )
    if isinstance(error, OSError):
        return f"{error}: check the path and its permissions."
    return None
