"""Keeping computed indices in range, with no code for those that tracing can prove to be.

The proof is interval arithmetic on the graph. It starts from constants, lane numbers, loop counters and the
contents of constant tables.
"""

from abreast.kernel.lang import dtypes
from abreast.kernel.lang.graph import IntegerInterval
from abreast.kernel.lang.value import Condition, Integer, Scalar, Value, where

_INT32_MAX = 2**31 - 1
_PROOF_DEPTH = 24  # how many operations a proof looks back over


_WHOLE_RANGE = {
    "i": IntegerInterval(-_INT32_MAX - 1, _INT32_MAX),
    "u": IntegerInterval(0, 2**32 - 1),
    "b": IntegerInterval(0, 1),
}


def assume(value: Scalar, low: int, high: int) -> None:
    """Record bounds that the graph does not show. They must hold in every lane, even one that is switched off."""
    if isinstance(value, Value):
        known = interval(value)
        value.region.graph.intervals[value.number] = IntegerInterval(max(low, known.low), min(high, known.high))


def assume_counter(counter: Value, start: Scalar, stop: Scalar, step: int) -> None:
    """Record the range of a loop's uniform counter within the loop's body."""
    first = interval(start)
    end = interval(stop)
    low, high = (first.low, end.high - 1) if step > 0 else (end.low + 1, first.high)
    if low <= high and low + step >= -_INT32_MAX - 1 and high + step <= _INT32_MAX:  # Otherwise the counter may wrap.
        assume(counter, low, high)
    if step > 0:
        assume_below(counter, stop)


def assume_below(index: Value, length: Scalar) -> None:
    """Record that `index` < `length`, which intervals cannot say of a length that is known only at run time."""
    if isinstance(length, Value):
        index.region.graph.strict_bounds[index.number] = length


def interval(value: Scalar, depth: int = _PROOF_DEPTH) -> IntegerInterval:
    """Return the tightest bounds on an integer or a bool that can be proved from its last `depth` operations."""
    if not isinstance(value, Value) or value.op == "constant":
        number = int(value.data if isinstance(value, Value) else value)
        return IntegerInterval(number, number)
    known = value.region.graph.intervals
    if value.number not in known:
        whole = _WHOLE_RANGE[value.dtype.kind]
        derived = _from_arguments(value, depth - 1) if depth and value.dtype is not dtypes.bool_ else None
        # A result that may wrap around could be anything.
        known[value.number] = derived if derived and whole.low <= derived.low <= derived.high <= whole.high else whole
    return known[value.number]


def byte_range(dtype: dtypes.DType) -> IntegerInterval:
    """Return the values that an int8 or a uint8 can hold."""
    return IntegerInterval(-128, 127) if dtype is dtypes.int8 else IntegerInterval(0, 255)


def _from_arguments(node: Value, depth: int) -> IntegerInterval | None:
    """Return the bounds of a node from those of its arguments, ignoring overflow, or None if no rule applies."""
    op = node.op
    graph = node.region.graph
    if op == "wrap":
        return byte_range(node.data)
    if op == "lane":
        return IntegerInterval(0, graph.lanes - 1)
    if op == "first":
        return IntegerInterval(0, 2**30)
    if op in ("count_ones", "trailing_zeros"):
        return IntegerInterval(0, 32)
    if op == "select":
        return _of_select(node, depth)
    if op in ("convert", "shuffle", "copy"):
        return None if node.args[0].dtype.kind == "f" else interval(node.args[0], depth)
    if op not in ("add", "subtract", "multiply", "divide", "shift_left", "shift_right", "and"):
        return None
    a, b = (interval(arg, depth) for arg in node.args)
    if op == "add":
        return IntegerInterval(a.low + b.low, a.high + b.high)
    if op == "subtract":
        return IntegerInterval(a.low - b.high, a.high - b.low)
    if op == "multiply":
        corners = [x * y for x in a for y in b]
        return IntegerInterval(min(corners), max(corners))
    if op == "and":
        masks = [operand.high for operand in (a, b) if operand.low >= 0]
        return IntegerInterval(0, min(masks)) if masks else None
    if a.low < 0 or b.low < 0:
        return None
    if op == "divide":
        return IntegerInterval(a.low // b.high, a.high // b.low) if b.low else None
    if b.high > 31:
        return None
    if op == "shift_left":
        return IntegerInterval(a.low << b.low, a.high << b.high)
    return IntegerInterval(a.low >> b.high, a.high >> b.low)


def _of_select(node: Value, depth: int) -> IntegerInterval:
    """Return the bounds of a select. One that chooses between the sides of its comparison is a minimum or maximum."""
    condition, chosen, other = node.args
    a, b = interval(chosen, depth), interval(other, depth)
    if condition.op == "compare" and condition.data in ("lt", "le"):
        lesser, greater = condition.args
        if lesser is chosen and greater is other:
            return IntegerInterval(min(a.low, b.low), min(a.high, b.high))
        if lesser is other and greater is chosen:
            return IntegerInterval(max(a.low, b.low), max(a.high, b.high))
    return IntegerInterval(min(a.low, b.low), max(a.high, b.high))


def _may_be_beyond(index: Value, length: Scalar) -> bool:
    is_below_length = index.region.graph.strict_bounds.get(index.number) is length
    return not is_below_length and interval(index).high >= interval(length).low


def is_inside(index: Value, length: Integer) -> Condition:
    """Return whether 0 <= `index` < `length`. The result is a plain `True` where that can be proved."""
    if interval(index).low >= 0:
        return index < length if _may_be_beyond(index, length) else True
    # As unsigned, a negative index is beyond every length, so one comparison does.
    return index.astype(dtypes.uint32) < index.region.graph.as_value(length, dtypes.uint32)


def clamped(index: Value, length: Integer) -> Integer:
    """Return the nearest index from 0 to `length` − 1, or 0 if the length is 0."""
    if _may_be_beyond(index, length):
        last = where(length > 1, length, 1) - 1
        assume(last, 0, _INT32_MAX)
        bounded = where(last < index, last, index)
    else:
        bounded = index
    return where(bounded < 0, 0, bounded) if interval(bounded).low < 0 else bounded
