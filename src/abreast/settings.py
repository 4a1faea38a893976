"""Typed settings: frozen dataclasses, changed by checked mappings from Python, files or flags."""

import dataclasses
import json
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from abreast.errors import AbreastError, unknown_name

T = TypeVar("T")


def updated(settings: T, changes: T | Mapping[str, Any] | None, prefix: str = "") -> T:
    """`settings` with `changes`: a whole replacement, or a mapping of some of its fields, nested like them."""
    kind: Any = type(settings)
    if isinstance(changes, kind):
        changes = dataclasses.asdict(changes)
    if not isinstance(changes or {}, Mapping):
        raise AbreastError(
            f"{prefix.rstrip('.') or 'The settings'} must be a {kind.__name__} or a dict, not {changes!r}."
        )
    hints, values = typing.get_type_hints(kind), {}
    for name, value in typing.cast(Mapping[str, Any], changes or {}).items():
        if name not in hints:
            raise unknown_name("setting", f"{prefix}{name}", [prefix + known for known in hints])
        if dataclasses.is_dataclass(hints[name]):
            values[name] = updated(getattr(settings, name), value, f"{prefix}{name}.")
            continue
        try:
            values[name] = _converted(value, hints[name])
        except (TypeError, ValueError, OverflowError):
            wanted = hints[name].__name__ if isinstance(hints[name], type) else hints[name]
            wanted = "a finite float" if wanted == "float" else wanted
            hint = " Give the file that its save() writes." * hasattr(value, "save")
            raise AbreastError(f"The setting {prefix}{name} takes {wanted}, not {value!r:.80}.{hint}") from None
    return dataclasses.replace(typing.cast(Any, settings), **values)


def _converted(value: Any, hint: Any) -> Any:
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return None if value is None and type(None) in inner else _converted(value, inner[0])
    if origin is tuple and not isinstance(value, (str, Mapping)):
        items = list(value)
        return tuple(
            _converted(*pair) for pair in zip(items, inner[:1] * len(items) if ... in inner else inner, strict=True)
        )
    if hint in (float, int) and isinstance(value, numbers.Real) and not isinstance(value, bool):
        if math.isfinite(value) and hint(value) == value:
            return hint(value)
    elif hint not in (float, int) and origin is not tuple and isinstance(value, origin or hint):
        return value
    raise TypeError


def as_stored(settings: Any) -> dict[str, Any] | None:
    """As they read back from JSON, with lists for tuples. None, for a task that has no settings."""
    if not dataclasses.is_dataclass(settings) or isinstance(settings, type):
        return None
    return json.loads(json.dumps(dataclasses.asdict(settings)))


def assignments(name: str, items: Iterable[str]) -> dict[str, str]:
    """From NAME=VALUE words. xacro's own NAME:=VALUE is taken too."""
    pairs = [item.partition("=") for item in items]
    for key, equals, _ in pairs:
        require(bool(equals), name, key, "a list of NAME=VALUE")
    return {key.removesuffix(":"): value for key, _, value in pairs}


def require(condition: bool, name: str, value: object, wanted: str) -> None:
    """For a settings class's own checks."""
    if not condition:
        raise AbreastError(f"The setting {name} must be {wanted}, not {value!r}.")
