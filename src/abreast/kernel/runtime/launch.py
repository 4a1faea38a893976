"""Tracing and compiling a function for the arguments of a launch, and checking those before every launch."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from abreast.errors import AbreastError, whole_number
from abreast.kernel.compiler.compiling import announced, collector_paused
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.dtypes import DType
from abreast.kernel.lang.graph import Graph
from abreast.kernel.lang.memory import Array, ArrayLayout
from abreast.kernel.lang.mistakes import explanation, users_line
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.kernel.lang.tracing import recording
from abreast.kernel.lang.value import Value
from abreast.kernel.runtime.arguments import ArgumentKind, KernelParameter, describe
from abreast.kernel.runtime.device import CompiledProgram, Device
from abreast.kernel.runtime.interpreter import InterpretedGraph

_COUNT = KernelParameter("count", dtypes.int32, None)
_FAILURES = KernelParameter("failures", ArrayLayout(dtypes.int32, (None,), 0), None)  # where debug mode's checks report
_NO_FAILURE = 2**31 - 1


class _CompiledVariant(NamedTuple):
    """A kernel as it is compiled for one kind of device and arguments."""

    program: CompiledProgram
    real: DType
    parameters: list[KernelParameter]
    checks: list[str] | None  # the message of each run-time check, in debug mode


class KernelVariants:
    """A Python function, and the programs that it has been compiled to for each kind of device and arguments.

    This is a `Kernel` that takes only `Device` objects and no names. Devices can therefore use it themselves.
    """

    def __init__(self, function: Callable[..., None], real: DType, debug: bool, groups: bool) -> None:
        self._function = function
        self._real = real
        self._debug = debug
        self._groups = groups
        self._name = getattr(function, "__name__", "kernel")
        self._variants: dict[Hashable, _CompiledVariant] = {}

    def bind(self, count: int, args: tuple[Any, ...], device: Device) -> "Launch":
        """Return the launch on these arguments, and compile the function first if their kinds are new."""
        lanes = device.lanes(self._real) if self._groups else 1
        count = whole_number("A launch's count", count, 0, 2**30 // lanes) * lanes
        described = [describe(leaf, count, self._real, device) for leaf in leaves(args)]
        kinds = tuple(kind for _, kind in described)
        nesting = repr(rebuild(args, [0] * len(kinds)))
        key = (device.compiles_like, kinds, nesting)
        if key not in self._variants:
            with announced(), collector_paused():
                graph = self._new_graph(device.lanes(self._real))
                parameters = self._trace(graph, args, kinds)
                program = device.compile(graph)
            checks = graph.checks if graph.debug else None
            self._variants[key] = _CompiledVariant(program, self._real, parameters, checks)
        return Launch(self._variants[key], device, count, [value for value, _ in described])

    def trace(self, count: int, args: tuple[Any, ...], device: Device, lanes: int | None) -> Graph[Value]:
        """Return the function's graph for these arguments, with the device's number of lanes unless one is given."""
        kinds = [describe(leaf, count, self._real, device)[1] for leaf in leaves(args)]
        graph = self._new_graph(lanes or device.lanes(self._real))
        self._trace(graph, args, kinds)
        return graph

    def interpret(self, count: int, args: tuple[Any, ...], device: Device) -> None:
        """Run the function in Python for each lane in turn. The arrays must be in the host's memory."""
        count = whole_number("A launch's count", count, 0, 2**30)
        described = [describe(leaf, count, self._real, device) for leaf in leaves(args)]
        values = [value for value, _ in described]
        for index in range(count):
            graph = InterpretedGraph(self._real, self._groups, [count, *values], index)
            parameters = self._trace(graph, args, [kind for _, kind in described])
            for parameter, value in zip(parameters, values, strict=True):
                parameter.packed(value, count)  # It makes the checks of a launch.

    def _new_graph(self, lanes: int) -> Graph[Value]:
        return Graph(Value, self._real, lanes, self._debug, self._groups)

    def _trace(
        self, graph: Graph[Value], args: tuple[Any, ...], kinds: Sequence[ArgumentKind]
    ) -> list[KernelParameter]:
        try:
            named = inspect.signature(self._function).bind(*args).arguments
        except TypeError as error:
            raise AbreastError(f"{self._name}: {error}. Pass the count first, then the kernel's arguments.") from None

        def symbolic(kind: ArgumentKind) -> Array | Value:
            return Array(kind) if isinstance(kind, ArrayLayout) else graph.argument(kind)

        with recording(graph):
            symbols = [symbolic(kind) for kind in kinds]
            graph.failures = symbolic(_FAILURES.kind) if graph.debug else None
            try:
                result = self._function(*rebuild(args, symbols))
            except (IndexError, KeyError, TypeError) as error:
                if isinstance(error, AbreastError) or not (meaning := explanation(error)):
                    raise
                raise AbreastError(f"{self._name}: {meaning}{users_line(error)}") from error
            if result is not None:
                raise AbreastError(f"{self._name} returns a value. A kernel stores its results in an array argument.")
        names = [f"{self._name}: {name}" for name, arg in named.items() for _ in leaves(arg)]
        requirements = [symbol.requirements if isinstance(symbol, Array) else None for symbol in symbols]
        return [KernelParameter(*fields) for fields in zip(names, kinds, requirements, strict=True)]


class Launch:
    """A kernel bound to its arguments. Call it to run.

    Arguments of that call stand in for the kernel's last ones. Each must be of the same kind as the one it replaces.
    """

    def __init__(self, compiled: _CompiledVariant, device: Device, count: int, values: list[Any]) -> None:
        self._compiled = compiled
        self._device = device
        self._count = count
        pairs = zip(compiled.parameters, values, strict=True)
        self._values = [parameter.readable(value, device) for parameter, value in pairs]  # These keep the arrays alive.
        pairs = zip([_COUNT, *compiled.parameters], [count, *self._values], strict=True)
        self._packed = [parameter.packed(value, count) for parameter, value in pairs]
        self._failures = None
        self._packed_failures = b""
        if compiled.checks is not None:
            self._failures = device.zeros((len(compiled.checks) + 1,), dtypes.int32)
            self._packed_failures = _FAILURES.packed(device.memory(self._failures), count)
        # An ordinary call passes the same bytes every time.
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
        packed = self._packed[: 1 + kept]  # The count comes first.
        values = self._values[:kept]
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
        if checks:
            self._raise_failed_check(checks)

    def _raise_failed_check(self, messages: list[str]) -> None:
        for message, lowest in zip(messages, self._device.to_numpy(self._failures), strict=False):
            if lowest != _NO_FAILURE:
                raise AbreastError(f"{message} (first at K.index() = {lowest}).")
