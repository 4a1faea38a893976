"""Keeping computed indices in range, with no code for those that tracing can prove to be.

The proof is interval arithmetic on the graph. It starts from constants, lane numbers, loop counters and the
contents of constant tables.
"""

from typing import NamedTuple

from abreast.kernel.lang import dtypes
from abreast.kernel.lang.value import Scalar, Value, where

_MOST = 2**31 - 1
_DEPTH = 24  # operations that a proof looks back over


class Interval(NamedTuple):
    """Both ends are included."""

    low: int
    high: int


_WHOLE_RANGE = {"i": Interval(-_MOST - 1, _MOST), "u": Interval(0, 2**32 - 1), "b": Interval(0, 1)}


def assume(value: Scalar, low: int, high: int) -> None:
    """Record what the graph does not show. It must hold in every lane, even one that is switched off."""
    if isinstance(value, Value):
        known = interval(value)
        value.region.graph.intervals[value.number] = Interval(max(low, known.low), min(high, known.high))


def assume_counter(counter: Value, start: Scalar, stop: Scalar, step: int) -> None:
    """Record the range of a loop's uniform counter within the loop's body."""
    first, end = interval(start), interval(stop)
    low, high = (first.low, end.high - 1) if step > 0 else (end.low + 1, first.high)
    if low <= high and low + step >= -_MOST - 1 and high + step <= _MOST:  # Otherwise the counter may wrap.
        assume(counter, low, high)
    if step > 0 and isinstance(stop, Value):
        counter.region.graph.loop_stops[counter.number] = stop


def interval(value: Scalar, depth: int = _DEPTH) -> Interval:
    """Bounds on an integer or a bool."""
    if not isinstance(value, Value) or value.op == "constant":
        number = int(value.data if isinstance(value, Value) else value)
        return Interval(number, number)
    known = value.region.graph.intervals
    if value.number not in known:
        whole = _WHOLE_RANGE[value.dtype.kind]
        found = _from_arguments(value, depth - 1) if depth and value.dtype is not dtypes.bool_ else None
        # A result that may wrap around could be anything.
        known[value.number] = found if found and whole.low <= found.low <= found.high <= whole.high else whole
    return known[value.number]


def _from_arguments(node: Value, depth: int) -> Interval | None:
    op, graph = node.op, node.region.graph
    if op == "lane":
        return Interval(0, graph.lanes - 1)
    if op == "first":
        return Interval(0, 2**30)
    if op in ("count_ones", "trailing_zeros"):
        return Interval(0, 32)
    if op == "select":
        return _of_choice(node, depth)
    if op in ("convert", "shuffle", "copy"):
        return None if node.args[0].dtype.kind == "f" else interval(node.args[0], depth)
    if op not in ("add", "subtract", "multiply", "divide", "shift_left", "shift_right", "and"):
        return None
    a, b = (interval(arg, depth) for arg in node.args)
    if op == "add":
        return Interval(a.low + b.low, a.high + b.high)
    if op == "subtract":
        return Interval(a.low - b.high, a.high - b.low)
    if op == "multiply":
        corners = [x * y for x in a for y in b]
        return Interval(min(corners), max(corners))
    if op == "and":
        masks = [own.high for own in (a, b) if own.low >= 0]
        return Interval(0, min(masks)) if masks else None
    if a.low < 0 or b.low < 0:
        return None
    if op == "divide":
        return Interval(a.low // b.high, a.high // b.low) if b.low else None
    if b.high > 31:
        return None
    return (
        Interval(a.low << b.low, a.high << b.high) if op == "shift_left" else Interval(a.low >> b.high, a.high >> b.low)
    )


def _of_choice(node: Value, depth: int) -> Interval:
    """A choice between the two sides of its own comparison is a minimum or a maximum."""
    condition, chosen, other = node.args
    a, b = interval(chosen, depth), interval(other, depth)
    if condition.op == "compare" and condition.data in ("lt", "le"):
        lesser, greater = condition.args
        if lesser is chosen and greater is other:
            return Interval(min(a.low, b.low), min(a.high, b.high))
        if lesser is other and greater is chosen:
            return Interval(max(a.low, b.low), max(a.high, b.high))
    return Interval(min(a.low, b.low), max(a.high, b.high))


def _may_be_beyond(index: Value, length: Scalar) -> bool:
    counts_to_length = index.region.graph.loop_stops.get(index.number) is length
    return not counts_to_length and interval(index).high >= interval(length).low


def is_inside(index: Value, length: Scalar) -> Scalar:
    """Whether 0 <= `index` < `length`. It is plain `True` where that can be proved."""
    if interval(index).low >= 0:
        return index < length if _may_be_beyond(index, length) else True
    # As unsigned, a negative index is beyond every length, so one comparison does.
    return index.astype(dtypes.uint32) < index.region.graph.as_value(length, dtypes.uint32)


def clamped(index: Value, length: Scalar) -> Scalar:
    """The nearest index from 0 to `length` − 1. If the length is 0, that is 0."""
    if _may_be_beyond(index, length):
        last = where(length > 1, length, 1) - 1
        assume(last, 0, _MOST)
        index = where(last < index, last, index)
    return where(index < 0, 0, index) if interval(index).low < 0 else index
