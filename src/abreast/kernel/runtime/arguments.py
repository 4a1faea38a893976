"""A launch's arguments: what the code depends on, the checks that guard native code, and their packed form."""

import functools
import struct
from typing import Any, NamedTuple

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.dtypes import DType
from abreast.kernel.lang.memory import Demands, Layout
from abreast.kernel.lang.value import check_number
from abreast.kernel.runtime.device import Batch, Device, Memory

Kind = Layout | DType

_NUMBERS = (int, float, np.number, np.bool_)
_FORMATS = {"float32": "=f4x", "float64": "=d", "int32": "=i4x", "uint32": "=I4x", "bool": "=?7x"}


def describe(argument: Any, count: int, real: DType, device: Device) -> tuple[Any, Kind]:
    """The argument as a number or a `Memory`, and what of it the code is compiled for."""
    if isinstance(argument, _NUMBERS):
        by_kind = {"f": real, "i": dtypes.int32, "b": dtypes.bool_}
        return argument, dtypes.uint32 if isinstance(argument, np.uint32) else by_kind[check_number(argument)]
    if isinstance(argument, Batch):
        if argument.device.name != device.name:
            raise AbreastError(f"A K.Batch on {argument.device.name} cannot be passed to a kernel on {device.name}.")
        return argument.memory, Layout(argument.dtype, (None, *argument.shape), 0, padded=argument.worlds == count)
    memory = device.memory(argument)
    return memory, _layout_of(memory.dtype, memory.strides)


@functools.lru_cache(1024)
def _layout_of(dtype: DType, strides: tuple[int, ...]) -> Layout:
    adjacent = [axis for axis, stride in enumerate(strides) if stride == 1]
    return Layout(dtype, (None,) * len(strides), adjacent[-1] if adjacent else None)


class Parameter(NamedTuple):
    """One number or array that a traced kernel takes."""

    name: str
    kind: Kind
    demands: Demands | None

    def readable(self, value: Any, device: Device) -> Any:
        """`value`, but an empty array is put over some zeros, which an index that is clamped to 0 then reads."""
        if self.demands is None or not self.demands.clamped or 0 not in value.shape:
            return value
        zeros = device.memory(device.zeros((max(value.shape) + device.row_multiple,), value.dtype))
        return value._replace(address=zeros.address, strides=(0,) * len(value.shape), owner=zeros.owner)

    def packed(self, value: Any, count: int) -> bytes:
        """Eight bytes for each of its slots: a number; or an array's address, lengths and strides."""
        if isinstance(self.kind, DType):
            try:
                return struct.pack(_FORMATS[self.kind.name], value)
            except (struct.error, OverflowError):
                raise AbreastError(f"{self.name} is a {self.kind}, which cannot hold {value!r}.") from None
        if self.demands is not None:
            self._check(self.demands, value, count)
        return struct.pack(f"=Q{2 * len(value.shape)}q", value.address, *value.shape, *value.strides)

    def _check(self, demands: Demands, memory: Memory, count: int) -> None:
        if demands.written and not memory.writable:
            raise AbreastError(f"{self.name} is read-only, but the kernel writes to it. Pass a writable array.")
        for axis, length in enumerate(memory.shape):
            least = max(demands.least_shape[axis], count if axis in demands.indexed_by_world else 0)
            if not least <= length < 2**31:
                raise AbreastError(
                    f"{self.name} has shape {memory.shape}, "
                    f"but the kernel needs from {least} to 2³¹ − 1 elements on axis {axis}."
                )
