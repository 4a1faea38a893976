"""Arrays that a term indexes, copies or returns whole, in code whose size does not depend on theirs."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.kernel import Integer, Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.kernel.lang.vector import read_only
from abreast.sim.world import WorldArray

Index = tuple[Integer, ...]

MOST_UNROLLED = 48  # An array with more elements than this is copied and filled in loops.


class TracedArray:
    """A physics's field, a memory, a reading or a task's data, inside a kernel. Indices may be traced.

    `array[i, j]` loads or stores one element. With fewer indices, it loads a read-only `K.Vector` or stores a whole
    row. A traced index that is out of range reads the nearest element, and writes nothing.

    A term may return the array itself, or `array.row(i)`, which is then copied in a loop.

    Args:
        elements: loads and stores one element, given all its indices.
        lengths: those of all the axes of `elements`.
        constant_length: returns the length of an axis as a Python int, if `lengths` are traced.
        present_lengths: what traced `lengths` are now, to check constant indices against.
    """

    def __init__(
        self,
        elements: WorldArray | K.Array,
        lengths: Sequence[Any],
        constant_length: Callable[[int], int] | None = None,
        present_lengths: Sequence[int] = (),
        writable: bool = True,
    ) -> None:
        self._elements = elements
        self._lengths = tuple(lengths)
        self._constant_length: Callable[[int], int] = constant_length or self._lengths.__getitem__
        self._present_lengths = present_lengths
        self._prefix: Index = ()  # the leading indices of the row that this array is
        self._writable = writable

    @property
    def shape(self) -> tuple[Integer, ...]:
        """The lengths of the axes. Those of a task's data are traced, since the data can be replaced."""
        return self._lengths[len(self._prefix) :]

    @property
    def constant_shape(self) -> tuple[int, ...]:
        """The lengths of the axes as Python ints. Once they are asked of data, its replacements must keep them."""
        return tuple(self._constant_length(axis) for axis in range(len(self._prefix), len(self._lengths)))

    @property
    def size(self) -> int:
        """The number of elements, from `constant_shape`."""
        return math.prod(self.constant_shape)

    def row(self, *index: Integer) -> "TracedArray":
        """Return the part of this array that has these leading indices. Nothing is loaded yet."""
        if len(index) > len(self.shape):
            raise AbreastError(f"An array with {len(self.shape)} axes cannot take {len(index)} indices.")
        row = copy.copy(self)
        row._prefix = self._prefix + index
        for axis, (position, length) in enumerate(zip(row._prefix, self._present_lengths, strict=False)):
            if isinstance(position, (int, np.integer)) and position >= length:
                raise AbreastError(f"Index {position} is out of range for axis {axis}, whose length is {length}.")
        return row

    def load(self) -> Any:
        """Return all the elements as a read-only `K.Vector`, or the only one if there are no axes."""
        if not self.shape:
            return self._elements[self._prefix]
        shape = self.constant_shape
        return read_only([self._elements[self._prefix + index] for index in np.ndindex(shape)]).reshape(shape)

    def __getitem__(self, index: Integer | Index) -> Any:
        return self.row(*_as_index(index)).load()

    def __setitem__(self, index: Integer | Index, values: Any) -> None:
        self.row(*_as_index(index)).store(values)

    def __iter__(self) -> Iterator[Any]:
        # Without this, Python would iterate by index until an IndexError, which clamped indices never raise.
        return iter(self.load())

    def _refuse_as_number(self, *_: object, **__: object) -> NoReturn:
        raise AbreastError("This array is not loaded yet. To compute with it, index it or call its load().")

    # By default, any object is true and unequal to every number, and `np.sum` returns it unchanged.
    __bool__ = __array__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_as_number
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse_as_number
    __hash__ = object.__hash__

    def store(self, values: Any) -> None:
        """Assign all the elements, from one number, from nested sequences, or from another array of this shape."""
        if not self._writable:
            raise AbreastError("Terms cannot change data, actions or readings. Copy the array into a memory.")
        if isinstance(values, TracedArray) and values.constant_shape != self.constant_shape:
            raise AbreastError(f"An array of shape {values.constant_shape} cannot fill one of {self.constant_shape}.")
        if isinstance(values, TracedArray) and self.size <= MOST_UNROLLED:
            values = values.load()
        if isinstance(values, (list, tuple, np.ndarray)) or self.size <= MOST_UNROLLED:
            self._elements[self._prefix] = values
            return
        for index, _ in looped_indices(self.constant_shape):
            self._elements[self._prefix + index] = values[index] if isinstance(values, TracedArray) else values


def _as_index(index: Integer | Index) -> Index:
    return index if isinstance(index, tuple) else (index,)


def per_world(array: K.Array, shape: Sequence[Integer] | None = None, writable: bool = True) -> TracedArray:
    """Return this world's part of an array whose first axis is the worlds'."""
    elements = WorldArray(array, before_write=lambda: None)
    return TracedArray(elements, array.shape[1:] if shape is None else shape, writable=writable)


def looped_indices(shape: Sequence[int]) -> Iterator[tuple[Index, Integer]]:
    """Loop over an array in C order, with a traced loop for each axis. Yield each index, and its flat position."""
    if not shape:
        yield (), 0
        return
    for outer, position in looped_indices(shape[:-1]):
        for k in K.loop(shape[-1]):
            yield (*outer, k), position * shape[-1] + k


class TermValues:
    """What a term returned, as one flat row. Its pieces are single numbers, and large arrays that are not loaded."""

    def __init__(self, result: object) -> None:
        self.pieces: list[Any] = []
        for leaf in leaves(result.tolist() if isinstance(result, np.ndarray) else result):
            is_small_array = isinstance(leaf, TracedArray) and leaf.size <= MOST_UNROLLED
            self.pieces += leaves(leaf.load()) if is_small_array else [leaf]

    def __len__(self) -> int:
        return sum(piece.size if isinstance(piece, TracedArray) else 1 for piece in self.pieces)

    @property
    def are_numbers(self) -> bool:
        """Whether every piece is a number or an array."""
        return all(isinstance(piece, (K.Value, float, int, np.number, np.bool_, TracedArray)) for piece in self.pieces)

    @property
    def has_large_array(self) -> bool:
        return any(isinstance(piece, TracedArray) for piece in self.pieces)

    def unrolled(self) -> list[Scalar]:
        """Return all the numbers, with a load for each element of each array."""
        return leaves([piece.load() if isinstance(piece, TracedArray) else piece for piece in self.pieces])

    def store(self, row: TracedArray) -> None:
        """Store all the numbers at the start of an array with one axis."""
        for position, number in self.store_arrays(row, 0):
            row[position] = number

    def store_arrays(self, row: TracedArray, start: int) -> list[tuple[int, Scalar]]:
        """Copy the large arrays into their places in `row`, counted from `start`.

        Return the single numbers, each with its position, for the caller to store.
        """
        numbers = []
        for piece in self.pieces:
            if isinstance(piece, TracedArray):
                for index, position in looped_indices(piece.constant_shape):
                    row[start + position] = piece[index]
                start += piece.size
            else:
                numbers.append((start, piece))
                start += 1
        return numbers
