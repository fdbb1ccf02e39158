"""Giving a command the flags of an operation's options, with their defaults and help."""

import inspect
import re
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from functools import wraps
from inspect import Parameter
from typing import Annotated, Any

from typer import Option

from cbir_spark.advice import flag
from cbir_spark.cli.common import Outputs
from cbir_spark.options import SWITCH, Options

Command = Callable[..., None]


def options_of(declared: type[Options]) -> Callable[[Command], Command]:
    """Give a command these options' flags.

    They reach the command as keywords. A parameter `outputs` stands for those of Outputs.
    """
    taken = [one for one in fields(declared) if one.metadata["about"].kind.flag_type]

    def decorate(command: Command) -> Command:
        own = dict(inspect.signature(command).parameters)
        del own["options"]
        shared = inspect.signature(Outputs).parameters if own.pop("outputs", None) else {}

        @wraps(command)
        def run(**given: Any) -> None:
            given |= {one.name: one.default for one in taken if given[one.name] is None}
            outputs = {"outputs": Outputs(*map(given.pop, shared))} if shared else {}
            command(**given, **outputs)

        parameters = (*own.values(), *map(_as_flag, taken), *shared.values())
        every = [one.replace(kind=Parameter.KEYWORD_ONLY) for one in parameters]
        run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        run.__annotations__ = {one.name: one.annotation for one in every}
        return run

    return decorate


def _as_flag(field: Field[Any]) -> Parameter:
    name, (kind, words, _) = field.name, field.metadata["about"]
    words = re.sub(r"`(\w+)`", lambda keyword: flag(keyword[1]), words)
    is_list = kind.flag_type == list[str]
    flags = [flag(name), *([f"-{name}"] if len(name) == 1 else [])]
    if kind is SWITCH:
        flags = [f"{flag(name)}/{flag(f'no_{name}')}"]
    option = Option(*flags, metavar=kind.metavar, help=words + " Repeatable." * is_list)
    annotation = Annotated[kind.flag_type | None, option]  # type: ignore[name-defined]
    default = Parameter.empty if field.default is MISSING else None if is_list else field.default
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
