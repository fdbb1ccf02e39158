"""Giving a command the options of the API's method, with their defaults, checks and help."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cbir_spark.advice import flag
from cbir_spark.api.options import checked, kind_of
from cbir_spark.cli.common import Outputs

Command = Callable[..., None]

# How each kind of option is typed, and what the help calls its value.
_KINDS: dict[str, tuple[Any, str | None]] = {
    **dict.fromkeys(("bool", "Switch"), (bool, None)),
    "ModelName": (str, "NAME_OR_FOLDER"),
    **dict.fromkeys(("Count", "Natural"), (int, "N")),
    "Probability": (float, "A"),
    "Days": (float, "D"),
    "Globs": (list[str], "GLOB"),
    "Names": (list[str], "NAME"),
    "MethodName": (str, "M"),
    "Profile": (Path, "FILE"),
    "Box": (str, "LEFT,TOP,RIGHT,BOTTOM"),
    "Filter": (str, "SQL"),
    "LabelSource": (str, "FROM"),
    "OtherIndex": (str, "LOC"),
}


def options_of(method: Callable[..., Any]) -> Callable[[Command], Command]:
    """They reach the command as keywords. A parameter `outputs` stands for those of Outputs."""
    declared = inspect.signature(method).parameters
    taken = {name: one for name, one in declared.items() if kind_of(one) in _KINDS}

    def decorate(command: Command) -> Command:
        own = dict(inspect.signature(command).parameters)
        del own["options"]
        shared = inspect.signature(Outputs).parameters if own.pop("outputs", None) else {}

        @wraps(command)
        def run(**given: Any) -> None:
            for name, parameter in taken.items():
                given[name] = parameter.default if given[name] is None else given[name]
            outputs = {"outputs": Outputs(*map(given.pop, shared))} if shared else {}
            command(**checked(method, given), **outputs)

        derived = (_as_option(one, inspect.getdoc(method) or "") for one in taken.values())
        parameters = (*own.values(), *derived, *shared.values())
        every = [one.replace(kind=Parameter.KEYWORD_ONLY) for one in parameters]
        run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        run.__annotations__ = {one.name: one.annotation for one in every}
        run.__doc__ = command.__doc__ or (method.__doc__ or "").partition("\n")[0]
        return run

    return decorate


def _as_option(parameter: Parameter, docstring: str) -> Parameter:
    name, (kind, metavar) = parameter.name, _KINDS[kind_of(parameter)]
    entry = re.search(rf"^ {{4}}{name}: (.*(?:\n {{8}}.*)*)", docstring, re.MULTILINE)
    words = " ".join(entry[1].split() if entry else ()).partition(" In Python,")[0]
    words = re.sub(r"`(\w+)`", lambda keyword: flag(keyword[1]), words)
    is_list = kind == list[str]
    flags = [flag(name), *([f"-{name}"] if len(name) == 1 else [])]
    if kind_of(parameter) == "Switch":
        flags = [f"{flag(name)}/{flag(f'no_{name}')}"]
    option = Option(*flags, metavar=metavar, help=words + " Repeatable." * is_list)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return parameter.replace(annotation=annotation, default=None if is_list else parameter.default)
