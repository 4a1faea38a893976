"""Settings are frozen dataclasses. This module applies changes to them from Python, files or flags, checking types."""

import dataclasses
import json
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from abreast.errors import AbreastError, unknown_name

SettingsT = TypeVar("SettingsT")


def updated(settings: SettingsT, changes: SettingsT | Mapping[str, Any] | None, prefix: str = "") -> SettingsT:
    """Return a copy of the dataclass `settings` with `changes` applied.

    Args:
        changes: a mapping of some of the fields, in which a nested dataclass is changed by a nested mapping. An
            instance of the same class replaces every field.
        prefix: the text that precedes a field's name in error messages, such as "ppo.".
    """
    settings_class: Any = type(settings)
    changes = dataclasses.asdict(changes) if isinstance(changes, settings_class) else changes or {}
    if not isinstance(changes, Mapping):
        subject = prefix.rstrip(".") or "The settings"
        raise AbreastError(f"{subject} must be a {settings_class.__name__} or a dict, not {changes!r}.")

    annotations = typing.get_type_hints(settings_class)
    values = {}
    for name, value in changes.items():
        if name not in annotations:
            raise unknown_name("setting", f"{prefix}{name}", [prefix + field for field in annotations])
        if dataclasses.is_dataclass(annotations[name]):
            values[name] = updated(getattr(settings, name), value, f"{prefix}{name}.")
        else:
            values[name] = _convert(prefix + name, value, annotations[name])
    return dataclasses.replace(settings, **values)  # type: ignore[type-var]  # No type stands for "any dataclass".


def merged(base: Any, changes: Any) -> Any:
    """Merge two nested dicts of changes. Where both give a value, the second wins. `base` may hold dataclasses."""
    if dataclasses.is_dataclass(base) and not isinstance(base, type) and isinstance(changes, Mapping):
        base = vars(base)
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**base, **{name: merged(base.get(name), value) for name, value in changes.items()}}


def added_later(default: Any, *, before: Any) -> Any:
    """Declare a setting that stored runs may lack. `before` is the value that keeps such a run as it was trained."""
    return dataclasses.field(default=default, metadata={"before": before})


def completed(settings: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return stored settings, with each that was `added_later` to the dataclass `settings` as it was before."""
    result = dict(stored)
    for field in dataclasses.fields(settings):
        default = getattr(settings, field.name)
        if dataclasses.is_dataclass(default) and isinstance(result.get(field.name), Mapping):
            result[field.name] = completed(default, result[field.name])
        elif "before" in field.metadata:
            result.setdefault(field.name, field.metadata["before"])
    return result


def _convert(name: str, value: object, annotation: Any) -> object:
    """Return `value` as the type that the setting called `name` is annotated with."""
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    allowed_types = typing.get_args(annotation) if is_union else (annotation,)
    try:
        builtin = _to_builtin(value)
        # A user's settings may have types that msgspec cannot describe, such as `np.ndarray` or `str | Path`.
        return value if type(value) in allowed_types else msgspec.convert(builtin, annotation)
    except (TypeError, ValueError, OverflowError, msgspec.ValidationError):
        expected = annotation.__name__ if isinstance(annotation, type) else annotation
        if annotation is float:
            expected = "a finite float"
        message = f"The setting {name} takes {expected}, not {value!r:.80}."
        if hasattr(value, "save"):  # A setting names a vehicle by its file.
            message += " Give the file that its save() writes."
        raise AbreastError(message) from None


def _to_builtin(value: Any) -> object:
    """Turn NumPy's numbers into Python's, and any sequence into a list, since msgspec takes only built-in types.

    A whole number such as 1e6 becomes an int, which msgspec accepts for both an int and a float. NaN and infinity
    have no int, so they raise `ValueError` and `OverflowError`.
    """
    if isinstance(value, (bool, str, bytes, Mapping)):
        return value
    if isinstance(value, numbers.Real):
        whole = int(value)  # type: ignore[call-overload]  # The stubs of `Real` leave out `__int__`.
        return whole if whole == value else float(value)
    if isinstance(value, Iterable):
        return [_to_builtin(item) for item in value]
    return value


def as_stored(settings: object) -> dict[str, Any] | None:
    """Return settings as they read back from JSON, with lists for tuples. A task without settings gives None."""
    if not dataclasses.is_dataclass(settings) or isinstance(settings, type):
        return None
    return json.loads(json.dumps(dataclasses.asdict(settings)))


def assignments(name: str, items: Iterable[str]) -> dict[str, str]:
    """Parse the NAME=VALUE words of the setting called `name` into a dict. xacro's NAME:=VALUE is accepted too."""
    values = {}
    for item in items:
        key, equals, value = item.partition("=")
        require(bool(equals), name, item, "a list of NAME=VALUE")
        values[key.removesuffix(":")] = value
    return values


def require(condition: bool, name: str, value: object, wanted: str) -> None:
    """Unless `condition` holds, raise the error "The setting `name` must be `wanted`, not `value`"."""
    if not condition:
        raise AbreastError(f"The setting {name} must be {wanted}, not {value!r}.")
