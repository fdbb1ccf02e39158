"""Ctrl-C on the command line: one line, whatever the libraries make of it."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cbir_spark.progress import to_standard_error

INTERRUPTED = threading.Event()
_EXIT_CODE = 130  # As shells report it.
_MESSAGE = "cbir: Interrupted. An index keeps what was committed, and its next run does the rest."


@contextmanager
def quiet_interrupt() -> Iterator[None]:
    """Turn Ctrl-C into one line, unless the program has given it another meaning."""
    is_ours = threading.current_thread() is threading.main_thread()
    if not is_ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if INTERRUPTED.is_set():
            INTERRUPTED.clear()
            logging.disable(logging.NOTSET)
            to_standard_error(_MESSAGE)
            raise SystemExit(_EXIT_CODE) from None


@contextmanager
def handler_kept() -> Iterator[None]:
    """Keep our handler of Ctrl-C.

    Starting Spark installs a handler that calls into the JVM, in the middle of another call.
    """
    is_quiet = signal.getsignal(signal.SIGINT) is _interrupt
    yield
    if is_quiet:
        signal.signal(signal.SIGINT, _interrupt)


def _interrupt(*_: object) -> None:
    INTERRUPTED.set()
    logging.disable()  # Py4J logs a traceback for the call that is cut off.
    raise KeyboardInterrupt
