"""Advice in the words of whoever asked: keywords for the API, and flags for the command line."""

import shlex
from contextvars import ContextVar

ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
# A request to the server has Python's keywords, but whoever runs the server has a shell.
COMMANDS_IN_SHELL = ContextVar("commands_in_shell", default=False)
_COMMANDS = {"update": "index", "failures": "status --failures"}


def either(in_python: str, on_command_line: str) -> str:
    return on_command_line if ON_COMMAND_LINE.get() else in_python


def flag(keyword: str, value: object = True) -> str:
    return (
        "--"
        + keyword.rstrip("_").replace("_", "-")
        + ("" if value is True else f" {shlex.quote(str(value))}")
    )


def option(keyword: str, value: object = None) -> str:
    if value is None:
        return either(f"`{keyword}`", flag(keyword))
    return either(f"`{keyword}={value!r}`", flag(keyword, value))


def command(method: str, location: object = None, **options: object) -> str:
    """Name a method of ImageIndex, or its command."""
    keywords = ", ".join(f"{keyword}={value!r}" for keyword, value in options.items())
    flags = [flag(*given) for given in ({"index": location} | options).items() if given[1]]
    words = " ".join(["cbir", _COMMANDS.get(method, method), *flags])
    in_shell = ON_COMMAND_LINE.get() or COMMANDS_IN_SHELL.get()
    return f"`{words}`" if in_shell else f"`{method}({keywords})`"
