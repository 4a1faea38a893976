"""The graph that tracing records: nodes in nested regions, with equal expressions shared."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.dtypes import DType
from abreast.kernel.lang.value import Scalar, Value, check_number

_current: ContextVar[Graph | None] = ContextVar("graph", default=None)


@dataclass(eq=False)
class Storage:
    """Somewhere that a kernel reads or writes."""

    kind: str  # variable, scratch, constant or array
    dtype: DType
    uniform: bool = False
    length: int = 1
    contents: tuple[Any, ...] = ()  # of a constant
    slot: int = -1  # of an array: where its address is among the launch's arguments


@dataclass(eq=False)
class Region:
    """Straight-line code: the kernel's body, or that of an `if` or a loop."""

    graph: Graph
    kind: str  # root, if or loop
    parent: Region | None
    depth: int
    mask: Scalar  # The lanes that are switched on here. True in the root, where only `Graph.live` applies.
    body: list[Value] = field(default_factory=list)
    open: bool = True
    known: dict[Storage, Scalar] = field(default_factory=dict)  # what variables hold, where tracing can tell
    assigned: set[Storage] = field(default_factory=set)


class Graph:
    """One kernel, as it is traced."""

    def __init__(self, real: DType, lanes: int, debug: bool, whole_groups: bool = False) -> None:
        self.real, self.lanes, self.debug = real, lanes, debug
        self.root = self.region = Region(self, "root", None, 0, np.True_)
        self.slots = 0  # The launch's arguments take eight bytes each.
        self.checks: list[str] = []  # what each run-time check reports when it fails
        self.failures: Any = None  # the array in which it does so
        self.differentiating = 0  # how many derivatives are being traced
        self.slopes: dict[int, list[tuple[Value, Scalar]]] = {}  # by node, where they replace the chain rule
        self.intervals: dict[int, Any] = {}  # by node, the bounds that are known of an integer
        self.loop_stops: dict[int, Value] = {}  # by node, what a loop's counter stays below
        self.beyond_launch = False  # whether lanes beyond the launch may be switched on here
        self._count = 0
        self._shared: dict[tuple[Any, ...], Value] = {}
        self.launched = self.argument(dtypes.int32)
        self.first = self.pure("first", dtypes.int32, (), uniform=True)
        self.lane = self.pure("lane", dtypes.int32, (), uniform=False)
        self.index = self.first + self.lane
        self.whole_groups = whole_groups
        self.live = np.True_ if whole_groups else self.index < self.launched

    def argument(self, dtype: DType) -> Value:
        return self.pure("argument", dtype, (), self.new_slot(), uniform=True)

    def new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def constant(self, number: Any, dtype: DType) -> Value:
        number = dtype.cast(number)
        key = (dtype.name, number or repr(number))  # The text tells -0.0 from 0.0.
        node = self._shared.get(key)
        if node is None:
            node = self._shared[key] = self._node("constant", dtype, (), number, True, self.root)
        return node

    def dtype_of(self, value: Scalar) -> DType:
        if isinstance(value, Value):
            return value.dtype
        kind = check_number(value)
        return {"f": self.real, "i": dtypes.int32, "b": dtypes.bool_}[kind]

    def as_value(self, value: Scalar, dtype: DType | None = None) -> Value:
        """A node for `value`, converted to `dtype` if that is given."""
        if isinstance(value, Value):
            return value if dtype is None else value.astype(dtype)
        own = self.dtype_of(value)
        return self.constant(value, dtype or own)

    def pure(
        self, op: str, dtype: DType, args: tuple[Value, ...], data: Any = None, uniform: bool | None = None
    ) -> Value:
        """The node for an expression with no side effect: an earlier one, if that is still in scope."""
        key = (op, dtype.name, data, *[arg.number for arg in args])
        node = self._shared.get(key)
        if node is not None and node.region.open:
            return node
        depth, all_uniform = self._inspect(args)
        region = self.region
        # Work that does not change in a loop is done before it. Work under an `if` may be rare, so it stays.
        while region.kind == "loop" and region.depth > depth and region.parent is not None:
            region = region.parent
        node = self._shared[key] = self._node(
            op, dtype, args, data, all_uniform if uniform is None else uniform, region
        )
        region.body.append(node)
        return node

    def ordered(self, op: str, dtype: DType, args: tuple[Value, ...], data: Any = None, uniform: bool = False) -> Value:
        """A node that reads or writes something, and so keeps its place."""
        self._inspect(args)
        node = self._node(op, dtype, args, data, uniform, self.region)
        self.region.body.append(node)
        return node

    def with_slopes(self, value: Scalar, slopes: list[tuple[Value, Scalar]]) -> Value:
        """A copy of `value`, whose derivatives by some other values are given."""
        node = self.as_value(value)
        copy = self.ordered("copy", node.dtype, (node,), uniform=node.uniform)
        self.slopes[copy.number] = slopes
        return copy

    def enter(self, kind: str, mask: Scalar) -> Region:
        outer = self.region
        # A loop's second pass may find anything in a variable.
        known = {} if kind == "loop" else dict(outer.known)
        self.region = Region(self, kind, outer, outer.depth + 1, mask, known=known)
        return self.region

    def leave(self, region: Region, *args: Value) -> None:
        self.expect(region)
        assert region.parent is not None
        region.open = False
        self.region = region.parent
        self.region.assigned |= region.assigned
        for variable in region.assigned:
            self.region.known.pop(variable, None)
        self.ordered(region.kind, dtypes.bool_, args, region)

    def expect(self, region: Region) -> None:
        if self.region is not region:
            raise AbreastError(
                "A traced loop was left with break or return, which would only cut the tracing short. "
                "Put the condition in K.while_any(lambda: ...) instead."
            )

    @property
    def active(self) -> Scalar:
        """The lanes that are switched on and inside the launch."""
        return self.region.mask if isinstance(self.region.mask, Value) else self.live

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
            self.expect(self.root)
        finally:
            self.root.open = False
            self._shared.clear()
            _current.reset(token)

    def _inspect(self, args: tuple[Value, ...]) -> tuple[int, bool]:
        depth, uniform = 0, True
        for arg in args:
            region = arg.region
            if not (region.open and self.root.open) or region.graph is not self:
                raise AbreastError(
                    "A traced value is used outside the K.when block, loop or kernel that made it. "
                    "Make a K.Var before the block, and assign its .value inside."
                )
            if region.depth > depth:
                depth = region.depth
            uniform = uniform and arg.uniform
        return depth, uniform

    def _node(self, op: str, dtype: DType, args: tuple[Value, ...], data: Any, uniform: bool, region: Region) -> Value:
        self._count += 1
        return Value(op, dtype, args, data, uniform, region, self._count)


def current() -> Graph:
    graph = _current.get()
    if graph is None:
        raise AbreastError("This works only while a kernel is traced. Call it from a function under @K.kernel.")
    return graph
