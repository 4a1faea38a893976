"""The graph that tracing records: nodes in nested regions, with common subexpressions shared.

The graph knows nothing of Python's operators. `value.py` adds them in `Value`, a subclass of `Node`, and a graph is
told which class to make its nodes of.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.dtypes import DType

BLOCKS = ("if", "loop")  # the operations whose data is a nested region

N = TypeVar("N", bound="Node")


class Node:
    """One operation of the graph, and the value that it produces.

    `data` is whatever the operation needs besides its `args`, such as a constant's number or a block's region.
    `number` identifies the node, and rises in the order of tracing.
    """

    __slots__ = ("args", "data", "dtype", "number", "op", "region", "uniform")

    args: tuple[Self, ...]
    region: Region[Self]

    def __init__(
        self, op: str, dtype: DType, args: tuple[Self, ...], data: Any, uniform: bool, region: Region[Self], number: int
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.args = args
        self.data = data
        self.uniform = uniform
        self.region = region
        self.number = number

    def astype(self, dtype: dtypes.DTypeLike) -> Self:
        """Convert as NumPy does. A float outside an integer's range gives an unspecified integer.

        Bytes are computed with as int32, so converting to uint8 or int8 gives an int32 within that type's range.
        """
        target = dtypes.as_dtype(dtype)
        if target is self.dtype:
            return self
        graph = self.region.graph
        if target is dtypes.bool_:
            return graph.pure("compare", target, (self, graph.constant(0, self.dtype)), "ne")
        if target in dtypes.BYTES:
            return graph.pure("wrap", dtypes.int32, (self.astype(dtypes.int32),), target)
        return graph.pure("convert", target, (self,))


@dataclass(eq=False)
class Storage:
    """A variable or an array that a kernel reads or writes."""

    kind: Literal["variable", "scratch", "constant", "array", "buffer"]
    dtype: DType
    uniform: bool = False
    length: int = 1
    contents: Any = ()  # a constant table's numbers: a tuple, or a NumPy array if it has rows
    slot: int = -1  # where an array's address is among the launch's arguments
    axes: int = 0  # how many axes an array has, whose lengths and strides follow its address
    columns: int = 0  # the number of values in a row, or 0 if the elements are single numbers
    buffer: Storage | None = None  # the memory in which scratch space grows


# In a uniform access the group shares one element. In a consecutive access lane k has the element k after the
# offset. In a scattered access each lane has an offset of its own.
AccessPattern = Literal["uniform", "consecutive", "scattered"]


class MemoryAccess(NamedTuple):
    """The data of a load, store or atomic node, whose arguments start with an element offset and a lane mask."""

    storage: Storage
    pattern: AccessPattern
    operation: str = ""  # which atomic operation it is


class RowAccess(NamedTuple):
    """The data of a `load_row` or `store_row` node, whose arguments start with a row's index and a lane mask.

    A store's other arguments are the values of its `columns`. A load's values are the `field` nodes that use it.
    """

    storage: Storage
    columns: tuple[int, ...]
    adds: bool = False  # whether a store adds to the row


class IntegerInterval(NamedTuple):
    """The integers from `low` to `high`, with both ends included."""

    low: int
    high: int


@dataclass(eq=False)
class Region(Generic[N]):
    """A list of nodes: the kernel's body, or the body of an `if` or a loop."""

    graph: Graph[N]
    kind: Literal["root", "if", "loop"]
    parent: Region[N] | None
    depth: int
    mask: N | np.bool_  # The lanes that are switched on here. It is True in the root, where `Graph.live` applies.
    body: list[N] = field(default_factory=list)
    open: bool = True  # whether the region is still being traced, so that its values may be used
    known: dict[Storage, Any] = field(default_factory=dict)  # what each variable holds, where tracing can tell
    assigned: set[Storage] = field(default_factory=set)

    def walk(self) -> Iterator[N]:
        """Yield the nodes of this region and of all regions within it, each block before its contents."""
        for node in self.body:
            yield node
            if node.op in BLOCKS:
                yield from node.data.walk()


