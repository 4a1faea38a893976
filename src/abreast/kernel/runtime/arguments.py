"""A launch's arguments: what the compiled code depends on, the checks that guard it, and their packed form."""

import functools
import struct
from typing import Any, NamedTuple

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.dtypes import DType
from abreast.kernel.lang.memory import ArrayLayout, ArrayRequirements
from abreast.kernel.runtime.device import ArrayMemory, Device, PaddedArray

ArgumentKind = ArrayLayout | DType  # what a kernel is compiled for, of an array or of a number

_NUMBERS = (int, float, np.number, np.bool_)
_FORMATS = {"float32": "=f4x", "float64": "=d", "int32": "=i4x", "uint32": "=I4x", "bool": "=?7x"}


def describe(argument: Any, count: int, real: DType, device: Device) -> tuple[Any, ArgumentKind]:
    """Return the argument as a number or an `ArrayMemory`, and the kind of argument that the code is compiled for."""
    if isinstance(argument, _NUMBERS):
        return argument, dtypes.uint32 if isinstance(argument, np.uint32) else dtypes.default_dtype(argument, real)
    if isinstance(argument, PaddedArray):
        if argument.device.name != device.name:
            raise AbreastError(f"A K.Batch on {argument.device.name} cannot be passed to a kernel on {device.name}.")
        return argument.memory, ArrayLayout(argument.dtype, (None, *argument.shape), 0, padded=argument.worlds == count)
    memory = device.memory(argument)
    return memory, _layout_of(memory.dtype, memory.strides)


@functools.lru_cache(1024)
def _layout_of(dtype: DType, strides: tuple[int, ...]) -> ArrayLayout:
    adjacent = [axis for axis, stride in enumerate(strides) if stride == 1]
    return ArrayLayout(dtype, (None,) * len(strides), adjacent[-1] if adjacent else None)


class KernelParameter(NamedTuple):
    """One number or array that a traced kernel takes."""

    name: str
    kind: ArgumentKind
    requirements: ArrayRequirements | None

    def readable(self, value: Any, device: Device) -> Any:
        """Return `value`, but back an empty array with some zeros, since an index that is clamped to 0 reads them."""
        if self.requirements is None or not self.requirements.clamped or 0 not in value.shape:
            return value
        zeros = device.memory(device.zeros((max(value.shape) + device.row_multiple,), value.dtype))
        return value._replace(address=zeros.address, strides=(0,) * len(value.shape), owner=zeros.owner)

    def packed(self, value: Any, count: int) -> bytes:
        """Check the argument, and return eight bytes for each slot: a number, or an address, lengths and strides."""
        if isinstance(self.kind, DType):
            try:
                return struct.pack(_FORMATS[self.kind.name], value)
            except (struct.error, OverflowError):
                raise AbreastError(f"{self.name} is a {self.kind}, which cannot hold {value!r}.") from None
        if self.requirements is not None:
            self._check(self.requirements, value, count)
        return struct.pack(f"=Q{2 * len(value.shape)}q", value.address, *value.shape, *value.strides)

    def _check(self, requirements: ArrayRequirements, memory: ArrayMemory, count: int) -> None:
        """Refuse an array that the kernel would write although it is read-only, or would index beyond its end."""
        if requirements.written and not memory.writable:
            raise AbreastError(f"{self.name} is read-only, but the kernel writes to it. Pass a writable array.")
        for axis, length in enumerate(memory.shape):
            least = max(requirements.least_shape[axis], count if axis in requirements.indexed_by_world else 0)
            if not least <= length < 2**31:
                raise AbreastError(
                    f"{self.name} has shape {memory.shape}, "
                    f"but the kernel needs from {least} to 2³¹ − 1 elements on axis {axis}."
                )
