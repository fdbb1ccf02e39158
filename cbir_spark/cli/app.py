"""The commands, and the one line that a failure gets."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from cbir_spark.cli import (
    curation_commands,
    demo,
    evaluation_commands,
    index_commands,
    search_commands,
    serve_command,
)
from cbir_spark.engines import choice
from cbir_spark.errors import CbirError
from cbir_spark.files import writing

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
    curation_commands.leaks,
    curation_commands.export,
    serve_command.serve,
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


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"cbir-spark {version('cbir-spark')}")
        raise typer.Exit


@_app.callback()
def _main(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the release."),
    ] = False,
) -> None:
    pass


def run(arguments: Sequence[str] | None) -> None:
    try:
        _app(None if arguments is None else list(arguments), prog_name="cbir")
    except SystemExit as ended:
        if ended.code:
            raise


def explained(error: Exception) -> str | None:
    """Return one line for what a user can act on, and None for a bug, which keeps its traceback."""
    if isinstance(error, CbirError):
        return str(error)
    if message := choice.explained(error):
        return message
    if isinstance(error, OSError):
        return f"{error}: {writing.advice(error)}"
    return None
