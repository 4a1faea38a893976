"""Flattening and rebuilding nests, which are lists, tuples, named tuples, dicts and vectors within one another."""

from collections.abc import Iterable, Iterator
from typing import Any

from abreast.kernel.lang.vector import Vector


def leaves(nested: Any) -> list[Any]:
    """Return the leaves of a nest, in order. `None` is an empty branch."""
    return _gather([nested], [])


def _gather(branches: Iterable[Any], gathered: list[Any]) -> list[Any]:
    for branch in branches:
        if isinstance(branch, (list, tuple, dict, Vector)):
            _gather(branch.values() if isinstance(branch, dict) else branch, gathered)
        elif branch is not None:
            gathered.append(branch)
    return gathered


def rebuild(template: Any, flat: Iterable[Any]) -> Any:
    """Return a nest of the same structure as `template`, whose leaves come from `flat`."""
    return _rebuild(template, iter(flat))


def _rebuild(template: Any, flat: Iterator[Any]) -> Any:
    if isinstance(template, (list, tuple)):
        branches = [_rebuild(branch, flat) for branch in template]
        return type(template)(*branches) if hasattr(template, "_fields") else type(template)(branches)
    if isinstance(template, Vector):
        return Vector(_rebuild(template.tolist(), flat))
    if isinstance(template, dict):
        return {key: _rebuild(branch, flat) for key, branch in template.items()}
    return None if template is None else next(flat)
