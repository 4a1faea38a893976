"""Running a kernel in Python, one lane at a time, so that `print` and a debugger see numbers.

The kernel is traced as usual, but each node is evaluated as it is made, and loops really repeat. So the same
simplifications, fused products and roundings apply as in compiled code.
"""

import ctypes
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from abreast.kernel.lang import dtypes
from abreast.kernel.lang.dtypes import DType
from abreast.kernel.lang.graph import Graph, Region, Storage
from abreast.kernel.lang.value import Value
from abreast.kernel.runtime.device import ArrayMemory


def _fused(a: Any, b: Any, c: Any) -> float:
    """Return a·b + c without rounding the product. That of two float32s is exact as a Python float."""
    rounded = float(a) * float(b) + float(c)
    if isinstance(a, np.float64) and math.isfinite(rounded):
        return float(Fraction(a) * Fraction(b) + Fraction(c))
    return rounded


def _divide(a: Any, b: Any) -> Any:
    """Divide as the hardware does, which rounds integers toward zero."""
    return a / b if isinstance(a, np.floating) else (a - np.fmod(a, b)) // b


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
    "negate": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "abs": abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "rint": np.rint,
    "copysign": np.copysign,
    "multiply_add": _fused,
    "subtract_product": lambda a, b, c: _fused(-a, b, c),
    "multiply_subtract": lambda a, b, c: _fused(a, b, -c),
    "select": lambda condition, a, b: a if condition else b,
    "power_of_two": lambda n: np.ldexp(1.0, n),
    "exponent": lambda x: np.frexp(x)[1] - 1,
    "count_ones": lambda word: int(word).bit_count(),
    "trailing_zeros": lambda word: (int(word) & -int(word)).bit_length() - 1 if word else 32,
    "lane": lambda: 0,
    # A group is one lane, so nothing crosses lanes.
    **dict.fromkeys(("copy", "convert", "ballot", "shuffle"), lambda x, *_: x),
    **dict.fromkeys(("if", "loop", "stay", "reserve", "fence"), lambda *_: False),
}
_ATOMICS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "min": min,
    "max": max,
    "exchange": lambda old, new: new,
    "compare_exchange": lambda old, expected, new: new if old == expected else old,
}
_NUMPY_TYPES = {
    dtype: np.dtype(dtype.name).type
    for dtype in (
        dtypes.float32,
        dtypes.float64,
        dtypes.int32,
        dtypes.uint32,
        dtypes.offset,
        dtypes.bool_,
        *dtypes.BYTES,
    )
}


def _as(dtype: DType, number: Any) -> Any:
    """Return a number as a NumPy scalar of that type. Integers wrap around."""
    numpy_type = _NUMPY_TYPES[dtype]
    if type(number) is numpy_type:
        return number
    if dtype.kind in "iu":
        return numpy_type(dtype.cast(number) if math.isfinite(number) else 0)
    return numpy_type(number)


class _ArgumentElements:
    """An array argument's elements, by their offsets from its address.

    The launch's checks can only be made after the run, so until then an access beyond the array does nothing.
    """

    def __init__(self, memory: ArrayMemory) -> None:
        reaches = [(length - 1) * stride for length, stride in zip(memory.shape, memory.strides, strict=True)]
        self._first = sum(reach for reach in reaches if reach < 0)
        self._writable = memory.writable
        self._elements = np.empty(0, memory.dtype.name)
        if 0 not in memory.shape:
            size = memory.dtype.size
            span = ctypes.c_char * ((1 + sum(map(abs, reaches))) * size)
            buffer: Any = span.from_address(memory.address + self._first * size)
            self._elements = np.frombuffer(buffer, memory.dtype.name)

    def __getitem__(self, offset: int) -> Any:
        return self._elements[offset - self._first] if 0 <= offset - self._first < len(self._elements) else 0

    def __setitem__(self, offset: int, number: Any) -> None:
        if self._writable and 0 <= offset - self._first < len(self._elements):
            self._elements[offset - self._first] = number


