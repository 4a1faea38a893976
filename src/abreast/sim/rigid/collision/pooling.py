"""Shares out a group's costly work among all its lanes, when only a few lanes have any at a time.

The work comes in rounds, and each lane either has an item in a round or has none. The items are numbered round by
round. A pass moves the next of them into consecutive lanes, computes, and moves each result back. A result depends only
on its own item, so it is the same whichever lane computes it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

import abreast.kernel as K
from abreast.geometry.vector import chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.kernel.lang.pytree import leaves, rebuild

T = TypeVar("T")
U = TypeVar("U")


def pooled(
    function: Callable[[T], Sequence[U]], parts: int, wanted: K.Records[Condition], item: Callable[[Integer], T]
) -> Iterator[tuple[Integer, Callable[[Integer], U]]]:
    """Loop, traced, over the rounds that have any item. Yield each one's index k, and a reader of `function(item(k))`.

    The reader takes the index of a part, and moves only that part back. Its answer in a lane with no item is arbitrary.

    Args:
        function: it may read no array by `K.index()`, since it runs in another world's lane.
        parts: the length of the list that `function` returns.
        wanted: for each round, whether this lane has an item.
    """
    lanes = K.lanes()
    first = K.Var(0, uniform=True)  # the first round that is not finished
    done = K.Var(0, uniform=True)  # how many of its items are
    results: K.Records[U] = K.Records(2 * parts)  # of the last two passes, between which a round may be split
    for number in K.while_any(lambda: first.value < wanted.length):
        staged = _StagedItems(item(first.value))
        start = -done.value
        end = K.Var(first.value, uniform=True)
        filled = K.Var(start, uniform=True)
        for _ in K.while_any(lambda: (end.value < wanted.length) & (filled.value < lanes)):
            has_item = wanted[end.value]
            with K.when(K.any_lane(has_item)):
                staged.take(item(end.value), _nth_lane(has_item, K.lane() - filled.value), K.lane() >= filled.value)
            filled.value += K.count_lanes(has_item)
            end.value += 1

        latest = (number & 1) * parts
        with K.every_lane(), K.when(K.lane() < filled.value):
            for part, result in enumerate(function(staged.items())):
                results[latest + part] = result

        offset = K.Var(start, uniform=True)
        for k in K.loop(first.value, end.value):
            has_item = wanted[k]
            done.value = lanes - offset.value
            source = offset.value + K.lanes_before(has_item)
            began_earlier = offset.value < 0
            offset.value += K.count_lanes(has_item)

            def read(part: Integer) -> U:
                result = K.Var(_from_lane(results[latest + part], source))
                with K.when(began_earlier):
                    earlier = _from_lane(results[parts - latest + part], source + lanes)
                    result.value = chosen(source < 0, earlier, result.value)
                return result.value

            with K.when(K.any_lane(has_item) & (offset.value <= lanes)):
                yield k, read
        is_split = offset.value > lanes
        first.value = end.value - K.astype(is_split, K.int32)
        done.value = K.where(is_split, done.value, 0)


def _from_lane(nest: U, source: Integer) -> U:
    return rebuild(nest, (K.from_lane(leaf, source) for leaf in leaves(nest)))


class _StagedItems(Generic[T]):
    """An item for each lane. Only the traced leaves of `example` are held, and the others stay constants."""

    def __init__(self, example: T) -> None:
        self._example = example
        zeros = {"f": 0.0, "b": False}
        self._values: K.Var[list[Scalar]] = K.Var([zeros.get(leaf.dtype.kind, 0) for leaf in _traced_leaves(example)])

    def take(self, item: T, source: Integer, replaces: Condition) -> None:
        """Give the lanes in which `replaces` holds the item of the lane `source`."""
        moved: list[Scalar] = [K.from_lane(leaf, source) for leaf in _traced_leaves(item)]
        self._values.value = chosen(replaces, moved, self._values.value)

    def items(self) -> T:
        values = iter(self._values.value)
        return rebuild(self._example, [next(values) if isinstance(x, K.Value) else x for x in leaves(self._example)])


def _traced_leaves(nest: object) -> list[K.Value]:
    return [leaf for leaf in leaves(nest) if isinstance(leaf, K.Value)]


def _nth_lane(condition: Condition, n: Integer) -> Integer:
    """Return the lane that has `n` lanes before it among those that meet `condition`, by a binary search."""
    before = K.lanes_before(condition)
    lane: Integer = 0
    for bit in reversed(range(K.lanes().bit_length() - 1)):
        lane = K.where(K.from_lane(before, lane + (1 << bit)) <= n, lane + (1 << bit), lane)
    return lane
