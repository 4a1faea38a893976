"""A lane's place in the launch, and operations across the lanes of a group.

Lanes that are switched off, or beyond the end of the launch, take no part. A result that goes through one of
the cross-lane operations may depend on the neighbouring lanes.
"""

import math
import operator
from collections.abc import Callable

from abreast.kernel.lang import dtypes
from abreast.kernel.lang.tracing import current
from abreast.kernel.lang.value import Condition, Integer, Scalar, Value, apply, as_condition, logical_not, where


def index() -> Value:
    """Return this lane's position in the launch, from 0. It is usually the number of the lane's world."""
    return current().index


def lane() -> Value:
    """Return this lane's position in its group."""
    return current().lane


def group() -> Value:
    """Return this group's position in the launch, which is uniform."""
    graph = current()
    return graph.first // graph.lanes


def lanes() -> int:
    """Return the number of lanes in a group, as a Python int."""
    return current().lanes


def real() -> dtypes.DType:
    """Return the kernel's float type."""
    return current().real


def ballot(condition: Condition) -> Value:
    """Return a uniform uint32 whose bit k is set if lane k meets `condition`."""
    graph = current()
    votes = graph.as_value(as_condition(condition) & graph.active)
    return graph.pure("ballot", dtypes.uint32, (votes,), uniform=True)


def any_lane(condition: Condition) -> Value:
    """Return whether any lane meets `condition`."""
    return ballot(condition) != 0


def all_lanes(condition: Condition) -> Value:
    """Return whether all lanes meet `condition`."""
    return ballot(logical_not(condition)) == 0


def count_lanes(condition: Condition) -> Value:
    """Return the number of lanes that meet `condition`."""
    return apply("count_ones", ballot(condition)).astype(dtypes.int32)


def lanes_before(condition: Condition) -> Value:
    """Return how many lower lanes meet `condition`. This prefix sum is each lane's position in a packed list."""
    lower = (1 << lane().astype(dtypes.uint32)) - 1
    return apply("count_ones", ballot(condition) & lower).astype(dtypes.int32)


def first_lane(condition: Condition) -> Value:
    """Return the lowest lane that meets `condition`, or -1 if none does."""
    votes = ballot(condition)
    return current().as_value(where(votes == 0, -1, apply("trailing_zeros", votes).astype(dtypes.int32)))


def from_lane(value: Scalar | Condition, source: Integer) -> Value:
    """Return `value` as lane `source` has it, modulo the group's size. The result is uniform if `source` is."""
    if not isinstance(value, Value) or value.uniform:
        return value  # type: ignore[return-value]  # A constant stays a Python number, so that it still folds.
    if value.dtype is dtypes.bool_:
        return from_lane(value.astype(dtypes.int32), source) != 0
    graph = current()
    source = graph.as_value(source & (graph.lanes - 1), dtypes.int32)
    return graph.pure("shuffle", value.dtype, (value, source), uniform=source.uniform)


def _reduce(combine: Callable[[Scalar, Scalar], Scalar], value: Scalar, neutral: Scalar) -> Value:
    """Combine all lanes by a butterfly reduction. Lanes that are switched off contribute `neutral`."""
    graph = current()
    value = where(graph.active, value, neutral)
    for level in range(graph.lanes.bit_length() - 1):
        if isinstance(value, Value):
            value = combine(value, graph.pure("butterfly", value.dtype, (value,), 1 << level, uniform=False))
    return from_lane(value, 0)


def _extreme(value: Scalar, greatest: bool) -> Value:
    """Return the greatest or the least value among the lanes, or NaN if any lane holds one."""
    kind = current().dtype_of(value).kind
    lowest, highest = {"f": (-math.inf, math.inf), "u": (0, 2**32 - 1)}.get(kind, (-(2**31), 2**31 - 1))
    extreme = _reduce(lambda a, b: where(a > b if greatest else a < b, a, b), value, lowest if greatest else highest)
    if kind != "f":
        return extreme
    # One test for NaN at the end is quicker than one in each step.
    return current().as_value(where(any_lane(value != value), math.nan, extreme))


def lane_sum(value: Scalar) -> Value:
    """Return the sum of `value` over the lanes, which is uniform."""
    return _reduce(operator.add, value, 0)


def lane_min(value: Scalar) -> Value:
    """Return the least `value` among the lanes, or NaN if any lane holds one."""
    return _extreme(value, greatest=False)


def lane_max(value: Scalar) -> Value:
    """Return the greatest `value` among the lanes, or NaN if any lane holds one."""
    return _extreme(value, greatest=True)


def lane_argmin(value: Scalar) -> Value:
    """Return the lowest lane that holds the least value or a NaN."""
    return first_lane((value == lane_min(value)) | (value != value))
