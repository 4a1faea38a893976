"""A task's data at run time: arrays that all worlds read, and that can be replaced without compiling again."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.env.parts.storage import as_data
from abreast.env.traced_arrays import TracedArray
from abreast.errors import AbreastError, unknown_name


class EnvData(Mapping[str, Any]):
    """An environment's copy of `Task.data`, by name. Assigning to a name replaces that array from the next step on.

    A replacement keeps the type and the number of axes. Its lengths are free, except along an axis that a term takes
    whole, since the number of values that the term gets is compiled in.

    Attributes:
        arrays: the arrays on the device.
        on_replace: is called after an array has been replaced, to bind the kernels to it.
    """

    def __init__(self, declared: Mapping[str, np.ndarray], device: K.Device) -> None:
        self._declared = declared
        self._device = device
        self._constant_axes: dict[str, set[int]] = {name: set() for name in declared}
        self.arrays = {name: device.asarray(values) for name, values in declared.items()}
        self.on_replace: Callable[[], None] | None = None

    def traced(self, arrays: Mapping[str, K.Array]) -> dict[str, TracedArray]:
        """Return what terms see of `self.arrays`, given those as a kernel received them."""
        return {
            name: TracedArray(
                array,
                array.shape,
                constant_length=functools.partial(self._constant_length, name),
                present_lengths=self.arrays[name].shape,
                writable=False,
            )
            for name, array in arrays.items()
        }

    def _constant_length(self, name: str, axis: int) -> int:
        self._constant_axes[name].add(axis)
        return self._declared[name].shape[axis]

    def __getitem__(self, name: str) -> Any:
        if name not in self.arrays:
            raise unknown_name("data", name, self.arrays)
        return self.arrays[name]

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        previous = self[name]
        declared = self._declared[name]
        array = as_data(name, self._device.to_numpy(values) if self._device.holds(values) else values, declared.dtype)
        if array.ndim != declared.ndim:
            raise AbreastError(f"data[{name!r}] has {declared.ndim} axes, so it cannot take the shape {array.shape}.")
        for axis in sorted(self._constant_axes[name]):
            if array.shape[axis] != declared.shape[axis]:
                raise AbreastError(
                    f"A term takes axis {axis} of data[{name!r}] whole, so its length must stay "
                    f"{declared.shape[axis]}, not {array.shape[axis]}. For another length, make a new task."
                )
        self.arrays[name] = self._device.asarray(array)
        try:
            if self.on_replace:
                self.on_replace()
        except AbreastError as error:
            self.arrays[name] = previous
            raise AbreastError(f"data[{name!r}] is too short for a constant index in a term: {error}") from None

    def __contains__(self, name: object) -> bool:
        return name in self.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)
