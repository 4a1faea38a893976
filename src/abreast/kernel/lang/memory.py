"""Indexed memory inside a kernel: the launch's arrays, scratch space and constant tables."""

import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from abreast.errors import AbreastError, whole_number
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.checks import check
from abreast.kernel.lang.dtypes import DType
from abreast.kernel.lang.flow import Var, assignable, loop, when
from abreast.kernel.lang.graph import AccessPattern, Graph, MemoryAccess, RowAccess, Storage
from abreast.kernel.lang.index_ranges import assume, assume_below, byte_range, clamped, is_inside
from abreast.kernel.lang.side_effects import refuse_lost_assignment
from abreast.kernel.lang.tracing import current
from abreast.kernel.lang.value import Condition, Integer, Scalar, Value, where

Key: TypeAlias = Scalar | tuple[Scalar, ...]  # one integer for each axis


class ArrayLayout(NamedTuple):
    """The properties of an array argument that a kernel is compiled for. The others are run-time data."""

    dtype: DType
    shape: tuple[int | None, ...]  # None where the length is not compiled in
    unit_axis: int | None  # the axis whose elements are adjacent
    padded: bool = False  # The first axis has the launch's length, with room to fill the last group.


@dataclass
class ArrayRequirements:
    """What a kernel needs of an array, as far as tracing can tell. Every launch is checked against it."""

    least_shape: list[int]
    indexed_by_world: set[int] = field(default_factory=set)
    written: bool = False
    clamped: bool = False  # If a computed index is read, even an empty array needs an element to fall back on.


class _ArrayLocation(NamedTuple):
    """The elements that an access reaches."""

    offset: Value  # in elements, from the start of the array
    pattern: AccessPattern
    inside: Condition  # whether the offset is within the array


def _as_tuple(key: Key) -> tuple[Scalar, ...]:
    return key if isinstance(key, tuple) else (key,)


def _load(graph: Graph[Value], offset: Value, mask: Value, access: MemoryAccess, uniform: bool) -> Value:
    """Record a load. A byte arrives as an int32 of known range, so it can index a table of 256 without a check."""
    stored = access.storage.dtype
    value = graph.ordered("load", dtypes.promoted(stored), (offset, mask), access, uniform)
    if stored in dtypes.BYTES:
        assume(value, *byte_range(stored))
    return value


def _as_index(graph: Graph[Value], index: Scalar, length: Integer) -> Integer:
    """Return `index` as an integer. Its range is checked now if it is a constant, or at run time in debug mode."""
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


def _start_of_run(graph: Graph[Value], index: Integer) -> Integer | None:
    """Return u if `index` is u + lane for a uniform u, so that the lanes reach adjacent elements."""
    if index is graph.lane:
        return 0
    if isinstance(index, Value) and index.op == "add":
        for uniform, varying in (index.args, index.args[::-1]):
            if uniform.uniform and (start := _start_of_run(graph, varying)) is not None:
                return uniform + start
    return None


def _split_constant(index: Integer, depth: int = 5) -> tuple[Integer, int]:
    """Return x and a constant c such that `index` is x + c, as far as its last `depth` operations show."""
    if not isinstance(index, Value):
        return 0, index
    if index.op == "constant":
        return 0, index.data
    if depth == 0 or index.dtype is not dtypes.int32:
        return index, 0
    if index.op == "add":
        left, left_constant = _split_constant(index.args[0], depth - 1)
        right, right_constant = _split_constant(index.args[1], depth - 1)
        if left_constant or right_constant:
            return left + right, left_constant + right_constant
    if index.op == "multiply":
        for factor, other in (index.args, index.args[::-1]):
            if factor.op == "constant":
                rest, constant = _split_constant(other, depth - 1)
                if constant:
                    return rest * factor.data, constant * factor.data
    return index, 0


def _as_offset(index: Integer) -> Integer:
    """Widen an index to 64 bits. Its constant is added last, so that neighbouring elements share an address
    register.
    """
    rest, constant = _split_constant(index)
    if not 0 <= constant < 2**31:  # The rest could then overflow.
        rest, constant = index, 0
    return (rest.astype(dtypes.offset) if isinstance(rest, Value) else rest) + constant


