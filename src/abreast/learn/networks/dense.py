"""The forward and backward passes of a multilayer perceptron with ELU, traced for a CPU.

A group takes its samples through every layer while they are still in its cache, with the lanes along a layer's width.
A layer is a matrix of shape (inputs + 1, outputs), whose last row is the bias.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

import abreast.kernel as K
from abreast.kernel import Integer, Scalar

TILE_ROWS = 6  # A matrix product keeps the sums of so many rows in registers.
_CACHE_LINE = 16  # floats

IndexRange = tuple[Integer, Integer]  # the first index, and the one after the last
Matrix = Callable[[Integer, Integer], Scalar]  # from a row and a column to the element there


class Activations(NamedTuple):
    """A layer's values, with a row for each sample. The array is flat, so that the row pitch is compiled in."""

    array: Any  # NumPy's outside a kernel, and a `K.Array` inside one
    width: int

    @staticmethod
    def allocate(samples: int, width: int, cpu: K.Cpu) -> "Activations":
        """Return zeros, with room for a last tile that overruns the samples."""
        return Activations(cpu.zeros(((samples + TILE_ROWS) * _row_pitch(width),), K.float32), width)

    def matrix(self, samples: int) -> np.ndarray:
        """Return a view of shape (samples, width)."""
        return self.array.reshape(-1, _row_pitch(self.width))[:samples, : self.width]

    def load(self, sample: Integer, unit: Integer) -> Scalar:
        return self.array[sample * _row_pitch(self.width) + unit]

    def store(self, sample: Integer, unit: Integer, value: Scalar) -> None:
        self.array[sample * _row_pitch(self.width) + unit] = value


def _row_pitch(width: int) -> int:
    """Return the floats from one row to the next, which leave room for a last tile that overruns the width."""
    cache_lines = math.ceil((width + -width % TILE_ROWS) / _CACHE_LINE)
    return (cache_lines | 1) * _CACHE_LINE  # An odd number of lines spreads a column over the cache's sets.


def samples_of_group(count: Integer, per_group: int) -> IndexRange:
    """Return which of `count` samples this group takes.

    `per_group` must be a multiple of `TILE_ROWS`, so that a group's last tile does not overrun into another's samples.
    """
    first = K.group() * per_group
    return first, cast(Integer, K.minimum(first + per_group, count))


def forward(samples: IndexRange, activations: Sequence[Activations], layers: Sequence[K.Array]) -> None:
    """Fill each of `activations` from the one before it. The first holds the network's inputs."""
    for layer, (inputs, outputs) in zip(layers, itertools.pairwise(activations), strict=True):

        def write(sample: Integer, unit: Integer, total: Scalar) -> None:
            biased = total + layer[inputs.width, unit]
            outputs.store(sample, unit, biased if outputs is activations[-1] else _elu(biased))

        _matmul(samples, (0, inputs.width), outputs.width, inputs.load, lambda k, unit: layer[k, unit], write)
        K.fence()


def backward(
    samples: IndexRange,
    activations: Sequence[Activations],
    transposed: Sequence[K.Array],
    layer_gradients: Sequence[K.Array],
) -> None:
    """Propagate the gradient that the last of `activations` holds. Each hidden layer's values become their gradient.

    Args:
        transposed: the transposed weights of every layer but the first.
        layer_gradients: an array for each layer, whose row for this group gets its samples' part of the gradient. If
            the list is empty, only the activations' gradients are found.
    """
    for depth, (inputs, deltas) in reversed(list(enumerate(itertools.pairwise(activations)))):

        def write_gradient(row: Integer, unit: Integer, total: Scalar) -> None:
            with K.when(row <= inputs.width):
                layer_gradients[depth][K.group(), row, unit] = total

        def write_delta(sample: Integer, unit: Integer, total: Scalar) -> None:
            elu_derivative = K.clip(inputs.load(sample, unit) + 1.0, high=1.0)  # It follows from ELU's value.
            inputs.store(sample, unit, total * elu_derivative)

        if layer_gradients:
            # The bias comes second, since the weights' last tile may overrun into its row.
            weight_rows = (0, inputs.width)
            bias_row = (inputs.width, inputs.width + 1)
            _matmul(weight_rows, samples, deltas.width, lambda row, k: inputs.load(k, row), deltas.load, write_gradient)
            _matmul(bias_row, samples, deltas.width, lambda *_: 1.0, deltas.load, write_gradient)
        if depth > 0:
            K.fence()
            back = transposed[depth - 1]
            _matmul(samples, (0, deltas.width), inputs.width, deltas.load, lambda k, unit: back[k, unit], write_delta)
            K.fence()


def _matmul(
    rows: IndexRange,
    inner: IndexRange,
    columns: int,
    left: Matrix,
    right: Matrix,
    write: Callable[[Integer, Integer, Scalar], None],
) -> None:
    """Call write(row, column, Σₖ left(row, k)·right(k, column)), for k in `inner`.

    It works in tiles that fit the registers. The last tile may overrun `rows`.
    """
    first_row, end_row = rows
    tile_rows = TILE_ROWS
    if isinstance(first_row, int) and isinstance(end_row, int):
        tile_rows = min(TILE_ROWS, end_row - first_row)

    def column_of_tiles(first_column: Integer, vectors: int) -> None:
        tile_columns = [first_column + vector * K.lanes() + K.lane() for vector in range(vectors)]
        for top in K.loop(first_row, end_row, tile_rows):
            row_indices = [top + offset for offset in range(tile_rows)]
            sums = K.Var[list[list[Scalar]]]([[0.0] * vectors] * tile_rows)
            for k in K.loop(*inner):
                rights = [right(k, column) for column in tile_columns]
                lefts = (left(row, k) for row in row_indices)  # Loaded one by one, they need only one register.
                sums.value = [
                    [total + a * b for total, b in zip(row_sums, rights, strict=True)]
                    for row_sums, a in zip(sums.value, lefts, strict=True)
                ]
            for row, row_sums in zip(row_indices, sums.value, strict=True):
                for column, total in zip(tile_columns, row_sums, strict=True):
                    write(row, column, total)

    vectors_per_tile = 2 if K.lanes() == 8 else 4  # Processors with 8 lanes have half as many registers.
    whole_vectors, spare_columns = divmod(columns, K.lanes())
    tiled_vectors = whole_vectors - whole_vectors % vectors_per_tile
    for first_column in K.loop(0, tiled_vectors * K.lanes(), vectors_per_tile * K.lanes()):
        column_of_tiles(first_column, vectors_per_tile)
    if whole_vectors > tiled_vectors:
        column_of_tiles(tiled_vectors * K.lanes(), whole_vectors - tiled_vectors)
    if spare_columns:
        with K.when(K.lane() < spare_columns):
            column_of_tiles(whole_vectors * K.lanes(), 1)


def _elu(x: Scalar) -> Scalar:
    """Return ELU to within 2e-6, by exp(x) = exp(x / 16)¹⁶ and six terms of the Taylor series.

    That takes half the operations of `K.exp`, which must serve any x.
    """
    bounded = K.clip(x, -16.0)
    root: Scalar = 0.0
    for power in reversed(range(6)):
        root = root * bounded + 1 / (math.factorial(power) * 16**power)
    return K.where(x > 0, x, root**16 - 1.0)