class InterpretedGraph(Graph[Value]):
    """The graph of one lane of a launch, which evaluates each node as it is made.

    Args:
        arguments: the launch's count, and then each of its numbers and arrays.
        index: the lane's position in the launch.
    """

    numbers: dict[int, Any]

    def __init__(self, real: DType, whole_groups: bool, arguments: Sequence[Any], index: int) -> None:
        self.numbers = {}
        self._index = index
        self._slots: list[Any] = []
        for argument in arguments:
            is_array = isinstance(argument, ArrayMemory)
            self._slots += [_ArgumentElements(argument), *argument.shape, *argument.strides] if is_array else [argument]
        self._variables: dict[Storage, Any] = {}
        self._scratch: dict[Storage, dict[Any, Any]] = defaultdict(lambda: defaultdict(int))
        # Python cannot skip the body of a `with`. While this block is open, the body runs but changes nothing.
        self._skipped: Region[Value] | None = None
        super().__init__(Value, real, 1, False, whole_groups)

    def skips(self, condition: Value | np.bool_) -> bool:
        holds = self.numbers[condition.number] if isinstance(condition, Value) else condition
        return self._skipped is not None or not holds

    def enter(self, kind: Literal["if", "loop"], mask: Value | np.bool_, taken: Value | None = None) -> Region[Value]:
        region = super().enter(kind, mask, taken)
        if self._skipped is None and taken is not None and self.skips(taken):
            self._skipped = region
        return region

    def leave(self, region: Region[Value], *args: Value) -> None:
        super().leave(region, *args)
        if self._skipped is region:
            self._skipped = None

    def _new_node(
        self, op: str, dtype: DType, args: tuple[Value, ...], data: Any, uniform: bool, region: Region[Value]
    ) -> Value:
        node = super()._new_node(op, dtype, args, data, uniform, region)
        operands = [self.numbers[arg.number] for arg in args]
        with np.errstate(all="ignore"):
            result = _ARITHMETIC[op](*operands) if op in _ARITHMETIC else getattr(self, f"_{op}")(node, *operands)
            if result is not None:
                self.numbers[node.number] = result if op == "load_row" else _as(dtype, result)
        return node

    def _constant(self, node: Value) -> Any:
        return node.data

    def _argument(self, node: Value) -> Any:
        return self._slots[node.data]

    def _first(self, node: Value) -> int:
        return self._index

    def _compare(self, node: Value, a: Any, b: Any) -> Any:
        return getattr(operator, node.data)(a, b)

    def _wrap(self, node: Value, number: Any) -> Any:
        return node.data.cast(number)

    def _reinterpret(self, node: Value, number: Any) -> Any:
        return number.view(node.dtype.name)

    def _read(self, node: Value) -> Any:
        return self._variables.get(node.data, 0)

    def _assign(self, node: Value, number: Any) -> None:
        if self._skipped is None:
            self._variables[node.data] = number

    def _elements(self, storage: Storage) -> Any:
        if storage.kind == "array":
            return self._slots[storage.slot]
        return storage.contents if storage.kind == "constant" else self._scratch[storage]

    def _load(self, node: Value, offset: Any, mask: Any) -> Any:
        storage = node.data.storage
        # In a block that is skipped, the tracer's proofs that an index is in range need not hold.
        if not mask or (storage.kind == "constant" and not 0 <= offset < storage.length):
            return 0
        return self._elements(storage)[int(offset)]

    def _store(self, node: Value, offset: Any, mask: Any, number: Any) -> None:
        storage = node.data.storage
        if mask and self._skipped is None:
            self._elements(storage)[int(offset)] = _as(storage.dtype, number)

    def _atomic(self, node: Value, offset: Any, mask: Any, *numbers: Any) -> Any:
        old = _as(node.dtype, self._load(node, offset, mask))
        if numbers:
            self._store(node, offset, mask, _ATOMICS[node.data.operation](old, *numbers))
        return old

    def _load_row(self, node: Value, row: Any, mask: Any) -> list[Any]:
        storage, columns, _ = node.data
        elements = self._elements(storage)
        if storage.kind == "array":
            return [elements[int(row) + column] for column in columns]
        position = min(max(int(row), 0), storage.length - 1) if storage.kind == "constant" else int(row)
        return [elements[position, column] for column in columns]

    def _field(self, node: Value, row: list[Any]) -> Any:
        return row[node.data]

    def _store_row(self, node: Value, row: Any, mask: Any, *numbers: Any) -> None:
        storage, columns, adds = node.data
        if mask and self._skipped is None:
            elements = self._elements(storage)
            for column, number in zip(columns, numbers, strict=True):
                elements[int(row), column] = number + elements[int(row), column] if adds else number