class Array:
    """An array argument. Index it with integers, constant or traced, one for each axis.

    The trailing axes of a `Batch` may be left out, to load or store nested lists.
    """

    def __init__(self, layout: ArrayLayout) -> None:
        self._graph = graph = current()
        self._layout = layout
        self.dtype = layout.dtype
        self.storage = Storage("array", layout.dtype, slot=graph.new_slot(), axes=len(layout.shape))
        lengths = [graph.argument(dtypes.int32) for _ in layout.shape]
        for length in lengths:
            assume(length, 0, 2**31 - 1)
        strides = [graph.argument(dtypes.offset) for _ in layout.shape]
        self.shape: tuple[Integer, ...] = tuple(
            traced if fixed is None else fixed for fixed, traced in zip(layout.shape, lengths, strict=True)
        )
        self._strides = [1 if axis == layout.unit_axis else stride for axis, stride in enumerate(strides)]
        self.requirements = ArrayRequirements([0] * len(layout.shape))

    def __getitem__(self, key: Key) -> Any:
        """Load a `Value`, or nested lists of them if axes are left out. Which of the two depends on the argument."""
        key = _as_tuple(key)
        if (length := self._omitted_length(key)) is not None:
            refuse_lost_assignment(sys._getframe(1), "a batch's row", "Give all the indices at once: batch[i, k].")
            return [self[(*key, k)] for k in range(length)]
        graph = self._graph
        offset, pattern, inside = self._locate(key, writing=False)
        unmasked = pattern == "uniform" or self._owns_group(key)
        mask = graph.as_value(True if unmasked else graph.active & inside)
        return _load(graph, offset, mask, MemoryAccess(self.storage, pattern), pattern == "uniform")

    def __setitem__(self, key: Key, value: Any) -> None:
        key = _as_tuple(key)
        graph = self._graph
        if (length := self._omitted_length(key)) is not None:
            values = value if isinstance(value, (list, tuple, np.ndarray)) else [value] * length
            if len(values) != length:
                raise AbreastError(f"{len(values)} values cannot be stored along an axis of length {length}.")
            for k, element in enumerate(values):
                self[(*key, k)] = element
            return
        offset, pattern, inside = self._locate(key, writing=True)
        node = assignable(graph, value, Storage("array", self.dtype, uniform=pattern == "uniform"))
        mask: Condition = True if pattern == "uniform" else graph.active & inside
        if self._owns_group(key) and not isinstance(inside, Value):
            # A blend and a whole store beat a masked store on most processors.
            mask = True
            if isinstance(graph.region.mask, Value):
                node = where(graph.region.mask, node, self[key])
        self.requirements.written = True
        with when(inside if pattern == "uniform" else True):  # A uniform store has no mask to guard it.
            graph.ordered(
                "store", self.dtype, (offset, graph.as_value(mask), node), MemoryAccess(self.storage, pattern)
            )

    def row(self, start: Integer, width: int) -> list[Value]:
        """Read `width` adjacent elements of an array with one axis, without a gather if `start` varies by lane.

        `start` is clamped so that the whole row is inside the array, which must be at least `width` long.
        """
        if len(self.shape) != 1:
            raise AbreastError(f"A row is read from an array with one axis, not {len(self.shape)}. Flatten the array.")
        graph = self._graph
        self.require_length(0, whole_number("A row's width", width, 1))
        starts = self.shape[0] - (width - 1)
        start = _as_index(graph, start, starts)
        if isinstance(start, Value):
            start = graph.as_value(clamped(start, starts))
            if not start.uniform and self._layout.unit_axis == 0 and self.dtype.size > 1 and width > 1:
                return load_row(graph, self.storage, start, width)
        return [self[start + k] for k in range(width)]

    def require_length(self, axis: int, least: int) -> None:
        """Make each launch check that the axis has at least this length. Indices below it then need no check."""
        self.requirements.least_shape[axis] = max(self.requirements.least_shape[axis], least)
        assume(self.shape[axis], least, 2**31 - 1)

    def nearest_index(self, axis: int, index: Scalar) -> Integer:
        """Return the nearest index that is inside an axis, which must not be empty. Using it then costs no check."""
        self.require_length(axis, 1)
        length = self.shape[axis]
        nearest = self._graph.as_value(clamped(self._graph.as_value(_as_index(self._graph, index, length)), length))
        assume_below(nearest, length)
        return nearest

    def atomic_add(self, key: Key, value: Scalar) -> Value:
        """Add `value`, and return the old element. With a uniform index and value, this acts once for the group."""
        return self._atomic("add", key, value)

    def atomic_min(self, key: Key, value: Scalar) -> Value:
        """Keep the lesser of the element and `value`, and return the old element."""
        return self._atomic("min", key, value)

    def atomic_max(self, key: Key, value: Scalar) -> Value:
        """Keep the greater of the element and `value`, and return the old element."""
        return self._atomic("max", key, value)

    def atomic_exchange(self, key: Key, value: Scalar) -> Value:
        """Store `value`, and return the old element."""
        return self._atomic("exchange", key, value)

    def atomic_compare_exchange(self, key: Key, expected: Scalar, value: Scalar) -> Value:
        """Store `value` if the element equals `expected`, and return what was there."""
        return self._atomic("compare_exchange", key, expected, value)

    def atomic_load(self, key: Key) -> Value:
        """Read an element that another group may be writing."""
        return self._atomic("load", key)

    def _atomic(self, operation: str, key: Key, *values: Scalar) -> Value:
        key = _as_tuple(key)
        graph = self._graph
        if self.dtype.size == 1 or (self.dtype.kind == "f" and operation not in ("add", "exchange", "load")):
            raise AbreastError(f"atomic_{operation} does not work on {self.dtype}. Use an int32 or uint32 array.")
        offset, _, inside = self._locate(key, writing=True, runs=False)
        nodes = [assignable(graph, value, self.storage) for value in values]
        uniform = all(node.uniform for node in (offset, *nodes))
        access = MemoryAccess(self.storage, "uniform" if uniform else "scattered", operation)
        self.requirements.written |= operation != "load"
        arguments = offset, graph.as_value(True if uniform else graph.active & inside), *nodes
        if not uniform or not isinstance(inside, Value):
            return graph.ordered("atomic", self.dtype, arguments, access, uniform)
        # A uniform atomic has no mask, so a branch keeps it inside the array.
        old = Var(graph.constant(0, self.dtype), uniform=True)
        with when(inside):
            old.value = graph.ordered("atomic", self.dtype, arguments, access, uniform)
        return old.value

    def _omitted_length(self, key: tuple[Any, ...]) -> int | None:
        """Return the length of the first axis that `key` leaves out, if there is one and its length is compiled in."""
        return self._layout.shape[len(key)] if len(key) < len(self.shape) else None

    def _owns_group(self, key: tuple[Any, ...]) -> bool:
        """Return whether every lane, even one that is switched off, may touch its element. A batch's padding allows
        it.
        """
        uniform_rest = all(not isinstance(index, Value) or index.uniform for index in key[1:])
        return self._layout.padded and key[0] is self._graph.index and uniform_rest

    def _locate(self, key: tuple[Any, ...], writing: bool, runs: bool = True) -> _ArrayLocation:
        """Return where `key` points, and record what each launch must check.

        A read outside the array is clamped to the nearest element, unless it is part of a consecutive access. Such a
        read, and any write, is masked instead. `runs` allows a consecutive access.
        """
        graph = self._graph
        if len(key) != len(self.shape):
            raise AbreastError(f"An array with {len(self.shape)} axes needs as many indices, not {len(key)}.")
        indices: list[Any] = []
        computed = []  # the axes whose indices no launch can check
        for axis, index in enumerate(key):
            if index is graph.index and not graph.beyond_launch:
                self.requirements.indexed_by_world.add(axis)
            else:
                index = _as_index(graph, index, self.shape[axis])
                if isinstance(index, int):
                    self.require_length(axis, index + 1)
                else:
                    computed.append(axis)
            indices.append(index)
        varying = [axis for axis, index in enumerate(indices) if isinstance(index, Value) and not index.uniform]
        start = _start_of_run(graph, indices[varying[0]]) if runs and varying == [self._layout.unit_axis] else None
        pattern: AccessPattern = "scattered" if varying else "uniform"
        if start is not None:
            pattern = "consecutive"
        inside: Condition = True
        for axis in computed:
            if writing or (start is not None and axis in varying):
                inside = is_inside(indices[axis], self.shape[axis]) & inside
            else:
                indices[axis] = clamped(indices[axis], self.shape[axis])
                self.requirements.clamped = True
        if start is not None:
            indices[varying[0]] = start
        offset = sum(_as_offset(index) * stride for index, stride in zip(indices, self._strides, strict=True))
        return _ArrayLocation(graph.as_value(offset, dtypes.offset), pattern, inside)


