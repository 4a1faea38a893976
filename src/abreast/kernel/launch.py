"""Kernels: traced for each kind of arguments, compiled once, and checked before every launch."""

import functools
import inspect
import os
import struct
from collections.abc import Callable, Hashable
from typing import Any, overload

import numpy as np

from abreast.errors import AbreastError, whole_number
from abreast.kernel import dtypes
from abreast.kernel.device import Batch, Device, Memory, Program, get_device
from abreast.kernel.dtypes import DType
from abreast.kernel.graph import Graph
from abreast.kernel.memory import Array, Demands, Layout
from abreast.kernel.structure import leaves, rebuild
from abreast.kernel.value import check_number

_SLOT_FORMATS = {"float32": "f4x", "float64": "d", "int32": "i4x", "uint32": "I4x", "bool": "?7x", "int64": "q"}
_NUMBERS = (int, float, np.number, np.bool_)
_NO_FAILURE = 2**31 - 1


class Kernel:
    """A Python function that is run once on symbolic values, and then as native code on every lane.

    Args:
        dtype: the type of its floats.
        debug: check every index at run time. The default is the `ABREAST_DEBUG` environment variable.
        groups: a launch counts whole groups instead of lanes, for work that a group's lanes share.
    """

    def __init__(
        self, function: Callable[..., None], dtype: Any = "float32", debug: bool | None = None, groups: bool = False
    ) -> None:
        self._function, self._real, self._groups = function, dtypes.as_real(dtype), groups
        self._debug = os.environ.get("ABREAST_DEBUG", "0") not in ("", "0") if debug is None else debug
        self._name = getattr(function, "__name__", "kernel")
        self._compiled: dict[Hashable, tuple[_Traced, Program]] = {}

    def launch(self, count: int, *args: Any, device: str | Device = "cpu") -> None:
        """Run the kernel with `K.index()` from 0 to `count` − 1. Arguments may be nested in lists and dicts."""
        self.bind(count, *args, device=device)()

    def bind(self, count: int, *args: Any, device: str | Device = "cpu") -> "Launch":
        """Compile and check now, and return a cheap call that launches on these arguments."""
        device = get_device(device)
        lanes = device.lanes(self._real) if self._groups else 1
        count = whole_number("A launch's count", count, 0, 2**30 // lanes) * lanes
        values, kinds = self._describe(count, args, device)
        key = (device.compiles_like, kinds, repr(rebuild(args, [0] * len(kinds))))
        if key not in self._compiled:
            traced = self._trace(args, kinds, device)
            self._compiled[key] = traced, device.compile(traced.graph)
            traced.graph = None  # Its nodes are many, and no longer needed.
        traced, program = self._compiled[key]
        for name, demands, value in zip(traced.names, traced.demands, values, strict=True):
            if demands is not None:
                _check_array(f"{self._name}: {name}", demands, value, count)
        return Launch(traced, program, device, count, values)

    def trace(self, count: int, *args: Any, device: str | Device = "cpu") -> None:
        """Run the Python function on symbolic arguments, and compile nothing."""
        device = get_device(device)
        self._trace(args, self._describe(count, args, device)[1], device)

    def source(self, count: int, *args: Any, device: str | Device = "cpu", form: str = "llvm") -> str:
        """The code that `launch` would run, as "llvm" IR or "asm"."""
        device = get_device(device)
        return device.source(self._trace(args, self._describe(count, args, device)[1], device).graph, form)

    def _describe(self, count: int, args: Any, device: Device) -> tuple[list[Any], tuple[Layout | DType, ...]]:
        """Each argument as a number or a `Memory`, and what of it the code depends on."""
        values: list[Any] = []
        kinds: list[Layout | DType] = []
        for arg in leaves(args):
            if isinstance(arg, _NUMBERS):
                by_kind = {"f": self._real, "i": dtypes.int32, "b": dtypes.bool_}
                values.append(arg)
                kinds.append(dtypes.uint32 if isinstance(arg, np.uint32) else by_kind[check_number(arg)])
            elif isinstance(arg, Batch):
                if arg.device.name != device.name:
                    raise AbreastError(f"A K.Batch on {arg.device.name} cannot be passed to a kernel on {device.name}.")
                values.append(arg.memory)
                kinds.append(Layout(arg.dtype, (None, *arg.shape), 0, padded=arg.worlds == count))
            else:
                memory = device.memory(arg)
                adjacent = [axis for axis, stride in enumerate(memory.strides) if stride == 1]
                values.append(memory)
                kinds.append(Layout(memory.dtype, (None,) * len(memory.shape), adjacent[-1] if adjacent else None))
        return values, tuple(kinds)

    def _trace(self, args: tuple[Any, ...], kinds: tuple[Layout | DType, ...], device: Device) -> "_Traced":
        try:
            named = inspect.signature(self._function).bind(*args).arguments
        except TypeError as error:
            raise AbreastError(f"{self._name}: {error}. Pass the count first, then the kernel's arguments.") from None
        graph = Graph(self._real, device.lanes(self._real), self._debug, self._groups)
        with graph.recording():
            symbols = [Array(kind) if isinstance(kind, Layout) else graph.argument(kind) for kind in kinds]
            if graph.debug:
                graph.failures = Array(Layout(dtypes.int32, (None,), 0))
            if self._function(*rebuild(args, symbols)) is not None:
                raise AbreastError(f"{self._name} returns a value. A kernel stores its results in an array argument.")
        names = [name for name, arg in named.items() for _ in leaves(arg)]
        return _Traced(graph, names, symbols)


class _Traced:
    """What launches need to know of a graph."""

    def __init__(self, graph: Graph, names: list[str], symbols: list[Any]) -> None:
        self.graph: Any = graph
        self.names, self.checks, self.debug = names, graph.checks, graph.debug
        self.demands = [symbol.demands if isinstance(symbol, Array) else None for symbol in symbols]
        self.packer = struct.Struct(
            "=" + "".join("Q" if slot is None else _SLOT_FORMATS[slot.name] for slot in graph.slots)
        )


def _check_array(name: str, demands: Demands, memory: Memory, count: int) -> None:
    if demands.written and not memory.writable:
        raise AbreastError(f"{name} is read-only, but the kernel writes to it. Pass a writable array.")
    for axis, length in enumerate(memory.shape):
        least = max(demands.least_shape[axis], count if axis in demands.indexed_by_world else 0)
        if not least <= length < 2**31:
            raise AbreastError(
                f"{name} has shape {memory.shape}, "
                f"but the kernel needs from {least} to 2³¹ − 1 elements on axis {axis}."
            )


class Launch:
    """A kernel bound to its arguments. Call it to run; pass numbers to replace its number arguments, in order."""

    def __init__(self, traced: _Traced, program: Program, device: Device, count: int, values: list[Any]) -> None:
        self._traced, self._program, self._device, self._count = traced, program, device, count
        self._failures = device.zeros((len(traced.checks) + 1,), dtypes.int32) if traced.debug else None
        self._owners = [*values, *([] if self._failures is None else [device.memory(self._failures)])]
        self._slots: list[Any] = [count]
        self._number_slots = []
        for value in self._owners:
            if isinstance(value, Memory):
                self._slots += [value.address, *value.shape, *value.strides]
            else:
                self._number_slots.append(len(self._slots))
                self._slots.append(value)
        self._packed = self._pack(self._slots)

    def __call__(self, *numbers: Any) -> None:
        packed = self._packed
        if numbers:
            if len(numbers) != len(self._number_slots):
                raise AbreastError(f"This kernel has {len(self._number_slots)} number arguments, not {len(numbers)}.")
            slots = self._slots.copy()
            for slot, number in zip(self._number_slots, numbers, strict=True):
                slots[slot] = number
            packed = self._pack(slots)
        if self._failures is not None:
            self._failures[...] = _NO_FAILURE
        if self._count:
            self._program.run(self._count, packed, self._device, self._owners)
        if self._failures is not None:
            for message, lowest in zip(self._traced.checks, self._device.to_numpy(self._failures), strict=False):
                if lowest != _NO_FAILURE:
                    raise AbreastError(f"{message} (first at K.index() = {lowest}).")

    def _pack(self, slots: list[Any]) -> bytes:
        try:
            return self._traced.packer.pack(*slots)
        except (struct.error, OverflowError) as error:
            numbers = [slots[slot] for slot in self._number_slots]
            raise AbreastError(f"The number arguments {numbers} do not fit the kernel's types: {error}.") from None


@overload
def kernel(function: Callable[..., None], **options: Any) -> Kernel: ...


@overload
def kernel(**options: Any) -> Callable[[Callable[..., None]], Kernel]: ...


def kernel(function: Callable[..., None] | None = None, **options: Any) -> Any:
    """Decorate a function as a `Kernel`, with or without its options."""
    return functools.partial(Kernel, **options) if function is None else Kernel(function, **options)
