"""How long work reports on itself."""

import sys
from collections.abc import Callable

Progress = Callable[[str], None]


def to_standard_error(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
