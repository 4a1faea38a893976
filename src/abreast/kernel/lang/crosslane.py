"""A lane's place in the launch, and operations across the lanes of a group.

Lanes that are switched off, or beyond the end of the launch, take no part. A result that goes through one of
the cross-lane operations may depend on the neighbouring lanes.
"""

import math
import operator
from collections.abc import Callable

from abreast.kernel.compiler.graph import current
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.value import Condition, Integer, Scalar, Value, apply, as_condition, logical_not, where


def index() -> Value:
    """This lane's place in the launch, from 0: the world that it works on."""
    return current().index


def lane() -> Value:
    """This lane's place in its group."""
    return current().lane


def group() -> Value:
    """This group's place in the launch. Uniform."""
    graph = current()
    return graph.first // graph.lanes


def lanes() -> int:
    """The number of lanes in a group, as a Python int."""
    return current().lanes


def real() -> dtypes.DType:
    """The kernel's float type."""
    return current().real


def ballot(condition: Condition) -> Value:
    """A bit for each lane that meets `condition`."""
    graph = current()
    votes = graph.as_value(as_condition(condition) & graph.active)
    return graph.pure("ballot", dtypes.uint32, (votes,), uniform=True)


def any_lane(condition: Condition) -> Value:
    return ballot(condition) != 0


def all_lanes(condition: Condition) -> Value:
    return ballot(logical_not(condition)) == 0


def count_lanes(condition: Condition) -> Value:
    return apply("count_ones", ballot(condition)).astype(dtypes.int32)


def lanes_before(condition: Condition) -> Value:
    """How many lower lanes meet `condition`: each lane's place in a packed list."""
    lower = (1 << lane().astype(dtypes.uint32)) - 1
    return apply("count_ones", ballot(condition) & lower).astype(dtypes.int32)


def first_lane(condition: Condition) -> Value:
    """The lowest lane that meets `condition`, or -1."""
    votes = ballot(condition)
    return where(votes == 0, -1, apply("trailing_zeros", votes).astype(dtypes.int32))


def from_lane(value: Scalar | Condition, source: Integer) -> Value:
    """`value` as lane `source` (modulo the group's size) has it. Uniform if `source` is."""
    if not isinstance(value, Value) or value.uniform:
        return value
    if value.dtype is dtypes.bool_:
        return from_lane(value.astype(dtypes.int32), source) != 0
    graph = current()
    source = graph.as_value(source & (graph.lanes - 1), dtypes.int32)
    return graph.pure("shuffle", value.dtype, (value, source), uniform=source.uniform)


def _reduce(combine: Callable[[Scalar, Scalar], Scalar], value: Scalar, neutral: Scalar) -> Scalar:
    graph = current()
    value = where(graph.active, value, neutral)
    for level in range(graph.lanes.bit_length() - 1):
        if isinstance(value, Value):
            value = combine(value, graph.pure("butterfly", value.dtype, (value,), 1 << level, uniform=False))
    return from_lane(value, 0)


def _extreme(value: Scalar, greatest: bool) -> Scalar:
    """One look for a NaN, at the end, is quicker than one in each step."""
    kind = current().dtype_of(value).kind
    neutral = {"f": (math.inf, -math.inf), "u": (2**32 - 1, 0)}.get(kind, (2**31 - 1, -(2**31)))[greatest]
    found = _reduce(lambda a, b: where(a > b if greatest else a < b, a, b), value, neutral)
    return where(any_lane(value != value), math.nan, found) if kind == "f" else found


def lane_sum(value: Scalar) -> Value:
    return _reduce(operator.add, value, 0)


def lane_min(value: Scalar) -> Value:
    return _extreme(value, greatest=False)


def lane_max(value: Scalar) -> Value:
    return _extreme(value, greatest=True)


def lane_argmin(value: Scalar) -> Value:
    """The lowest lane that holds the least value, or a NaN."""
    return first_lane((value == lane_min(value)) | (value != value))
