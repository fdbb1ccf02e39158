"""The `cbir` command: parse, call the API, print."""

import atexit
import gc
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cbir_spark.advice import ON_COMMAND_LINE
from cbir_spark.interrupts import INTERRUPTED, quiet_interrupt

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command.

    It returns on success, because any SystemExit, even with code 0, fails a Databricks wheel task.
    """
    for noisy in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(noisy).disabled = True  # They log errors that we handle.
    atexit.register(gc.freeze)  # A last collection would be a tenth of a short command's time.
    with quiet_interrupt():
        # Imported here, since that takes long enough for a Ctrl-C.
        with _without_collections():
            from cbir_spark.cli import app
            from cbir_spark.cli.printing import say

        was = ON_COMMAND_LINE.set(True)
        try:
            app.run(arguments)
        except Exception as error:
            if INTERRUPTED.is_set() or (message := app.explained(error)) is None:
                raise
            say(f"cbir: {message}")
            sys.exit(1)
        finally:
            ON_COMMAND_LINE.reset(was)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Imports make many objects that all stay, so looking for garbage among them is wasted."""
    if "cbir_spark.cli.app" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
