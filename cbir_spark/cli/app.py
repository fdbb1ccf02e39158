"""The commands, and the one line that a failure gets."""

import re
from collections.abc import Sequence

import typer

from cbir_spark.cli import demo, evaluation_commands, index_commands, search_commands
from cbir_spark.engines.spark import faults
from cbir_spark.errors import CbirError

_app = typer.Typer(
    help="Image search on Spark and Delta: by look, by part and by meaning, with proof of copies.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They print local variables, which may hold credentials.
)
for _command in (
    index_commands.index,
    search_commands.query,
    search_commands.duplicates,
    search_commands.audit,
    search_commands.explain,
    search_commands.outliers,
    index_commands.status,
    index_commands.drop,
    index_commands.move,
    evaluation_commands.evaluate,
    evaluation_commands.compare,
    evaluation_commands.tune,
    demo.demo,
):
    _app.command()(_command)


def run(arguments: Sequence[str] | None) -> None:
    try:
        _app(None if arguments is None else list(arguments), prog_name="cbir")
    except SystemExit as ended:
        if ended.code:
            raise


def explained(error: Exception) -> str | None:
    """One line for what a user can act on. None for our own bugs, which keep their traceback."""
    if isinstance(error, CbirError):
        return str(error)
    if faults.is_from_spark(error):
        lines = [line.strip(": \t") for line in str(error).splitlines() if line.strip()]
        causes = [
            line for line in lines if re.match(r"(Caused by: )?[\w.$]+(Error|Exception): ", line)
        ]
        cause = causes[-1] if causes else lines[0] if lines else repr(error)
        return faults.own_message(error) or f"Spark failed: {cause[:500]}"
    if isinstance(error, OSError):
        return f"{error}: check the path and its permissions."
    return None
