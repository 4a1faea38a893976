"""tyro derives a command's flags from its function's signature and docstring. This module adds flags for settings.

A task's settings are flags such as `--config.wind`, so the flags that exist depend on which task is named. Such a
command is parsed in two stages: `preview` finds the task or run, and `run_command` then parses the whole line.
"""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Annotated, Any, NamedTuple, TypedDict

import tyro

from abreast.errors import AbreastError

Switch = Annotated[bool, tyro.conf.FlagCreatePairsOff]  # This flag has no --no- form.
Changes = dict[str, Any]  # The settings that flags gave, nested like their dataclass.

_HELP = Parameter(
    "help", Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[Switch, tyro.conf.arg(aliases=["-h"])]
)


class Preview(NamedTuple):
    """This is the result of the first stage of parsing."""

    subject: str | None  # the task or the run, which is the command's positional argument
    flags: dict[str, Any]  # the values of the command's other parameters
    wants_help: bool


def preview(function: Callable[..., None], name: str, arguments: list[str], **settings: object) -> Preview:
    """Parse the flags that do not depend on the task, with none required. The arguments are as for `run_command`."""
    positional, *declared_flags = _parameters(function, settings, show_defaults=False)
    parameters = [positional.replace(annotation=tuple[str, ...], default=()), *map(_optional, declared_flags), _HELP]
    ((words,), flags), unknown = tyro.cli(
        _collector(function, parameters),
        args=arguments,
        prog=f"abreast {name}",
        return_unknown_args=True,
        add_help=False,
    )
    subject = words[0] if words else None
    wants_help = flags.pop("help")
    if subject is None and unknown and not wants_help:
        raise AbreastError(
            f"{unknown[0]} is not a flag of `abreast {name}` itself, and no argument names a known task or run before "
            "it. Put the task or run first. `abreast tasks` lists the tasks."
        )
    return Preview(subject, flags, wants_help)


def run_command(
    function: Callable[..., None], name: str, arguments: list[str], *, show_defaults: bool = False, **settings: object
) -> None:
    """Parse the arguments of the subcommand `name`, and call `function` with them.

    Args:
        show_defaults: True if the arguments ask for help, which then describes each setting and shows its default.
        settings: dataclasses whose fields become the flags --KEY.FIELD. None stands for a task without settings.
            Under each key, `function` gets the `Changes` that the flags gave, or None if they gave none. It gets no
            defaults, because a file of settings or a resumed run has values that only explicit flags may override.
    """
    collector = _collector(function, _parameters(function, settings, show_defaults))
    positional, flags = tyro.cli(collector, args=arguments, prog=f"abreast {name}")
    for key in settings:
        flags[key] = _without_empty_tables(flags.get(key, {})) or None
    function(*positional, **flags)


def _parameters(function: Callable[..., None], settings: Mapping[str, object], show_defaults: bool) -> list[Parameter]:
    """Return the function's parameters, with one for each dataclass of `settings` in place of its `**` parameter."""
    declared = inspect.signature(function).parameters.values()
    parameters = [parameter for parameter in declared if parameter.kind is not Parameter.VAR_KEYWORD]
    for key, defaults in settings.items():
        if defaults is None:
            continue
        if show_defaults:
            parameters.append(Parameter(key, Parameter.KEYWORD_ONLY, default=defaults, annotation=type(defaults)))
        else:
            annotation = _optional_fields(type(defaults), has_robot_alias=key == "config")
            parameters.append(Parameter(key, Parameter.KEYWORD_ONLY, default={}, annotation=annotation))
    return parameters


def _optional(parameter: Parameter) -> Parameter:
    """Return the parameter with a default of None, if it has no default."""
    if parameter.default is not Parameter.empty:
        return parameter
    return parameter.replace(annotation=parameter.annotation | None, default=None)


def _collector(function: Callable[..., None], parameters: list[Parameter]) -> Callable[..., tuple[tuple, dict]]:
    """Return a function that has these parameters and the docstring of `function`, and returns its arguments."""

    def collect(*positional: object, **flags: object) -> tuple[tuple, dict]:
        return positional, flags

    # tyro keeps the line breaks within an argument's description, which would make the help ragged.
    collect.__doc__ = (inspect.getdoc(function) or "").replace("\n" + " " * 8, " ")
    collect.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    collect.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return collect


def _optional_fields(settings_class: Any, has_robot_alias: bool = False) -> type:
    """Return a `TypedDict` with the dataclass's fields. tyro fills it with only the flags that were given."""
    fields = {
        name: _optional_fields(annotation) if dataclasses.is_dataclass(annotation) else annotation
        for name, annotation in typing.get_type_hints(settings_class).items()
    }
    if has_robot_alias and "robot" in fields:
        robot_type = fields["robot"]
        fields["robot"] = Annotated[robot_type, tyro.conf.arg(aliases=["--robot"])]
    return TypedDict(settings_class.__name__, fields, total=False)  # type: ignore[operator]


def _without_empty_tables(changes: Changes) -> Changes:
    """Remove the empty dict that tyro makes for each nested dataclass of which no flag was given."""
    pruned = {
        name: _without_empty_tables(value) if isinstance(value, dict) else value for name, value in changes.items()
    }
    return {name: value for name, value in pruned.items() if value != {}}
