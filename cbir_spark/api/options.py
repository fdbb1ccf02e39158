"""The kinds of option. A public method's signature and docstring are each option's one declaration.

Its kind there decides how it is checked, and how the command line takes it.
"""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Real
from string import Template
from typing import Any, TypeAlias, TypeVar, cast

from cbir_spark.advice import option
from cbir_spark.errors import CbirError
from cbir_spark.features import registry
from cbir_spark.features.embedding import model
from cbir_spark.methods.registry import METHODS

Place: TypeAlias = str | os.PathLike[str]
Globs: TypeAlias = Place | Iterable[Place]
Names: TypeAlias = str | Iterable[str]
MethodName: TypeAlias = str
ModelName: TypeAlias = Place
Switch: TypeAlias = bool  # Of a setting that None leaves as it is.
Count: TypeAlias = int
Natural: TypeAlias = int
Probability: TypeAlias = float
Days: TypeAlias = float

_RANGES = {
    "Count": (int, 1, math.inf, "a whole number, 1 or more"),
    "Natural": (int, 0, math.inf, "a whole number, 0 or more"),
    "Probability": (float, 0, 1, "a number between 0 and 1, such as 0.01"),
    "Days": (float, 0, math.inf, "a number from 0 up"),
}

Public = TypeVar("Public", bound=Callable[..., Any])


def public(method: Public) -> Public:
    """Checks the options, translates Spark's errors, and completes the help from the registries."""

    @wraps(method)
    def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        with self._translating_errors():
            return method(self, *arguments, **checked(method, options))

    choices = {"methods": ", ".join(METHODS), "features": ", ".join(registry.optional())}
    call.__doc__ = Template(method.__doc__ or "").safe_substitute(choices, model=model.DEFAULT)
    return cast(Public, call)


def kind_of(parameter: inspect.Parameter) -> str:
    return str(parameter.annotation).removesuffix(" | None")


def checked(method: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    values = dict(options)
    for name, declared in inspect.signature(method).parameters.items():
        value = values.get(name, declared.default)
        if kind_of(declared) in _RANGES and value is not declared.default:
            values[name] = _in_range(name, value, kind_of(declared))
    return values


def _in_range(name: str, value: Any, kind: str) -> Any:
    number, least, most, advice = _RANGES[kind]
    is_number = isinstance(value, Real) and math.isfinite(value)
    if not (is_number and least <= value <= most and number(value) == value):
        raise CbirError(f"{option(name)} cannot be {value!r}: give {advice}.")
    return number(value)


def checked_version(version: object) -> int | None:
    return None if version is None else int(_in_range("version", version, "Natural"))


def as_list(given: Globs) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]
