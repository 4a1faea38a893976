"""Checking the fields of the frozen dataclasses that describe vehicles."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_array
from abreast.errors import AbreastError

T = TypeVar("T")


def set_frozen_fields(instance: object, **fields: object) -> None:
    """Replace fields of a frozen dataclass by their checked values, from its `__post_init__`."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def unit_vector(name: str, values: ArrayLike) -> tuple[float, ...]:
    """Return three numbers scaled to unit length. An error calls them `name`."""
    vector = finite_array(name, values)
    if vector.shape != (3,) or not vector.any():
        raise AbreastError(f"{name} is three numbers that are not all zero, not {values!r}.")
    return tuple((vector / math.hypot(*vector)).tolist())


def checked_inertia(values: ArrayLike) -> tuple[Any, ...]:
    """Return three principal moments or a 3×3 matrix as tuples, if some rigid body has that inertia."""
    inertia = finite_array("inertia", values)
    if inertia.shape not in ((3,), (3, 3)) or not np.allclose(inertia, inertia.T):
        raise AbreastError(f"inertia is three moments, or a symmetric 3×3 matrix, in kg m², not {values!r}.")
    least, middle, greatest = np.sort(inertia) if inertia.ndim == 1 else np.linalg.eigvalsh(inertia)
    if least <= 0 or least + middle < greatest:
        raise AbreastError(
            f"No body has the inertia {values!r}: each moment is above zero, and at most the others' sum."
        )
    return tuple(inertia.tolist() if inertia.ndim == 1 else map(tuple, inertia.tolist()))


def tuple_of(name: str, values: object, item_type: type[T]) -> tuple[T, ...]:
    """Return a list or a tuple as a tuple, if every item has that type. An error calls it `name`."""
    if not isinstance(values, (list, tuple)) or not all(isinstance(item, item_type) for item in values):
        raise AbreastError(f"{name} is a list of ab.{item_type.__name__}, not {str(values)[:80]}.")
    return tuple(values)
