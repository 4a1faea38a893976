"""From a function's signature and docstring to a command's flags."""

import dataclasses
import inspect
import re
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypedDict

import tyro

from abreast.errors import AbreastError

Switch = Annotated[bool, tyro.conf.FlagCreatePairsOff]  # It has no --no- form.


def run_command(function: Callable[..., None], name: str, arguments: list[str], **settings: Any) -> None:
    """Call `function` with the flags that it describes.

    Each of `settings` is a dataclass, whose fields become the flags --KEY.FIELD, or else None. The parameter of that
    name gets a dict of only those that were given. The dataclass's values are just the defaults that --help shows.
    """
    parameters = dict(inspect.signature(function).parameters)
    for key, defaults in settings.items():
        if defaults is None:
            del parameters[key]
        elif wants_help(arguments):
            parameters[key] = parameters[key].replace(annotation=type(defaults), default=defaults)
        else:
            parameters[key] = parameters[key].replace(annotation=_optional_fields(type(defaults)), default={})
    if hasattr(settings.get("config"), "robot"):
        arguments = [re.sub(r"^--robot(?==|$)", "--config.robot", word) for word in arguments]

    def command(*positional: Any, **named: Any) -> None:
        function(*positional, **named | {key: _given(named.get(key, {})) or None for key in settings})

    command.__doc__, command.__annotations__ = function.__doc__, {k: own.annotation for k, own in parameters.items()}
    command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    tyro.cli(command, args=arguments, prog=f"abreast {name}")


def wants_help(arguments: list[str]) -> bool:
    return "--help" in arguments or "-h" in arguments


def subject_of(arguments: list[str], fits: Callable[[str], bool]) -> str | None:
    """The task or run, which decides what the other flags are. After a flag, only `fits` can tell it from a value."""
    if arguments and not arguments[0].startswith("-"):
        return arguments[0]
    subject = next(filter(fits, arguments), None)
    flags = [word for word in arguments if word.startswith(("--config.", "--robot"))]
    if subject is None and flags and not wants_help(arguments):
        raise AbreastError(
            f"{flags[0]} is a task's setting, but no argument names a known task or run. "
            "Check its spelling, and put it before the flags. `abreast tasks` lists the tasks."
        )
    return subject


def _optional_fields(kind: Any) -> Any:
    hints = typing.get_type_hints(kind).items()
    fields = {name: _optional_fields(hint) if dataclasses.is_dataclass(hint) else hint for name, hint in hints}
    return TypedDict(kind.__name__, fields, total=False)  # type: ignore[operator]


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without the nested settings of which none was given."""
    nested = {name: _given(value) if isinstance(value, dict) else value for name, value in values.items()}
    return {name: value for name, value in nested.items() if value != {}}
