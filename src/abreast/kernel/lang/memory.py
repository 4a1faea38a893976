"""Indexed memory inside a kernel: the launch's arrays, scratch space and constant tables."""

import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from abreast.errors import AbreastError, whole_number
from abreast.kernel.compiler.graph import Graph, Storage, current
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.checks import check
from abreast.kernel.lang.dtypes import DType
from abreast.kernel.lang.flow import Var, assignable, loop, when
from abreast.kernel.lang.index_ranges import assume, clamped, is_inside
from abreast.kernel.lang.side_effects import refuse_lost_assignment
from abreast.kernel.lang.value import Condition, Scalar, Value, where


class Access(NamedTuple):
    """The data of a load, store or atomic node, whose arguments start with an element offset and a lane mask."""

    storage: Storage
    # uniform: one element for the group. consecutive: lane k has the element k after the offset.
    # scattered: each lane has its own offset.
    pattern: str
    operation: str = ""  # of an atomic


class Layout(NamedTuple):
    """What a kernel is compiled for, of an array. The rest is run-time data."""

    dtype: DType
    shape: tuple[int | None, ...]  # None where the length is not compiled in
    unit_axis: int | None  # the axis whose elements are adjacent
    padded: bool = False  # The first axis has the launch's length, with room to fill the last group.


@dataclass
class Demands:
    """What a kernel needs of an array, as far as tracing can tell. Every launch is checked against it."""

    least_shape: list[int]
    indexed_by_world: set[int] = field(default_factory=set)
    written: bool = False
    clamped: bool = False  # A computed index is read, so even an empty array needs an element to fall back on.


class _Place(NamedTuple):
    offset: Value
    pattern: str  # as in `Access`
    inside: Scalar  # whether the offset is within the array


def _as_index(graph: Graph, index: Scalar, length: Scalar) -> Scalar:
    """`index`, checked now if it is a constant, or at run time in debug mode."""
    if isinstance(index, slice) or graph.dtype_of(index).kind not in "iu":
        raise AbreastError(f"An index in a kernel is one integer, not {index!r}. Convert floats with astype(K.int32).")
    if not isinstance(index, Value):
        if index < 0 or (isinstance(length, int) and index >= length):
            raise AbreastError(f"Index {index} is out of range. Kernels count from 0, up to the axis's length.")
        return int(index)
    index = index.astype(dtypes.int32)
    if graph.debug:
        check(is_inside(index, length), "index out of range")
    return index


def _start_of_run(graph: Graph, index: Scalar) -> Scalar | None:
    """u, if `index` is u + lane for a uniform u."""
    if index is graph.lane:
        return 0
    if isinstance(index, Value) and index.op == "add":
        for uniform, varying in (index.args, index.args[::-1]):
            if uniform.uniform and (start := _start_of_run(graph, varying)) is not None:
                return uniform + start
    return None


def _less_constant(index: Scalar, depth: int = 5) -> tuple[Scalar, int]:
    """x and c, where `index` is x + c, as far as its last few operations show."""
    if not isinstance(index, Value) or index.op == "constant":
        return 0, index.data if isinstance(index, Value) else index
    if depth and index.op == "add" and index.dtype is dtypes.int32:
        (a, first), (b, second) = (_less_constant(own, depth - 1) for own in index.args)
        return (a + b, first + second) if first or second else (index, 0)
    if depth and index.op == "multiply" and index.dtype is dtypes.int32:
        for factor, other in (index.args, index.args[::-1]):
            if factor.op == "constant" and (parts := _less_constant(other, depth - 1))[1]:
                return parts[0] * factor.data, parts[1] * factor.data
    return index, 0


def _widened(index: Scalar) -> Scalar:
    """A constant that is added last becomes part of the address, so that neighbouring elements share a register."""
    rest, constant = _less_constant(index)
    if not 0 <= constant < 2**31:  # The rest could then overflow.
        rest, constant = index, 0
    return (rest.astype(dtypes.offset) if isinstance(rest, Value) else rest) + constant