class Scratch:
    """A short-lived array for each lane, or one for the group if `uniform`. Its contents start unspecified.

    A uniform index is a plain vector load. One that varies by lane is a gather, which is several times slower.
    """

    def __init__(
        self,
        length: int,
        dtype: dtypes.DTypeLike | None = None,
        *,
        fill: Scalar | Condition | None = None,
        uniform: bool = False,
    ) -> None:
        self._graph = graph = current()
        self._mask = graph.region.mask
        length = whole_number("A scratch array's length", length, 1, 2**22)
        self.storage = Storage("scratch", graph.real if dtype is None else dtypes.as_dtype(dtype), uniform, length)
        if fill is not None:
            positions = range(length) if length <= 32 else loop(length)
            for k in positions:
                self[k] = fill

    def __len__(self) -> int:
        return self.storage.length

    def __getitem__(self, index: Scalar) -> Value:
        return load_private(self._graph, self.storage, index, self._current_length())

    def __setitem__(self, index: Scalar, value: Scalar | Condition) -> None:
        graph = self._graph
        storage = self.storage
        node = assignable(graph, value, storage)
        offset, mask, access = _locate_private(graph, storage, index, self._current_length())
        if storage.uniform and not offset.uniform:
            raise AbreastError("A uniform scratch array is written at a uniform index. Drop uniform=True.")
        if offset.uniform and not storage.uniform and graph.region.mask is not self._mask:
            node = where(graph.region.mask, node, self[index])
        graph.ordered("store", storage.dtype, (offset, mask, node), access)

    def _current_length(self) -> Integer:
        return self.storage.length


