"""Variables and control flow.

A group takes a branch or repeats a loop while any of its lanes needs to. The other lanes are switched off:
what they assign or store has no effect. So a lane's result does not depend on its neighbours.
"""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar, overload

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.crosslane import any_lane, ballot
from abreast.kernel.lang.graph import Graph, Storage
from abreast.kernel.lang.index_ranges import assume, assume_counter
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.kernel.lang.side_effects import SideEffects, refuse_lost_assignment
from abreast.kernel.lang.tracing import current
from abreast.kernel.lang.value import Condition, Integer, Scalar, Value, apply, as_condition, where

T = TypeVar("T")


class Var(Generic[T]):
    """A variable that a loop or a `when` can change. It holds a number or a nest of numbers, as `.value`.

    The first value sets the type. A `uniform` variable has one value for the whole group, and an assignment to it takes
    effect whenever the group runs the assignment.
    """

    # A variable that starts as a Python number holds traced values later on.
    @overload
    def __init__(self: "Var[Any]", initial: Value, *, uniform: bool = False) -> None: ...
    @overload
    def __init__(self: "Var[Condition]", initial: Condition, *, uniform: bool = False) -> None: ...
    @overload
    def __init__(self: "Var[Integer]", initial: Integer, *, uniform: bool = False) -> None: ...
    @overload
    def __init__(self: "Var[Scalar]", initial: Scalar, *, uniform: bool = False) -> None: ...
    @overload
    def __init__(self, initial: T, *, uniform: bool = False) -> None: ...
    def __init__(self, initial: Any, *, uniform: bool = False) -> None:
        self._graph = graph = current()
        self._template = initial
        self._mask = graph.region.mask
        self._storages = [Storage("variable", graph.dtype_of(leaf), uniform) for leaf in leaves(initial)]
        self.value = initial

    @property
    def value(self) -> T:
        refuse_lost_assignment(sys._getframe(1), "a K.Var's value", "Change a copy, and assign that to .value.")
        return rebuild(self._template, map(self._read, self._storages))

    @value.setter
    def value(self, new: T) -> None:
        """The current value. Assigning it changes only the lanes that are switched on."""
        values = leaves(new)
        if len(values) != len(self._storages):
            raise AbreastError(f"This K.Var holds {len(self._storages)} numbers, but {len(values)} were assigned.")
        graph = self._graph
        region = graph.region
        for storage, value in zip(self._storages, values, strict=True):
            node = assignable(graph, value, storage)
            # Under the mask in which the variable was made, no one can see the lanes that are switched off.
            if not storage.uniform and region.mask is not self._mask:
                node = graph.as_value(where(region.mask, node, self._read(storage)))
            graph.ordered("assign", storage.dtype, (node,), storage)
            region.known[storage] = _folded(node)
            region.assigned.add(storage)

    def _read(self, storage: Storage) -> Scalar:
        known = self._graph.region.known
        if storage not in known:
            known[storage] = self._graph.ordered("read", storage.dtype, (), storage, storage.uniform)
        return known[storage]


def _folded(node: Value) -> Scalar | Condition:
    """Return a constant node as a Python number again, unless that would lose its type."""
    if node.op != "constant" or node.dtype is not node.region.graph.dtype_of(node.data):
        return node
    return np.bool_(node.data) if node.dtype is dtypes.bool_ else node.data


def assignable(graph: Graph[Value], value: Scalar | Condition, storage: Storage) -> Value:
    """Return `value` as a node that `storage` can take. It is an error if that would lose a fraction or a lane."""
    kind = graph.dtype_of(value).kind
    if (kind == "f" and storage.dtype.kind != "f") or (kind != "b" and storage.dtype.kind == "b"):
        raise AbreastError(
            f"A {graph.dtype_of(value)} cannot be put where {storage.dtype} is kept. "
            "Convert it with astype(), or start a K.Var from 0.0 instead of 0."
        )
    node = graph.as_value(value, dtypes.promoted(storage.dtype))
    if storage.uniform and not node.uniform:
        raise AbreastError(
            "A value that varies by lane cannot be put in one place for the whole group. "
            "Reduce it first (K.lane_sum, K.lane_min, K.from_lane), or use an index that varies by lane."
        )
    return node


@contextlib.contextmanager
def when(condition: Condition) -> Iterator[None]:
    """Run the block in the lanes where `condition` holds, and skip it if there are none."""
    graph = current()
    condition = as_condition(condition)
    if not isinstance(condition, Value) and condition:
        yield
        return
    if isinstance(condition, Value) and not condition.uniform:
        mask: Value | np.bool_ = condition & graph.active
        taken = any_lane(condition)
    else:
        mask = graph.region.mask
        taken = graph.as_value(condition)
    region = graph.enter("if", mask, taken)
    side_effects = SideEffects()
    yield
    graph.leave(region, taken)
    side_effects.refuse()