class Array:
    """An array argument. Index it with integers, constant or traced, one for each axis.

    The trailing axes of a `Batch` may be left out, to load or store nested lists.
    """

    def __init__(self, layout: Layout) -> None:
        self._graph = graph = current()
        self._layout = layout
        self.dtype = layout.dtype
        self.storage = Storage("array", layout.dtype, slot=graph.new_slot())
        lengths = [graph.argument(dtypes.int32) for _ in layout.shape]
        for length in lengths:
            assume(length, 0, 2**31 - 1)
        strides = [graph.argument(dtypes.offset) for _ in layout.shape]
        self.shape = tuple(
            traced if fixed is None else fixed for fixed, traced in zip(layout.shape, lengths, strict=True)
        )
        self._strides = [1 if axis == layout.unit_axis else stride for axis, stride in enumerate(strides)]
        self.demands = Demands([0] * len(layout.shape))

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        if (length := self._omitted_length(key)) is not None:
            refuse_lost_assignment(sys._getframe(1), "a batch's row", "Give all the indices at once: batch[i, k].")
            return [self[(*key, k)] for k in range(length)]
        offset, pattern, inside = self._locate(key, writing=False)
        whole = pattern == "uniform" or self._owns_group(key)
        mask = self._graph.as_value(True if whole else self._graph.active & inside)
        return self._graph.ordered(
            "load", self.dtype, (offset, mask), Access(self.storage, pattern), pattern == "uniform"
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        key, graph = key if isinstance(key, tuple) else (key,), self._graph
        if (length := self._omitted_length(key)) is not None:
            values = value if isinstance(value, (list, tuple, np.ndarray)) else [value] * length
            if len(values) != length:
                raise AbreastError(f"{len(values)} values cannot be stored along an axis of length {length}.")
            for k, element in enumerate(values):
                self[(*key, k)] = element
            return
        offset, pattern, inside = self._locate(key, writing=True)
        node = assignable(graph, value, Storage("array", self.dtype, uniform=pattern == "uniform"))
        mask = True if pattern == "uniform" else graph.active & inside
        if self._owns_group(key) and not isinstance(inside, Value):
            # A blend and a whole store beat a masked store on most processors.
            mask = True
            if isinstance(graph.region.mask, Value):
                node = where(graph.region.mask, node, self[key])
        self.demands.written = True
        with when(inside if pattern == "uniform" else True):  # One element for the group has no mask.
            graph.ordered("store", self.dtype, (offset, graph.as_value(mask), node), Access(self.storage, pattern))

    def require_length(self, axis: int, least: int) -> None:
        """Have each launch check that the axis is so long. Indices that stay below that then need no check."""
        self.demands.least_shape[axis] = max(self.demands.least_shape[axis], least)
        assume(self.shape[axis], least, 2**31 - 1)

    def atomic_add(self, key: Any, value: Scalar) -> Value:
        """Add `value` and return what was there. With a uniform index and value, once for the whole group."""
        return self._atomic("add", key, value)

    def atomic_min(self, key: Any, value: Scalar) -> Value:
        return self._atomic("min", key, value)

    def atomic_max(self, key: Any, value: Scalar) -> Value:
        return self._atomic("max", key, value)

    def atomic_exchange(self, key: Any, value: Scalar) -> Value:
        return self._atomic("exchange", key, value)

    def atomic_compare_exchange(self, key: Any, expected: Scalar, value: Scalar) -> Value:
        """Store `value` if the element equals `expected`, and return what was there."""
        return self._atomic("compare_exchange", key, expected, value)

    def atomic_load(self, key: Any) -> Value:
        """Read an element that another group may be writing."""
        return self._atomic("load", key)

    def _atomic(self, operation: str, key: Any, *values: Scalar) -> Value:
        key, graph = key if isinstance(key, tuple) else (key,), self._graph
        if self.dtype.kind == "b" or (self.dtype.kind == "f" and operation not in ("add", "exchange", "load")):
            raise AbreastError(f"atomic_{operation} does not work on {self.dtype}. Use an int32 or uint32 array.")
        offset, _, inside = self._locate(key, writing=True, runs=False)
        nodes = [assignable(graph, value, self.storage) for value in values]
        uniform = all(node.uniform for node in (offset, *nodes))
        access = Access(self.storage, "uniform" if uniform else "scattered", operation)
        self.demands.written |= operation != "load"
        arguments = offset, graph.as_value(True if uniform else graph.active & inside), *nodes
        if not uniform or not isinstance(inside, Value):
            return graph.ordered("atomic", self.dtype, arguments, access, uniform)
        old = Var(graph.constant(0, self.dtype), uniform=True)
        with when(inside):
            old.value = graph.ordered("atomic", self.dtype, arguments, access, uniform)
        return old.value

    def _omitted_length(self, key: tuple[Any, ...]) -> int | None:
        return self._layout.shape[len(key)] if len(key) < len(self.shape) else None

    def _owns_group(self, key: tuple[Any, ...]) -> bool:
        """Whether every lane, even one switched off, may touch its element."""
        uniform_rest = all(not isinstance(index, Value) or index.uniform for index in key[1:])
        return self._layout.padded and key[0] is self._graph.index and uniform_rest

    def _locate(self, key: tuple[Any, ...], writing: bool, runs: bool = True) -> _Place:
        """A read outside the array goes to the nearest element, unless it is part of a run. The rest is masked."""
        graph = self._graph
        if len(key) != len(self.shape):
            raise AbreastError(f"An array with {len(self.shape)} axes needs as many indices, not {len(key)}.")
        indices, computed = [], []
        for axis, index in enumerate(key):
            if index is graph.index and not graph.beyond_launch:
                self.demands.indexed_by_world.add(axis)
            else:
                index = _as_index(graph, index, self.shape[axis])
                if isinstance(index, int):
                    self.require_length(axis, index + 1)
                else:
                    computed.append(axis)
            indices.append(index)
        varying = [axis for axis, index in enumerate(indices) if isinstance(index, Value) and not index.uniform]
        start = _start_of_run(graph, indices[varying[0]]) if runs and varying == [self._layout.unit_axis] else None
        pattern = "consecutive" if start is not None else "scattered" if varying else "uniform"
        inside: Scalar = True
        for axis in computed:
            if writing or (start is not None and axis in varying):
                inside = is_inside(indices[axis], self.shape[axis]) & inside
            else:
                indices[axis] = clamped(indices[axis], self.shape[axis])
                self.demands.clamped = True
        if start is not None:
            indices[varying[0]] = start
        offset = sum(_widened(index) * stride for index, stride in zip(indices, self._strides, strict=True))
        return _Place(graph.as_value(offset, dtypes.offset), pattern, inside)


class Scratch:
    """A short-lived array for each lane, or one for the group if `uniform`. Its contents start unspecified.

    A uniform index is a plain vector load. One that varies by lane is a gather, which is several times slower.
    """

    def __init__(self, length: int, dtype: Any = None, *, fill: Scalar | None = None, uniform: bool = False) -> None:
        self._graph = graph = current()
        self._mask = graph.region.mask
        length = whole_number("A scratch array's length", length, 1, 2**22)
        self.storage = Storage("scratch", graph.real if dtype is None else dtypes.as_dtype(dtype), uniform, length)
        if fill is not None:
            for k in range(length) if length <= 32 else loop(length):
                self[k] = fill

    def __len__(self) -> int:
        return self.storage.length

    def __getitem__(self, index: Scalar) -> Value:
        return load_private(self._graph, self.storage, index)

    def __setitem__(self, index: Scalar, value: Scalar | Condition) -> None:
        graph, storage = self._graph, self.storage
        node = assignable(graph, value, storage)
        offset, mask, access = _locate_private(graph, storage, index)
        if storage.uniform and not offset.uniform:
            raise AbreastError("A uniform scratch array is written at a uniform index. Drop uniform=True.")
        if offset.uniform and not storage.uniform and graph.region.mask is not self._mask:
            node = where(graph.region.mask, node, self[index])
        graph.ordered("store", storage.dtype, (offset, mask, node), access)


def load_private(graph: Graph, storage: Storage, index: Scalar) -> Value:
    """An element of scratch space or of a constant table."""
    offset, mask, access = _locate_private(graph, storage, index)
    value = graph.ordered("load", storage.dtype, (offset, mask), access, offset.uniform and storage.uniform)
    if storage.kind == "constant" and storage.dtype.kind in "iu":
        # A gather gives zero in the lanes that are switched off.
        possible = storage.contents if offset.uniform else (0, *storage.contents)
        assume(value, min(possible), max(possible))
    return value


def _locate_private(graph: Graph, storage: Storage, index: Scalar) -> tuple[Value, Value, Access]:
    index = _as_index(graph, index, storage.length)
    offset = graph.as_value(
        _widened(clamped(index, storage.length) if isinstance(index, Value) else index), dtypes.offset
    )
    if offset.uniform:
        return offset, graph.as_value(True), Access(storage, "uniform")
    return offset, graph.as_value(graph.active), Access(storage, "scattered")


def fence() -> None:
    """Order this group's loads and stores: other lanes and groups see those before it ahead of those after it."""
    current().ordered("fence", dtypes.bool_, ())