def load_row(graph: Graph[Value], storage: Storage, index: Value, columns: int) -> list[Value]:
    """Load the words of a row. The index must be in range even in the lanes that are switched off."""
    access = RowAccess(storage, tuple(range(columns)))
    uniform = index.uniform and storage.uniform
    row = graph.ordered("load_row", storage.dtype, (index, graph.as_value(True)), access, uniform)
    return [graph.pure("field", storage.dtype, (row,), column) for column in access.columns]


def load_private(graph: Graph[Value], storage: Storage, index: Scalar, length: Integer) -> Value:
    """Load an element of scratch space or of a constant table."""
    offset, mask, access = _locate_private(graph, storage, index, length)
    value = _load(graph, offset, mask, access, offset.uniform and storage.uniform)
    if storage.kind == "constant" and storage.dtype.kind in "iu":
        # A gather gives zero in the lanes that are switched off.
        possible = storage.contents if offset.uniform else (0, *storage.contents)
        assume(value, min(possible), max(possible))
    return value


def private_index(graph: Graph[Value], storage: Storage, index: Scalar, length: Integer) -> Integer:
    """Return the nearest index that is inside scratch space or a constant table, which is now `length` long."""
    if storage.buffer is not None and isinstance(index, (int, np.integer)) and index >= storage.length:
        index = graph.as_value(index)  # Only the running kernel knows whether the storage has grown that far.
    index = _as_index(graph, index, length)
    return clamped(index, length) if isinstance(index, Value) else index


def _locate_private(
    graph: Graph[Value], storage: Storage, index: Scalar, length: Integer
) -> tuple[Value, Value, MemoryAccess]:
    """Return the offset, the lane mask and the access for an index into scratch space or a constant table."""
    if type(index) is int and 0 <= index < storage.length:  # Unrolled code makes tens of thousands of these.
        offset = graph.constant(index, dtypes.offset)
    else:
        offset = graph.as_value(_as_offset(private_index(graph, storage, index, length)), dtypes.offset)
    if offset.uniform:
        return offset, graph.constant(True, dtypes.bool_), MemoryAccess(storage, "uniform")
    return offset, graph.as_value(graph.active), MemoryAccess(storage, "scattered")


def fence() -> None:
    """Order this group's loads and stores: other lanes and groups see those before it ahead of those after it."""
    current().ordered("fence", dtypes.bool_, ())