def only_when(condition: Condition) -> Iterator[None]:
    """Do what `when` does, as a `for` of at most one pass. Unlike a `with`, the interpreter can skip its body."""
    if not current().skips(as_condition(condition)):
        with when(condition):
            yield


@contextlib.contextmanager
def every_lane() -> Iterator[None]:
    """Run the block with all lanes on, even those beyond the launch, so that they can share one lane's work.

    Pass the block's result out through a uniform `Var`.
    """
    graph = current()
    always = graph.constant(True, dtypes.bool_)
    region = graph.enter("if", always)
    was_beyond_launch = graph.beyond_launch
    graph.beyond_launch = not graph.whole_groups
    yield
    graph.beyond_launch = was_beyond_launch
    graph.leave(region, always)


def loop(start: Integer, stop: Integer | None = None, step: int = 1) -> Iterator[Value]:
    """Count as Python's `range` does, but at run time: the body is traced once. The bounds may vary by lane.

    If the bounds are constant and allow at most one pass, no loop is traced and the counter is a Python int.
    """
    graph = current()
    if stop is None:
        start, stop = 0, start
    if any(graph.dtype_of(bound).kind not in "iu" for bound in (start, stop)) or type(step) is not int or not step:
        raise AbreastError("K.loop takes integer bounds and a constant step other than zero.")
    if not isinstance(start, Value) and not isinstance(stop, Value) and len(range(start, stop, step)) <= 1:
        yield from range(start, stop, step)  # type: ignore[misc]
        return
    first = start.astype(dtypes.int32) if isinstance(start, Value) else start
    end = stop.astype(dtypes.int32) if isinstance(stop, Value) else stop
    counter: Var[Any] = Var(first, uniform=not isinstance(first, Value) or first.uniform)
    for _ in while_any(lambda: counter.value < end if step > 0 else counter.value > end):
        position = counter.value
        if position.uniform:
            assume_counter(position, first, end, step)
        yield position
        counter.value = position + step


def while_any(condition: Callable[[], Any], limit: Integer | None = None) -> Iterator[Value]:
    """Repeat the body while `condition()` holds in any lane, at most `limit` times. Yields the pass number.

    A lane whose condition has failed once stays switched off until the loop ends.
    """
    if not callable(condition):
        raise AbreastError("K.while_any needs a function, to ask on every pass: K.while_any(lambda: x.value > 0).")
    if isinstance(limit, int) and limit <= 1:
        if limit == 1:
            for _ in only_when(condition()):
                yield 0  # type: ignore[misc]
        return
    graph = current()
    passes: Var[Any] = Var(0, uniform=True)
    running: Var[Any] = Var(graph.active)
    # Tracing records one pass. The interpreter takes them all.
    for repeats in itertools.count() if graph.numbers is not None else (0,):
        region = graph.enter("loop", graph.region.mask)
        number = passes.value
        proceeds = as_condition(condition())
        if limit is not None:
            proceeds = proceeds & (number < limit)
        if isinstance(proceeds, Value) and not proceeds.uniform:
            running.value = region.mask = running.value & proceeds
            proceeds = any_lane(region.mask)
        graph.ordered("stay", dtypes.bool_, (graph.as_value(proceeds),))
        if graph.skips(proceeds):
            graph.leave(region)
            return
        if isinstance(limit, int):
            assume(number, 0, limit - 1)
        side_effects = None if repeats else SideEffects(condition)
        yield number
        passes.value = number + 1
        graph.leave(region)
        if side_effects:
            side_effects.refuse()


def each_lane(condition: Condition, going: Callable[[], Condition] = lambda: True) -> Iterator[Value]:
    """Loop, as a whole group, over the numbers of the lanes that meet `condition`, for as long as `going()` holds."""
    for number in each_bit(ballot(condition), going):
        assume(number, 0, current().lanes - 1)
        yield number


def each_bit(bits: Integer, going: Callable[[], Condition] = lambda: True) -> Iterator[Value]:
    """Loop over the positions of the set bits of a uniform uint32, lowest first, for as long as `going()` holds."""
    remaining: Var[Any] = Var(bits, uniform=True)
    for _ in while_any(lambda: (remaining.value != 0) & going()):
        word = remaining.value
        remaining.value = word & (word - 1)  # This clears the lowest set bit.
        yield apply("trailing_zeros", word).astype(dtypes.int32)
