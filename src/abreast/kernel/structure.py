"""Nested lists, tuples, named tuples and dicts, as flat lists of leaves."""

from collections.abc import Iterable, Iterator
from typing import Any


def leaves(nested: Any) -> list[Any]:
    """The leaves in order. `None` is an empty branch."""
    if isinstance(nested, (list, tuple)):
        return [leaf for branch in nested for leaf in leaves(branch)]
    if isinstance(nested, dict):
        return leaves(list(nested.values()))
    return [] if nested is None else [nested]


def rebuild(template: Any, flat: Iterable[Any]) -> Any:
    """`template` with its leaves replaced by those of `flat`."""
    return _rebuild(template, iter(flat))


def _rebuild(template: Any, flat: Iterator[Any]) -> Any:
    if isinstance(template, (list, tuple)):
        branches = [_rebuild(branch, flat) for branch in template]
        return type(template)(*branches) if hasattr(template, "_fields") else type(template)(branches)
    if isinstance(template, dict):
        return {key: _rebuild(branch, flat) for key, branch in template.items()}
    return None if template is None else next(flat)
