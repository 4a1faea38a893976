"""The arrays that a task adds to those of its physics: each world's memory, and data that all worlds share."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_vector, require_exact
from abreast.env.parts.terms import frozen_mapping
from abreast.errors import AbreastError, whole_number
from abreast.sim.state import Field

Range = tuple[float, float]  # the lower end first

_KEPT_INTEGER_TYPES = (np.int8, np.uint8, np.uint32)  # Other integers become int32.


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskStorage:
    """Declares a task's memory and data.

    Attributes:
        memory: the arrays that each world keeps during an episode. Each is an `ab.Field`, or a number of floats.
        curriculum: memories of one number that persist across episodes, such as a difficulty:
            {"level": (start_in_training, start_in_evaluation)}.
        commands: the name and range of each entry of `memory["command"]`, for the viewer's sliders.
        data: arrays that all worlds read, such as clips and maps. They are the first values of `env.data`.
    """

    memory: Mapping[str, int | Field] = field(default_factory=dict)
    curriculum: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    commands: Mapping[str, Range] = field(default_factory=dict)
    data: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "memory", frozen_mapping("memory", self.memory))
        data = {name: as_data(name, values) for name, values in frozen_mapping("data", self.data).items()}
        object.__setattr__(self, "data", MappingProxyType(data))
        shapes = {name: declared.shape for name, declared in self.memory_fields.items()}
        for name, starts in self.curriculum.items():
            finite_vector(f"curriculum[{name!r}]", starts, 2)
            if shapes.get(name) not in ((), (1,)):
                raise AbreastError(f"A task with this curriculum needs memory={{{name!r}: 1}}.")
            dtype = self.memory_fields[name].dtype
            if dtype is not None and dtype.kind != "f":
                require_exact(f"curriculum[{name!r}]", starts, dtype.name)
        if self.commands and shapes.get("command") != (len(self.commands),):
            raise AbreastError(f'A task with these commands needs memory={{"command": {len(self.commands)}}}.')

    @functools.cached_property
    def memory_fields(self) -> dict[str, Field]:
        """Each memory's declaration as a `Field`."""
        return {
            name: declared if isinstance(declared, Field) else Field((whole_number(f"memory[{name!r}]", declared, 1),))
            for name, declared in self.memory.items()
        }


def as_data(name: str, values: ArrayLike, dtype: np.dtype | None = None) -> np.ndarray:
    """Return a read-only copy of `values` in C order, as `dtype` or else as the nearest type that kernels hold."""
    try:
        given = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise AbreastError(f"data[{name!r}] must be a rectangular array of numbers: {error}") from None
    if given.dtype.kind not in "fiub" or not given.ndim or not given.size:
        raise AbreastError(
            f"data[{name!r}] must be an array of numbers with at least one axis and one element, "
            f"not {given.dtype} of shape {given.shape}."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        array = given.astype(_kernel_type(given.dtype) if dtype is None else dtype, order="C")
    if array.dtype.kind != "f":
        require_exact(f"data[{name!r}]", given, array.dtype.name)
    if not np.array_equal(np.isfinite(array), np.isfinite(given)):
        raise AbreastError(f"data[{name!r}] is kept as {array.dtype}, and these values are too large for that.")
    array.flags.writeable = False
    return array


def _kernel_type(dtype: np.dtype) -> np.dtype:
    if dtype.kind == "f":
        return np.dtype(np.float32)
    return dtype if dtype.kind == "b" or dtype in _KEPT_INTEGER_TYPES else np.dtype(np.int32)