def storage_of(node: Node) -> Storage | None:
    """Return the variable or array that a node reads or writes, if there is one."""
    if node.op in ("read", "assign", "reserve"):
        return node.data
    return node.data.storage if node.op in ("load", "store", "atomic", "load_row", "store_row") else None


class Graph(Generic[N]):
    """The operations of one kernel, and all that tracing has learnt about them.

    Args:
        node_type: the class of the nodes.
        real: the kernel's float type.
        lanes: the number of lanes in a group.
        debug: whether run-time checks are recorded.
        whole_groups: whether every launch fills its last group, so that no lane needs masking.
    """

    numbers: dict[int, Any] | None = None  # each node's value, by its number, if the kernel is being interpreted

    def __init__(self, node_type: type[N], real: DType, lanes: int, debug: bool, whole_groups: bool = False) -> None:
        self.real = real
        self.lanes = lanes
        self.debug = debug
        self.whole_groups = whole_groups
        self.root: Region[N] = Region(self, "root", None, 0, np.True_)
        self.region = self.root  # where new nodes go
        self.slots = 0  # The launch's arguments take one slot of eight bytes each.
        self.checks: list[str] = []  # the message of each run-time check
        self.failures: Any = None  # the `Array` in which each check records the first lane that failed it
        self.differentiating = 0  # how many derivatives are being traced
        self.beyond_launch = False  # whether lanes beyond the launch may be switched on here

        # These tables are indexed by a node's number.
        self.custom_partials: dict[int, list[tuple[N, N | float]]] = {}  # derivatives that replace the chain rule
        self.intervals: dict[int, IntegerInterval] = {}  # the known bounds of an integer
        self.strict_bounds: dict[int, N] = {}  # the length that an index is known to stay below

        self._node_type: Callable[..., N] = node_type
        self._node_count = 0
        self._expressions: dict[tuple[Any, ...], N] = {}

        count = self.argument(dtypes.int32)
        self.first = self.pure("first", dtypes.int32, (), uniform=True)  # the index of the group's first lane
        self.lane = self.pure("lane", dtypes.int32, (), uniform=False)
        self.index = self.pure("add", dtypes.int32, (self.first, self.lane))
        self.live: N | np.bool_ = (  # the lanes that are inside the launch
            np.True_ if whole_groups else self.pure("compare", dtypes.bool_, (self.index, count), "lt")
        )

    @property
    def active(self) -> N | np.bool_:
        """The lanes that are switched on and inside the launch."""
        return self.region.mask if isinstance(self.region.mask, Node) else self.live

    def argument(self, dtype: DType) -> N:
        """Return a uniform number that the launch passes in the next slot."""
        return self.pure("argument", dtype, (), self.new_slot(), uniform=True)

    def new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def constant(self, number: dtypes.Number, dtype: DType) -> N:
        """Return the one node that stands for this number in this type."""
        if number and (known := self._expressions.get((dtype, number))) is not None:
            return known
        number = dtype.cast(number)
        key = (dtype, number or repr(number))  # The text tells -0.0 from 0.0.
        node = self._expressions.get(key)
        if node is None:
            node = self._expressions[key] = self._new_node("constant", dtype, (), number, True, self.root)
        return node

    def dtype_of(self, value: N | dtypes.Number) -> DType:
        """Return a node's type, or the type that a Python number has in this kernel."""
        return value.dtype if isinstance(value, Node) else dtypes.default_dtype(value, self.real)

    def as_value(self, value: N | dtypes.Number, dtype: DType | None = None) -> N:
        """Return a node for `value`, converted to `dtype` if that is given."""
        if isinstance(value, Node):
            return value if dtype is None else value.astype(dtype)
        default = self.dtype_of(value)  # This also refuses what is not a number.
        return self.constant(value, dtype or default)

    def pure(self, op: str, dtype: DType, args: tuple[N, ...], data: Any = None, uniform: bool | None = None) -> N:
        """Return the node of an expression with no side effect, reusing an equal one that is still in scope."""
        key = (op, dtype, data, *[arg.number for arg in args])
        node = self._expressions.get(key)
        if node is not None and node.region.open:
            return node
        depth, all_uniform = self._check_operands(args)
        region = self.region
        # Loop-invariant work is hoisted out of its loop. Work under an `if` may be rare, so it stays.
        while region.kind == "loop" and region.depth > depth and region.parent is not None:
            region = region.parent
        node = self._new_node(op, dtype, args, data, all_uniform if uniform is None else uniform, region)
        self._expressions[key] = node
        region.body.append(node)
        return node

    def ordered(self, op: str, dtype: DType, args: tuple[N, ...], data: Any = None, uniform: bool = False) -> N:
        """Append a node that reads or writes something, and so is neither shared nor hoisted."""
        self._check_operands(args)
        node = self._new_node(op, dtype, args, data, uniform, self.region)
        self.region.body.append(node)
        return node

    def with_partials(self, value: N | float, partials: list[tuple[N, N | float]], function: str | None = None) -> N:
        """Return a copy of `value` whose derivatives are given, as pairs of an argument and the partial by it.

        `function` names the elementary function of those arguments that `value` is, if it is one.
        """
        node = self.as_value(value)
        copy = self.ordered("copy", node.dtype, (node,), function, uniform=node.uniform)
        self.custom_partials[copy.number] = partials
        return copy

    def skips(self, condition: N | np.bool_) -> bool:
        """Return whether code under this condition is known not to run. Only an interpreter says so."""
        return False

    def enter(self, kind: Literal["if", "loop"], mask: N | np.bool_, taken: N | None = None) -> Region[N]:
        """Open a nested region, in which the lanes of `mask` are switched on. An `if` runs only if it is `taken`."""
        outer = self.region
        # On a loop's second pass, a variable may hold anything.
        known = {} if kind == "loop" else dict(outer.known)
        self.region = Region(self, kind, outer, outer.depth + 1, mask, known=known)
        return self.region

    def leave(self, region: Region[N], *args: N) -> None:
        """Close `region`, and append it to its parent as one node. An `if` takes its uniform condition as `args`."""
        self.expect(region)
        assert region.parent is not None
        region.open = False
        self.region = region.parent
        self.region.assigned |= region.assigned
        for variable in region.assigned:
            self.region.known.pop(variable, None)
        self.ordered(region.kind, dtypes.bool_, args, region)

    def expect(self, region: Region[N]) -> None:
        """Raise an error unless every region within `region` has been closed."""
        if self.region is not region:
            raise AbreastError(
                "A traced loop was left with break or return, which would only cut the tracing short. "
                "Put the condition in K.while_any(lambda: ...) instead."
            )

    def close(self) -> None:
        """End the tracing. Any later use of this graph's values is an error."""
        self.root.open = False
        self._expressions.clear()

    def _check_operands(self, args: tuple[N, ...]) -> tuple[int, bool]:
        """Refuse operands that are out of scope. Return their greatest depth, and whether all are uniform."""
        depth = 0
        uniform = True
        for arg in args:
            region = arg.region
            if not (region.open and self.root.open) or region.graph is not self:
                if not (self.root.open and region.graph is self):
                    raise AbreastError(
                        "A traced value or a K.Table is used outside the kernel that made it. A task's terms are "
                        "traced several times, so make it anew in each call, and keep it in no cache or global. "
                        "To keep a value between steps, use the task's memory."
                    )
                raise AbreastError(
                    "A traced value is used outside the K.when block, loop or kernel that made it. "
                    "Make a K.Var before the block, and assign its .value inside."
                )
            if region.depth > depth:
                depth = region.depth
            uniform = uniform and arg.uniform
        return depth, uniform

    def _new_node(self, op: str, dtype: DType, args: tuple[N, ...], data: Any, uniform: bool, region: Region[N]) -> N:
        self._node_count += 1
        return self._node_type(op, dtype, args, data, uniform, region, self._node_count)
