"""Declaring an operation's options once, for the API and the command line alike.

Each operation has a frozen dataclass of `Options`. Its fields give the API's method its keywords
and its help, and the command its flags.
"""

import inspect
import math
import os
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import MISSING, dataclass, field, fields
from functools import partial, wraps
from numbers import Real
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

from cbir_spark.advice import option
from cbir_spark.errors import CbirError

Place: TypeAlias = str | os.PathLike[str]
Places: TypeAlias = Place | Iterable[Place]

Given = ParamSpec("Given")
Owner = TypeVar("Owner")
Declared = TypeVar("Declared", bound="Options")
Found = TypeVar("Found")


class Kind(NamedTuple):
    """How an option is typed on the command line, and how its value is checked."""

    flag_type: Any  # None for what a command takes in its own way.
    metavar: str | None = None
    checked: Callable[[str, Any], Any] = lambda name, value: value


class About(NamedTuple):
    kind: Kind
    help: str  # A `keyword` in it becomes a flag on the command line.
    in_python: str = ""  # More help, which is only true of the API.


def as_list(given: Places) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def _in_range(number: type, least: int, most: float, advice: str, name: str, value: Any) -> Any:
    is_number = isinstance(value, Real) and math.isfinite(value)
    if not (is_number and least <= value <= most and number(value) == value):
        raise CbirError(f"{option(name)} cannot be {value!r}: give {advice}.")
    return number(value)


ARGUMENT = Kind(None)
FLAG = Kind(bool)
SWITCH = Kind(bool)  # It has a flag for each state, and None leaves it as it is.
COUNT = Kind(int, "N", partial(_in_range, int, 1, math.inf, "a whole number, 1 or more"))
NATURAL = Kind(int, "N", partial(_in_range, int, 0, math.inf, "a whole number, 0 or more"))
PROBABILITY = Kind(
    float, "A", partial(_in_range, float, 0, 1, "a number between 0 and 1, such as 0.01")
)
DAYS = Kind(float, "D", partial(_in_range, float, 0, math.inf, "a number from 0 up"))
GLOBS = Kind(list[str], "GLOB", lambda name, value: tuple(as_list(value)))
NAMES = GLOBS._replace(metavar="NAME")
FILE = Kind(Path, "FILE")


def declare(kind: Kind, help: str, default: Any = None, in_python: str = "") -> Any:
    """Return a field of Options. One whose default is MISSING must be given."""
    return field(default=default, metadata={"about": About(kind, help, in_python)})


def required(help: str) -> Any:
    return declare(ARGUMENT, help, MISSING)


@dataclass(frozen=True)
class Options:
    """An operation's options. Making them checks them, as far as that can be without the index."""

    def __post_init__(self) -> None:
        for one in fields(self):
            if (value := getattr(self, one.name)) is not one.default:
                kind = one.metadata["about"].kind
                object.__setattr__(self, one.name, kind.checked(one.name, value))
        self.check()

    def check(self) -> None:
        """Refuse options that do not go together."""


def takes(
    options: Callable[Given, Declared],
) -> Callable[[Callable[[Owner, Declared], Found]], Callable[Concatenate[Owner, Given], Found]]:
    """Give a method the options' fields as its parameters, and their help as its `Args`."""

    def decorate(method: Callable[[Owner, Declared], Found]) -> Any:
        @wraps(method)
        def call(self: Owner, /, *arguments: Given.args, **keywords: Given.kwargs) -> Found:
            return method(self, options(*arguments, **keywords))

        own, given = inspect.signature(method), inspect.signature(options).parameters
        parameters = [own.parameters["self"], *given.values()]
        call.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        about = {one.name: one.metadata["about"] for one in fields(options)}  # type: ignore[arg-type]
        entries = (f"{name}: {about[name].help} {about[name].in_python}" for name in given)
        wrapper = textwrap.TextWrapper(96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        summary, _, rest = (inspect.getdoc(method) or "").partition("\n\n")
        call.__doc__ = "\n".join([summary, "", "Args:", *map(wrapper.fill, entries), "", rest])
        return call

    return decorate
