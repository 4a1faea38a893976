"""Kernels: traced for each kind of arguments, compiled once, and checked before every launch."""

import functools
import inspect
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, overload

from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.kernel.compiler.compiling import announced
from abreast.kernel.compiler.emit_cuda import TARGET, WARP, CudaEmitter
from abreast.kernel.compiler.graph import Graph
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.dtypes import DType
from abreast.kernel.lang.memory import Array, Layout
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.kernel.runtime.arguments import Kind, Parameter, describe
from abreast.kernel.runtime.device import Device, Program, get_device

_COUNT = Parameter("count", dtypes.int32, None)
_FAILURES = Parameter("failures", Layout(dtypes.int32, (None,), 0), None)  # debug mode's own array
_NO_FAILURE = 2**31 - 1


class _Compiled(NamedTuple):
    program: Program
    real: DType
    parameters: list[Parameter]
    checks: list[str] | None  # in debug mode


class Kernel:
    """A Python function that is run once on symbolic values, and then as native code on every lane.

    Args:
        dtype: the type of its floats.
        debug: make an index that is out of range an error. The default is the `ABREAST_DEBUG` environment variable.
        groups: a launch counts whole groups instead of lanes, for work that a group's lanes share.
    """

    def __init__(
        self, function: Callable[..., None], dtype: Any = "float32", debug: bool | None = None, groups: bool = False
    ) -> None:
        self._function, self._real, self._groups = function, dtypes.as_real(dtype), groups
        self._debug = os.environ.get("ABREAST_DEBUG", "0") not in ("", "0") if debug is None else debug
        self._name = getattr(function, "__name__", "kernel")
        self._compiled: dict[Hashable, _Compiled] = {}

    def launch(self, count: int, *args: Any, device: str | Device = "cpu") -> None:
        """Run the kernel with `K.index()` from 0 to `count` − 1. Arguments may be nested in lists and dicts."""
        self.bind(count, *args, device=device)()

    def bind(self, count: int, *args: Any, device: str | Device = "cpu") -> "Launch":
        """Compile and check now, and return a cheap call that launches on these arguments."""
        device = get_device(device)
        lanes = device.lanes(self._real) if self._groups else 1
        count = whole_number("A launch's count", count, 0, 2**30 // lanes) * lanes
        described = [describe(leaf, count, self._real, device) for leaf in leaves(args)]
        kinds = tuple(kind for _, kind in described)
        key = (device.compiles_like, kinds, repr(rebuild(args, [0] * len(kinds))))
        if key not in self._compiled:
            with announced():
                graph, parameters = self._trace(args, kinds, device.lanes(self._real))
                program = device.compile(graph)
            self._compiled[key] = _Compiled(program, self._real, parameters, graph.checks if graph.debug else None)
        return Launch(self._compiled[key], device, count, [value for value, _ in described])

    def trace(self, count: int, *args: Any, device: str | Device = "cpu", lanes: int | None = None) -> Graph:
        """Run the Python function on symbolic arguments, and compile nothing."""
        device = get_device(device)
        kinds = [describe(leaf, count, self._real, device)[1] for leaf in leaves(args)]
        return self._trace(args, kinds, lanes or device.lanes(self._real))[0]

    def source(self, count: int, *args: Any, device: str | Device = "cpu", form: str = "llvm") -> str:
        """The device's code, as "llvm" IR or "asm"; or as "ptx", the code for a GPU, whether or not there is one."""
        if form not in ("llvm", "asm", "ptx"):
            raise unknown_name("form of code", form, ["llvm", "asm", "ptx"])
        graph = self.trace(count, *args, device=device, lanes=WARP if form == "ptx" else None)
        emitter, target = (CudaEmitter(graph), TARGET) if form == "ptx" else get_device(device).emitter(graph)
        return emitter.module() if form == "llvm" else target.assembly(emitter.module())

    def _trace(self, args: tuple[Any, ...], kinds: Sequence[Kind], lanes: int) -> tuple[Graph, list[Parameter]]:
        try:
            named = inspect.signature(self._function).bind(*args).arguments
        except TypeError as error:
            raise AbreastError(f"{self._name}: {error}. Pass the count first, then the kernel's arguments.") from None
        graph = Graph(self._real, lanes, self._debug, self._groups)

        def symbol(kind: Kind) -> Any:
            return Array(kind) if isinstance(kind, Layout) else graph.argument(kind)

        with graph.recording():
            symbols = [symbol(kind) for kind in kinds]
            graph.failures = symbol(_FAILURES.kind) if graph.debug else None
            if self._function(*rebuild(args, symbols)) is not None:
                raise AbreastError(f"{self._name} returns a value. A kernel stores its results in an array argument.")
        names = [f"{self._name}: {name}" for name, arg in named.items() for _ in leaves(arg)]
        demands = [getattr(own, "demands", None) for own in symbols]
        return graph, [Parameter(*parts) for parts in zip(names, kinds, demands, strict=True)]


class Launch:
    """A kernel bound to its arguments. Call it to run.

    Arguments of that call stand in for the kernel's last ones. Each must be of the same kind as the one it replaces.
    """

    def __init__(self, compiled: _Compiled, device: Device, count: int, values: list[Any]) -> None:
        self._compiled, self._device, self._count = compiled, device, count
        values = [own.readable(value, device) for own, value in zip(compiled.parameters, values, strict=True)]
        self._values = values  # They keep the arrays alive.
        pairs = zip([_COUNT, *compiled.parameters], [count, *values], strict=True)
        self._packed = [parameter.packed(value, count) for parameter, value in pairs]
        self._failures, self._packed_failures = None, b""
        if compiled.checks is not None:
            self._failures = device.zeros((len(compiled.checks) + 1,), dtypes.int32)
            self._packed_failures = _FAILURES.packed(device.memory(self._failures), count)
        self._slots = b"".join(self._packed) if count and compiled.checks is None else None
        compiled.program.prepare(count)

    def __call__(self, *replacements: Any) -> None:
        program, real, parameters, checks = self._compiled
        if self._slots and not replacements:
            program.run(self._count, self._slots, self._device)
            return self._device.keep_alive(self._values)
        described = [describe(leaf, self._count, real, self._device) for leaf in leaves(replacements)]
        kept = len(parameters) - len(described)
        if kept < 0:
            raise AbreastError(f"This kernel takes {len(parameters)} numbers and arrays, not {len(described)}.")
        packed, values = self._packed[: 1 + kept], self._values[:kept]
        for parameter, (value, kind) in zip(parameters[kept:], described, strict=True):
            if kind != parameter.kind and not (isinstance(kind, DType) and isinstance(parameter.kind, DType)):
                raise AbreastError(f"{parameter.name} was bound to {parameter.kind}, not {kind}. Use launch() instead.")
            values.append(parameter.readable(value, self._device))
            packed.append(parameter.packed(values[-1], self._count))
        if self._failures is not None:
            self._failures[...] = _NO_FAILURE
        if self._count:
            program.run(self._count, b"".join([*packed, self._packed_failures]), self._device)
            if self._device.asynchronous:
                self._device.keep_alive(values)
        for message, lowest in zip(checks, self._device.to_numpy(self._failures), strict=False) if checks else ():
            if lowest != _NO_FAILURE:
                raise AbreastError(f"{message} (first at K.index() = {lowest}).")


@overload
def kernel(function: Callable[..., None], **options: Any) -> Kernel: ...


@overload
def kernel(**options: Any) -> Callable[[Callable[..., None]], Kernel]: ...


def kernel(function: Callable[..., None] | None = None, **options: Any) -> Any:
    """Decorate a function as a `Kernel`, with or without its options."""
    return functools.partial(Kernel, **options) if function is None else Kernel(function, **options)
